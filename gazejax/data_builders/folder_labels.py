"""What the columns of a user's labels.csv mean."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from gazejax.data_builders import tables
from gazejax.errors import GazeError

_UNITS = {"deg": np.pi / 180, "rad": 1.0}


@dataclasses.dataclass(frozen=True)
class Columns:
    """The columns that hold each field of the record. A field that the table lacks has none."""

    gaze: list[str]
    head_pose: list[str]
    eye_corners: list[str]


def _angle_columns(columns: list[str], prefix: str, path: Path) -> list[str]:
    """The (pitch, yaw) columns with this prefix, or none."""
    found = {
        angle: [name for unit in _UNITS if (name := f"{prefix}{angle}_{unit}") in columns]
        for angle in ("pitch", "yaw")
    }
    if any(found.values()) and not all(len(names) == 1 for names in found.values()):
        raise GazeError(
            f"{path} needs one column for each of {prefix}pitch and {prefix}yaw, with _deg or _rad "
            f"after it. It has {', '.join(found['pitch'] + found['yaw'])}."
        )
    return found["pitch"] + found["yaw"]


def find_columns(columns: list[str], path: Path) -> Columns:
    gaze, head_pose = (_angle_columns(columns, prefix, path) for prefix in ("", "head_"))
    unclear = [c for c in columns if re.search("pitch|yaw", c) and c not in head_pose]
    if unclear and not gaze:
        raise GazeError(
            f"{path} has the column {unclear[0]}, whose unit or meaning is not stated. Name the "
            "gaze columns pitch_deg and yaw_deg, or pitch_rad and yaw_rad."
        )
    x_name = r"(?<![a-z])x(?![a-z])"
    xs = [c for c in columns if re.search("eye|corner", c) and re.search(x_name, c)]
    corners = [name for x in xs for name in (x, re.sub(x_name, "y", x))]
    if corners and (len(xs) != 4 or not set(corners) <= set(columns)):
        raise GazeError(
            f"{path} needs an x and a y column for each of four eye corners, such as corner1_x, "
            f"corner1_y ... corner4_y. Its x columns are {', '.join(xs)}."
        )
    return Columns(gaze, head_pose, corners)


def angles(row: tables.Row | None, columns: list[str]) -> np.ndarray | None:
    """(pitch, yaw) in radians, or None where the row has no label."""
    values = row.numbers(columns) if row else None
    if row is None or values is None:
        return None
    radians = np.multiply(values, [_UNITS[column[-3:]] for column in columns])
    if (np.abs(radians) > np.array([np.pi / 2, np.pi]) + 1e-3).any():
        raise GazeError(
            f"{row.where} has {values} for {' and '.join(columns)}, but pitch lies within 90 "
            "degrees and yaw within 180. Is the unit right?"
        )
    return radians
