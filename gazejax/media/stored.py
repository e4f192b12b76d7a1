"""Reads the JSON files that gazejax wrote, and checks that they are still what it wrote."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from gazejax.errors import GazeError

# Each required field's type, or the fields of its own.
Fields = Mapping[str, Any]


def read_json(path: epath.Path, fields: Fields | None = None, remedy: str = "") -> Any:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error), remedy) from error
    check(value, fields or {}, path, remedy)
    return value


def check(value: Any, fields: Fields, path: epath.Path, remedy: str = "") -> None:
    if not isinstance(value, dict):
        raise damaged(path, "it holds no JSON object", remedy)
    for name, kind in fields.items():
        nested = isinstance(kind, Mapping)
        if name not in value or not isinstance(value[name], dict if nested else kind):
            raise damaged(path, f"its {name} is missing, or of the wrong kind", remedy)
        if nested:
            check(value[name], kind, path, remedy)


def damaged(path: epath.Path, problem: str, remedy: str = "") -> GazeError:
    return GazeError(f"{path} is damaged: {problem}. {remedy or 'Restore it from a copy.'}")


@contextlib.contextmanager
def interpreting(path: epath.Path, remedy: str = "") -> Iterator[None]:
    """Reports a value that the block cannot use as damage to the file that it came from."""
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        raise damaged(path, str(error), remedy) from error
