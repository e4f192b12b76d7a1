"""Reads label tables as spreadsheets really save them: as text, or as Excel workbooks."""

import csv
import dataclasses
import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import openpyxl

from gazejax.errors import GazeError
from gazejax.media import files

MAX_BYTES, MAX_LINES, MAX_LINE_LENGTH = 500_000_000, 5_000_000, 100_000
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_TITLE_LINES = 50
Line = tuple[str, list[str]]


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """One line of a table. `cells` is keyed by column names in lower_snake_case."""

    where: str
    cells: dict[str, str]
    problem: str = ""

    def number(self, column: str) -> float | None:
        """The column's value, or None if it is empty. A comma is a decimal one."""
        if self.problem:
            raise GazeError(f"{self.where} {self.problem}")
        text = self.cells.get(column, "")
        if text.lower() in _MISSING:
            return None
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise GazeError(f"{self.where} has {text!r} for {column}, which is not a number")
        return value

    def numbers(self, columns: list[str]) -> list[float] | None:
        """The columns' values, or None if all are empty."""
        values = {column: self.number(column) for column in columns}
        filled = [value for value in values.values() if value is not None]
        if 0 < len(filled) < len(columns):
            empty = next(column for column, value in values.items() if value is None)
            raise GazeError(f"{self.where} has no number for {empty}")
        return filled or None


def check_thousands(rows: list[Row], column: str, digits: int = 4) -> None:
    """Refuses a cell such as 1,820 or 1.820, unless its column shows that mark to be decimal.

    The column's whole numbers may have this many `digits`, from 4 to 6.
    """
    for mark in ",.":
        marked = [row for row in rows if mark in row.cells.get(column, "")]
        grouped = re.compile(rf"[1-9]\d{{0,{digits - 4}}}[{mark}]\d{{3}}")
        if marked and all(grouped.fullmatch(row.cells[column]) for row in marked):
            raise GazeError(
                f"{marked[0].where} has {marked[0].cells[column]} for {column}, which could be "
                "thousands or a fraction. Save the table without thousands separators."
            )


def path_as_text(name: str) -> str:
    """The same path, in a form that no spreadsheet takes for a formula."""
    return f"./{name}" if name.lstrip()[:1] in "=+-@" else name


def _column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower().replace("°", " deg")).strip("_")


def read_table(path: Path, key: str, alias: str = "") -> tuple[list[str], list[Row]]:
    """The columns and rows of a workbook, or of UTF-8 text.

    A header is a line with the column `key`, which may be called `alias`. A later one, as where a
    table was pasted under another, names the rows below it.
    """
    if path.stat().st_size > MAX_BYTES:
        raise GazeError(f"{path} is above the limit of {MAX_BYTES:,} bytes for a table.")
    is_workbook = path.suffix.lower() == ".xlsx"
    columns: dict[str, None] = {}
    rows = []
    for sheet in _sheets(path) if is_workbook else [_text_lines(path, key, alias)]:
        header: list[str] = []
        for where, cells in _limited(sheet, path):
            # A row that names a file is data, even if another of its cells says "image".
            own = cells[header.index(key) :][:1] if header else []
            if not any("." in cell for cell in own) and (names := _header(cells, key, alias)):
                header = names
                if repeated := {name for name in header if name and header.count(name) > 1}:
                    raise GazeError(f"{path} has the column {min(repeated)} twice.")
                columns |= dict.fromkeys(header)
            elif header and any(cells):
                problem = "has more cells than the header" if any(cells[len(header) :]) else ""
                named = dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
                rows.append(Row(where, named, problem))
    if not columns:
        raise GazeError(f"{path} has no header with the column {key!r}.")
    return list(columns), rows


def _header(cells: list[str], key: str, alias: str) -> list[str] | None:
    names = list(map(_column_name, cells))
    if alias and key not in names:
        names = [key if name == alias else name for name in names]
    return names if key in names else None


def _limited(lines: Iterable[Line], path: Path) -> Iterator[Line]:
    for number, line in enumerate(lines):
        if number == MAX_LINES:
            raise GazeError(f"{path} is above the limit of {MAX_LINES:,} lines for a table.")
        yield line


def _text_lines(path: Path, key: str, alias: str) -> Iterator[Line]:
    def lines() -> Iterator[str]:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    raise GazeError(f"{path} has a line above the limit of {len(line):,} letters.")
                yield line

    try:
        separator = _separator(itertools.islice(lines(), _TITLE_LINES), key, alias, path)
        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            yield f"{path.name} line {reader.line_num}", [cell.strip() for cell in cells]
    except UnicodeDecodeError as error:
        raise files.not_utf8(path) from error
    except csv.Error as error:
        raise GazeError(f"{path} is not a table that can be read: {error}.") from error


def _separator(lines: Iterable[str], key: str, alias: str, path: Path) -> str:
    for line in lines:
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if _header(cells, key, alias):
                return separator
    raise GazeError(
        f"{path} has no header with the column {key!r} in its first {_TITLE_LINES} lines. "
        "Commas, semicolons or tabs must separate its columns."
    )


def _sheets(path: Path) -> Iterator[list[Line]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise GazeError(f"{path} unpacks to above the limit of {MAX_BYTES:,} bytes.")
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it skips.
            books = [openpyxl.load_workbook(path, True, data_only=only) for only in (True, False)]
            try:
                sheets = zip(*(book.worksheets for book in books), strict=True)
                lines = [list(_sheet_lines(path, *pair)) for pair in sheets]
            finally:
                for book in books:
                    book.close()
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError) as error:
        raise GazeError(f"{path} is not an Excel workbook that can be read: {error}.") from error
    yield from lines


def _sheet_lines(path: Path, values: Any, formulas: Any) -> Iterator[Line]:
    """A formula counts as its stored result. One that has none stays a formula, and no number."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Programs state a sheet's size wrongly.
    for number, rows in enumerate(zip(values.rows, formulas.values, strict=True), 1):
        cells = [
            formula if cell.value is None and cell.data_type == "n" else cell.value
            for cell, formula in zip(*rows, strict=True)
        ]
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        yield f"{path.name}, sheet {values.title}, row {number}", texts
