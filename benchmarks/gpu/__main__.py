"""Test the main models against closed forms on a GPU, and time them.

python benchmarks/gpu [--device cpu] [--only smc bf16 ...] [--skip graphs ...]

It prints a table in Markdown, and exits with 1 if a case fails or is not reached in time.
"""

import argparse
import signal
import tempfile
import time
import traceback
import warnings

import torch
from cases import CASES, VARIANTS, Case

import driftwork

HEADER = ["Model", "Fit, s", "All, s", "Peak, MB", "Measure", "Error", "Allowed", "Result"]


def run_case(case: Case, device: str, steps: int | None) -> tuple[list[str], bool]:
    """The cells of its row after the name, and whether it passed."""
    settings = case.settings(device) | VARIANTS[case.variant] | {"hardware": device}
    if shortened := bool(steps and "steps" in settings):
        settings["steps"] = steps
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        run = driftwork.train(out=folder, quiet=True, **settings)
        seconds, error, summary = time.perf_counter() - started, case.error(run), run.summary
    peak = f"{torch.cuda.max_memory_allocated() / 1e6:,.0f}" if device == "cuda" else ""
    passed = shortened or abs(error) <= case.allowed
    verdict = "ran" if shortened else "passed" if passed else "**FAILED**"
    verdict += "" if summary["reliable"] else ", marked unreliable"
    times = [f"{summary['train_seconds']:.1f}", f"{seconds:.1f}"]
    return [*times, peak, case.measure, f"{error:.3f}", f"{case.allowed:g}", verdict], passed


def row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


class OutOfTime(BaseException):
    """It must pass through code that catches every Exception."""


def out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the cases' names")
    parser.add_argument("--skip", nargs="+", default=[], help="the same, to leave out")
    parser.add_argument("--steps", type=int, help="train this briefly, and only see that it runs")
    parser.add_argument("--seconds", type=int, default=570, help="the limit for all the cases")
    options = parser.parse_args()
    gpu = options.device == "cuda"
    if gpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU. --device cpu runs all but the graphs.")
    named = {", ".join(filter(None, [case.name, case.variant])): case for case in CASES}
    skipped = options.skip + ["graphs"] * (not gpu)
    waiting = [
        name
        for name in named
        if any(word in name for word in options.only) and not any(word in name for word in skipped)
    ]
    if not waiting:
        parser.error(f"no case is left. They are: {'; '.join(named)}.")

    hardware = torch.cuda.get_device_name() if gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}; torch {torch.__version__}\n")
    row(HEADER)
    row(["---"] * len(HEADER))
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(options.seconds)
    failures = 0
    try:
        while waiting:
            try:
                cells, passed = run_case(named[waiting[0]], options.device, options.steps)
            except Exception as error:
                traceback.print_exc()
                cells, passed = [*[""] * 6, f"**FAILED**: {type(error).__name__}"], False
            row([waiting.pop(0), *cells])
            failures += not passed
    except OutOfTime:
        print(f"\nStopped before the end of: {'; '.join(waiting)}.")
    return int(bool(failures or waiting))


if __name__ == "__main__":
    raise SystemExit(main())
