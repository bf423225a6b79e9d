"""`train -m hydra/sweeper=NAME`: a search in which each trial is a run."""

import math

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from driftwork.cli import plugins
from driftwork.cli.comparing import show_comparison
from driftwork.config.overrides import parse
from driftwork.config.sweeps import SweepJob, Train, job_name, placed
from driftwork.core.errors import InputError, RunError, nearest
from driftwork.runs.comparison import MERITS, find_runs
from driftwork.runs.configure import configure
from driftwork.runs.folder import Folder


def search(
    arguments: list[str],
    node: DictConfig,
    metric: str | None,
    direction: str | None,
    train: Train,
) -> None:
    """`metric` is a key of the summary. One by which `compare` ranks runs is maximised."""
    space = [each for each in arguments if _is_swept(each)]
    fixed = [each for each in arguments if each not in space]
    named = parse(fixed).get("out")
    out = Folder(named) if named else Folder.fresh("sweep")
    if out.holds_run:
        raise InputError(f"{out.path} holds a run. A sweep needs a folder of its own.")
    sweeper = node.hydra.sweeper
    if "direction" in sweeper and not direction and metric in (None, *MERITS):
        sweeper.direction = "maximize"
    worst = -math.inf if "maximize" in str(sweeper.get("direction")) else math.inf

    def trial(chosen: list[str]) -> float:
        job = SweepJob(job_name(dict(each.split("=", 1) for each in chosen)), [*fixed, *chosen])
        folder = Folder(out.path / job.name)
        job = placed(job, configure(parse(job.arguments)), folder.path)
        if plugins.status_of(train, job.arguments):
            return worst
        summary = folder.summary()
        key = metric or next((each for each in MERITS if each in summary), "NAME")
        if key not in summary:
            raise InputError(f"Add metric= with a number of the summary. {nearest(key, summary)}")
        return worst if summary[key] is None else summary[key]

    plugins.search(trial, space, node, out.path)
    if not any(out.path.glob("*/run.json")):
        raise RunError("No trial of the sweep has run.")
    print()
    show_comparison(find_runs([str(out.path)]), out.path)


def _is_swept(argument: str) -> bool:
    try:
        return OverridesParser.create().parse_override(argument).is_sweep_override()
    except HydraException:
        return False
