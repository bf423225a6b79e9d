"""What the terminal shows when a run has ended: its results, and what to do next."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from driftwork.config import catalogue
from driftwork.config.classes import TRAINING
from driftwork.config.secrets import hidden_keywords
from driftwork.tasks.wording import ESTIMATES, UNRELIABLE, aligned, estimate_rows, result_rows

if TYPE_CHECKING:
    from driftwork.runs.run import Run

_MOST_ESTIMATES = 16


def conclude(run: "Run") -> None:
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
        print(run.task.caveat)
    path = os.path.relpath(run.path) if run.path.is_relative_to(Path.cwd()) else str(run.path)
    marks = {
        mark for key, (mark, _) in inputs_of(run.config).items() if not key.startswith(TRAINING)
    }
    has_code = bool(marks & {Input.CODE, Input.MODULE})
    print(f"\nRun folder: {path}")
    print(f"Report:     {Path(path, run.folder.report.name)}")
    if tables := sorted({file.name for file in run.path.glob("*.csv")} - {"metrics.csv"}):
        print(f"Tables:     {', '.join(tables)}")
    fields = {
        "run": shlex.quote(f"run={path}"),
        "trust": " trust=true" * has_code,
        "secrets": "".join(f" {key}=..." for key in hidden_keywords(run.config)),
    }
    kind = catalogue.problem_kinds()[catalogue.problem_kind(summary)]
    for label, command in kind.get("next", {}).items():
        print(f"{label + ':':12}driftwork {command.format(task=run.task, **fields)}")
