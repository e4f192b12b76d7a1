"""Finds a dataset's files, and keeps the paths in its label files inside its folder."""

import os
import re
import sys
from pathlib import Path, PureWindowsPath

from gazejax.errors import GazeError, listing

# What comes before the suffix in the names of `predict`'s overlays.
OVERLAY_MARK = ".gaze"


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "~$")) and not Path(name).stem.endswith(
        OVERLAY_MARK
    )


def check_name(path: str | Path) -> None:
    """OpenCV crashes on a name that is not text, and no table could hold it."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise GazeError(f"The name {shown} is not UTF-8. Rename it.") from None


def under(folder: Path, pattern: str = ".*", skip: tuple[str, ...] = ()) -> list[Path]:
    """The files at any depth whose names match, in any letter case, sorted.

    Hidden files, archive debris, gazejax's overlays and work directories, and the folders named in
    `skip` are passed over.
    """
    found, matches = [], re.compile(pattern, re.IGNORECASE).fullmatch
    for parent, folders, names in os.walk(folder, followlinks=True):
        if {"run.json", "config.json"} <= set(names) and "checkpoints" in folders:
            folders[:], names = [], []
        # A link back to a folder above would never end.
        folders[:] = [
            name
            for name in folders
            if _visible(name)
            and name not in skip
            and not Path(parent).resolve().is_relative_to(Path(parent, name).resolve())
        ]
        found += [Path(parent, name) for name in names if _visible(name) and matches(name)]
    for path in found:
        check_name(path)
    return sorted(found)


def report_left_out(paths: list[Path], why: str) -> None:
    if paths:
        named = listing(paths, 50)
        print(f"Left out {len(paths)} file(s) that {why}: {named}", file=sys.stderr)


def by_name(paths: list[Path]) -> dict[str, Path]:
    """Files by their lower-case stem. Two of one name mean two copies of a dataset."""
    named: dict[str, Path] = {}
    for path in paths:
        if (first := named.setdefault(path.stem.lower(), path)) != path:
            raise GazeError(f"Found both {first} and {path}. Point --source to one copy.")
    return named


def inside(folder: Path, written: str) -> Path:
    """A path from a label file, with either kind of slash, that may not lead out of `folder`."""
    path = (folder / written.replace("\\", "/")).resolve()
    if PureWindowsPath(written).drive or not path.is_relative_to(folder.resolve()):
        raise GazeError(f"its path leads out of {folder}")
    return path


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def not_utf8(path: Path) -> GazeError:
    return GazeError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8").')
