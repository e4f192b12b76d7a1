"""The error that the command line shows as one message, with no traceback."""

from collections.abc import Collection


class GazeError(ValueError):
    """A mistake in the input, or a run that cannot go on. The message names the cause."""


def one_of(value: str, choices: Collection[str], what: str) -> str:
    if value not in choices:
        raise GazeError(f"{what} is {value!r}; choose from {', '.join(choices)}.")
    return value
