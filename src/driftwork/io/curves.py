"""Reading a run's `metrics.csv`."""

import csv
from pathlib import Path


def read_rows(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """The columns and rows of `metrics.csv`, without what a kill or a power cut left half done."""
    text = path.read_text(errors="replace") if path.exists() else ""
    reader = csv.DictReader(text.split("\n")[:-1])
    rows = [row for row in reader if row.get("step", "").isdecimal()]
    return [*(reader.fieldnames or ["step"])], rows
