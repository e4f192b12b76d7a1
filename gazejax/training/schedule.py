"""When a run logs, probes and saves, and so which of its steps can go to the devices together."""

import dataclasses
from collections.abc import Iterator

from ml_collections import ConfigDict

from gazejax.runs import snapshots


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Each question is asked of a step that has just been taken. The first is step 1."""

    steps: int
    log_every: int
    probe_every: int
    checkpoint_every: int
    snapshots: frozenset[int] = frozenset()
    # 0 leaves it to the feed.
    steps_per_dispatch: int = 0

    @classmethod
    def of(cls, config: ConfigDict) -> "Schedule":
        return cls(
            config.steps,
            config.log_every,
            config.probe.every,
            config.checkpoint_every,
            frozenset(snapshots.due_at(config.snapshots, config.steps)),
            config.steps_per_dispatch,
        )

    def logs(self, step: int) -> bool:
        return step == self.steps or step % self.log_every == 0

    def probes(self, step: int) -> bool:
        return step == self.steps or step % self.probe_every == 0

    def saves(self, step: int) -> bool:
        return step == self.steps or step % self.checkpoint_every == 0

    def spans(self, start: int, length: int) -> Iterator[range]:
        """The batches' numbers from `start` on, `length` at a time, or singly where the host must
        act in between. So two programs serve, and a resumed run has the same spans."""
        while start < self.steps:
            inside = range(start + 1, start + length)
            interrupted = any(
                self.logs(step) or self.probes(step) or self.saves(step) or step in self.snapshots
                for step in inside
            )
            count = 1 if interrupted or start % length else length
            yield range(start, start + count)
            start += count
