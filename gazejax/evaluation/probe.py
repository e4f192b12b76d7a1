"""Linear probes: a frozen encoder, and heads fitted on labels from the training subjects."""

import dataclasses
from typing import Any

import numpy as np

from gazejax.data import splits
from gazejax.errors import GazeError, one_of
from gazejax.evaluation import heads, selection
from gazejax.evaluation.protocol import Protocol


@dataclasses.dataclass(frozen=True)
class Probe:
    """`shots` labels a draw, or every label in one fit if it is 0.

    With `picked`, a draw is what `gazejax select` would pick, not a random one.
    """

    shots: int = 100
    draws: int = 20
    seed: int = 0
    head: str = "ridge"
    head_pose: bool = False
    picked: bool = False

    def __post_init__(self) -> None:
        one_of(self.head, heads.SOLVERS, "The probe's head")
        if self.draws < 1 or self.seed < 0 or self.shots == 1:
            raise GazeError("A probe needs at least 1 draw and 2 shots, and a seed of 0 or more.")

    def draw(self, pool: int) -> np.ndarray:
        if self.shots == 0:
            return np.arange(pool)[None]
        return splits.draw_shots(pool, self.shots, self.seed, self.draws)

    def _pick(self, protocol: Protocol, pool: np.ndarray) -> np.ndarray:
        sample = max(min(selection.offered(self.shots), len(pool)), self.shots)
        offered = splits.draw_shots(len(pool), sample, self.seed, self.draws)
        features, people = protocol.features(pool[offered]), protocol.dataset.index["subject"][pool]
        return np.stack(
            [
                o[selection.pick(z, people[o], self.shots)]
                for o, z in zip(offered, features, strict=True)
            ]
        )

    def fit_predict(
        self, features: np.ndarray, gaze: np.ndarray, test: np.ndarray, mirrored: bool = False
    ) -> np.ndarray:
        """Fits on (draws, shots, ...) features and gaze, and returns (draws, N, 2) for `test`."""
        pose = np.array([False, True] * self.head_pose, bool)
        odd = np.concatenate([heads.odd_half(test.shape[1] - len(pose)), pose])
        return heads.fit_gaze(features, gaze, self.head, odd if mirrored else None).gaze(test)

    def score(self, protocol: Protocol) -> tuple[dict[str, Any], np.ndarray]:
        """The result, and each draw's predictions for the test rows."""
        index = protocol.dataset.index
        pool = protocol.loader.usable(protocol.split.train)
        drawn = self._pick(protocol, pool) if self.picked and self.shots else self.draw(len(pool))

        def inputs(rows: np.ndarray) -> np.ndarray:
            if not self.head_pose:
                return protocol.features(rows)
            if not index["has_head_pose"][rows].all():
                raise GazeError(f"Not every image of {protocol.dataset.name} has a head pose.")
            return np.concatenate([protocol.features(rows), index["head_pose"][rows]], -1)

        gaze = index["gaze"][pool[drawn]]
        shots, test = inputs(pool[drawn]), inputs(protocol.test)
        predictions = self.fit_predict(shots, gaze, test, protocol.workdir.mirrored)
        result = protocol.result(predictions, protocol.dataset.subjects(pool))
        counts = {"shots": self.shots or len(pool), "draws": len(predictions)}
        return result | dataclasses.asdict(self) | counts, predictions

    def __call__(self, protocol: Protocol) -> dict[str, Any]:
        return self.score(protocol)[0]
