"""Default threads against one thread, while other programs keep some cores busy."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

from common import row

CASES = {
    "distill": "target=many_well steps=150",
    "pis": "model=pis target=gmm25 steps=60",
    "smc": "model=smc target=logistic",
    "flow_matching": "data=breast_cancer steps=400",
    "images": "data=digits steps=40 eval_draws=100",
    "sac": "model=sac env=pendulum steps=2000",
}
# From Python, torch is usually imported first, and has then read its environment.
PROGRAM = """
import sys, tempfile, time, warnings
import torch
import driftwork.api, driftwork.training.trainer, driftwork.tasks.plotting
warnings.simplefilter("ignore")
with tempfile.TemporaryDirectory() as out:
    started = time.perf_counter()
    driftwork.train(*sys.argv[1:], out=out, quiet=True)
    print(time.perf_counter() - started)
"""


@contextlib.contextmanager
def load(programs: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(programs):
            spinning = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(spinning.kill)
        yield


def seconds(settings: list[str], **variables: str) -> float:
    command = [sys.executable, "-c", PROGRAM, *settings]
    plain = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    return float(subprocess.check_output(command, env=plain | variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    parser.add_argument("--loads", type=int, nargs="+", default=[0, 1, 3], help="other programs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    row("case", "other programs", "default, s", "one thread, s", "ratio")
    for name in options.cases:
        for programs in options.loads:
            settings = CASES[name].split()
            with load(programs):
                pairs = [
                    (seconds(settings), seconds(settings, OMP_NUM_THREADS="1"))
                    for _ in range(options.repeats)
                ]
            default, single = map(statistics.median, zip(*pairs, strict=True))
            row(name, programs, f"{default:.1f}", f"{single:.1f}", f"{default / single:.2f}")


if __name__ == "__main__":
    main()
