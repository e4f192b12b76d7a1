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
from gazejax.readout import heads, teacher
from gazejax.readout.shots import BLOCK, Shots
from gazejax.readout.teacher import Teacher

# As `shots`, it asks for a head from no labels.
NO_LABELS = -1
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
        one_of(self.head, [*heads.SOLVERS, "geometric", "auto"], "The probe's head")
        if self.head == "geometric":
            if not 0 < abs(self.shots) <= 1000 or self.head_pose:
                raise GazeError("The geometric head takes at most 1,000 labels, and no head pose.")
        elif self.shots == NO_LABELS and self.head != "auto":
            raise GazeError("Only --head=geometric does without labels.")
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

    @classmethod
    def asked(cls, shots: int | str, head: str | None, **options: Any) -> "Probe":
        """From `shots` as users give it: a number, 0 for none, or "all"."""
        if shots != "all" and not (isinstance(shots, int | np.integer) and shots >= 0):
            raise GazeError(f'shots is {shots!r}; give a whole number, or "all".')
        count = 0 if shots == "all" else int(shots) or NO_LABELS
        return cls(count, head=head or "auto", **options)

    def _chosen_head(self, evaluation: Evaluation) -> str:
        """With "auto", it is the head that `gazejax fit` would make of this many labels."""
        if self.head != "auto":
            return self.head
        is_readable = len(teacher.readable(evaluation.dataset, evaluation.split.train)) > 0
        few = 0 < self.shots < teacher.ENOUGH_LABELS and is_readable and not self.head_pose
        return "geometric" if few or self.shots == NO_LABELS else "ridge"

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
        if (head := self._chosen_head(evaluation)) != self.head:
            return dataclasses.replace(self, head=head).score(evaluation)
        if self.head == "geometric":
            return self._score_taught(evaluation)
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

    def _score_taught(self, evaluation: Evaluation) -> tuple[dict[str, Any], np.ndarray]:
        dataset, train = evaluation.dataset, evaluation.split.train
        taught = Teacher(evaluation.run, dataset, train)
        fitted = taught.head
        if self.shots != NO_LABELS:
            pool = evaluation.loader.usable(train)
            rows = pool[self._pick(evaluation, pool) if self.picked else self.draw(len(pool))]
            fitted = taught.corrected(evaluation.features(rows), dataset.index["gaze"][rows])
        predictions = fitted.gaze_of(evaluation.features, evaluation.test)
        result = evaluation.result(predictions, dataset.subjects(train))
        counts = {"shots": max(self.shots, 0), "draws": len(predictions)}
        return result | dataclasses.asdict(self) | counts, predictions

    def __call__(self, evaluation: Evaluation) -> dict[str, Any]:
        return self.score(evaluation)[0]
