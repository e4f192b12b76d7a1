"""Writes the files that a user names. Only an earlier output of the same kind is ever replaced."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gazejax.errors import GazeError

if TYPE_CHECKING:
    from etils import epath

AnyPath = TypeVar("AnyPath", Path, "epath.Path")
PNG_METADATA = {"Software": "gazejax"}
# What the start or the end of each kind of output holds.
_MARKS = {
    ".png": rb"Software\x00gazejax",
    ".html": rb"<title>gazejax: ",
    ".onnx": rb"\A.{1,8}gazejax",
    ".stablehlo": rb"StableHLO.*\x00gaze\x00+\Z",
    ".safetensors": rb'"mirrored":|"size":"\[',
    ".gazejax": rb'"gazejax_format":',
    ".csv": rb"\A(file,frame,time_s,face,status|row,column,error_deg),",
    ".tex": rb"\A% gazejax sweep",
    ".txt": rb"\A(-?\d\.\d{6},-?\d\.\d{6}\n)+",
}
_LOOKED_AT = 2**20


def is_own(path: Path) -> bool:
    mark = _MARKS.get(path.suffix.lower())
    if not (mark and path.is_file()):
        return False
    with path.open("rb") as file:
        start = file.read(_LOOKED_AT)
        file.seek(max(file.tell(), path.stat().st_size - 64))
        return bool(re.search(mark, start + file.read(), re.DOTALL))


def checked(name: str | Path, *suffixes: str) -> Path:
    """The path, once it is known to be free. Call this before the work, not after it."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise GazeError(f"The output is {path}; its name must end in {' or '.join(suffixes)}.")
    if path.exists() and not is_own(path):
        raise GazeError(f"{path} exists, and gazejax did not write it. Give another --output.")
    return path


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[AnyPath]:
    """Yields a file to write. It takes the path's place only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(os.fspath(path))
    finally:
        partial.unlink(missing_ok=True)


def write(path: AnyPath, data: bytes) -> None:
    """Writes all or nothing."""
    try:
        with replacing(path) as partial:
            partial.write_bytes(data)
    except OSError as error:  # It would name the partial file, or none.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
