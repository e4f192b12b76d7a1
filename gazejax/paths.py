"""Paths that may be local or in a bucket."""

import os

from etils import epath


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: epath.PathLike) -> epath.Path:
    # epath's resolve would read gs://bucket as a folder named "gs:".
    return epath.Path(path if is_remote(path) else os.path.abspath(os.path.expanduser(path)))
