"""A run's results as rows of text, for the terminal and the report alike."""

import math
from collections.abc import Mapping
from typing import Any

import yaml

from driftwork.io.shipped import shipped

UNRELIABLE = "Unreliable: "
ESTIMATES = "estimates.csv"


def result_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The label and the text of each result that `conf/labels.yaml` lists."""
    rows, labels = [], yaml.safe_load((shipped("conf") / "labels.yaml").read_text("utf-8"))
    for key, label in labels.items():
        if key in summary:
            text = number(summary[key])
            if stderr := summary.get(f"{key}_stderr"):
                text = with_spread(summary[key], stderr)
            if f"{key}_floor" in summary:
                text += f" (floor {number(summary[f'{key}_floor'])})"
            rows.append((label, text))
    return rows


def estimate_rows(table: Mapping[str, list[Any]], most: int) -> list[list[str]]:
    """A header, and the first rows of the columns of `estimates.csv`."""
    shown = {"mean": "mean", "std": "std", "q05": "5%", "median": "median", "q95": "95%"}

    def cell(key: str, row: int) -> str:
        value, error = table[key][row], table.get(f"{key}_error", [0] * (row + 1))[row]
        return with_spread(value, error, 12) if 0 < error < math.inf else f"{value:.4g}"

    rows = enumerate(table["name"][:most])
    return [["", *shown.values()], *([name, *(cell(key, i) for key in shown)] for i, name in rows)]


def aligned(rows: list[list[str]]) -> list[str]:
    """Lines for a terminal, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def with_spread(value: float, spread: float, most: int = 6) -> str:
    """To two digits of the spread."""
    if not 1e-3 <= max(abs(value), spread) < 1e12:
        return f"{value:.3e} ± {spread:.1e}"
    digits = min(max(1 - math.floor(math.log10(spread)), 0), most)
    return f"{value:,.{digits}f} ± {spread:,.{digits}f}"


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "n/a"
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, int):
        return f"{value:,}"
    return (
        f"{value:.3f}"
        if value == 0 or 0.01 <= abs(value) < 1e9
        else f"{value:.{2 if abs(value) > 1e-4 else 4}g}"
    )
