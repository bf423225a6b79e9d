"""The commands that do work. Each checks its arguments before it imports anything slow."""

import os
import secrets
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from driftwork.config import catalogue
from driftwork.config.overrides import parse, require_known
from driftwork.config.secrets import hidden_keywords
from driftwork.core.errors import InputError
from driftwork.runs.wording import ESTIMATES, UNRELIABLE, aligned, estimate_rows, result_rows

if TYPE_CHECKING:
    from driftwork.runs.run import Run

_MOST_ESTIMATES = 16


def train(arguments: list[str]) -> None:
    """Train a model, or run a solver, and write a run folder.

    usage: driftwork train [-m] [model=NAME] [target=NAME | data=NAME | env=NAME] [key=value ...]

      driftwork train model=pis target=gmm25
      driftwork train target=logistic target.path=data.csv target.label=outcome
      driftwork train target=python target.log_density=model.py:log_density target.dim=8
      driftwork train target=posterior target.source=model.py:model
      driftwork train data=file data.path=table.csv data.condition=COLUMN
      driftwork train model=consistency model.teacher=runs/first
      driftwork train source=file source.path=day2.csv data=file data.path=day4.csv
      driftwork train env=gym env.id=Pendulum-v1 env.kwargs.g=9.81
      driftwork train env=python env.factory=robot.py:make
      driftwork train model=pis target=funnel hardware=cpu_ddp hardware.devices=4
      driftwork train -m seed=0,1,2 model=pis,smc target=funnel out=runs/sweep

      model= target= data= env= hardware= logger= experiment=   see `driftwork list`
      model.KEY= target.KEY= data.KEY= env.KEY= hardware.KEY=   see `train model=pis --help`
      seed=0
      steps=N              updates, an agent's steps in its environment, or a solver's iterations
      out=DIR              default: a new folder under runs/; the same command again goes on with it
      checkpoint_every=N   steps; one is also saved every minute
      log_every=10         steps between rows of metrics.csv; 100 for an agent
      eval_draws=10000     the most fresh draws on which a learned model is scored; 100 episodes
      experiment=FILE.yaml your own file of settings

    With -m, every combination of values such as seed=0,1,2 or seed=range(10) is a job:
      out=DIR              holds a folder for each; the same command again goes on with them all
      parallel=1           jobs at a time
      only=I               just the job with that number, from 0, as in a cluster's job array
    """
    if sweeps := {"-m", "--multirun"} & set(arguments):
        from driftwork.cli.sweep import sweep

        return sweep([each for each in arguments if each not in sweeps], train)
    if any(each.startswith(("parallel=", "only=")) for each in arguments):
        raise InputError("parallel= and only= are options of a sweep: add -m.")
    from driftwork.config.compose import compose

    config = compose(parse(arguments))
    from driftwork.config.settings import read_settings

    read_settings(config)
    from driftwork.runs.launch import start

    return _conclude(start(config, quiet=False))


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

      n=N seed=S   fresh draws, or an agent's episodes; a solver's estimate stays as it is
      trust=true   allow importing the Python file that the run was trained on
    """
    run, options = _open(arguments, optional=["n", "seed"])
    run.evaluate(**options)
    _conclude(run)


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
    extra = ["refine", "condition", "guidance", "reward", "solver", "solver_steps", "time"]
    run, options = _open(arguments, required=["n", "out"], optional=["seed", "resample", *extra])
    from driftwork.config.checks import convert

    out = run.destination(options.pop("out"), run.case.formats)
    seed = options.pop("seed", None) or secrets.randbelow(10**9)
    resample = convert(options.pop("resample", False), bool, "resample")
    if out.suffix.lower() == ".nc":
        from driftwork.runs.density.netcdf import require_writer

        resample = bool(require_writer())
    draws = run.draw(options.pop("n"), seed, resample, **options)
    run.case.write(out, draws)

    weighted = draws.log_weight is not None
    how = ", with log_weight" if weighted else ", equally weighted" * ("target" in run.config)
    if weighted and out.suffix.lower() == ".npy":
        how = ", without their weights, which need .npz, .csv or resample=true"
    print(f"Wrote {len(draws.x):,} draws to {out}{how} (seed={seed}).")
    _repeat_doubts(run)


def score(arguments: list[str]) -> None:
    """Write the log-density of each row of a file, in its own units, as log_prob.

    usage: driftwork score run=DIR data=FILE out=FILE [key=value ...]

      out=FILE         .csv, .npy or .npz; a row for each row of the data, in their order
      likelihood=      exact or hutchinson, for an ODE; default: exact up to 32 dimensions
      probes=2         of Hutchinson's estimate
      seed=0           of whatever is estimated
      decimal= header= key=   as the options of data=file
      trust=true       allow importing the Python file that the run was trained with
    """
    optional = ["seed", "likelihood", "probes", "decimal", "header", "key"]
    run, options = _open(arguments, required=["data", "out"], optional=optional)
    from driftwork.config.checks import convert
    from driftwork.runs.sample_files import ARRAYS, write_file

    data = Path(convert(options.pop("data"), str, "data")).expanduser()
    out = run.destination(options.pop("out"), ARRAYS, data)
    values = run.score(data, **options)
    arrays = {"log_prob": values.numpy()}
    write_file(out, arrays, arrays.items)
    finite = values[values.isfinite()]
    mean = f"; the {len(finite):,} finite ones average {finite.mean():.3f}" * bool(len(finite))
    print(f"Wrote log_prob of {len(values):,} rows to {out}{mean}.")
    _repeat_doubts(run)


def transport(arguments: list[str]) -> None:
    """Move points along a fitted bridge or map.

    usage: driftwork transport run=DIR input=FILE time=T out=FILE [key=value ...]

      time=T           from 0, the source, to 1, the data; default: the far end
      backward=true    the points start at 1, and not at 0
      out=FILE         .csv, .npy or .npz; a row for each row of the input, in their order
      seed=S           of a bridge's noise; default: a new one, which is printed
      decimal= header= key=   as the options of source=file
      trust=true       allow importing the Python file that the run was trained with
    """
    optional = ["time", "backward", "seed", "decimal", "header", "key"]
    run, options = _open(arguments, required=["input", "out"], optional=optional)
    from driftwork.config.checks import convert
    from driftwork.core.results import Draws
    from driftwork.runs.sample_files import ARRAYS

    points = Path(convert(options.pop("input"), str, "input")).expanduser()
    out = run.destination(options.pop("out"), ARRAYS, points)
    seed = options.pop("seed", None) or secrets.randbelow(10**9)
    run.case.write(out, Draws(moved := run.transport(points, seed=seed, **options)))
    print(f"Wrote {len(moved):,} moved points to {out} (seed={seed}).")
    _repeat_doubts(run)


def export(arguments: list[str]) -> None:
    """Write an agent's policy, or a distill sampler, as a file that runs with torch alone.

    usage: driftwork export run=DIR out=FILE [checkpoint=last|best]

      out=FILE.pt2   for torch.export.load(FILE).module()
      out=FILE.pt    for torch.jit.load(FILE)
      checkpoint=    of an agent; default: the one whose return the summary reports

    A policy takes a batch of observations; from a .pt file, also one. A sampler takes standard
    normals, as many as it prints, and gives draws in your own units and their log q.
    """
    run, options = _open(arguments, required=["out"], optional=["checkpoint"])
    out = run.export(**options)
    name = repr(str(out))
    pt2 = out.suffix.lower() == ".pt2"
    load = f"torch.export.load({name}).module()" if pt2 else f"torch.jit.load({name})"
    if "env" in run.config:
        print(f"Wrote the policy to {out}. Use it as:\n  actions = {load}(observations)")
    else:
        noise = f"torch.randn(n, {run.summary.get('noise_size', 2 * run.summary['dim'] + 1)})"
        print(f"Wrote the sampler to {out}. Use it as:\n  x, log_q = {load}({noise})")
        print("  log_weight = log_density(x) - log_q")
    _repeat_doubts(run)


def _repeat_doubts(run: "Run") -> None:
    if not (summary := run.summary).get("reliable"):
        doubts = [each for each in summary["warnings"] if each.startswith(UNRELIABLE)]
        marked = f"{UNRELIABLE}the run is marked {summary['status']}."
        print(*doubts or [marked], sep="\n", file=sys.stderr)


def _open(
    arguments: list[str], optional: list[str], required: list[str] | None = None
) -> tuple["Run", dict[str, Any]]:
    """The run that the arguments name, and the command's own options."""
    options = parse(arguments)
    dotted = {key: options.pop(key) for key in list(options) if "." in key}
    replacements = {k: v for k, v in dotted.items() if not k.startswith("condition.")}
    if "condition" in options:
        raise InputError("A condition is written condition.COLUMN=VALUE.")
    if wanted := {k.partition(".")[2]: v for k, v in dotted.items() if k not in replacements}:
        options["condition"] = wanted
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

    if run.rank:
        return
    summary = run.summary
    rows = result_rows(summary)
    width = max(len(label) for label, _ in rows)
    problem = " to ".join(summary[group] for group in catalogue.problem_groups(summary))
    print(f"\n{summary['model']} on {problem}")
    print(*(f"  {label:{width}}  {text}" for label, text in rows), sep="\n")
    if (run.path / ESTIMATES).exists() and len(found := run.estimates) <= _MOST_ESTIMATES:
        table = found.reset_index().to_dict("list")
        print("", *(f"  {line}" for line in aligned(estimate_rows(table, len(found)))), sep="\n")
    for warning in summary["warnings"]:
        print(warning if warning.startswith(UNRELIABLE) else f"Note: {warning}")
    if summary["reliable"]:
        print(run.case.caveat)
    path = os.path.relpath(run.path) if run.path.is_relative_to(Path.cwd()) else str(run.path)
    has_code = any(mark in (Input.CODE, Input.MODULE) for mark, _ in inputs_of(run.config).values())
    print(f"\nRun folder: {path}")
    print(f"Report:     {Path(path, run.folder.report.name)}")
    if tables := sorted({file.name for file in run.path.glob("*.csv")} - {"metrics.csv"}):
        print(f"Tables:     {', '.join(tables)}")
    which, trust = shlex.quote(f"run={path}"), " trust=true" * has_code
    if "env" in summary:
        print(f"Deploy:     driftwork export {which} out=policy.pt2")
        again = "".join(f" {key}=..." for key in hidden_keywords(run.config))
        print(f"Test more:  driftwork eval {which} n=1000{trust}{again}")
    elif "source" in summary:
        print(f"Move more:  driftwork transport {which} input=FILE time=0.5 out=moved.csv{trust}")
    elif "objective" not in summary:
        count = 10000 if "target" in summary else 100 if "system" in summary else 1000
        draw = f"n={count} out=samples{run.case.formats[0]}"
        print(f"Draw more:  driftwork sample {which} {draw}{trust}")
