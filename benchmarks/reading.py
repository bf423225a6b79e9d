"""Time and peak memory of reading large tables, beside pandas and polars. On Linux."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import row

PROGRAM = """
import sys, time
import pandas, polars
from driftwork.io.files import read_records
from driftwork.io.reading import Reading
def kilobytes(key):
    return int(open("/proc/self/status").read().split(key + ":")[1].split()[0])
path, reader, german = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
before, started = kilobytes("VmRSS"), time.perf_counter()
if reader == "driftwork":
    read_records(path, Reading())
elif reader == "pandas":
    pandas.read_csv(path, sep=",;"[german], decimal=".,"[german])
else:
    polars.read_csv(path, separator=",;"[german], decimal_comma=german)
print(time.perf_counter() - started, 1024 * (kilobytes("VmHWM") - before))
"""


def tables() -> dict[str, tuple[pl.DataFrame, int, dict[str, object]]]:
    """Rows, how often they are repeated, and how they are written."""
    random, n = np.random.default_rng(0), 100_000
    numbers = pl.DataFrame(random.normal(size=(n, 8)).round(4))
    mixed = numbers.with_columns(kind=random.choice(["red", "green", "blue"], n))
    return {
        "8 numbers and a category": (mixed, 76, {}),
        "the same, with decimal commas": (mixed, 15, {"separator": ";", "decimal_comma": True}),
        "the same, in quotes": (mixed, 12, {"quote_style": "always"}),
        "50 flags": (pl.DataFrame(random.integers(2, size=(n, 50))), 10, {}),
        "20,000 columns": (pl.DataFrame(random.normal(size=(100, 20_000)).round(4)), 7, {}),
    }


def main() -> None:
    readers = ["driftwork", "pandas", "polars"]
    row("table", "MB", *(f"{each}: s, memory / file" for each in readers))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (frame, repeats, options) in tables().items():
            header, body = frame.write_csv(**options).split("\n", 1)
            size, cells = path.write_text(f"{header}\n{body * repeats}"), []
            for reader in readers:
                arguments = [str(path), reader, str("decimal_comma" in options)]
                printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments])
                seconds, peak = map(float, printed.split())
                cells.append(f"{seconds:.1f}, {peak / size:.1f}")
            row(name, size // 10**6, *cells)


if __name__ == "__main__":
    main()
