"""GazeHub's layout of Image/ and Label/, which three datasets come in."""

import dataclasses
from pathlib import Path, PureWindowsPath

import numpy as np

from gazejax.errors import GazeError
from gazejax.geometry import EYE_SIZE
from gazejax.media import files, images
from gazejax.media.images import resize

LAYOUT = "  or GazeHub's Image/ and Label/*.label"


@dataclasses.dataclass(frozen=True, slots=True)
class LabelFile:
    path: Path
    columns: tuple[str, ...]
    images: Path


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    file: LabelFile
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file.path.name} line {self.number} ({self.text.split()[0]})"

    def __getitem__(self, column: str) -> str:
        fields = self.text.split()
        if len(fields) != len(self.file.columns):
            raise GazeError(f"it has {len(fields)} fields, not {len(self.file.columns)}")
        return fields[self.file.columns.index(column)]

    def vector(self, column: str, length: int) -> np.ndarray:
        return np.array(self[column].split(","), float).reshape(length)

    def parts(self, column: str) -> tuple[str, ...]:
        """A path's parts, whichever system wrote it."""
        return PureWindowsPath(self[column]).parts

    def _image(self, column: str) -> np.ndarray:
        return images.read_image(files.inside(self.file.images, self[column]))

    def face(self, size: int) -> np.ndarray:
        image = self._image("face")
        return images.warp(image, images.whole(image, size), (size, size))

    def eyes(self) -> np.ndarray:
        return np.vstack([resize(self._image(side), EYE_SIZE) for side in ("left", "right")])


def label_files(source: Path) -> dict[str, Path]:
    return files.by_name(files.under(source, r".*\.label", skip=("Image",)))


def read_lines(path: Path, headers: list[str], subfolder: str = "") -> list[Line]:
    """The lines of a label file with one of these headers. Paths start from Image/`subfolder`."""
    lines = [
        (n, text) for n, text in enumerate(files.read_text(path).splitlines(), 1) if text.strip()
    ]
    columns = tuple(lines[0][1].lower().split()) if lines else ()
    # Other projects write other columns, with other conventions, under the same extension.
    if sorted(columns) not in [sorted(header.lower().split()) for header in headers]:
        raise GazeError(
            f"{path} has the header {' '.join(columns)[:200]!r}, and GazeHub's for this dataset "
            f"is {headers[0]!r}."
        )
    label_file = LabelFile(path, columns, path.parent.parent / "Image" / subfolder)
    if not label_file.images.is_dir():
        raise GazeError(f"{path} needs its pictures in {label_file.images}.")
    return [Line(label_file, number, text) for number, text in lines[1:]]
