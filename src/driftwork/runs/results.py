"""Evaluating a run and writing its summary, plots and report."""

from pathlib import Path
from typing import Any

from driftwork.config.checks import option_types
from driftwork.config.secrets import scrubbed
from driftwork.core.method import Solver
from driftwork.devices.gpu import memory_advice
from driftwork.runs.destinations import RESULT_TABLES
from driftwork.runs.folder import Folder
from driftwork.runs.parts import Parts
from driftwork.runs.report import write_report
from driftwork.tasks.sample_files import write_file
from driftwork.tasks.task import Findings
from driftwork.tasks.wording import UNRELIABLE
from driftwork.training.checkpoints import load_checkpoint
from driftwork.training.migrations import FORMAT_VERSION


def summary_of(folder: Folder, parts: Parts, status: str, warnings: list[str]) -> dict[str, Any]:
    """A summary with no results, which says how far the checkpoint has got."""
    saved = load_checkpoint(folder.checkpoint, lazily=True) if folder.checkpoint.exists() else {}
    totals = saved.get("totals", {"train_seconds": 0.0})
    taker = type(parts.method)
    if (
        parts.settings.steps
        and isinstance(parts.method, Solver)
        and "steps" not in option_types(taker)
    ):
        warnings = [
            *warnings,
            f"model={parts.choices['model']} takes no steps=, which had no effect.",
        ]
    if stopped := saved.get("stopped_by"):
        done = f"step {saved['global_step']:,} of {parts.settings.steps:,}"
        warnings = [*warnings, f"Training was stopped by {stopped} at {done}."]
    return {
        "status": status,
        **parts.choices,
        **parts.task.facts,
        "seed": parts.settings.seed,
        "format_version": FORMAT_VERSION,
        "steps": saved.get("global_step", 0),
        **totals,
        "reliable": False,
        "warnings": [scrubbed(each, parts.config) for each in warnings + parts.task.notes(totals)],
    }


def write_results(
    folder: Folder, parts: Parts, status: str, notes: list[str], n: int, seed: int
) -> list[Path]:
    """Evaluate the fitted method and write everything that follows. Returns the plots."""
    with memory_advice(f"Evaluate on fewer draws than {n:,} (eval_draws=, or n= for eval)"):
        findings = parts.task.evaluate(parts.method, n, seed)
    warnings = findings.warnings + (
        [] if status == "finished" else [f"The run is marked {status}."]
    )
    summary = summary_of(folder, parts, status, [UNRELIABLE + each for each in warnings] + notes)
    summary["warnings"] += findings.notes
    if findings.fingerprint:
        folder.write_fingerprint(findings.fingerprint)
    for name, columns in findings.files.items():
        assert name in RESULT_TABLES, "out= must know not to replace it"
        write_file(folder.path / name, {}, columns.items)
    folder.write_summary(findings.metrics | summary | {"reliable": not warnings})
    return write_pictures(folder, parts, findings)


def write_pictures(folder: Folder, parts: Parts, findings: Findings) -> list[Path]:
    # matplotlib is slow to import, and `sample` does without it.
    from driftwork.tasks.plotting import save_figures

    plots = save_figures(folder.plots, folder.metrics, findings.pictures)
    write_report(folder, parts.title, parts.task.caveat, plots, findings.tables)
    return plots
