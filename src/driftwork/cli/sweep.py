"""`train -m`: planning a sweep's jobs and their folders, and saying how they ended."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from driftwork.cli.comparing import show_comparison
from driftwork.config.checks import convert
from driftwork.config.compose import Config
from driftwork.config.overrides import parse
from driftwork.config.secrets import given_in, scrubbed
from driftwork.config.settings import read_settings
from driftwork.config.sweeps import SweepJob, Train, expand, placed
from driftwork.core.errors import InputError, RunError
from driftwork.core.options import Natural
from driftwork.runs.configure import configure
from driftwork.runs.folder import Folder

OPTIONS = ("parallel=", "only=", "metric=")
Parallel = Annotated[int, Interval(ge=1, le=256)]


def sweep(arguments: list[str], train: Train) -> None:
    own = parse(each for each in arguments if each.startswith(OPTIONS))
    settings = [each for each in arguments if each.lstrip("+").startswith(("hydra/", "hydra."))]
    arguments = [e for e in arguments if e not in settings and not e.startswith(OPTIONS)]
    parallel = convert(own.get("parallel", 1), Parallel, "parallel")
    only = convert(own.get("only"), Natural | None, "only")
    named = parse(each for each in arguments if each.startswith(("experiment=", "config_dir=")))
    launcher = None
    if settings or len(named) == 2:
        from driftwork.cli import plugins, search

        node = plugins.settings_of(settings, named.get("experiment"), named.get("config_dir"))
        choices = node.hydra.runtime.choices
        if {choices["hydra/launcher"], choices["hydra/sweeper"]} != {"basic"}:
            _check_for_plugins(arguments, settings, own, choices["hydra/launcher"])
            launcher = functools.partial(plugins.launch, config=node)
        if choices["hydra/sweeper"] != "basic":
            direction = parse(settings).get("hydra.sweeper.direction")
            return search.search(arguments, node, own.get("metric"), direction, train)
        arguments = [
            *(f"{k}={v}" for k, v in (node.hydra.sweeper.params or {}).items()),
            *arguments,
        ]
    if "metric" in own:
        raise InputError("metric= is what a sweeper optimises: add hydra/sweeper=optuna.")
    jobs = expand(arguments)
    if only is not None and only >= len(jobs):
        raise InputError(f"only={only}, but the jobs of this sweep are 0 to {len(jobs) - 1}.")

    configs, refused, launched = {}, {}, False
    for job in jobs:
        try:
            config = configure(parse(job.arguments))
            launched |= bool(read_settings(config)[1].launched())
            configs[job.name] = config
        except InputError as error:
            refused[job.name] = error
    if not configs or (only is not None and jobs[only].name in refused):
        raise refused[jobs[only or 0].name]
    outs = {config["out"] for config in configs.values()}
    apart = len(outs) == len(configs) > 1 and None not in outs

    if only is not None:
        if None in outs:
            raise InputError("only= needs out=DIR, the folder that the jobs of the sweep share.")
        return train(_placed(jobs[only], configs[jobs[only].name], None, apart).arguments)
    if launched:
        raise InputError("Under torchrun or srun, all ranks train one job. Choose it with only=I.")
    for job in (each for each in jobs if each.name in refused):
        cause = scrubbed(str(refused[job.name]), given_in(job.arguments))
        print(f"error: {job.name}: {cause}", file=sys.stderr)
    fresh = Folder.fresh("sweep").path if None in outs else None
    jobs = [_placed(job, configs[job.name], fresh, apart) for job in jobs if job.name in configs]
    folders = [Folder(parse(job.arguments)["out"].replace(r"\${", "${")) for job in jobs]
    if launcher:
        statuses = launcher(train, jobs, out=folders[0].path.parent)
    else:
        from driftwork.cli.pool import run_all

        statuses = run_all(train, jobs, parallel, [*configs.values()])
    # The folder of a job that was refused may hold some other run.
    ran = [
        f for f, job in zip(folders, jobs, strict=True) if f.holds_run and statuses[job.name] != 2
    ]
    if ran:
        print()
        parents = {each.path.parent for each in ran}
        show_comparison(ran, parents.pop() if len(parents) == 1 else None)
    if failed := [*refused, *(name for name, status in statuses.items() if status)]:
        raise RunError(f"{len(failed)} of {len(jobs) + len(refused)} jobs: {', '.join(failed)}.")
    return None


def _check_for_plugins(
    arguments: list[str], settings: list[str], own: dict[str, Any], launcher: str
) -> None:
    if own.keys() - {"metric"}:
        raise InputError("parallel= and only= do not go with Hydra's plugins, which have n_jobs.")
    if any(each.startswith("hydra.sweep.") for each in settings):
        raise InputError("The folder of a sweep is out=DIR.")
    for each in arguments if "submitit" in launcher else []:
        if scrubbed(each, given_in(arguments)) != each:
            raise InputError(
                f"submitit would write {each.partition('=')[0]}, which looks like a secret, to its "
                "files. Have your code read it from the environment."
            )


def _placed(job: SweepJob, config: Config, fresh: Path | None, apart: bool) -> SweepJob:
    """With a folder under `out`, unless `out` already keeps the jobs `apart`."""
    out = Folder(config["out"] or fresh or ".")
    if out.holds_run and not apart:
        raise InputError(f"{out.path} holds a run. A sweep needs a folder of its own.")
    return placed(job, config, out.path if apart else out.path / job.name)
