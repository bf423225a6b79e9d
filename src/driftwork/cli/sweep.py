"""`train -m`: planning a sweep's jobs and their folders, and saying how they ended."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from driftwork.cli.comparing import show_comparison
from driftwork.config.checks import convert
from driftwork.config.compose import Config, compose
from driftwork.config.overrides import parse
from driftwork.config.secrets import given_in, scrubbed
from driftwork.config.settings import read_settings
from driftwork.config.sweeps import SweepJob, expand
from driftwork.core.errors import InputError, RunError
from driftwork.core.options import Natural
from driftwork.runs.folder import Folder

Parallel = Annotated[int, Interval(ge=1, le=256)]


def sweep(arguments: list[str], train: Callable[[list[str]], None]) -> None:
    own = parse(each for each in arguments if each.startswith(("parallel=", "only=")))
    parallel = convert(own.get("parallel", 1), Parallel, "parallel")
    only = convert(own.get("only"), Natural | None, "only")
    jobs = expand([each for each in arguments if each.partition("=")[0] not in own])
    if only is not None and only >= len(jobs):
        raise InputError(f"only={only}, but the jobs of this sweep are 0 to {len(jobs) - 1}.")

    configs, refused, launched = {}, {}, False
    for job in jobs:
        try:
            config = compose(parse(job.arguments))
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
    from driftwork.cli.pool import run_all

    statuses = run_all(train, jobs, parallel, [*configs.values()])

    folders = [Folder(compose(parse(job.arguments))["out"]) for job in jobs]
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


def _placed(job: SweepJob, config: Config, fresh: Path | None, apart: bool) -> SweepJob:
    """With a folder under `out`, unless `out` already keeps the jobs `apart`."""
    out = Folder(config["out"] or fresh or ".")
    if out.holds_run and not apart:
        raise InputError(f"{out.path} holds a run. A sweep needs a folder of its own.")
    folder = out.path if apart else out.path / job.name
    added = {"out": str(folder)}
    if config["logger"].get("group", "") is None:
        added["logger.group"] = folder.parent.name
    literal = {key: value.replace("${", r"\${") for key, value in added.items()}
    return replace(job, arguments=[*job.arguments, *(f"{k}='{v}'" for k, v in literal.items())])
