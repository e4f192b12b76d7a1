"""Linear probes: a frozen encoder, and heads fitted on labels from the training subjects."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from gazejax import symmetry
from gazejax.data import splits
from gazejax.errors import GazeError, one_of
from gazejax.evaluation import selection
from gazejax.evaluation.protocol import Evaluation
from gazejax.readout import heads
from gazejax.readout.shots import BLOCK, Shots

MOST_DRAWS, MOST_DRAWN = 1000, 20_000_000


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
        if self.draws > MOST_DRAWS or self.draws * self.shots > MOST_DRAWN:
            raise GazeError(
                f"A probe makes at most {MOST_DRAWS:,} draws, of {MOST_DRAWN:,} labels in all."
            )

    @classmethod
    def of(cls, config: ConfigDict) -> "Probe":
        """The probe with which a run of this config ends."""
        return cls(config.probe.shots, config.probe.draws, config.seed, config.probe.head)

    def draw(self, pool: int) -> np.ndarray:
        if self.shots == 0:
            return np.arange(pool)[None]
        return splits.draw_shots(pool, self.shots, self.seed, self.draws)

    def _pick(self, evaluation: Evaluation, pool: np.ndarray) -> np.ndarray:
        sample = max(min(selection.offered(self.shots), len(pool)), self.shots)
        offered = splits.draw_shots(len(pool), sample, self.seed, self.draws)
        features, people = (
            evaluation.features(pool[offered]),
            evaluation.dataset.index["subject"][pool],
        )
        return np.stack(
            [
                o[selection.pick(z, people[o], self.shots)]
                for o, z in zip(offered, features, strict=True)
            ]
        )

    def _solver(self, evaluation: Evaluation) -> str | heads.Solver:
        """With every label, the paper whose method made the run says how its head is trained."""
        if self.head != "paper" or self.shots:
            return self.head
        from gazejax.readout import paper_head

        of_swat = evaluation.run.config.method.name in ("swat", "peclr")
        return paper_head.SWAT_LINEAR if of_swat else paper_head.BECA_WHOLE_SET

    def _inputs(
        self, evaluation: Evaluation, pool: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """What a head reads of some rows: their features, and their head pose if it is given."""
        index = evaluation.dataset.index
        if not self.head_pose:
            return evaluation.features
        if not index["has_head_pose"][np.concatenate([pool, evaluation.test])].all():
            raise GazeError(f"Not every image of {evaluation.dataset.name} has a head pose.")
        # In the features' own unit, the pose does not pass for a unit that hardly fires.
        some = pool[:: max(len(pool) // 256, 1)]
        pose_variance = index["head_pose"][some].var(0).mean() + 1e-6
        unit = np.float32(np.sqrt(evaluation.features(some).var(0).mean() / pose_variance))
        return lambda rows: np.concatenate(
            [evaluation.features(rows), unit * index["head_pose"][rows]], -1
        )

    def score(self, evaluation: Evaluation) -> tuple[dict[str, Any], np.ndarray]:
        """The result, and each draw's predictions for the test rows."""
        pool, test = evaluation.loader.usable(evaluation.split.train), evaluation.test
        drawn = self._pick(evaluation, pool) if self.picked and self.shots else self.draw(len(pool))
        inputs, odd = self._inputs(evaluation, pool), None
        if evaluation.run.mirrored:
            odd = symmetry.is_odd(evaluation.features(test[:BLOCK]).shape[1])
            odd = np.append(odd, [False, True]) if self.head_pose else odd
        shots = Shots(inputs, pool[drawn], evaluation.dataset.index["gaze"][pool[drawn]])
        predictions = heads.fit_gaze(shots, self._solver(evaluation), odd).gaze_of(inputs, test)
        result = evaluation.result(predictions, evaluation.dataset.subjects(pool))
        counts = {"shots": self.shots or len(pool), "draws": len(predictions)}
        return result | dataclasses.asdict(self) | counts, predictions

    def __call__(self, evaluation: Evaluation) -> dict[str, Any]:
        return self.score(evaluation)[0]
