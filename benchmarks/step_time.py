"""Time a step of experiment=pis_yardstick through the trainer, and measure its memory (Linux)."""

import json
import os
import subprocess
import sys
import tempfile

from common import arguments, row, run_command, spread, yardstick_step

# A process of its own for each size, since a peak can only rise.
_MEMORY = """
import json, sys, torch
from driftwork.methods.sampling.pis import PIS
from driftwork.problems.densities.wells import ManyWell

def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

def step(time_steps, loss):
    sampler = PIS(ManyWell().target(), loss=loss, paths=300, time_steps=time_steps, whiten=False)
    sampler.loss(torch.Generator())[0].backward()

step(1, sys.argv[2])
before = peak()
step(int(sys.argv[1]), sys.argv[2])
print(json.dumps(peak() - before))
"""


def extra_megabytes(time_steps: int, loss: str) -> float:
    command = [sys.executable, "-c", _MEMORY, str(time_steps), loss]
    return json.loads(subprocess.check_output(command, cwd=tempfile.gettempdir()))


def fit_seconds(seed: int, steps: int, *more: str) -> float:
    settings = ["experiment=pis_yardstick", "hardware=cpu", "eval_draws=100", *more]
    return run_command(*settings, f"seed={seed}", f"steps={steps}")["train_seconds"]


def main() -> None:
    options = arguments(__doc__).parse_args()
    theirs, ours, compiled, cold, cached = [], [], [], [], []
    # Interleaved, so that a slow spell of the machine falls on all.
    for seed in range(options.seeds):
        theirs.append(1000 * yardstick_step(options))
        ours.append(1000 * fit_seconds(seed, 200) / 200)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            first, short, long = (
                fit_seconds(seed, n, "hardware.compile=true") for n in (10, 10, 410)
            )
        compiled.append(1000 * (step := (long - short) / 400))
        cold.append(first - 10 * step)
        cached.append(short - 10 * step)
    row("Yardstick, ms a step", spread(theirs, ".1f"))
    for name, times in [("driftwork", ours), ("Compiled", compiled)]:
        ratios = (a / b for a, b in zip(theirs, times, strict=True))
        row(f"{name}, ms a step, and ratio", spread(times, ".1f"), spread(ratios))
    row("Seconds to compile, and from the cache", spread(cold, ".1f"), spread(cached, ".1f"))

    print()
    row("Time steps", "Stored path, MB", "Log-variance, MB beyond it", "KL, MB in all")
    for time_steps in (100, 1000):
        path = (time_steps + 1) * 300 * 32 * 4 / 2**20
        fast, plain = (extra_megabytes(time_steps, loss) for loss in ("log_variance", "kl"))
        row(time_steps, f"{path:.0f}", f"{fast - path:.0f}", f"{plain:.0f}")


if __name__ == "__main__":
    main()
