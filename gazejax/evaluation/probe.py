"""Linear probes: a frozen encoder, and heads fitted on labels from the training subjects."""

import dataclasses
from typing import Any

import numpy as np

from gazejax.data import splits
from gazejax.errors import GazeError, one_of
from gazejax.evaluation import heads
from gazejax.evaluation.protocol import Protocol


@dataclasses.dataclass(frozen=True)
class Probe:
    """`shots` labels a draw, or every label in one fit if it is 0."""

    shots: int = 100
    draws: int = 20
    seed: int = 0
    head: str = "ridge"
    head_pose: bool = False

    def __post_init__(self) -> None:
        one_of(self.head, heads.SOLVERS, "The probe's head")
        if self.draws < 1 or self.seed < 0 or self.shots == 1:
            raise GazeError("A probe needs at least 1 draw and 2 shots, and a seed of 0 or more.")

    def draw(self, pool: int) -> np.ndarray:
        if self.shots == 0:
            return np.arange(pool)[None]
        return splits.draw_shots(pool, self.shots, self.seed, self.draws)

    def fit_predict(self, features: np.ndarray, gaze: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Fits on (draws, shots, ...) features and gaze, and returns (draws, N, 2) for `test`."""
        return heads.fit_gaze(features, gaze, self.head).gaze(test)

    def score(self, protocol: Protocol) -> tuple[dict[str, Any], np.ndarray]:
        """The result, and each draw's predictions for the test rows."""
        index = protocol.dataset.index
        pool = protocol.loader.usable(protocol.split.train)
        drawn = self.draw(len(pool))

        def inputs(rows: np.ndarray) -> np.ndarray:
            if not self.head_pose:
                return protocol.features(rows)
            if not index["has_head_pose"][rows].all():
                raise GazeError(f"Not every image of {protocol.dataset.name} has a head pose.")
            return np.concatenate([protocol.features(rows), index["head_pose"][rows]], -1)

        gaze = index["gaze"][pool[drawn]]
        predictions = self.fit_predict(inputs(pool[drawn]), gaze, inputs(protocol.test))
        result = protocol.result(predictions, protocol.dataset.subjects(pool))
        counts = {"shots": self.shots or len(pool), "draws": len(predictions)}
        return result | dataclasses.asdict(self) | counts, predictions

    def __call__(self, protocol: Protocol) -> dict[str, Any]:
        return self.score(protocol)[0]
