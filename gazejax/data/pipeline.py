"""The grain input pipeline. Batch k is a pure function of (seed, k)."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

import numpy as np

from gazejax.data.dataset import Faces
from gazejax.errors import GazeError

T = TypeVar("T")
_WITHOUT_EYES = " SwAT, SimCLR and BeCa with --config.method.target=face do without them."


class Loader:
    """Reads rows into a batch: `face`, and what `needs` names of "eyes" and "gaze".

    A label that was not asked for never reaches the step, so it cannot leak.
    """

    def __init__(self, faces: Faces, needs: Collection[str]):
        self.faces, self.dataset = faces, faces.dataset
        eye_field = "eyes" if self.dataset.index["has_eyes"].any() else "eye_corners"
        self.fields = [eye_field if need == "eyes" else need for need in sorted(needs)]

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
        return batch


class Sampler:
    """The rows of each step, shuffled anew each epoch. The step is the whole data state.

    An epoch drops its remainder, so no image meets itself in a batch as a false negative.
    """

    def __init__(self, rows: np.ndarray, batch_size: int, seed: int):
        if batch_size > len(rows):
            raise GazeError(
                f"batch_size is {batch_size}, but there are only {len(rows)} training images. "
                "Lower --config.batch_size."
            )
        self.batch_size = batch_size
        self.per_epoch = len(rows) // batch_size
        self._order = functools.lru_cache(4)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(rows)
        )

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.per_epoch)
        return self._order(epoch)[position * self.batch_size : (position + 1) * self.batch_size]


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
