"""The error that the command line shows as one message, with no traceback."""

import importlib
import time
import tokenize
import zipfile
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
# The pauses before each further try of a read.
RETRY_SECONDS = (0.1, 0.5, 2.0)
# What NumPy raises for an .npz file that is missing, cut short or altered.
DAMAGED_ARRAYS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tokenize.TokenError,
)


class GazeError(ValueError):
    """A mistake in the input, or a run that cannot go on. The message names the cause."""


def one_of(value: str, choices: Collection[str], what: str) -> str:
    if value not in choices:
        raise GazeError(f"{what} is {value!r}; choose from {', '.join(choices)}.")
    return value


def listing(names: Sequence[Any], most: int, separator: str = ", ") -> str:
    """The first `most` names for a message, and then "..." if there are more."""
    shown = separator.join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown}{separator}..."


def extra(module: str, name: str) -> Any:
    """Imports a module that only the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GazeError(
            f'This needs the {name} extra ({error}). In a clone of gazejax: pip install ".[{name}]"'
        ) from error


def retried(read: Callable[..., T], *arguments: Any) -> T:
    """Network file systems and buckets fail now and then, with errors of any kind."""
    for pause in RETRY_SECONDS:
        try:
            return read(*arguments)
        except Exception:
            time.sleep(pause)
    return read(*arguments)
