"""Kill runs with SIGKILL at random moments, and check that each ends equal to the unbroken run.

A run is killed again and again until it finishes, and then another is begun. A third of the kills
wait for a checkpoint to be half written, and a sixth for the folder to appear or for the final
evaluation; the rest come at an even draw from the time that the unbroken run took.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from common import row, run_command

PIS = "model=pis target=mixture model.paths=64 model.time_steps=12 steps=400 checkpoint_every=7"
DATA = "data=moons data.rows=2000 model.components=2 model.patience=null steps=300 eval_draws=500"
SAC = "env=pendulum steps=2000 checkpoint_every=90 eval_draws=10"
CASES = [
    PIS,
    f"model=flow_matching {DATA} checkpoint_every=7",
    SAC,
    f"model=diffusion {DATA} checkpoint_every=7",
    f"{PIS} hardware=cpu_ddp",
    f"model=normalizing_flow {DATA} checkpoint_every=7",
    f"{SAC} hardware=cpu_ddp",
]


def state_of(folder: Path) -> dict[str, Any]:
    """All that a run has computed, in a form that compares bit for bit."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(plain, value)]
        return value.numpy().tobytes() if torch.is_tensor(value) else repr(value)

    saved = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    return {
        "weights": plain(saved["state_dict"]),
        "optimisers": plain(saved["optimizer_states"]),
        "summary": json.loads((folder / "summary.json").read_text()) | {"train_seconds": 0},
        "metrics": (folder / "metrics.csv").read_text(),
        "files": sorted(str(each.relative_to(folder)) for each in folder.rglob("*")),
    }


def phase_of(folder: Path, last_row: str) -> str:
    metrics = folder / "metrics.csv"
    if any(folder.glob("checkpoints/.*.partial")):
        return "during a save"
    if not (folder / "checkpoints/last.ckpt").exists():
        return "before the first checkpoint"
    return "after the last step" if last_row in metrics.read_text() else "between saves"


def run_or_kill(settings: list[str], folder: Path, seconds: float, last_row: str) -> str | None:
    """Where the kill landed; None if the run finished first."""
    command = [sys.executable, "-m", "driftwork", "train", *settings, f"out={folder}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, start_new_session=True, **quiet)
    deadline, luck = time.monotonic() + seconds * random.random(), random.random()

    def is_due() -> bool:
        if 1 / 3 <= luck < 1 / 2:
            edge = "after the last step" if was_there else "before the first checkpoint"
            return folder.exists() and phase_of(folder, last_row) == edge
        saving = any(folder.glob(f"checkpoints/.last.ckpt.{process.pid}.partial"))
        return time.monotonic() > deadline and (saving or luck >= 1 / 2)

    was_there = folder.exists()
    while process.poll() is None and not is_due():
        time.sleep(0.0005)
    if process.poll() is not None:
        if process.returncode:
            raise SystemExit(f"Status {process.returncode} from {' '.join(command)}")
        return None
    # Of several ranks, kill any one or all of them. The rest must then end by themselves.
    ranks = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    with contextlib.suppress(ProcessLookupError):
        os.kill(random.choice([-process.pid, *(each.pid for each in ranks)]), signal.SIGKILL)
    process.wait(60)
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in ranks[1:]):
        time.sleep(0.05)
    return phase_of(folder, last_row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    landed: collections.Counter[str] = collections.Counter()
    unequal, unbroken = 0, {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(itertools.cycle(CASES)):
            if landed.total() >= options.kills:
                break
            if case not in unbroken:
                whole = Path(scratch, f"whole-{number}")
                seconds = run_command(*case.split(), out=str(whole))["wall_seconds"]
                unbroken[case] = seconds, state_of(whole)
            (seconds, expected), folder, kills = unbroken[case], Path(scratch, str(number)), 0
            last_row = "\n" + expected["metrics"].splitlines()[-1]
            while kills < 5 and (phase := run_or_kill(case.split(), folder, seconds, last_row)):
                landed[phase] += 1
                kills += 1
            run_command(*case.split(), out=str(folder))
            different = [key for key, value in state_of(folder).items() if value != expected[key]]
            unequal += bool(different)
            row(case, f"{kills} kills", f"DIFFERENT {different}" if different else "equal")
    print(f"{landed.total()} kills in {number} runs, of which {unequal} ended unequal: {landed}")
    sys.exit(bool(unequal))


if __name__ == "__main__":
    main()
