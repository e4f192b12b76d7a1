"""A cheap probe during training, for its curve. It reads training subjects only."""

import numpy as np

from gazejax import geometry
from gazejax.data import splits
from gazejax.evaluation import heads
from gazejax.evaluation.embedder import Embedder
from gazejax.evaluation.shots import Shots
from gazejax.models.arrays import Arrays

IMAGES_A_SIDE = 256
# Some images' (N, D) features and (N, 2) gaze.
Side = tuple[np.ndarray, np.ndarray]


class OnlineProbe:
    """Fits on half of the training subjects and scores the other half. Nothing acts on it."""

    def __init__(self, embedder: Embedder, sides: list[np.ndarray]):
        self.embedder, self.sides = embedder, sides

    @classmethod
    def create(cls, embedder: Embedder, rows: np.ndarray) -> "OnlineProbe | None":
        """None where too few of these rows have labels."""
        index = embedder.loader.dataset.index
        rows = np.random.default_rng(0).permutation(rows[index["has_gaze"][rows]])
        side = np.unique(index["subject"][rows], return_inverse=True)[1] % 2
        sides = [rows[side == which][:IMAGES_A_SIDE] for which in (0, 1)]
        return cls(embedder, sides) if min(map(len, sides)) >= 10 else None

    def __call__(self, model: Arrays) -> dict[str, float]:
        gaze = self.embedder.loader.dataset.index["gaze"]
        labelled, scored = ((self.embedder(model, rows), gaze[rows]) for rows in self.sides)
        return {"online_error_deg": probe_error(labelled, scored, self.embedder.mirrored, draws=5)}


def probe_error(labelled: Side, scored: Side, mirrored: bool, draws: int) -> float:
    """The error on one side, of ridge heads that are fitted on draws of 100 from the other."""
    features, gaze = labelled
    drawn = splits.draw_shots(len(gaze), min(100, len(gaze)), 0, draws)
    odd = heads.odd_half(features.shape[1]) if mirrored else None
    fitted = heads.fit_gaze(Shots.of(features[drawn], gaze[drawn]), "ridge", odd)
    return float(geometry.angular_error(fitted.gaze(scored[0]), scored[1]).mean())
