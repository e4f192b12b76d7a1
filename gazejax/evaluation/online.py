"""A cheap probe during training, for its curve. It reads training subjects only."""

import numpy as np

from gazejax import geometry
from gazejax.evaluation.embedder import Embedder
from gazejax.evaluation.probe import Probe
from gazejax.models.arrays import Arrays

IMAGES_A_SIDE = 256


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
        fit, scored = self.sides
        probe = Probe(shots=min(100, len(fit)), draws=5)
        drawn = probe.draw(len(fit))
        shots, test = self.embedder(model, fit)[drawn], self.embedder(model, scored)
        predictions = probe.fit_predict(shots, gaze[fit[drawn]], test, self.embedder.mirrored)
        return {"online_error_deg": float(geometry.angular_error(predictions, gaze[scored]).mean())}
