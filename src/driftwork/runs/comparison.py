"""Runs side by side: those that differ only in their seeds make one row. It imports no torch."""

import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driftwork.config import catalogue
from driftwork.config.settings import defining
from driftwork.core.errors import InputError
from driftwork.runs.folder import Folder
from driftwork.tasks.wording import number, with_spread

# The few figures that fit a terminal. The file has all.
_SHOWN = (
    "log_z", "elbo", "ess", "r_hat", "test_log_prob", "sliced_w2", "return_mean", "cost",
    "free_energy", "value", "reward", "probability", "minimum", "work", "delta_f",
    "train_seconds",
)  # fmt: skip
MERITS = ("return_mean", "test_log_prob", "elbo", "reward")


@dataclass(frozen=True)
class Group:
    label: str
    folders: list[Folder]
    summaries: list[dict[str, Any]]

    def values(self, figure: str) -> list[float]:
        """Of the finished runs. One without a finite value counts as NaN, and is not left out."""
        found = [s[figure] for s in self.summaries if s["status"] == "finished" and figure in s]
        return [each if isinstance(each, int | float) else float("nan") for each in found]

    def spread(self, figure: str) -> tuple[float | None, float | None]:
        """The mean and the standard deviation over seeds."""
        values = self.values(figure)
        if not values or any(each != each for each in values):
            return None, None
        return statistics.mean(values), statistics.stdev(values) if values[1:] else None

    @property
    def counts(self) -> dict[str, int]:
        return {
            "runs": len(self.summaries),
            "finished": sum(each["status"] == "finished" for each in self.summaries),
            "reliable": sum(each.get("reliable") is True for each in self.summaries),
        }


def find_runs(paths: list[str]) -> list[Folder]:
    """Each path is a run, or a folder with runs somewhere in it. A shell's * may add files."""
    found: dict[Path, Folder] = {}
    for path in map(Folder, paths):
        if not path.path.exists():
            raise InputError(f"{path.path} is not a run: there is no such folder.")
        for place, inner, _ in os.walk(path.path):
            inner.sort()
            if (folder := Folder(place)).holds_run:
                found.setdefault(folder.path.resolve(), folder)
                inner.clear()
    if not found:
        raise InputError(f"There is no run in {', '.join(paths)}.")
    return [*found.values()]


def grouped(folders: list[Folder]) -> tuple[list[Group], list[str]]:
    """The groups, and a line for each run that is left out or is not to be trusted."""
    read, cautions = [], []
    for folder in folders:
        try:
            read.append((folder, {"status": "damaged"} | folder.summary(), _identity(folder)))
        except InputError as error:
            cautions.append(f"Left out: {error}")
    if not read:
        raise InputError(cautions[0])
    kinds = {repr(sorted(_unseeded(own).items())): _unseeded(own) for _, _, own in read}
    labels = [_label(own, [*kinds.values()]) for own in kinds.values()]
    groups = []
    for label, kind in zip(labels, kinds.values(), strict=True):
        runs = [each for each in read if _unseeded(each[2]) == kind]
        label += f" (as {runs[0][0].path.name})" * (labels.count(label) > 1)
        groups.append(group := Group(label, [], []))
        seeds = []
        for folder, summary, own in sorted(runs, key=lambda each: each[1]["status"] != "finished"):
            name = os.path.relpath(folder.path)
            # A second run with the same seed is no new draw, and would shrink the spread.
            if own["seed"] in seeds:
                cautions.append(f"Left out: {name} repeats seed {own['seed']} of {label}.")
                continue
            if summary["status"] != "finished":
                cautions.append(f"Left out: {name} is marked {summary['status']}.")
            elif not summary.get("reliable"):
                cautions.append(f"Counted, but not to be trusted: {name}.")
            seeds.append(own["seed"])
            group.folders.append(folder)
            group.summaries.append(summary)
    return groups, cautions


def table(groups: list[Group]) -> list[list[str]]:
    """For reading: a header, and then mean ± standard deviation."""
    shown = [each for each in _SHOWN if any(group.values(each) for group in groups)]
    rows = [["", "finished", "reliable", *shown]]
    for group in groups:
        counts = [f"{group.counts[key]} of {group.counts['runs']}" for key in rows[0][1:3]]
        cells = [_cell(group, each) if group.values(each) else "" for each in shown]
        rows.append([group.label, *counts, *cells])
    return rows


def metrics(groups: list[Group]) -> list[str]:
    pairs = (pair for group in groups for each in group.summaries for pair in each.items())
    numbers = dict.fromkeys(key for key, value in pairs if type(value) in (int, float))
    return [key for key in numbers if key not in ("seed", "format_version")]


def leaders(groups: list[Group]) -> list[str]:
    """Where runs of one problem have a figure of merit, a line that names the best sound one."""
    runs = [pair for each in groups for pair in zip(each.folders, each.summaries, strict=True)]
    lines = []
    for figure in MERITS:
        found = [(s[figure], f) for f, s in runs if s.get("reliable") and s.get(figure) is not None]
        if len(found) > 1 and len({repr(_identity(folder)[""]) for _, folder in found}) == 1:
            value, folder = max(found, key=lambda each: each[0])
            lines.append(f"Highest {figure}: {os.path.relpath(folder.path)}, with {number(value)}.")
    return lines


def _cell(group: Group, figure: str) -> str:
    mean, deviation = group.spread(figure)
    if len(own := group.values(f"{figure}_stderr")) == 1 and own[0] > 0:
        deviation = own[0]
    return with_spread(mean, deviation) if mean is not None and deviation else number(mean)


def _unseeded(own: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key != "seed"}


def _identity(folder: Folder) -> dict[str, Any]:
    """The settings, and the problem's own values: two functions or files may share a name."""
    record, fingerprint, config = folder.record(), folder.fingerprint(), folder.config()
    try:
        # A density's first points are the same in every run; the rest are the run's own draws.
        values = fingerprint.get("log_density", [])[:12] or fingerprint.get("trace") or []
        problem = [fingerprint.get("digest"), *(each and f"{each:.3g}" for each in values)]
        return {"seed": None} | defining(config) | {"": [problem, record["files"]]}
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder.path} is damaged: {error!r}.") from error


def _label(own: dict[str, Any], everyone: list[dict[str, Any]]) -> str:
    """The model and the problem, and each setting in which another run of those differs."""
    names = ["model.name", f"{catalogue.problem_kind([k.partition('.')[0] for k in own])}.name"]
    peers = [other for other in everyone if all(other.get(key) == own[key] for key in names)]
    # The options of a choice are shown only beside a run with the same choice.
    varied = [key for key in own if key and any(o.get(key, own[key]) != own[key] for o in peers)]
    shown = [f"{key}={_short(own[key], [each.get(key) for each in peers])}" for key in varied]
    return " ".join([" on ".join(str(own[key]) for key in names), *shown])


def _short(value: Any, others: list[Any]) -> str:
    """Without the folders that all the values share."""
    paths = [each for each in others if isinstance(each, str) and Path(each).is_absolute()]
    shared = os.path.commonpath([Path(each).parent for each in paths]) if value in paths else None
    text = os.path.relpath(value, shared) if shared else "null" if value is None else str(value)
    return text if len(text) <= 40 else f"…{text[-39:]}"
