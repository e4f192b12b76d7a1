"""Reads label tables as spreadsheets really save them."""

import csv
import dataclasses
import io
import itertools
import math
import re
from pathlib import Path

from gazejax.data_builders import files
from gazejax.errors import GazeError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """One line of a table. `cells` is keyed by column names in lower_snake_case."""

    where: str
    cells: dict[str, str]
    problem: str = ""

    def numbers(self, columns: list[str]) -> list[float] | None:
        """The columns' values, or None if all are empty."""
        if self.problem:
            raise GazeError(f"{self.where} {self.problem}")
        texts = [self.cells.get(column, "") for column in columns]
        if all(text.lower() in _MISSING for text in texts):
            return None
        return [self._number(column, text) for column, text in zip(columns, texts, strict=True)]

    def _number(self, column: str, text: str) -> float:
        # Angles and pixel positions have no thousands to separate, so a comma is a decimal one.
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise GazeError(f"{self.where} has {text!r} for {column}, which is not a number")
        return value


def path_as_text(name: str) -> str:
    """The same path, in a form that no spreadsheet takes for a formula."""
    return f"./{name}" if name.lstrip()[:1] in "=+-@" else name


def _column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def read_table(path: Path, key: str) -> tuple[list[str], list[Row]]:
    """The columns and rows of a UTF-8 table. Its header is the first line with the column `key`."""
    text = files.read_text(path)
    try:
        separator, header_line, columns = _find_header(text, key, path)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in line]) for line in reader]
    except csv.Error as error:
        raise GazeError(f"{path} is not a table that can be read: {error}.") from error
    if repeated := {name for name in columns if name and columns.count(name) > 1}:
        raise GazeError(f"{path} has the column {min(repeated)} twice.")
    rows = []
    for number, cells in lines:
        if number > header_line and any(cells) and list(map(_column_name, cells)) != columns:
            problem = "has more cells than the header" if any(cells[len(columns) :]) else ""
            named = dict(itertools.zip_longest(columns, cells[: len(columns)], fillvalue=""))
            rows.append(Row(f"{path.name} line {number}", named, problem))
    return columns, rows


def _find_header(text: str, key: str, path: Path) -> tuple[str, int, list[str]]:
    for number, line in enumerate(text.split("\n", 50)[:50], 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = [_column_name(cell) for cell in cells]
            if key in columns:
                return separator, number, columns
    raise GazeError(f"{path} has no header with the column {key!r} in its first 50 lines.")
