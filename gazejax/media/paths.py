"""Paths that may be local or in a bucket."""

import os
import re
from pathlib import Path

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def is_hub_name(name: str) -> bool:
    """Whether this has the form OWNER/NAME of a Hugging Face repository."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def absolute(path: epath.PathLike) -> epath.Path:
    # epath's resolve would read gs://bucket as a folder named "gs:".
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gazejax").expanduser()


def files_in(folder: epath.Path) -> list[epath.Path]:
    return [parent / name for parent, _, names in folder.walk() for name in names]


def read_error(file: epath.Path) -> OSError | None:
    """Why the file's bytes cannot be had, whatever they hold."""
    try:
        file.read_bytes()
    except OSError as error:
        return error
    return None


def move_by_copy(source: epath.Path, target: epath.Path) -> None:
    """A bucket has no folders to rename. Nothing is deleted until all is copied."""
    for file in files_in(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
    source.rmtree()
