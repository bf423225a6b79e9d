"""Agents at their defaults, through the real command.

`race` is timed, and wants an idle machine. It takes the lines that peer_sb3.py printed.
`quality` is not timed, and runs several jobs at once, each on one thread.
"""

import argparse
import csv
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import row, run_command, spread

PENDULUM, GOAL, STRIDE, MOST = "Pendulum-v1", -200, 250, 3000
# One length for every seed, which takes well under half of the peer's time.
CHEETAH, CHEETAH_STEPS = "HalfCheetah-v5", 90_000
QUALITY = [
    "env=gym env.id=MountainCarContinuous-v0",
    "env=gym env.id=CartPole-v1",
    "env=gym env.id=Pendulum-v1 steps=20000",
    "env=linear_quadratic",
    "env=warehouse steps=20000",
    "env=warehouse model=soft_q steps=20000",
    "env=warehouse model=soft_q_learning",
]


def first_success(seed: int) -> dict[str, float]:
    """A fresh run of the fewest steps at which the last policy's test return reaches the goal.

    Scoring does not change training, so one closely scored run says where to begin.
    """
    settings = ["env=gym", f"env.id={PENDULUM}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        scored = [f"model.eval_every={STRIDE}", "model.eval_episodes=100", "eval_draws=2"]
        run_command(*settings, *scored, f"steps={MOST}", out=folder)
        rows = [*csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines())]
    steps = next((int(r["step"]) for r in rows if r["return"] and float(r["return"]) >= GOAL), MOST)
    while True:
        summary = run_command(*settings, f"steps={steps}")
        if summary["last_return"] >= GOAL or steps > 4 * MOST:
            return summary
        steps += STRIDE


def fixed_length(seed: int) -> dict[str, float]:
    return run_command("env=gym", f"env.id={CHEETAH}", f"seed={seed}", f"steps={CHEETAH_STEPS}")


def race(peer_file: Path) -> None:
    lines = [json.loads(line) for line in peer_file.read_text().splitlines()]
    row("Task", "", "Steps", "Seconds", "Return", "Whole command")
    for task, run in ((PENDULUM, first_success), (CHEETAH, fixed_length)):
        if not (peer := [line for line in lines if line["task"] == task]):
            continue
        ours = [run(each["seed"]) for each in peer]
        for name, runs, keys in (
            ("peer", peer, ["steps", "seconds", "return"]),
            ("driftwork", ours, ["steps", "train_seconds", "last_return", "wall_seconds"]),
        ):
            row(task, name, *(spread((each[key] for each in runs), ",.1f") for key in keys))


def quality(seeds: int, jobs: int) -> None:
    keys = {
        "return_mean": ".4g",
        "last_return": ".4g",
    }
    keys |= dict.fromkeys(["value_error", "value_shape_error", "action_error"], ".3f")
    row("Settings", *keys, "reliable")
    with ThreadPoolExecutor(jobs) as pool:
        started = {
            settings: [
                pool.submit(run_command, *settings.split(), f"seed={seed}", "hardware.threads=1")
                for seed in range(seeds)
            ]
            for settings in QUALITY
        }
        for settings, futures in started.items():
            runs = [future.result() for future in futures]
            cells = [
                spread((r[k] for r in runs), f) if k in runs[0] else "" for k, f in keys.items()
            ]
            row(f"`{settings}`", *cells, sum(run["reliable"] for run in runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("race").add_argument("peer_file", type=Path)
    untimed = commands.add_parser("quality")
    untimed.add_argument("--seeds", type=int, default=5)
    untimed.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.command == "race":
        race(arguments.peer_file)
    else:
        quality(arguments.seeds, arguments.jobs)
