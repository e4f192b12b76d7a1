"""A sweep's cells as Markdown, CSV and LaTeX."""

import csv
import io
import re
from typing import Any

Cells = list[dict[str, Any]]
LEGEND = (
    "Mean errors in degrees. In brackets, the 95% interval over test people; after ±, half of the "
    "95% interval over seeds."
)


def _text(cell: dict[str, Any]) -> str:
    if cell["error_deg"] is None:
        return "not built"
    text = f"{cell['error_deg']:.2f}"
    if over_seeds := cell["seed_interval_deg"]:
        text += f" ± {over_seeds[1] - cell['error_deg']:.2f}"
    if over_people := cell["error_interval_deg"]:
        text += " ({:.1f} to {:.1f})".format(*over_people)
    return text


def _grid(cells: Cells) -> list[list[str]]:
    """A header and rows, with ours beside the published figures."""
    rows, columns = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("row", "column"))
    texts = {(c["row"], c["column"]): [_text(c), str(c["published_deg"] or "")] for c in cells}
    lines = [["", *(title for column in columns for title in (column, "published"))]]
    for row in rows:
        lines.append([row, *(t for column in columns for t in texts.get((row, column), ["", ""]))])
    return lines


def markdown(cells: Cells) -> str:
    lines = _grid(cells)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def latex(cells: Cells) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[_%&#$]", r"\\\g<0>", text).replace("±", r"$\pm$")

    header, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in _grid(cells))
    start = r"\begin{tabular}{l" + "r" * (len(_grid(cells)[0]) - 1) + "}"
    lines = [f"% gazejax sweep. {LEGEND}", start, header, r"\hline", *rows, r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def comma_separated(cells: Cells) -> str:
    """One line a cell."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    intervals = [f"{over}_{end}_deg" for over in ("people", "seeds") for end in ("low", "high")]
    table.writerow(["row", "column", "error_deg", *intervals, "seeds", "published_deg"])
    for cell in cells:
        ends = [
            end for over in ("error", "seed") for end in cell[f"{over}_interval_deg"] or [None] * 2
        ]
        numbers = [None if n is None else f"{n:.3f}" for n in (cell["error_deg"], *ends)]
        table.writerow(
            [cell["row"], cell["column"], *numbers, cell["seeds"], cell["published_deg"]]
        )
    return text.getvalue()


BY_SUFFIX = {".csv": comma_separated, ".tex": latex}
