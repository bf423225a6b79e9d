"""Fitting a run and writing its results, and leaving its folder truthful however that ends."""

import contextlib
import math
import warnings
from pathlib import Path

from driftwork.config.compose import Config
from driftwork.core.errors import InputError, Interrupted
from driftwork.core.method import Learner, Solver
from driftwork.devices.gpu import memory_advice
from driftwork.runs.folder import Folder
from driftwork.runs.jobs import Training
from driftwork.runs.parts import what_to_lower
from driftwork.runs.progress import RunMonitor
from driftwork.runs.ranks import Ranks
from driftwork.runs.results import summary_of, write_pictures, write_results
from driftwork.runs.trackers import CsvFile
from driftwork.tasks.task import Findings
from driftwork.tasks.wording import ESTIMATES
from driftwork.training.checkpoints import load_to_resume
from driftwork.training.migrations import FORMAT_VERSION
from driftwork.training.signals import StopRequest


def fit(
    folder: Folder,
    training: Training,
    ranks: Ranks,
    stored: Config,
    notes: list[str],
    quiet: bool,
) -> None:
    """Go on from the checkpoint, if there is one. The caller holds the folder's lock."""
    parts, settings = training.parts, training.parts.settings
    saved = load_to_resume(folder.checkpoint)
    if saved:
        parts.restore(saved)
    step = saved.get("global_step", 0)
    wanted = step if isinstance(parts.method, Solver) else settings.steps or 0
    if wanted < step:
        raise InputError(
            f"{folder.path} has already done {step} steps, and steps={wanted} is the total wanted."
        )
    converged = isinstance(parts.method, Learner) and parts.method.converged
    stopped, spent = saved.get("stopped_by"), saved.get("totals", {}).get("train_seconds", 0)
    in_time = spent < (training.options.max_time or math.inf)
    if in_time if stopped == "trainer.max_time" else not training.callbacks:
        stopped = None
    fitted = bool(saved) and (step == wanted or converged or bool(stopped))
    if fitted and folder.summary()["status"] == "finished" and folder.report.exists():
        if wanted != folder.config()["steps"] and converged:
            patient = "patience" in stored["model"]
            warnings.warn(
                f"This run stopped at step {step}, when it no longer improved, and more steps "
                "change nothing. To train longer, start again with "
                f"{'a larger model.patience' if patient else 'model.tolerance=0'}.",
                stacklevel=2,
            )
        elif stopped and step < wanted:
            warnings.warn(f"This run was stopped by {stopped}, and stays as it is.", stacklevel=2)
        return

    # Until it finishes, the folder says "interrupted": a run that is killed cannot say so itself.
    folder.write_summary(summary_of(folder, parts, "interrupted", notes))
    folder.write_config(stored)
    folder.write_record(folder.record() | {"format_version": FORMAT_VERSION})
    for stale in (folder.report, folder.path / ESTIMATES):
        stale.unlink(missing_ok=True)
    trackers = [CsvFile(), *filter(None, [training.tracker])]
    plots: list[Path] = []
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        stack.enter_context(parts.threads())
        for each in trackers:
            each.open(folder, stored, step)
            stack.callback(lambda each=each: each.close(folder.summary(), plots))  # type: ignore[misc]
        monitor = stack.enter_context(RunMonitor(trackers, stop, quiet))
        try:
            if not fitted:
                with memory_advice(what_to_lower(parts.config)):
                    ranks.lead(parts, training.job(folder, monitor, stop, saved))
            # Lightning leaves the module on the CPU.
            parts.method.to(parts.device)
            stop.at_once = True
            monitor.show("evaluating", 0.0)
            plots += write_results(
                folder, parts, "finished", notes, settings.eval_draws, settings.seed
            )
            stop.at_once = False
        except (Exception, Interrupted) as error:
            stop.at_once = False
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            summary = summary_of(folder, parts, status, [str(error), *notes])
            # On a full disk these fail too, and the first error is the one to report.
            with contextlib.suppress(OSError):
                folder.write_summary(summary)
                if status == "failed":
                    plots += write_pictures(folder, parts, Findings())
            kept = f"its checkpoint is from step {summary['steps']}"
            error.add_note(
                f"The run is in {folder.path}; "
                f"{kept if folder.checkpoint.exists() else 'it has no checkpoint yet'}."
            )
            raise
