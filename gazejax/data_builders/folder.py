"""A user's own pictures, with or without a table of labels."""

import collections
import dataclasses
import functools
import posixpath
import re
import sys
import unicodedata
from pathlib import Path, PurePosixPath

import numpy as np

from gazejax import geometry
from gazejax.data.record import Record
from gazejax.data_builders import base, files, folder_detection, folder_labels, images, tables
from gazejax.errors import GazeError
from gazejax.faces import landmarks
from gazejax.faces.video import VIDEOS

ONLY_SUBJECT = "everyone"


@dataclasses.dataclass(frozen=True, slots=True)
class Picture:
    """`name` is its path from the source folder. `subject` is empty where it cannot be told."""

    name: str
    subject: str
    row: tables.Row | None

    def __str__(self) -> str:
        return self.name


def read_picture(
    picture: Picture,
    source: Path,
    columns: folder_labels.Columns,
    crop: str,
    size: int,
    cutter: folder_detection.Cutter | None,
) -> Record:
    row = picture.row
    if row and not row.cells["image"]:
        raise GazeError("it names no image")
    image = images.read_image(files.inside(source, picture.name) if row else source / picture.name)
    if not picture.subject:
        raise base.Excluded("labels.csv gives them no subject, and their folder has several")
    if cutter:
        return cutter(image, picture.subject, folder_labels.angles(row, columns.gaze))
    numbers = row.numbers(columns.eye_corners) if row else None
    corners = images.left_to_right(np.reshape(numbers, (4, 2)), image.shape) if numbers else None
    if crop == "face":
        shape, matrix = (size, size), images.whole(image, size)
    elif corners is None:
        raise base.Excluded("no eye corners in labels.csv")
    else:
        shape, matrix = images.BAND_SIZE, images.band_matrix(corners)
    return Record(
        face=images.warp(image, matrix, shape),
        subject=picture.subject,
        gaze=folder_labels.angles(row, columns.gaze),
        head_pose=folder_labels.angles(row, columns.head_pose),
        eye_corners=None if corners is None else geometry.transform_points(matrix, corners),
    )


def loosely(text: str) -> str:
    """Text as the file systems of Windows and macOS compare it."""
    return unicodedata.normalize("NFC", text).casefold()


def match_rows(names: list[str], rows: list[tables.Row], source: Path) -> dict[str, tables.Row]:
    """Each row by the name of its picture. A row that names no file keeps its own spelling."""
    exact, spelled = set(names), {loosely(name): name for name in names}
    matched: dict[str, tables.Row] = {}
    for row in rows:
        written = posixpath.normpath(row.cells["image"].replace("\\", "/") or row.where)
        written = written.removeprefix(f"{source}/")
        name = written if written in exact else spelled.get(loosely(written), written)
        first = matched.setdefault(name, row)
        if first.cells | {"image": ""} != row.cells | {"image": ""}:
            raise GazeError(f"{first.where} and {row.where} say different things of {name}.")
    return matched


def assign_subjects(names: list[str], stated: dict[str, str]) -> dict[str, str]:
    """The subject that the table states, or else the one of the picture's subfolder.

    In a subfolder where the table has several people, an unlisted picture could show any of them,
    test subjects included. It gets none.
    """
    wrapper = PurePosixPath(posixpath.commonpath(map(posixpath.dirname, names))).parts
    depth = len(wrapper)
    lone = wrapper[-1] if wrapper else ONLY_SUBJECT
    groups = {name: (name.split("/")[depth:-1] or [lone])[0] for name in names}
    spelling: dict[str, str] = {}
    for subject in [*sorted(set(stated.values())), *sorted(set(groups.values()))]:
        spelling.setdefault(loosely(subject), subject)
    stated_in = collections.defaultdict(set)
    for name in stated.keys() & groups.keys():
        stated_in[groups[name]].add(loosely(stated[name]))
    subjects = {}
    for name, group in groups.items():
        candidates = (
            {loosely(stated[name])} if name in stated else stated_in[group] or {loosely(group)}
        )
        subjects[name] = spelling[min(candidates)] if len(candidates) == 1 else ""
    return subjects


class Folder(base.GazeBuilder):
    """A folder of face crops, or of photos and videos in which to find the faces."""

    BUILDER_CONFIGS = base.crops("face", "band")
    OPTIONS = ("size", "detect", "landmarks")
    LAYOUT = (
        "Expected face crops (JPEG, PNG, BMP, TIFF or WebP), with a subfolder for each person:\n"
        "  ada/001.jpg, ada/002.jpg, ben/001.jpg ...\n"
        "  and optionally labels.csv, with the columns image, subject, pitch_deg, yaw_deg\n"
        "With --detect, they may be uncropped photos and videos."
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        cutter = self._cutter()
        found = files.under(self.source, f"{images.PICTURES}|{VIDEOS}")
        names = [path.relative_to(self.source).as_posix() for path in found]
        videos = {name for name in names if re.fullmatch(VIDEOS, name, re.IGNORECASE)}
        if videos and not cutter:
            print(f"Left out {len(videos)} videos, which need --detect.", file=sys.stderr)
            names, videos = [name for name in names if name not in videos], set()
        if not names:
            raise self.wrong_source("holds no pictures")
        columns, rows = folder_labels.Columns([], [], []), {}
        if table := files.by_name(files.under(self.source, r"labels\.csv")).get("labels"):
            if table.parent != self.source:
                raise self.wrong_source(f"must have {table} at its top")
            header, lines = tables.read_table(table, "image")
            columns = folder_labels.find_columns(header, table)
            rows = match_rows(names, lines, self.source)
        stated = {
            name: row.cells["subject"] for name, row in rows.items() if row.cells.get("subject")
        }
        subjects = stated | assign_subjects(names, stated)
        pictures = [
            Picture(name, subjects.get(name, ""), rows.get(name))
            for name in sorted({*names, *rows} - videos)
        ]
        self.facts["crop"] = (
            cutter.recipe if cutter else {"kind": "band" if self.crop == "band" else "as_given"}
        )
        how = {"columns": columns, "crop": self.crop, "size": self.size, "cutter": cutter}
        shards = base.shards(pictures, functools.partial(read_picture, source=self.source, **how))  # type: ignore[arg-type]
        for name in sorted(videos):
            assert cutter
            if folder_labels.angles(rows.get(name), columns.gaze) is not None:
                raise GazeError(f"{rows[name].where} gives one gaze to the whole video {name}.")
            shards += folder_detection.video_shards(self.source, name, subjects[name], cutter)
        return {"train": shards}

    def _cutter(self) -> folder_detection.Cutter | None:
        if not self.options.detect:
            if self.options.landmarks:
                raise GazeError("--landmarks needs --detect.")
            return None
        landmarks.detector(self.options.landmarks)  # A missing model is not each picture's fault.
        recipe = geometry.VirtualCamera.of_size(self.size).describe(geometry.ETH_FACE)
        if self.crop == "band":
            recipe = {"kind": "band", "size": images.BAND_SIZE[1]}
        return folder_detection.Cutter(recipe, self.options.landmarks)
