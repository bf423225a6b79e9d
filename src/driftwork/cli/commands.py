"""The commands that do work. Each checks its arguments before it imports anything slow."""

import os
import secrets
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from driftwork.config import catalogue
from driftwork.config.overrides import parse, require_known
from driftwork.core.errors import InputError
from driftwork.runs.wording import UNRELIABLE, result_rows

if TYPE_CHECKING:
    from driftwork.runs.run import Run


def train(arguments: list[str]) -> None:
    """Train a model, or run a solver, and write a run folder.

    usage: driftwork train [model=NAME] [target=NAME] [key=value ...]

      driftwork train model=pis target=gmm25
      driftwork train target=logistic target.path=data.csv target.label=outcome
      driftwork train target=python target.log_density=model.py:log_density target.dim=8

      model= target= hardware= logger= experiment=   see `driftwork list`
      model.KEY= target.KEY= hardware.KEY=           see `driftwork train model=pis --help`
      seed=0
      steps=N              updates, or a solver's iterations
      out=DIR              default: a new folder under runs/; the same command again goes on with it
      checkpoint_every=N   steps; one is also saved every minute
      log_every=10         steps between rows of metrics.csv
      eval_draws=10000     fresh draws on which a learned sampler is scored
    """
    from driftwork.config.compose import compose

    config = compose(parse(arguments))
    from driftwork.config.settings import read_settings

    read_settings(config)
    from driftwork.runs.launch import start

    _conclude(start(config, quiet=False))


def resume(arguments: list[str]) -> None:
    """Go on with a run from its checkpoint.

    usage: driftwork resume run=DIR [steps=N] [trust=true]

      steps=N      the new total, for a learned model; default: the planned length
      trust=true   allow importing the Python file that the run was trained on
    """
    run, options = _open(arguments, optional=["steps"])
    from driftwork.runs import launch

    _conclude(launch.resume(run, options.get("steps"), quiet=False))


def evaluate(arguments: list[str]) -> None:
    """Evaluate a run again, and rewrite its summary, plots and report.

    usage: driftwork eval run=DIR [n=N] [seed=S] [trust=true]

      n=N seed=S   fresh draws of a learned sampler; a solver's estimate stays as it is
      trust=true   allow importing the Python file that the run was trained on
    """
    run, options = _open(arguments, optional=["n", "seed"])
    run.evaluate(**options)
    _conclude(run)


def sample(arguments: list[str]) -> None:
    """Draw from a run into an .npz, .npy or .csv file.

    usage: driftwork sample run=DIR n=N out=FILE [seed=S] [resample=true] [trust=true]

      seed=S          default: a new one, which is printed
      resample=true   turn a learned sampler's weighted draws into equally weighted ones
      trust=true      allow importing the Python file that the run was trained on
    """
    run, options = _open(arguments, required=["n", "out"], optional=["seed", "resample"])
    from driftwork.config.checks import convert
    from driftwork.runs import inputs
    from driftwork.runs.sample_files import check_destination, write_draws

    names = run.names
    out = Path(convert(options["out"], str, "out")).expanduser()
    needed = [inputs.file_of(*entry) for entry in inputs.inputs_of(run.config).values()]
    check_destination(out, [run.folder.metrics, *run.path.glob("inputs/*"), *filter(None, needed)])
    seed = options.get("seed") or secrets.randbelow(10**9)
    draws = run.draw(options["n"], seed, convert(options.get("resample", False), bool, "resample"))
    write_draws(out, draws, names)

    weighted = draws.log_weight is not None
    how = "with log_weight" if weighted else "equally weighted"
    if weighted and out.suffix.lower() == ".npy":
        how = "without their weights, which need .npz, .csv or resample=true"
    print(f"Wrote {len(draws.x):,} draws to {out}, {how} (seed={seed}).")
    if not (summary := run.summary).get("reliable"):
        doubts = [each for each in summary["warnings"] if each.startswith(UNRELIABLE)]
        print(
            *doubts or [f"{UNRELIABLE}the run is marked {summary['status']}."],
            sep="\n",
            file=sys.stderr,
        )


def _open(
    arguments: list[str], optional: list[str], required: list[str] | None = None
) -> tuple["Run", dict[str, Any]]:
    """The run that the arguments name, and the command's own options."""
    options = parse(arguments)
    replacements = {key: options.pop(key) for key in list(options) if "." in key}
    needed = ["run", *(required or [])]
    for key in options:
        require_known(key, [*needed, *optional, "trust"])
    if missing := [f"{key}=" for key in needed if not options.get(key)]:
        raise InputError(f"This command needs {' and '.join(missing)}. See --help.")
    from driftwork.config.checks import convert

    path = convert(options.pop("run"), str, "run")
    trust = convert(options.pop("trust", False), bool, "trust")
    from driftwork.runs.run import Run

    return Run(path, trust, replacements), options


def _conclude(run: "Run") -> None:
    from driftwork.core.options import Input
    from driftwork.runs.inputs import inputs_of

    summary = run.summary
    rows = result_rows(summary)
    width = max(len(label) for label, _ in rows)
    print(f"\n{summary['model']} on {summary[catalogue.problem_kind(summary['model'])]}")
    print(*(f"  {label:{width}}  {text}" for label, text in rows), sep="\n")
    for warning in summary["warnings"]:
        print(warning if warning.startswith(UNRELIABLE) else f"Note: {warning}")
    if summary["reliable"]:
        print(run.caveat)
    path = os.path.relpath(run.path) if run.path.is_relative_to(Path.cwd()) else str(run.path)
    has_code = any(mark is Input.CODE for mark, _ in inputs_of(run.config).values())
    print(f"\nRun folder: {path}")
    print(f"Report:     {Path(path, run.folder.report.name)}")
    print(
        f"Draw more:  driftwork sample {shlex.quote(f'run={path}')} n=10000 out=samples.npz"
        + " trust=true" * has_code
    )
