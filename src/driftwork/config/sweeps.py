"""From the arguments of `train -m` to its jobs, each with a name that does not depend on order."""

import hashlib
import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from driftwork.config.overrides import parse
from driftwork.config.secrets import given_in, scrubbed
from driftwork.core.errors import InputError

Train = Callable[[list[str]], None]
MOST_JOBS = 10_000
_LONGEST_NAME = 120


@dataclass(frozen=True)
class SweepJob:
    name: str
    arguments: list[str]


def expand(arguments: list[str]) -> list[SweepJob]:
    """Every combination of the values. The last key changes fastest, as in Hydra."""
    # Only their form is checked here, since the values have yet to be split.
    parse("".join(argument.partition("=")[:2]) for argument in arguments)
    pairs = (argument.lstrip("+").split("=", 1) for argument in arguments)
    axes = {key: [*dict.fromkeys(_choices(text))] for key, text in pairs}
    if math.prod(map(len, axes.values())) > MOST_JOBS:
        raise InputError(f"A sweep may have up to {MOST_JOBS:,} jobs.")
    # The seed always, so that one job can be repeated, or more seeds added, in the same folders.
    swept = [key for key, values in axes.items() if len(values) > 1 or key == "seed"]
    jobs = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        name = job_name({key: chosen[key] for key in swept})
        jobs.append(SweepJob(name, [f"{key}={value}" for key, value in chosen.items()]))
    return jobs


def job_name(chosen: Mapping[str, str]) -> str:
    name = "_".join(_label(key, value) for key, value in sorted(chosen.items())) or "run"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 7]}-{_mark(name)}"


def placed(job: SweepJob, config: Mapping[str, Any], folder: Path) -> SweepJob:
    """With its folder, and the name of the sweep's as its group on a dashboard."""
    added = {"out": str(folder)}
    if config["logger"].get("group", "") is None:
        added["logger.group"] = folder.parent.name
    literal = {key: value.replace("${", r"\${") for key, value in added.items()}
    return replace(job, arguments=[*job.arguments, *(f"{k}='{v}'" for k, v in literal.items())])


def _choices(text: str) -> list[str]:
    if counted := re.fullmatch(r"range\((.*)\)", text):
        try:
            values = range(*map(int, counted[1].split(",")))
        except (TypeError, ValueError) as error:
            raise InputError(f"{text}: a range is of whole numbers, as in range(0,5).") from error
        if not values:
            raise InputError(f"{text} is empty.")
        return [*map(str, values[: MOST_JOBS + 1])]
    if chosen := re.fullmatch(r"choice\((.*)\)", text):
        text = chosen[1]
    # A comma within brackets or quotes is part of one value.
    choices, depth = [""], 0
    for piece in re.findall(r"""(?<!\w)"[^"]*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        depth += (piece in "[{(") - (piece in "]})")
        if piece == "," and depth <= 0:
            choices.append("")
        else:
            choices[-1] += piece
    if choices[1:] and not all(choices := [each.strip() for each in choices]):
        raise InputError(f"{text!r} has an empty value between its commas.")
    return choices


def _label(key: str, value: str) -> str:
    """Safe in any path. A value that had to be changed is told from others by its digest."""
    shown = scrubbed(value, given_in([f"{key}={value}"])).replace("\\", "/").rpartition("/")[2]
    plain = re.sub(r"[^\w.+-]+", "-", shown, flags=re.ASCII)[:40]
    plain = value if plain == value else f"{plain.strip('-')}-{_mark(value)}"
    return re.sub(r"[^\w.+-]", "-", f"{key}-{plain}")


def _mark(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:6]
