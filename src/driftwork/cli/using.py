"""The commands that use a run. Each checks its arguments before any slow import."""

import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from driftwork.cli.opening import open_run
from driftwork.config.catalogue import problem_kinds
from driftwork.tasks.wording import UNRELIABLE

if TYPE_CHECKING:
    from driftwork.runs.run import Run


def sample(arguments: list[str]) -> None:
    """Draw from a run into an .npz, .npy or .csv file; or .nc, .png or .txt where they fit.

    usage: driftwork sample run=DIR n=N out=FILE [key=value ...]

      seed=S          default: a new one, which is printed
      trust=true      allow importing the Python file that the run was trained with

    From a sampler:
      resample=true   turn a learned sampler's weighted draws into equally weighted ones
      refine=N        do that, and then move each by N sweeps of MCMC
      out=FILE.nc     equally weighted draws, for ArviZ

    From a model of data:
      condition.COLUMN=VALUE   for a column that was named in data.condition
      guidance=W               classifier-free guidance: 1 is none, and more is sharper
      reward=FILE.py:NAME      draw from the model's density times exp(reward(x))
      solver=NAME              midpoint, rk4, euler, dopri5, ddim, multistep or sde
      solver_steps=N

    From a transport or a gradient flow:
      time=T          default: the end
    """
    extra = [key for kind in problem_kinds().values() for key in kind.get("sample_options", [])]
    run, options = open_run(arguments, required=["n", "out"], optional=["seed", "resample", *extra])
    from driftwork.config.checks import convert

    out = run.destination(options.pop("out"), run.task.formats)
    seed = options.pop("seed", None) or secrets.randbelow(10**9)
    resample = convert(options.pop("resample", False), bool, "resample")
    resample |= run.task.needs_resampling(out)
    draws = run.draw(options.pop("n"), seed, resample, **options)
    run.task.write(out, draws)

    weighted = draws.log_weight is not None
    how = ", with log_weight" if weighted else ", equally weighted" * run.task.weighted
    if weighted and out.suffix.lower() == ".npy":
        how = ", without their weights, which need .npz, .csv or resample=true"
    print(f"Wrote {len(draws.x):,} draws to {out}{how} (seed={seed}).")
    _repeat_warnings(run)


def score(arguments: list[str]) -> None:
    """Write the log-density of each row of a file, in its own units, as log_prob.

    usage: driftwork score run=DIR data=FILE out=FILE [key=value ...]

      out=FILE         .csv, .npy or .npz; a row for each row of the data, in their order,
                       with the columns that the model does not use, such as ids
      likelihood=      exact or hutchinson, for an ODE; default: exact up to 32 dimensions
      probes=2         of Hutchinson's estimate
      seed=0           of whatever is estimated
      decimal= header= encoding= key=   as the options of data=file
      trust=true       allow importing the Python file that the run was trained with
    """
    optional = ["seed", "likelihood", "probes", "decimal", "header", "encoding", "key"]
    run, options = open_run(arguments, required=["data", "out"], optional=optional)
    from driftwork.config.checks import convert

    data = Path(convert(options.pop("data"), str, "data")).expanduser()
    values, out = run.score(data, **options), options["out"]
    finite = values[values.isfinite()]
    mean = f"; the {len(finite):,} finite ones average {finite.mean():.3f}" * bool(len(finite))
    print(f"Wrote log_prob of {len(values):,} rows to {out}{mean}.")
    _repeat_warnings(run)


def transport(arguments: list[str]) -> None:
    """Move points along a fitted bridge or map.

    usage: driftwork transport run=DIR input=FILE time=T out=FILE [key=value ...]

      time=T           from 0, the source, to 1, the data; default: the far end
      backward=true    the points start at 1, and not at 0
      out=FILE         .csv, .npy or .npz; a row for each row of the input, in their order,
                       with the columns that are not moved, such as ids
      seed=S           of a bridge's noise; default: a new one, which is printed
      decimal= header= encoding= key=   as the options of source=file
      trust=true       allow importing the Python file that the run was trained with
    """
    optional = ["time", "backward", "seed", "decimal", "header", "encoding", "key"]
    run, options = open_run(arguments, required=["input", "out"], optional=optional)
    from driftwork.config.checks import convert

    points = Path(convert(options.pop("input"), str, "input")).expanduser()
    seed = options.pop("seed", None) or secrets.randbelow(10**9)
    moved, out = run.transport(points, seed=seed, **options), options["out"]
    print(f"Wrote {len(moved):,} moved points to {out} (seed={seed}).")
    _repeat_warnings(run)


def export(arguments: list[str]) -> None:
    """Write a policy, a learned sampler or a generative model as a file that runs with torch alone.

    usage: driftwork export run=DIR out=FILE [checkpoint=last|best]

      out=FILE.pt2   for torch.export.load(FILE).module()
      out=FILE.pt    for torch.jit.load(FILE)
      checkpoint=    of an agent; default: the one whose return the summary reports

    A policy takes a batch of observations; from a .pt file, also one. A sampler takes standard
    normals, as many as it prints, and gives draws in your own units and their log q.
    """
    run, options = open_run(arguments, required=["out"], optional=["checkpoint"])
    out, usage = run.export_with_usage(**options)
    print(f"Wrote {out}. Use it as:", *usage.splitlines(), sep="\n  ")
    _repeat_warnings(run)


def _repeat_warnings(run: "Run") -> None:
    if not (summary := run.summary).get("reliable"):
        warnings = [each for each in summary["warnings"] if each.startswith(UNRELIABLE)]
        marked = f"{UNRELIABLE}the run is marked {summary['status']}."
        print(*warnings or [marked], sep="\n", file=sys.stderr)
