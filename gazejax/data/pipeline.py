"""The grain input pipeline. Batch k is a pure function of (seed, k)."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

import numpy as np

from gazejax.data.dataset import Faces
from gazejax.errors import GazeError

T = TypeVar("T")
# Of a person with n images, a balanced epoch takes at most sqrt(FULL_SHARE * n).
FULL_SHARE = 128
_WITHOUT_EYES = " SwAT, SimCLR and BeCa with --config.method.target=face do without them."


def person_numbers(subjects: np.ndarray, fewest: int = 32) -> np.ndarray:
    """Each row's person, from 1. All who have too few images for statistics of their own are 0."""
    _, person, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    return np.where(counts[person] < fewest, 0, person + 1).astype(np.int32)


class Loader:
    """Reads rows into a batch: `face`, and what `needs` names of "eyes", "gaze" and "person".

    A label that was not asked for never reaches the step, so it cannot leak.
    """

    def __init__(self, faces: Faces, needs: Collection[str]):
        self.faces, self.dataset = faces, faces.dataset
        eye_field = "eyes" if self.dataset.index["has_eyes"].any() else "eye_corners"
        stored = sorted(set(needs) - {"person"})
        self.fields = [eye_field if need == "eyes" else need for need in stored]
        self.people = person_numbers(self.dataset.index["subject"]) if "person" in needs else None

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """The rows that have every needed field."""
        if not len(rows):
            raise GazeError("This split has no training subjects. It only scores a trained head.")
        for field in self.fields:
            rows = rows[self.dataset.index[f"has_{field}"][rows]]
            if not len(rows):
                raise GazeError(
                    f"This needs images with {field.replace('_', ' ')}, and these subjects of "
                    f"{self.dataset.name} have none.{_WITHOUT_EYES if 'eye' in field else ''}"
                )
        return rows

    def __call__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        batch = {"face": self.faces[rows]}
        if "eyes" in self.fields:
            batch["eyes"] = np.stack(self.dataset.images(rows, "eyes"))
        if "eye_corners" in self.fields:
            batch["eye_corners"] = self.faces.eye_corners(rows)
        if "gaze" in self.fields:
            batch["gaze"] = self.dataset.index["gaze"][rows]
        if self.people is not None:
            batch["person"] = self.people[rows]
        return batch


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
        self._rows, self._owners = rows, owners
        pool_of_row = np.zeros(len(rows)) if people is None else person_numbers(people, group)
        self._pools = positions_by_value(pool_of_row)
        count = len(self._shuffled(0))
        if batch_size > count:
            grouped = f" in whole groups of {group}" if group > 1 else ""
            raise GazeError(
                f"batch_size is {batch_size}, but there are only {count} training images{grouped}. "
                "Lower --config.batch_size."
            )
        self.per_epoch = count // batch_size
        self._order = functools.lru_cache(4)(self._shuffled)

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
        return self._rows[runs.ravel()]

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.per_epoch)
        return self._order(epoch)[position * self.batch_size : (position + 1) * self.batch_size]


def positions_by_value(values: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct value, in the values' order."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(values[order][1:] != values[order][:-1]) + 1)


@contextlib.contextmanager
def prefetch(load: Callable[[int], T], start: int, stop: int) -> Iterator[Iterator[T]]:
    """Iterates over load(start) to load(stop - 1), computed ahead on threads."""
    if start >= stop:
        yield iter(())
        return
    import grain  # It imports JAX, which a probe of cached features does not need.

    threads = min(os.cpu_count() or 1, 16)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 2)
    iterator = iter(grain.MapDataset.range(start, stop).map(load).to_iter_dataset(options))
    with contextlib.closing(iterator):
        yield iterator
