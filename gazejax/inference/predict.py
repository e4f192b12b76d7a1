"""Photos, folders and videos to one CSV file and overlays."""

import collections
import contextlib
import csv
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from gazejax.errors import GazeError
from gazejax.faces import reading
from gazejax.inference import overlays
from gazejax.inference.estimator import Estimator, Gaze
from gazejax.inference.stream import Stream
from gazejax.media import files, images, outputs, tables, video

CSV_FILE = "predictions.csv"
# Each field of a `Gaze`: its columns, what it is multiplied by, and its decimals.
_DEGREES = 180 / np.pi
_FIELDS = {
    "angles": (("pitch_deg", "yaw_deg"), _DEGREES, 3),
    "vector": (("gaze_x", "gaze_y", "gaze_z"), 1, 5),
    "box": (("box_x", "box_y", "box_width", "box_height"), 1, 0),
    "smoothed": (("smooth_pitch_deg", "smooth_yaw_deg"), _DEGREES, 3),
    "head_pose": (("head_pitch_deg", "head_yaw_deg", "head_roll_deg"), _DEGREES, 2),
    "origin": (("origin_x_mm", "origin_y_mm", "origin_z_mm"), 1, 1),
    "openness": (("left_open_mm", "right_open_mm"), 1, 1),
    "confidence": (("confidence",), 1, 3),
    "screen_mm": (("screen_x_mm", "screen_y_mm"), 1, 1),
    "screen_px": (("screen_x_px", "screen_y_px"), 1, 0),
}
_NUMBERS = [column for columns, _, _ in _FIELDS.values() for column in columns]
# The gaze and the box come first, and what tells of their quality last.
COLUMNS = (
    *("file", "frame", "time_s", "face", "status"),
    *(*_NUMBERS[:9], "focal_length_px", "problem", *_NUMBERS[9:]),
)
FACE_STATUSES = (reading.OK, reading.EYES_CLOSED, reading.EYES_HIDDEN, reading.OUT_OF_RANGE)
Row = dict[str, Any]


def find(inputs: list[str]) -> tuple[dict[Path, Path], list[Path]]:
    """Each file to read, with a name for its overlay that no other has; and the files left out."""
    named: dict[Path, Path] = {}
    taken: set[str] = set()
    left_out = []
    is_media = re.compile(f"{images.PICTURES}|{video.VIDEOS}", re.IGNORECASE).fullmatch
    for given in (Path(name).expanduser() for name in inputs):
        if not given.exists():
            raise GazeError(f"{given} does not exist.")
        found = [given]
        if given.is_dir():
            found = files.under(given)
            left_out += [p for p in found if not (is_media(p.name) or p.name == CSV_FILE)]
            if not (found := [path for path in found if is_media(path.name)]):
                raise GazeError(f"{given} holds no pictures or videos.")
        for path in found:
            name = path.relative_to(given if given.is_dir() else given.parent).with_suffix("")
            numbered = itertools.chain([str(name)], (f"{name}-{n}" for n in itertools.count(2)))
            free = next(text for text in numbered if text.casefold() not in taken)
            taken.add(free.casefold())
            named.setdefault(path, Path(free + files.OVERLAY_MARK))
    files.report_left_out(left_out, "are not pictures or videos")
    return named, left_out


def write(
    estimator: Estimator, inputs: dict[Path, Path], output: Path, draw: bool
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
            for row in _file_rows(estimator, path, output / name if draw else None):
                table.writerow(row | {"file": tables.path_as_text(str(path))})
                counts[row["status"]] += 1
        if counts.keys() == {"failed"}:
            raise GazeError("No file could be used, so nothing was written.")
    totals = {status: counts[status] for status in (*FACE_STATUSES, "no_face", "failed")}
    faces = sum(counts[status] for status in FACE_STATUSES)
    return {"files": len(inputs), "faces": faces, **totals, "csv": str(output / CSV_FILE)}


class _Unusable(Exception):
    """A file that cannot be read. An OSError could as well be about the output."""


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, cv2.error) as error:
        raise _Unusable(str(error)) from error


def _file_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    is_picture = re.fullmatch(images.PICTURES, path.name, re.IGNORECASE) and not video.is_video(
        path
    )
    try:
        yield from (_photo_rows if is_picture else _video_rows)(estimator, path, drawn)
    except _Unusable as error:
        tqdm.write(f"Cannot use {path}: {error}", sys.stderr)
        yield {"status": "failed", "problem": str(error)}


def _photo_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    with _reading():
        image = images.read_image(path)
        gazes = estimator(image)
    if drawn:
        with outputs.replacing(Path(f"{drawn}.jpg")) as partial:
            Image.fromarray(overlays.draw(image, gazes)).save(partial, "JPEG", quality=92)
    yield from _rows(estimator, image, gazes)


def _frames(estimator: Estimator, path: Path) -> Iterator[tuple[np.ndarray, float, list[Gaze]]]:
    with _reading():
        frames: Iterable[video.Frame] = tqdm(
            video.frames(path), path.name, leave=False, unit="frame", disable=None
        )
        yield from Stream(estimator).in_batches((frame.image, frame.seconds) for frame in frames)


def _video_rows(estimator: Estimator, path: Path, drawn: Path | None) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        for number, (image, seconds, gazes) in enumerate(_frames(estimator, path)):
            if drawn and not number:
                drawn.parent.mkdir(parents=True, exist_ok=True)
                writer = overlays.VideoWriter(Path(f"{drawn}.mp4"), path, image.shape)
                stack.callback(writer.close)
            if drawn:
                writer.write(overlays.draw(image, gazes), seconds)
            when = {"frame": number, "time_s": f"{seconds:.3f}"}
            yield from (when | row for row in _rows(estimator, image, gazes))


def _rows(estimator: Estimator, image: np.ndarray, gazes: list[Gaze]) -> list[Row]:
    focal = f"{estimator.camera(image).intrinsics[0, 0]:.0f}" if estimator.detector else ""
    rows = []
    for gaze in gazes:
        row = {"face": gaze.number, "status": gaze.status, "focal_length_px": focal}
        for field, (columns, factor, decimals) in _FIELDS.items():
            values = factor * np.atleast_1d(getattr(gaze, field))
            if np.isfinite(values).all():
                row |= {
                    c: f"{value:z.{decimals}f}" for c, value in zip(columns, values, strict=True)
                }
        rows.append(row)
    return rows or [{"status": "no_face"}]
