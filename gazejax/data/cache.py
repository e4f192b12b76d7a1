"""Decoded faces, kept in memory as far as they fit."""

import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np


class FaceCache:
    """Holds the first of `rows` that fit in `most_bytes`. Memory is taken only as they are read.

    On Linux, copies of it in worker processes share that memory, which no crash leaves behind.
    """

    def __init__(self, rows: np.ndarray, size: tuple[int, int], most_bytes: float):
        self._face = np.dtype([("filled", bool), ("pixels", np.uint8, (*size, 3))])
        self._rows = np.unique(rows)[: int(most_bytes // self._face.itemsize)]
        self._file = None
        if len(self._rows) and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("faces")
            weakref.finalize(self, os.close, descriptor)
            os.ftruncate(descriptor, len(self._rows) * self._face.itemsize)
            self._file = f"/proc/{os.getpid()}/fd/{descriptor}"
        self._attach()

    def _attach(self) -> None:
        if self._file:
            self._slots = np.asarray(np.memmap(self._file, self._face, "r+"))
        else:
            self._slots = np.zeros(len(self._rows), self._face)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_slots"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach()

    def read(self, rows: np.ndarray, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The (rows, H, W, 3) faces. `decode` gives those that are not here yet."""
        if not len(self._rows):
            return decode(rows)
        slots = np.minimum(np.searchsorted(self._rows, rows), len(self._rows) - 1)
        has_slot = self._rows[slots] == rows
        hit = has_slot & self._slots["filled"][slots]
        faces = np.empty((len(rows), *self._face["pixels"].shape), np.uint8)
        faces[hit] = self._slots["pixels"][slots[hit]]
        if not hit.all():
            faces[~hit] = decode(rows[~hit])
            new = has_slot & ~hit
            self._slots["pixels"][slots[new]] = faces[new]
            self._slots["filled"][slots[new]] = True
        return faces
