"""Time every model and command, at two sizes and through both ways in, beside a peer.

python benchmarks/width --peer-python PYTHON [--only smc sample ...]

PYTHON has the packages of benchmarks/width/peers.txt. It needs GNU time, and takes half an hour.
"""

import argparse
import contextlib
import importlib
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import commands
import inputs
import measure
import numpy as np
from cases import CASES, Case, Own

import driftwork

HERE = Path(__file__).resolve().parent
DRIFTWORK = [sys.executable, "-m", "driftwork"]
# A peer that has not caught up in this many times our seconds is stopped.
PATIENCE = 2.0
FILES = {"target": "log_density", "system": "factory", "env": "factory", "objective": "function"}
Row = dict[str, Any]


def overrides(settings: dict[str, Any]) -> Iterator[str]:
    """What a user would type, with functions and arrays put in files."""
    for key, value in settings.items():
        if isinstance(value, Own):
            Path("own.py").write_text(f"import inputs\n\nit = inputs.{value.maker}({value.size})\n")
            named = key in FILES
            yield from (
                [f"{key}=python", f"{key}.{FILES[key]}=own.py:it"]
                if named
                else [f"{key}=own.py:it"]
            )
        elif isinstance(value, np.ndarray) and settings["model"] == "masked_diffusion":
            np.save("words.npy", value)
            yield from ["data=file", "data.path=words.npy"]
        elif isinstance(value, np.ndarray):
            yield from [f"{key}=file", f"{key}.path={commands.saved(f'{key}.csv', value)}"]
        else:
            yield f"{key}={value}".replace(" ", "").replace("'", "")


def time_model(case: Case, n: int, rates: dict[str, float], quick: bool) -> Row:
    settings = {"model": case.model, "hardware": "cpu", **case.settings(n)}

    def train(out: str, **changes: Any) -> driftwork.Run:
        shutil.rmtree(out, ignore_errors=True)
        made = {
            k: getattr(inputs, v.maker)(v.size) for k, v in settings.items() if isinstance(v, Own)
        }
        given = {k: v for k, v in (settings | made | changes).items() if v is not None}
        return driftwork.train(quiet=True, out=out, **given)

    def in_python() -> Row:
        run, found = measure.call(lambda: train("python"), rates)
        figures = {"fit": run.summary["train_seconds"], "reliable": run.summary["reliable"]}
        return found | figures | {"miss": case.miss(run) if case.miss else None}

    if "model.teacher" in settings:
        # A student must see its teacher's very rows, so all three read one file.
        settings |= {"data": "file", "data.path": commands.saved("rows.csv", settings["data"])}
        teacher = {"model": "flow_matching", "model.teacher": None, "model.components": 1}
        measure.forked(lambda: str(train("own_teacher", **teacher)))
        settings["model.teacher"] = "own_teacher"
    row = measure.forked(in_python)
    if not quick:
        shutil.rmtree("shell", ignore_errors=True)
        row["shell"] = measure.process([*DRIFTWORK, "train", *overrides(settings), "out=shell"])
        row["fit"] = json.loads(Path("shell/summary.json").read_text())["train_seconds"]
    kind = " on data" * (case.model == "normalizing_flow" and "data" in settings)
    return row | {"name": f"`{case.model}`{kind}", "size": f"{n:,} {case.grows}"}


def time_command(command: commands.Command, n: int, rates: dict[str, float], quick: bool) -> Row:
    line, work = command.make(n)
    row = measure.forked(lambda: measure.call(work, rates)[1]) if work else {}
    if not (quick and work):
        row["shell"] = measure.process([*DRIFTWORK, *line.split()])
    name = "`" + command.name.replace(", ", "`, `") + "`"
    return row | {
        "name": name,
        "size": f"{n:,} {command.grows}" * bool(n),
        "fit": row.get("seconds"),
    }


def race(python: str, peer: str, n: int, rows: list[Row]) -> None:
    """Give each row the seconds that the peer needs to do as well."""
    goals = [row.get("miss") for row in rows]
    budget = PATIENCE * max(row["fit"] for row in rows)
    goal = -math.inf if None in goals else min(goals)
    done = measure.process([python, str(HERE / "peers.py"), peer, str(n), str(budget), str(goal)])
    label, curve = json.loads(done["out"].splitlines()[-1])
    for row, goal in zip(rows, goals, strict=True):
        met = [i for i, (_, miss) in enumerate(curve) if goal is None or miss <= goal]
        seconds, bound = (curve[met[0]][0], "") if met else (curve[-1][0], "over ")
        if met and met[0] and curve[met[0] - 1][0] > seconds / 1.3:
            # It got there between two scorings, and has the benefit of the doubt.
            seconds = curve[met[0] - 1][0]
        row["peer"] = f"{label}: {bound}{seconds:.3g} s, {done['mb']:,.0f} MB"
        if "blackjax" in peer and curve[1:]:
            row["peer"] += f"; first result at {curve[0][0]:.2g} s"
        row["ratio"] = (
            f"{bound}{seconds / row['fit']:.2g}" if seconds < 50 * row["fit"] else "over 50"
        )


def show(row: Row) -> None:
    def cost(found: Row) -> str:
        return f"{found['seconds']:.3g} s, {found['mb']:,.0f} MB" if "mb" in found else ""

    fit = f"{row['fit']:.3g}" + " †" * (row.get("reliable") is False) if row["fit"] else ""
    share = f"{row['products'] / row['seconds']:.0%}" if "products" in row else ""
    cells = [row["name"], row["size"], cost(row.get("shell", {})), cost(row), fit, share]
    print("|", " | ".join([*cells, row.get("peer", ""), row.get("ratio", "")]), "|", flush=True)


def time_group(group: list[Any], rates: dict[str, float], python: str | None, quick: bool) -> None:
    """Those that share a peer, which then runs once for each size."""
    first, rows = group[0], []
    timer = time_model if isinstance(first, Case) else time_command
    if timer is time_command and not first.peer and not Path("sac").exists():
        measure.forked(commands.prepare)
    for n in sorted({first.size, 10 * first.size}):
        rows.append([timer(each, n, rates, quick) for each in group])
        if python and first.peer:
            race(python, first.peer, n, rows[-1])
    for pair in zip(*rows, strict=True):
        for row in pair:
            show(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=shutil.which, help="without it, no peer is run")
    parser.add_argument("--only", nargs="+", help="names of models and commands")
    parser.add_argument("--quick", action="store_true", help="leave out the command line")
    options = parser.parse_args()
    python = options.peer_python and str(Path(options.peer_python).absolute())
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    # As in a program that has already made one run.
    for module in (
        "api",
        "training.trainer",
        "tasks.plotting",
        "io.tables",
        "numerics.transport.simplex",
    ):
        importlib.import_module(f"driftwork.{module}")
    rates = measure.forked(measure.product_rates)
    groups: dict[Any, list[Any]] = {}
    for each in [*CASES, *commands.COMMANDS]:
        name = each.model if isinstance(each, Case) else each.name.split(",")[0]
        if name in (options.only or [name]):
            groups.setdefault(each.peer or id(each), []).append(each)
    print("| | Size | Command | Python | Work, s | Products | Peer | Ratio |\n" + "|---" * 8 + "|")
    status = 0
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for group in groups.values():
            try:
                time_group(group, rates, python, options.quick)
            except RuntimeError as error:
                print(f"FAILED: {group[0]}: {error}", flush=True)
                status = 1
    sys.exit(status)


main()
