"""Evaluating a run and writing its summary, plots and report."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import Sampler
from driftwork.runs.evaluation import Evaluation, evaluate
from driftwork.runs.folder import FORMAT_VERSION, Folder
from driftwork.runs.parts import Parts
from driftwork.runs.wording import UNRELIABLE
from driftwork.training.checkpoints import load_checkpoint


def summary_of(folder: Folder, parts: Parts, status: str, warnings: list[str]) -> dict[str, Any]:
    """A summary with no results, which says how far the checkpoint has got."""
    saved = load_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else {}
    summary = {
        "status": status,
        "model": parts.config["model"]["name"],
        "target": parts.config["target"]["name"],
        "dim": parts.target.dim,
        "seed": parts.settings.seed,
        "format_version": FORMAT_VERSION,
        "steps": saved.get("global_step", 0),
        **saved.get("totals", {"train_seconds": 0.0}),
        "reliable": False,
        "warnings": warnings + parts.density.notes,
    }
    if count := summary.get("nan_evaluations"):
        summary["warnings"].append(
            f"The density gave NaN, +inf or an error at {count:,} of the "
            f"{summary['target_evaluations']:,} points tried. They count as zero density."
        )
    return summary


def write_results(
    folder: Folder, parts: Parts, status: str, notes: list[str], n: int, seed: int
) -> list[Path]:
    """Evaluate the fitted method and write everything that follows. Returns the plots."""
    assert isinstance(parts.method, Sampler)
    evaluation = evaluate(parts.method, parts.density, parts.target, n, seed)
    doubts = evaluation.doubts + ([] if status == "finished" else [f"The run is marked {status}."])
    summary = summary_of(folder, parts, status, [UNRELIABLE + each for each in doubts] + notes)
    folder.write_summary(evaluation.figures | summary | {"reliable": not doubts})
    return write_pictures(folder, parts, evaluation)


def write_pictures(folder: Folder, parts: Parts, evaluation: Evaluation | None) -> list[Path]:
    # matplotlib is slow to import, and `sample` does without it.
    from driftwork.runs.plots import draw_plots
    from driftwork.runs.report import write_report

    @torch.no_grad()
    def log_density(x: Tensor) -> Tensor:
        pieces = x.to(parts.target.origin()).split(parts.density.batch)
        return torch.cat([parts.density.in_user_units(piece) for piece in pieces]).cpu()

    names = parts.density.names
    plots = draw_plots(folder.plots, folder.metrics, evaluation, names, log_density)
    write_report(folder, plots, evaluation.draws if evaluation else None, names)
    return plots
