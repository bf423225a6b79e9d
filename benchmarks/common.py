"""What the benchmarks share: their arguments, the unit of time, and running the real command."""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data-dir", type=Path, required=True, help="holds sonar.csv and ionosphere.csv"
    )
    parser.add_argument("--yardstick", type=Path, help="default: yardstick.py beside the data")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def yardstick_step(options: argparse.Namespace) -> float:
    """Seconds for one step of the textbook sampler. A unit of time is 1,000 of them."""
    file = options.yardstick or options.data_dir.resolve().parent / "yardstick.py"
    return runpy.run_path(str(file))["seconds_per_step"](30)


def run_command(*overrides: str, out: str | None = None) -> dict[str, Any]:
    """The summary of `driftwork train`, with the whole command's time as `wall_seconds`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or scratch
        started = time.perf_counter()
        command = [sys.executable, "-m", "driftwork", "train", *overrides, f"out={folder}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        summary = json.loads(Path(folder, "summary.json").read_text())
        return summary | {"wall_seconds": time.perf_counter() - started}


def spread(values: Iterable[float], form: str = ".2f") -> str:
    """The median and, in brackets, the range."""
    ordered = sorted(values)
    middle = f"{statistics.median(ordered):{form}}"
    return f"{middle} ({ordered[0]:{form}} to {ordered[-1]:{form}})" if ordered[1:] else middle


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
