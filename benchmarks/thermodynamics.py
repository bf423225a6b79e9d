"""Free energies beside pymbar, and protocols and spins against their closed forms."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import row, run_command, spread
from peer_transport import fastest

import driftwork

PYMBAR = """
import sys, timeit, numpy
from pymbar.other_estimators import bar
work = [(numpy.load if f.endswith("npy") else numpy.loadtxt)(f) for f in sys.argv[2:]]
print(min(timeit.repeat(lambda: bar(*work), number=1, repeat=int(sys.argv[1]))))
"""


def whole(*command: object) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run([*map(str, command)], capture_output=True, check=True)
        times.append(time.perf_counter() - started)
    return min(times)


def beside_pymbar(python: str, folder: Path) -> None:
    row("Work values each way", "Through", "Ours, s", "pymbar, s", "Ratio")
    for n in (4000, 1_000_000):
        work = np.random.default_rng(n).normal([[4], [0]], 2, (2, n))
        for name, values in zip("fr", work, strict=True):
            np.save(folder / f"{name}.npy", values)
            np.savetxt(folder / f"{name}.txt", values, "%.6f")
        command = [python, "-c", PYMBAR, "3", folder / "f.npy", folder / "r.npy"]
        theirs = float(subprocess.run(command, capture_output=True, check=True).stdout)
        times = {"Python": (fastest(lambda work=work: driftwork.free_energy(*work)), theirs)}
        first, second = folder / "f.txt", folder / "r.txt"
        times["the command, on text"] = (
            whole(
                sys.executable,
                "-m",
                "driftwork",
                "free-energy",
                f"forward={first}",
                f"reverse={second}",
            ),
            whole(python, "-c", PYMBAR, "1", first, second),
        )
        for way, (ours, other) in times.items():
            row(f"{n:,}", way, f"{ours:.3g}", f"{other:.3g}", f"{other / ours:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="has pymbar")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.peer_python:
            beside_pymbar(options.peer_python, Path(scratch))
        drags = [run_command("model=protocol", f"seed={seed}") for seed in range(3)]
        print("\nDrag, work over L²/(τ+2):", spread((run["work"] / 2.25 for run in drags), ".3f"))
        print("Seconds:", spread(run["train_seconds"] for run in drags))
        for seed in range(3):
            out, stiffened = Path(scratch, str(seed)), ["system.distance=0", "system.stiffness=5"]
            run_command(
                "model=protocol", "model.method=geodesic", *stiffened, f"seed={seed}", out=str(out)
            )
            table, curve = (pd.read_csv(out / name) for name in ("friction.csv", "geodesic.csv"))
            miss = (table.iloc[:, 1] * 4 * table.stiffness**3 - 1).abs().max()
            line = (curve.stiffness**-0.5 - 1) / (5**-0.5 - 1) - curve.t / 2
            print(f"Worst errors: friction {miss:.1%}, geodesic {line.abs().max():.1%}")
    spins = [run_command("model=ais", "target=ising", f"seed={seed}") for seed in range(5)]
    print("Spins, error of log Z:", spread((run["log_z"] - 38.7032 for run in spins), "+.4f"))
    print("Its stderr:", spread((run["log_z_stderr"] for run in spins), ".4f"))
    print("Seconds:", spread(run["train_seconds"] for run in spins))


if __name__ == "__main__":
    main()
