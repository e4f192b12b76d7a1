"""A user's tables of labels: finding them, what their columns mean, and whether the units fit."""

import dataclasses
import posixpath
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np

from gazejax.data import people
from gazejax.errors import GazeError
from gazejax.media import files, outputs, tables

MAX_BAD_SHARE = 0.01
_READ = r"(labels|to_label)\.(csv|tsv|txt|xlsx)"
_TABLES = r".*\.(csv|tsv|txt|xlsx|xlsm|xls|ods|numbers|json)"
_ANGLE = re.compile(r"(?:gaze_|(head_)(?:pose_)?)?(pitch|yaw)_(deg|rad)(?:ree|ian)?s?")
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
    "eye_corners": tuple(f"corner{n}_{axis}" for n in range(1, 5) for axis in "xy"),
}


@dataclasses.dataclass(slots=True)
class Label:
    """What the tables say of one picture. Angles are in radians. `problem` makes it unusable."""

    where: str
    subject: str = ""
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    problem: str = ""

    def field(self, name: str) -> np.ndarray | None:
        """The record's `gaze`, `head_pose` or `eye_corners`, as a flat array, if it is given."""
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
        header, rows = tables.read_table(path, "image")
        subject, columns = _meanings(header, rows, path)
        _check_units(columns, rows, path, trusted)
        for row in rows:
            written = posixpath.normpath(row.cells["image"].replace("\\", "/") or row.where)
            written = written.removeprefix(f"{source}/")
            name = written if written in exact else spelled.get(_loosely(written), written)
            label = _parsed(row, subject, columns)
            _merge(labels.setdefault(name, label), label, name)
    _check_usable(labels, exact, source)
    return labels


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
        columns = tables.read_table(path, "image")[0]
    except GazeError:
        return False
    return any(_LABEL_LIKE.search(column) or _SUBJECT.fullmatch(column) for column in columns)


def _meanings(
    header: list[str], rows: list[tables.Row], path: Path
) -> tuple[str, dict[str, tuple[str, float]]]:
    """The subject's column, and for each column of numbers, its meaning and its unit's factor."""
    columns = {}
    for column in header:
        if angle := _ANGLE.fullmatch(column):
            columns[column] = (
                f"{angle[1] or ''}{angle[2]}",
                np.pi / 180 if angle[3] == "deg" else 1,
            )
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
    _check_unknown(unknown, rows, path, has_gaze="pitch" in meanings)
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
            "head_pitch_deg and head_yaw_deg. Remove any other labels."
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


def _check_usable(labels: dict[str, Label], names: set[str], source: Path) -> None:
    """Labels are few and dear, so their losses count against them alone, not all the pictures."""
    lost, labelled = [], 0
    for name, label in labels.items():
        labelled += bool(label.problem or label.values.keys() & _FIELDS["gaze"])
        try:
            if label.field("gaze") is not None and name not in names:
                files.inside(source, name).stat()
        except (GazeError, OSError) as error:
            lost.append(f"{name}: {error}")
    if len(lost) > MAX_BAD_SHARE * labelled:
        listed = "\n  ".join(lost[:20] + ["..."] * (len(lost) > 20))
        raise GazeError(
            f"{len(lost)} of {labelled} labelled rows cannot be used, which is above the limit of "
            f"{MAX_BAD_SHARE:.0%}.\n  {listed}"
        )
