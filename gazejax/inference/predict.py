"""Photos, folders and videos to one CSV file and overlays."""

import collections
import contextlib
import csv
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from gazejax import outputs
from gazejax.data_builders import files, images, tables
from gazejax.errors import GazeError
from gazejax.faces.video import VIDEOS, Video
from gazejax.inference.estimator import Estimator, Gaze, overlay

CSV_FILE = "predictions.csv"
_ANGLES, _VECTOR = ("pitch_deg", "yaw_deg"), ("gaze_x", "gaze_y", "gaze_z")
_BOX = ("box_x", "box_y", "box_width", "box_height")
_WHERE = ("file", "frame", "time_s", "face", "status")
COLUMNS = (*_WHERE, *_ANGLES, *_VECTOR, *_BOX, "focal_length_px", "problem")
Row = dict[str, Any]


def find(inputs: list[str]) -> dict[Path, Path]:
    """Each file to read, with a name for its overlay that no other has."""
    named: dict[Path, Path] = {}
    taken: set[str] = set()
    for given in (Path(name).expanduser() for name in inputs):
        if not given.exists():
            raise GazeError(f"{given} does not exist.")
        found = [given]
        if given.is_dir():
            found = files.under(given, f"{images.PICTURES}|{VIDEOS}")
            if not found:
                raise GazeError(f"{given} holds no pictures or videos.")
        for path in found:
            files.check_name(path)
            name = path.relative_to(given if given.is_dir() else given.parent).with_suffix("")
            numbered = itertools.chain([str(name)], (f"{name}-{n}" for n in itertools.count(2)))
            free = next(text for text in numbered if text.casefold() not in taken)
            taken.add(free.casefold())
            named.setdefault(path, Path(free + files.OVERLAY_MARK))
    return named


def write(
    estimator: Estimator, inputs: dict[Path, Path], output: Path, overlays: bool
) -> dict[str, Any]:
    """Streams rows to the CSV file, and returns how many there are of each status.

    An earlier file stays until this one is whole, and has something to say.
    """
    counts: collections.Counter[str] = collections.Counter()
    with (
        outputs.replacing(outputs.checked(output / CSV_FILE, ".csv")) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        for path, name in tqdm(inputs.items(), unit="file", disable=len(inputs) < 2 or None):
            for row in _file_rows(estimator, path, output / name if overlays else None):
                table.writerow(row | {"file": tables.path_as_text(str(path))})
                counts[row["status"]] += 1
        if counts.keys() == {"failed"}:
            raise GazeError("No file could be used, so nothing was written.")
    totals = {"faces": counts["ok"], "no_face": counts["no_face"], "failed": counts["failed"]}
    return {"files": len(inputs), **totals, "csv": str(output / CSV_FILE)}


class _Unusable(Exception):
    """A file that cannot be read. An OSError could as well be about the output."""


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, cv2.error) as error:
        raise _Unusable(str(error)) from error


def _file_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    if drawn:
        drawn.parent.mkdir(parents=True, exist_ok=True)
    read = _video_rows if re.fullmatch(VIDEOS, path.name, re.IGNORECASE) else _photo_rows
    try:
        yield from read(estimator, path, drawn)
    except _Unusable as error:
        tqdm.write(f"Cannot use {path}: {error}", sys.stderr)
        yield {"status": "failed", "problem": str(error)}


def _photo_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    with _reading():
        image = images.read_image(path)
        gazes = estimator(image)
    if drawn:
        Path(f"{drawn}.jpg").write_bytes(cv2.imencode(".jpg", overlay(image, gazes))[1].tobytes())
    yield from _rows(estimator, image, gazes)


def _video_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    with _reading():
        video = Video(path)
    with contextlib.ExitStack() as stack:
        numbers = tqdm(itertools.count(), path.name, video.length or None, False, unit="frame")
        for number in stack.enter_context(numbers):
            with _reading():
                if (image := video.frame(number)) is None:
                    break
                gazes = estimator(image)
            if drawn and not number:
                size, code = image.shape[1::-1], cv2.VideoWriter.fourcc(*"mp4v")
                writer = cv2.VideoWriter(f"{drawn}.mp4", code, round(video.rate, 2), size)
                stack.callback(writer.release)
                if not writer.isOpened():
                    raise GazeError(f"Cannot write {drawn}.mp4.")
            if drawn:
                writer.write(overlay(image, gazes))
            when = {"frame": number, "time_s": f"{video.seconds:.3f}"}
            yield from (when | row for row in _rows(estimator, image, gazes))
    if number == 0 or number < 0.9 * video.length - 2:
        raise _Unusable(f"only {number} of its {video.length} frames can be read")


def _rows(estimator: Estimator, image: np.ndarray, gazes: list[Gaze]) -> list[Row]:
    focal = f"{estimator.camera(image).intrinsics[0, 0]:.0f}" if estimator.detector else ""
    rows = [
        {"face": number, "status": "ok", "focal_length_px": focal}
        | dict(zip(_ANGLES, np.degrees(gaze.angles).round(3), strict=True))
        | dict(zip(_VECTOR, gaze.vector.round(5), strict=True))
        | dict(zip(_BOX, gaze.box.round().astype(int), strict=True))
        for number, gaze in enumerate(gazes)
    ]
    return rows or [{"status": "no_face"}]
