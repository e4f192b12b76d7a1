"""A user's tables of labels: finding them, what their columns mean, and whether the units fit."""

import dataclasses
import posixpath
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from gazejax.data import people
from gazejax.errors import GazeError, listing
from gazejax.media import files, outputs, tables
from gazejax.media.video import VIDEOS

MAX_BAD_SHARE = 0.01
_READ = r"(labels|to_label)\.(csv|tsv|txt|xlsx)"
_TABLES = r".*\.(csv|tsv|txt|xlsx|xlsm|xls|ods|numbers|json)"
_ANGLE = re.compile(r"(?:gaze_|(head_)(?:pose_)?)?(pitch|yaw)_(deg|rad)(?:ree|ian)?s?")
_TARGET = re.compile(r"(?:target|dot|stimulus|screen)_([xy])_(px|pixels?|mm)")
_TIME = re.compile(r"(time|start|end)(?:_time)?_(s|sec|seconds|ms)")
_FRAME = re.compile(r"(start_|end_)?frame|face")
_GAZE_PARTS = {"pitch", "yaw", "target_x_mm", "target_y_mm", "target_x_px", "target_y_px"}
_TIME_PARTS = {"frame", "time", "start", "end", "start_frame", "end_frame"}
_SUBJECT = re.compile(r"(subject|person|participant|user)(_?(id|name|number|no))?")
# Columns that would be labels if their meaning were known, and numbers that are known not to be.
_LABEL_LIKE = re.compile(
    r"pitch|yaw|gaze|angle|theta|phi\b|azimuth|elevation|horizontal|vertical|target|label|deg\b"
)
_NOT_LABELS = re.compile(
    r"age|session|day|trial|block|frame|time|date|width|height|size|id$|index|number|^no$|^$"
)
_X = r"(?<![a-z])x(?![a-z])"
_FIELDS = {
    "gaze": ("pitch", "yaw"),
    "head_pose": ("head_pitch", "head_yaw"),
    "target_mm": ("target_x_mm", "target_y_mm"),
    "target_px": ("target_x_px", "target_y_px"),
    "span": ("start", "end"),
    "frames": ("start_frame", "end_frame"),
    "eye_corners": tuple(f"corner{n}_{axis}" for n in range(1, 5) for axis in "xy"),
}


@dataclasses.dataclass(slots=True)
class Label:
    """What the tables say of one picture or video. Angles are in radians, and times in seconds.

    A `problem` makes it unusable. A video's `moments` are its rows that name a frame or a time.
    """

    where: str
    subject: str = ""
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    problem: str = ""
    moments: list["Label"] = dataclasses.field(default_factory=list)

    @property
    def has_gaze(self) -> bool:
        """Whether it says where someone looks, by angles or by a target."""
        return bool(self.values.keys() & _GAZE_PARTS)

    @property
    def has_target(self) -> bool:
        return self.has_gaze and not self.values.keys() & _FIELDS["gaze"]

    def target(self, screen: Any) -> np.ndarray | None:
        """The point on the `faces.screen.Screen` in millimetres, if it names one and no angles."""
        if not self.has_target:
            return None
        if screen is None:
            raise GazeError(f"{self.where} names a target, so give --screen_mm=WIDTHxHEIGHT.")
        if (point := self.field("target_mm")) is None:
            if not screen.size_px:
                raise GazeError(f"{self.where} is in pixels, so give --screen_px=WIDTHxHEIGHT.")
            point = self.field("target_px") / screen.pixels_a_mm
        if not (np.abs(point / screen.size_mm - 0.5) <= 0.52).all():
            raise GazeError(
                f"{self.where} has a target outside the screen. Measure it from the screen's top "
                "left corner, and check its unit and the screen's size."
            )
        return point

    def field(self, name: str) -> np.ndarray | None:
        """The values of one of `_FIELDS`, such as `gaze`, as a flat array, if it is given."""
        if self.problem:
            raise GazeError(self.problem)
        missing = [part for part in _FIELDS[name] if part not in self.values]
        if 0 < len(missing) < len(_FIELDS[name]):
            raise GazeError(f"{self.where} has no number for {missing[0]}")
        return None if missing else np.array([self.values[part] for part in _FIELDS[name]])


def read(source: Path, names: list[str], trusted: bool = False) -> dict[str, Label]:
    """Labels by the path of their picture from `source`, which holds the pictures `names`.

    Rows for one picture may fill different cells, in one table or in several.
    """
    exact, spelled = set(names), {_loosely(name): name for name in names}
    labels: dict[str, Label] = {}
    for path in _find_tables(source):
        header, rows = tables.read_table(path, "image", "video")
        subject, columns = _meanings(header, rows, path)
        _check_units(columns, rows, path, trusted)
        _check_thousands(columns, rows)
        unclear_times = [c for c in header if re.search("time|start|end|onset", c)]
        for row in rows:
            written = posixpath.normpath(row.cells["image"].replace("\\", "/") or row.where)
            written = written.removeprefix(f"{source}/")
            name = written if written in exact else spelled.get(_loosely(written), written)
            label = _parsed(row, subject, columns)
            if re.fullmatch(VIDEOS, name, re.IGNORECASE):
                label = _as_moment(label, name, unclear_times)
            else:  # Beside a picture, such a column only says where it came from.
                label.values = {k: v for k, v in label.values.items() if k not in _TIME_PARTS}
            if (first := labels.setdefault(name, label)) is not label:
                _merge(first, label, name)
    _check_usable(labels, exact, source)
    return labels


def _as_moment(label: Label, name: str, time_columns: list[str]) -> Label:
    """A video's row as one that gives only its subject, with any gaze as a moment."""
    if not (label.has_gaze or label.problem):
        return Label(label.where, label.subject)
    if not (label.problem or label.values.keys() & _TIME_PARTS) and not name.lower().endswith(
        ".gif"
    ):
        unit = f" The unit of {time_columns[0]} is not stated." if time_columns else ""
        raise GazeError(
            f"{label.where} gives one gaze to the whole video {name}. Add a column frame or "
            f"time_s, or the columns start_s and end_s; _ms will also do.{unit}"
        )
    if not label.values.keys() & _TIME_PARTS:
        return label
    return Label(label.where, label.subject, moments=[label])


def is_read(path: Path) -> bool:
    return bool(re.fullmatch(_READ, path.name, re.IGNORECASE))


def _loosely(text: str) -> str:
    """Text as the file systems of Windows and macOS compare it."""
    return unicodedata.normalize("NFC", text).casefold()


def _find_tables(source: Path) -> list[Path]:
    """The tables to read. Any other that seems to hold labels is refused, not passed over."""
    found = []
    for path in files.under(source, _TABLES):
        if path.parent == source and is_read(path):
            found.append(path)
        elif not outputs.is_own(path) and _holds_labels(path):
            raise GazeError(
                f"{path} seems to hold labels, but only labels.csv, .tsv, .txt or .xlsx, and "
                f"to_label.csv, at the top of {source}, are read. Save it as one of those, or move "
                "it out of the folder."
            )
    return found


def _holds_labels(path: Path) -> bool:
    if re.search("label|annotation", path.stem, re.IGNORECASE):
        return True
    try:
        columns = tables.read_table(path, "image", "video")[0]
    except GazeError:
        return False
    return any(_LABEL_LIKE.search(column) or _SUBJECT.fullmatch(column) for column in columns)


def _meanings(
    header: list[str], rows: list[tables.Row], path: Path
) -> tuple[str, dict[str, tuple[str, float]]]:
    """The subject's column, and for each column of numbers, its meaning and its unit's factor."""
    has_videos = any(re.fullmatch(VIDEOS, row.cells["image"], re.IGNORECASE) for row in rows)
    columns: dict[str, tuple[str, float]] = {}
    for column in header:
        if angle := _ANGLE.fullmatch(column):
            columns[column] = (
                f"{angle[1] or ''}{angle[2]}",
                np.pi / 180 if angle[3] == "deg" else 1,
            )
        elif target := _TARGET.fullmatch(column):
            columns[column] = (f"target_{target[1]}_{'mm' if target[2] == 'mm' else 'px'}", 1)
        elif has_videos and (time := _TIME.fullmatch(column)):
            columns[column] = (time[1], 1e-3 if time[2] == "ms" else 1)
        elif has_videos and _FRAME.fullmatch(column):
            columns[column] = (column, 1)
    meanings = [meaning for meaning, _ in columns.values()]
    for pitch, yaw in (_FIELDS["gaze"], _FIELDS["head_pose"]):
        if (meanings.count(pitch), meanings.count(yaw)) not in ((0, 0), (1, 1)):
            raise GazeError(
                f"{path} needs one column for each of {pitch} and {yaw}, with _deg or _rad after "
                f"it. It has {', '.join(columns)}."
            )
    xs = [c for c in header if re.search("eye|corner", c) and re.search(_X, c)]
    corners = [name for x in xs for name in (x, re.sub(_X, "y", x))]
    if corners and (len(xs) != 4 or not set(corners) <= set(header)):
        raise GazeError(
            f"{path} needs an x and a y column for each of four eye corners, such as corner1_x, "
            f"corner1_y ... corner4_y. Its x columns are {', '.join(xs)}."
        )
    columns |= {c: (part, 1) for c, part in zip(corners, _FIELDS["eye_corners"], strict=False)}
    subject = "subject" if "subject" in header else next(filter(_SUBJECT.fullmatch, header), "")
    unknown = [column for column in header if column not in {"image", subject, *columns}]
    _check_unknown(unknown, rows, path, has_gaze=bool(_GAZE_PARTS.intersection(meanings)))
    return subject, columns


def _check_unknown(unknown: list[str], rows: list[tables.Row], path: Path, has_gaze: bool) -> None:
    filled = [column for column in unknown if any(row.cells.get(column) for row in rows)]
    numeric = [c for c in filled if not _NOT_LABELS.search(c) and len(_numbers(rows, c))]
    if has_gaze:
        unclear = [column for column in numeric if re.search("pitch|yaw", column)]
    else:
        unclear = [c for c in filled if _LABEL_LIKE.search(c)] or numeric * (len(numeric) > 1)
    if unclear:
        raise GazeError(
            f"{path} has the column {unclear[0]}, whose unit or meaning is not stated. Name the "
            "gaze columns pitch_deg and yaw_deg, or pitch_rad and yaw_rad, and the head's "
            "head_pitch_deg and head_yaw_deg. Name a target on a screen target_x_px and "
            "target_y_px, or target_x_mm and target_y_mm. Remove any other labels."
        )
    if named := [column for column in filled if column]:
        print(f"Not using these columns of {path.name}: {', '.join(named)}.", file=sys.stderr)


def _numbers(rows: list[tables.Row], column: str) -> np.ndarray:
    """The column's numbers. Cells that hold none are left for the rows to report."""
    values = []
    for row in rows:
        try:
            values.append(row.number(column))
        except GazeError:
            continue
    return np.array([value for value in values if value is not None])


def _check_units(
    columns: dict[str, tuple[str, float]], rows: list[tables.Row], path: Path, trusted: bool
) -> None:
    """A wrong unit is the whole table's fault, however few rows show it."""
    for pair in (_FIELDS["gaze"], _FIELDS["head_pose"]):
        for unit, factor in (("degrees", np.pi / 180), ("radians", 1)):
            named = [c for c, how in columns.items() if how[0] in pair and how[1] == factor]
            values = np.abs(np.concatenate([[], *(_numbers(rows, column) for column in named)]))
            if not values.any():
                continue
            whole = (values == values.round()).all()
            if unit == "radians":
                # Beyond 90 degrees, a face shows no eyes.
                doubted = whole or (values > np.pi / 2 + 1e-3).any()
            else:
                doubted = not whole and values.max() < (np.pi if len(values) > 4 else 1)
            if doubted and not trusted:
                raise GazeError(
                    f"{path} gives {' and '.join(named)} in {unit}, but their sizes, of up to "
                    f"{values.max():g}, look like the other unit's. Is the unit right? Name the "
                    "columns _deg or _rad as they are, or, if you are sure, give --trust_labels."
                )


def _check_thousands(columns: dict[str, tuple[str, float]], rows: list[tables.Row]) -> None:
    """Angles and seconds often have three decimals, but positions, frames and ms seldom do."""
    for column, (meaning, factor) in columns.items():
        if "frame" in meaning or (meaning in _TIME_PARTS and factor != 1):
            tables.check_thousands(rows, column, digits=6)
        elif meaning.startswith(("target", "corner")):
            tables.check_thousands(rows, column)


def _parsed(row: tables.Row, subject: str, columns: dict[str, tuple[str, float]]) -> Label:
    label = Label(row.where, row.cells.get(subject, ""))
    try:
        if not row.cells["image"]:
            raise GazeError(f"{row.where} names no image")
        for column, (meaning, factor) in columns.items():
            if (value := row.number(column)) is None:
                continue
            limit = np.pi / 2 if "pitch" in meaning else np.pi if "yaw" in meaning else np.inf
            if abs(value * factor) > limit + 1e-3:
                raise GazeError(
                    f"{row.where} has {value:g} for {column}, but pitch lies within 90 degrees and "
                    "yaw within 180. Is the unit right?"
                )
            label.values[meaning] = value * factor
    except GazeError as error:
        label.problem = str(error)
    return label


def _merge(first: Label, other: Label, name: str) -> None:
    subjects = {people.spelling(label.subject) for label in (first, other) if label.subject}
    shared = first.values.keys() & other.values.keys()
    if len(subjects) > 1 or any(abs(first.values[k] - other.values[k]) > 1e-6 for k in shared):
        raise GazeError(f"{first.where} and {other.where} say different things of {name}.")
    first.subject, first.problem = first.subject or other.subject, first.problem or other.problem
    first.values = other.values | first.values
    first.moments += other.moments


def _check_usable(labels: dict[str, Label], names: set[str], source: Path) -> None:
    """Labels are few and dear, so their losses count against them alone, not all the pictures."""
    lost, labelled = [], 0
    rows = [(name, row) for name, label in labels.items() for row in (label, *label.moments)]
    for name, label in rows:
        labelled += bool(label.problem or label.has_gaze)
        try:
            given = [label.field(field) for field in ("gaze", "target_mm", "target_px")]
            if any(values is not None for values in given) and name not in names:
                files.inside(source, name).stat()
        except (GazeError, OSError) as error:
            lost.append(f"{name}: {error}")
    if len(lost) > MAX_BAD_SHARE * labelled:
        listed = listing(lost, 20, "\n  ")
        raise GazeError(
            f"{len(lost)} of {labelled} labelled rows cannot be used, which is above the limit of "
            f"{MAX_BAD_SHARE:.0%}.\n  {listed}"
        )
