"""What the two HDF5 releases share."""

import dataclasses
import functools
from pathlib import Path

import cv2
import h5py
import numpy as np

from gazejax.errors import GazeError
from gazejax.media.images import resize


@dataclasses.dataclass
class Reader:
    """Reads a row at a time. The file opens on first use, so a worker never inherits a handle."""

    path: Path
    size: int

    @functools.cached_property
    def file(self) -> h5py.File:
        return open_file(self.path)

    def face(self, bgr: np.ndarray) -> np.ndarray:
        """A stored (S, S, 3) BGR face, of any number type, as RGB at the wanted size."""
        if bgr.dtype != np.uint8:
            if not (bgr.min() >= 0 and 1 < bgr.max() <= 255):
                raise GazeError("its pixels are not on a scale of 0 to 255")
            bgr = bgr.round().astype(np.uint8)
        return cv2.cvtColor(resize(np.ascontiguousarray(bgr), (self.size,) * 2), cv2.COLOR_BGR2RGB)


def open_file(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise GazeError(f"{path} is not a whole HDF5 file: {error}") from error


def shapes(path: Path, keys: list[str]) -> list[tuple[int, ...]]:
    """The shapes of these arrays, which must have one number of rows."""
    with open_file(path) as file:
        if missing := [key for key in keys if key not in file]:
            raise GazeError(f"{path} lacks {', '.join(missing)}.")
        found = [file[key].shape for key in keys]
    if len({shape[:1] for shape in found}) != 1:
        raise GazeError(f"In {path}, {', '.join(keys)} differ in length: {found}.")
    return found
