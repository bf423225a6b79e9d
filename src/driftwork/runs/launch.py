"""Starting a run, or going on with one, and leaving its folder truthful however that ends."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

from driftwork.config.build import factory
from driftwork.config.checks import convert
from driftwork.config.compose import Config
from driftwork.config.overrides import flatten
from driftwork.core.errors import InputError, Interrupted
from driftwork.core.method import Learner, Solver
from driftwork.core.options import Count, Input
from driftwork.runs import inputs
from driftwork.runs.case import Findings
from driftwork.runs.folder import Folder
from driftwork.runs.parts import Parts
from driftwork.runs.progress import RunMonitor
from driftwork.runs.results import summary_of, write_pictures, write_results
from driftwork.runs.run import Run
from driftwork.runs.teachers import inherit, teacher_of
from driftwork.runs.trackers import CsvFile, Tracker, Wandb
from driftwork.training.checkpoints import load_checkpoint
from driftwork.training.job import Job
from driftwork.training.signals import StopRequest

# Settings that may change when a run goes on, because they do not change what it computes.
_FREE = ("out", "checkpoint_every", "log_every", "logger.", "hardware.name", "hardware.threads")


def start(config: Config, quiet: bool) -> Run:
    """Train into a new folder, or go on with the same run if `out` already holds it."""
    inherit(config)
    if teacher_of(config) and "data.path" in inputs.inputs_of(config):
        inputs.require_data("data=file data.path", config["data"]["path"])
    parts = Parts.build(config)
    tracker = factory(config, "logger")()
    stored, files = inputs.storable(config), inputs.digests(config)
    fingerprint = parts.case.fingerprint()
    if parts.settings.out is None:
        folder = Folder.fresh("-".join(parts.choices.values()))
    else:
        folder = Folder(parts.settings.out)
        if not folder.holds_run:
            folder.require_free()
            folder.make()
    with folder.locked():
        notes = []
        if folder.holds_run:
            notes = _require_same(folder, parts, stored, files)
            for note in notes:
                warnings.warn(note, stacklevel=2)
        else:
            inputs.copy_inputs(config, folder)
            folder.write_summary(summary_of(folder, parts, "interrupted", []))
            folder.write_fingerprint(fingerprint)
            folder.create(stored, files)
        _fit(folder, parts, stored, tracker, notes, quiet)
    return Run(folder.path, parts=parts)


def resume(run: Run, steps: int | None, quiet: bool) -> Run:
    """Go on with a stored run, up to `steps` in all."""
    folder, stored = run.folder, run.config
    steps = convert(steps, Count | None, "steps") or stored["steps"]
    parts, notes = run.rebuild({"steps": steps})
    if steps != stored["steps"] and isinstance(parts.method, Solver):
        raise InputError(
            f"model={stored['model']['name']} is a solver, which cannot be given more steps "
            "afterwards. Train it again, into a new folder."
        )
    tracker = factory(parts.config, "logger")()
    if isinstance(tracker, Wandb):
        # The folder says where to upload, and it may be someone else's.
        tracker.may_upload = run.trusted
    with folder.locked():
        _fit(folder, parts, stored | {"steps": steps}, tracker, notes, quiet)
    return Run(folder.path, parts=parts)


def _require_same(
    folder: Folder, parts: Parts, stored: Config, files: Mapping[str, str]
) -> list[str]:
    """Refuse to go on with a different run. Returns notes on files that changed harmlessly."""
    record, old, new = folder.record(), dict(flatten(folder.config())), dict(flatten(stored))
    data = [key for key, (mark, _) in inputs.inputs_of(stored).items() if mark is Input.DATA]
    free = (*_FREE, *files, *data, *["steps"] * (not isinstance(parts.method, Solver)))
    different = [k for k in new if k in old and old[k] != new[k] and not k.startswith(free)]
    different = [key for key in different if key.endswith(".name")] or different
    changed = [key for key in files if files[key] != record["files"].get(key)]
    tables = [key for key in changed if inputs.inputs_of(stored)[key][0] is not Input.CODE]
    if different:
        reason = "; ".join(f"{key} was {old[key]} and is now {new[key]}" for key in different)
    elif tables or not parts.case.matches(folder.fingerprint()):
        reason = (
            f"{new[[*changed, *data][0]] if changed or data else 'the problem'} has changed since"
        )
    else:
        return [
            f"{new[key]} has changed since training, though not its values where checked."
            for key in changed
        ]
    raise InputError(f"{folder.path} holds a different run: {reason}. Choose another out=.")


def _fit(
    folder: Folder,
    parts: Parts,
    stored: Config,
    tracker: Tracker | None,
    notes: list[str],
    quiet: bool,
) -> None:
    settings = parts.settings
    saved = load_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else {}
    step = saved.get("global_step", 0)
    wanted = step if isinstance(parts.method, Solver) else settings.steps or 0
    if wanted < step:
        raise InputError(
            f"{folder.path} has already done {step} steps, and steps={wanted} is the total wanted."
        )
    if saved:
        parts.restore(saved)
    converged = isinstance(parts.method, Learner) and parts.method.converged
    fitted = bool(saved) and (step == wanted or converged)
    if fitted and folder.summary()["status"] == "finished" and folder.report.exists():
        if wanted != folder.config()["steps"] and converged:
            warnings.warn(
                f"This run stopped at step {step}, when its held-out loss no longer fell, and more "
                "steps change nothing. To train longer, start again with a larger model.patience.",
                stacklevel=2,
            )
        return

    # Until it finishes, the folder says "interrupted": a run that is killed cannot say so itself.
    folder.write_config(stored)
    folder.write_summary(summary_of(folder, parts, "interrupted", notes))
    folder.report.unlink(missing_ok=True)
    trackers = [CsvFile(), *filter(None, [tracker])]
    plots: list[Any] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(parts.threads())
        for each in trackers:
            each.open(folder, stored, step)
            stack.callback(lambda each=each: each.close(folder.summary(), plots))  # type: ignore[misc]
        stop = stack.enter_context(StopRequest())
        monitor = stack.enter_context(RunMonitor(trackers, stop, quiet))
        job = Job(
            parts.method, parts.device, settings.seed, settings.steps, folder.checkpoint,
            settings.checkpoint_every, settings.log_every, monitor, stop, parts.case.counters,
            saved.get("totals", {}),
        )  # fmt: skip
        try:
            if not fitted:
                job.run()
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
            folder.write_summary(summary)
            if status == "failed":
                plots += write_pictures(folder, parts, Findings())
            kept = f"its checkpoint is from step {summary['steps']}"
            error.add_note(
                f"The run is in {folder.path}; "
                f"{kept if folder.checkpoint.exists() else 'it has no checkpoint yet'}."
            )
            raise
