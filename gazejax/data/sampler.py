"""Which rows each step trains on. Batch k is a pure function of (seed, k)."""

import math
import sys

import numpy as np

from gazejax.errors import GazeError

# Of a person with n images, a balanced epoch takes at most sqrt(FULL_SHARE * n).
FULL_SHARE = 128


def person_numbers(subjects: np.ndarray, fewest: int = 32) -> np.ndarray:
    """Each row's person, from 1. All who have too few images for statistics of their own are 0."""
    _, person, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    return np.where(counts[person] < fewest, 0, person + 1).astype(np.int32)


class Sampler:
    """The rows of each step, shuffled anew each epoch. The step is the whole data state.

    An epoch drops its remainder, so no image meets itself in a batch as a false negative.
    Given each row's `people`, a batch is made of runs of `group` rows that show one person.
    People with fewer images than that share their runs. Given each row's `owners`, an epoch takes
    only some of the runs of an owner who has many, so that they do not drown the others.
    """

    def __init__(
        self,
        rows: np.ndarray,
        batch_size: int,
        seed: int,
        people: np.ndarray | None = None,
        group: int = 1,
        owners: np.ndarray | None = None,
    ):
        self.batch_size, self._seed, self._group = batch_size, seed, group
        self.rows, self._owners = rows, owners
        pool_of_row = np.zeros(len(rows)) if people is None else person_numbers(people, group)
        self._pools = positions_by_value(pool_of_row)
        self._orders = {0: self._shuffled(0)}
        count = len(self._orders[0])
        if batch_size > count:
            grouped = f" in whole groups of {group}" if group > 1 else ""
            raise GazeError(
                f"batch_size is {batch_size}, but there are only {count} training images{grouped}. "
                "Lower --config.batch_size."
            )
        self.per_epoch = count // batch_size

    def _shuffled(self, epoch: int) -> np.ndarray:
        generator, group = np.random.default_rng([self._seed, epoch]), self._group
        shuffled = [generator.permutation(p)[: len(p) // group * group] for p in self._pools]
        runs = np.concatenate(shuffled).reshape(-1, group)
        if len(shuffled) > 1:
            runs = generator.permutation(runs)
        if self._owners is not None and len(runs):
            kept = np.zeros(len(runs), bool)
            for own in positions_by_value(self._owners[runs[:, 0]]):
                kept[own[: math.isqrt(FULL_SHARE * len(own) // group)]] = True
            runs = generator.permutation(runs[kept])
        return self.rows[runs.ravel()]

    def __len__(self) -> int:
        return sys.maxsize  # Epochs never run out.

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.per_epoch)
        if (order := self._orders.get(epoch)) is None:
            order = self._shuffled(epoch)
            # Threads that read ahead may still want the epoch before.
            recent = {e: rows for e, rows in self._orders.items() if e == epoch - 1}
            self._orders = recent | {epoch: order}
        return order[position * self.batch_size : (position + 1) * self.batch_size]


def positions_by_value(values: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct value, in the values' order."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(values[order][1:] != values[order][:-1]) + 1)
