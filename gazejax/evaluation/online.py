"""A cheap probe during training, for its curve. It reads training subjects only."""

from collections.abc import Callable

import numpy as np

from gazejax import geometry, symmetry
from gazejax.data import splits
from gazejax.data.loader import Loader
from gazejax.models import arrays
from gazejax.models.arrays import Arrays
from gazejax.parallel.mesh import Devices
from gazejax.readout import heads
from gazejax.readout.embedder import Embedder
from gazejax.readout.shots import Shots
from gazejax.runs.run import Run

IMAGES_A_SIDE = 256
# Some images' (N, D) features and (N, 2) gaze.
Side = tuple[np.ndarray, np.ndarray]


def online_probe(
    run: Run, loader: Loader, rows: np.ndarray, devices: Devices
) -> Callable[[Arrays], dict[str, float]] | None:
    """A function from a method's arrays to scalars to log, unless too few rows have labels.

    It fits on half of the training subjects and scores the other half. Nothing acts on it.
    """
    index = loader.dataset.index
    rows = np.random.default_rng(0).permutation(rows[index["has_gaze"][rows]])
    half = np.unique(index["subject"][rows], return_inverse=True)[1] % 2
    halves = [rows[half == which][:IMAGES_A_SIDE] for which in (0, 1)]
    if min(map(len, halves)) < 10:
        return None
    embedder = Embedder(run.config.model, run.face_size, run.crop.grey)

    def probe(model: Arrays) -> dict[str, float]:
        values = arrays.within("encoder", model)
        labelled, scored = (
            (embedder.of_rows(values, loader, some, devices), index["gaze"][some])
            for some in halves
        )
        return {"online_error_deg": probe_error(labelled, scored, run.mirrored, draws=5)}

    return probe


def probe_error(labelled: Side, scored: Side, mirrored: bool, draws: int) -> float:
    """The error on one side, of ridge heads that are fitted on draws of 100 from the other."""
    features, gaze = labelled
    drawn = splits.draw_shots(len(gaze), min(100, len(gaze)), 0, draws)
    odd = symmetry.is_odd(features.shape[1]) if mirrored else None
    fitted = heads.fit_gaze(Shots.of(features[drawn], gaze[drawn]), "ridge", odd)
    return float(geometry.angular_error(fitted.gaze(scored[0]), scored[1]).mean())
