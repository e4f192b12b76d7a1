"""The Columbia Gaze Data Set."""

import dataclasses
import functools
import re
from pathlib import Path, PureWindowsPath

import numpy as np

from data_builders import base
from gazejax import geometry
from gazejax.data.record import Record
from gazejax.errors import GazeError
from gazejax.media import crop_kinds, files, images, tables

FILE_NAME = re.compile(r"(\d{4})_2m_(-?\d+)P_(-?\d+)V_(-?\d+)H\.jpe?g", re.IGNORECASE)
CORNERS_FILE = "eye_corner_locations.csv"
CORNER_COLUMNS = [
    f"{eye}_eye_{corner}_{axis}"
    for eye in ("right", "left")
    for corner in ("in", "out")
    for axis in "xy"
]


@dataclasses.dataclass(frozen=True)
class Photo:
    path: Path
    corners: tables.Row | None

    def __str__(self) -> str:
        return self.path.name


def read_photo(photo: Photo, crop: str, size: int) -> Record:
    numbers = photo.corners.numbers(CORNER_COLUMNS) if photo.corners else None
    if numbers is None:
        raise base.Excluded(f"no eye corners in {CORNERS_FILE}")
    subject, *degrees = FILE_NAME.findall(photo.path.name)[0]
    # +P and +H are towards image right, and H is relative to the camera, not to the head.
    pose, vertical, horizontal = np.radians([int(angle) for angle in degrees])
    image = images.read_image(photo.path)
    corners = images.left_to_right(np.reshape(numbers, (4, 2)), image.shape)
    turn = images.levelling(corners)
    if crop == "band":
        shape, matrix = images.BAND_SIZE, images.band_matrix(corners, turn)
    else:
        shape, matrix = (size, size), images.face_matrix(corners, pose, size, turn)
    return Record(
        face=images.warp(image, matrix, shape),
        subject=subject,
        gaze=geometry.turn_angles(turn, [vertical, -horizontal]),
        head_pose=geometry.turn_angles(turn, [0, -pose]),
        eye_corners=geometry.transform_points(matrix, corners),
        cut_from=image,
    )


def read_corners(path: Path) -> dict[str, tables.Row]:
    """The table's rows by lower-case image name, with no folder or extension."""
    columns, rows = tables.read_table(path, "image")
    if missing := [column.upper() for column in CORNER_COLUMNS if column not in columns]:
        raise GazeError(f"{path} lacks the columns {', '.join(missing)}.")
    for column in CORNER_COLUMNS:
        tables.check_thousands(rows, column)
    by_image: dict[str, tables.Row] = {}
    for row in rows:
        image = PureWindowsPath(row.cells["image"]).stem.lower()
        first = by_image.setdefault(image, row)
        if image and first.cells != row.cells:
            raise GazeError(f"{first.where} and {row.where} give {image} different eye corners.")
    return by_image


class Columbia(base.GazeBuilder):
    """The Columbia Gaze Data Set (Smith, Yin, Feiner and Nayar, 2013). Non-commercial use."""

    BUILDER_CONFIGS = base.crops("face", "band")
    LAYOUT = (
        "Expected, at any depth:\n"
        "  0001/0001_2m_-15P_-10V_5H.jpg ...\n"
        f"  {CORNERS_FILE}   (from the separate eye_corner_locations.zip)\n"
        "The owners offer both at https://www.cs.columbia.edu/CAVE/databases/columbia_gaze/"
    )

    def plan(self) -> dict[str, list[base.Shard]]:
        paths = files.by_name(files.under(self.source, FILE_NAME.pattern))
        if not paths:
            raise self.wrong_source("holds no Columbia image")
        corner_files = files.under(self.source, re.escape(CORNERS_FILE))
        if len(corner_files) != 1:
            raise self.wrong_source(f"must hold one {CORNERS_FILE}, not {len(corner_files)}")
        corners = read_corners(corner_files[0])
        photos = [Photo(paths[name], corners.get(name)) for name in sorted(paths)]
        crop: crop_kinds.Crop = crop_kinds.EyeAligned(size=self.size, level=True)
        if self.crop == "band":
            crop = crop_kinds.Band(size=images.BAND_SIZE[1], level=True)
        self.facts["crop"] = crop.to_json()
        return {
            "train": base.shards(
                photos, functools.partial(read_photo, crop=self.crop, size=self.size)
            )
        }
