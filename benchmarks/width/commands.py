"""Every command but `train`, through both ways in. They use the runs that `prepare` trains."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import inputs
import numpy as np

import driftwork


@dataclass(frozen=True)
class Command:
    """`make` writes the files for a size, and returns the arguments and the same call in Python."""

    name: str
    grows: str
    size: int
    make: Callable[[int], tuple[str, Callable[[], Any] | None]]
    peer: str | None = None


def prepare() -> None:
    quick = {"quiet": True, "hardware": "cpu"}
    sides = {"source": inputs.before(2000), "data": inputs.after(2000)}
    driftwork.train(target="funnel", steps=200, out="distill", **quick)
    driftwork.train(model="pis", target="mixture", steps=20, out="pis", **quick)
    driftwork.train(model="smc", target="funnel", out="smc", **quick)
    driftwork.train(data=inputs.table(5000), components=1, steps=500, out="teacher", **quick)
    driftwork.train(**sides, out="bridge", **quick)
    driftwork.train(env="pendulum", steps=1500, out="sac", **quick)


def saved(name: str, x: np.ndarray) -> str:
    header = ",".join(f"x{i}" for i in range(x.shape[1]))
    np.savetxt(name, x, "%.7g", ",", header=header, comments="")
    return name


def _sample(run: str, size: int = 100_000) -> Command:
    def make(n: int) -> tuple[str, Any]:
        return f"sample run={run} n={n} out=x.npz", lambda: driftwork.load(run).draw(n)

    return Command(f"sample, {run.replace('teacher', 'flow_matching')}", "draws", size, make)


def _score(n: int) -> tuple[str, Any]:
    file = saved("rows.csv", x := inputs.table(n, 5))
    return f"score run=teacher data={file} out=x.csv", lambda: driftwork.load("teacher").score(x)


def _transport(n: int) -> tuple[str, Any]:
    file = saved("points.csv", x := inputs.before(n))
    line = f"transport run=bridge input={file} time=0.5 out=x.csv"
    return line, lambda: driftwork.load("bridge").transport(x, 0.5)


def _evaluate(n: int) -> tuple[str, Any]:
    return f"eval run=distill n={n}", lambda: driftwork.load("distill").evaluate(n)


def _resume(n: int) -> tuple[str, Any]:
    for copy in ("longer", "again"):
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree("pis", copy)
    return f"resume run=longer steps={20 + n}", lambda: driftwork.resume(
        "again", 20 + n, quiet=True
    )


def _export(run: str) -> Command:
    def make(_: int) -> tuple[str, Any]:
        return f"export run={run} out=x.pt2", lambda: driftwork.load(run).export("x.pt2")

    return Command(f"export, {run}", "", 0, make)


def _compare(n: int) -> tuple[str, Any]:
    for i in range(n):
        shutil.copytree("pis", Path("many", str(i)), dirs_exist_ok=True)
    return "compare " + " ".join(f"many/{i}" for i in range(n)), None


def _free_energy(n: int) -> tuple[str, Any]:
    forward, reverse = inputs.work(n, 4), inputs.work(n, 0)
    np.savetxt("forward.txt", forward, "%.7g")
    np.savetxt("reverse.txt", reverse, "%.7g")
    line = "free-energy forward=forward.txt reverse=reverse.txt"
    return line, lambda: driftwork.free_energy(forward, reverse)


COMMANDS = [
    *(_sample(run) for run in ("distill", "pis", "smc", "teacher")),
    Command("score", "rows", 1000, _score),
    Command("transport", "points", 100_000, _transport),
    Command("eval", "draws", 10_000, _evaluate),
    Command("resume", "steps", 20, _resume),
    _export("sac"),
    _export("distill"),
    Command("compare", "runs", 3, _compare),
    Command("free-energy", "values", 100_000, _free_energy, "pymbar"),
    Command("list", "", 0, lambda _: ("list", None)),
]
