"""Resident memory through a run of ten times the default length, on Linux or macOS."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import row

from driftwork.config.compose import compose
from driftwork.config.overrides import parse

CASES = {
    "pis": "model=pis target=gmm25",
    "pis_two_ranks": "model=pis target=mixture hardware=cpu_ddp",
    # Small, so that 200,000 steps take minutes.
    "flow_matching": "data=moons model.patience=null model.width=32 model.batch_size=64",
    "sac": "model=sac env=pendulum",
}


def last_step(metrics: Path) -> int:
    lines = metrics.read_text().split("\n")[1:-1] if metrics.exists() else []
    return int(lines[-1].partition(",")[0]) if lines else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    options = parser.parse_args()
    row("case", "steps", "MB in each tenth of the run (median, over all ranks)")
    for name in options.cases:
        settings = CASES[name].split()
        steps = 10 * compose(parse(settings))["steps"]
        tenths: list[list[float]] = [[] for _ in range(10)]
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "driftwork", "train", *settings, f"steps={steps}"]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with psutil.Popen([*command, f"out={folder}"], **quiet) as process:
                while process.poll() is None:
                    if 0 < (step := last_step(Path(folder, "metrics.csv"))) < steps:
                        size = sum(p.memory_info().rss for p in [process, *process.children()])
                        tenths[10 * step // steps].append(size / 1e6)
                    time.sleep(1)
            if process.returncode:
                raise SystemExit(f"{name} ended with status {process.returncode}.")
        row(name, steps, " ".join(f"{sorted(each)[len(each) // 2]:.0f}" for each in tenths))


if __name__ == "__main__":
    main()
