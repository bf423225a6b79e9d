"""Starting a run, or going on with one."""

import os
import shutil
import warnings
from collections.abc import Mapping

from driftwork.config import catalogue
from driftwork.config.checks import convert
from driftwork.config.compose import Config
from driftwork.config.hardware import Place
from driftwork.config.overrides import flatten
from driftwork.config.secrets import hidden_keywords
from driftwork.config.settings import defining, read_settings
from driftwork.core.errors import InputError
from driftwork.core.method import Solver
from driftwork.core.options import Count, Input
from driftwork.runs import inputs, provenance
from driftwork.runs.fitting import fit
from driftwork.runs.folder import Folder
from driftwork.runs.jobs import Training
from driftwork.runs.parts import Parts, gpus_for
from driftwork.runs.ranks import Ranks
from driftwork.runs.results import summary_of
from driftwork.runs.run import Run
from driftwork.runs.teachers import inherit, teacher_of
from driftwork.runs.wandb_tracker import Wandb
from driftwork.training.checkpoints import load_checkpoint


def start(config: Config, quiet: bool) -> Run:
    """Train into a new folder, or go on with the same run if `out` already holds it."""
    place = _settle(config)
    with Ranks(place) as ranks:
        inherit(config)
        if teacher_of(config) and "data.path" in inputs.inputs_of(config):
            inputs.require_data("data=file data.path", config["data"]["path"])
        parts = Parts.build(config, place=place)
        if place.rank:
            return _follow(ranks, parts)
        training = Training.of(parts)
        stored, files = inputs.storable(config), inputs.digests(config)
        fingerprint = parts.task.fingerprint()
        if not (parts.settings.out and Folder(parts.settings.out).holds_run):
            _ = training.initial  # refused, if at all, before a folder is made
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
            provenance.remember(folder, config, afresh=not _is_fitted_to_code(folder))
            fit(folder, training, ranks, stored, notes, quiet)
        ranks.finish(folder)
    return Run(folder.path, parts=parts)


def resume(run: Run, steps: int | None, quiet: bool) -> Run:
    """Go on with a stored run, up to `steps` in all."""
    folder, stored = run.folder, run.config
    steps = convert(steps, Count | None, "steps") or stored["steps"]
    config, notes = run.reconnected()
    keys = [*hidden_keywords(config), *inputs.inputs_of(config)]
    inputs.require_usable(config, keys, run.trusted, run._replacements)
    place = _settle(config, again=True)
    with Ranks(place) as ranks:
        parts = run.rebuild(config | {"steps": steps}, notes, place=place)
        if place.rank:
            return _follow(ranks, parts)
        if steps != stored["steps"] and isinstance(parts.method, Solver):
            raise InputError(
                f"model={stored['model']['name']} is a solver, which cannot be given more steps "
                "afterwards. Train it again, into a new folder."
            )
        training = Training.of(parts)
        stored |= {"steps": steps} | {key: config[key] for key in config.keys() & {"trainer"}}
        if isinstance(tracker := training.tracker, Wandb):
            # The folder says where to upload, and it may be someone else's.
            tracker.may_upload = run.trusted
        with folder.locked():
            provenance.remember(folder, config, afresh=not _is_fitted_to_code(folder))
            fit(folder, training, ranks, stored, notes, quiet)
        ranks.finish(folder)
    return Run(folder.path, parts=parts)


def _settle(config: Config, again: bool = False) -> Place:
    """This process's place, with the counts of devices and nodes written into `config`."""
    hardware = read_settings(config)[1]
    gpus = gpus_for(hardware)
    place = hardware.place_again(gpus) if again else hardware.place(gpus)
    compiler = os.environ.get("CXX", "g++")
    if hardware.compile and not gpus and not shutil.which(compiler):
        raise InputError(f"hardware.compile=true needs a C++ compiler, and {compiler} is not here.")
    if hardware.graphs and (not gpus or place.size > 1):
        raise InputError("hardware.graphs=true captures CUDA graphs, and needs exactly one GPU.")
    config["hardware"] |= {"devices": place.devices, "nodes": place.nodes}
    return place


def _follow(ranks: Ranks, parts: Parts) -> Run:
    folder = ranks.follow(Training.of(parts))
    if folder.checkpoint.exists():
        # This rank has not trained, if the run had been finished before.
        parts.restore(load_checkpoint(folder.checkpoint))
        parts.method.to(parts.device)
    return Run(folder.path, parts=parts)


def _is_fitted_to_code(folder: Folder) -> bool:
    """Whether an edit would make it stale. One that mends a failure is expected."""
    return folder.checkpoint.exists() and folder.summary()["status"] != "failed"


def _require_same(
    folder: Folder, parts: Parts, stored: Config, files: Mapping[str, str]
) -> list[str]:
    """Refuse to go on with a different run. Returns notes on files that changed harmlessly."""
    record, old, new = folder.record(), defining(folder.config()), defining(stored)
    data = [key for key, (mark, _) in inputs.inputs_of(stored).items() if mark is Input.DATA]
    free = (*files, *data, *["steps"] * (not isinstance(parts.method, Solver)))
    for group, name in parts.choices.items():
        # An option that came after the run was made had its default there.
        if "class" not in stored[group]:
            defaults = catalogue.entry(group, name, catalogue.problem_kind(stored))
            old = dict(flatten({group: defaults})) | old
    keys = [*new, *(key for key in old if "class" in stored["model"] and key.startswith("model."))]
    different = [
        k for k in dict.fromkeys(keys) if old.get(k) != new.get(k) and not k.startswith(free)
    ]
    different = [key for key in different if key.endswith(".name")] or different
    changed = [key for key in files if files[key] != record["files"].get(key)]
    tables = [key for key in changed if inputs.inputs_of(stored)[key][0] is not Input.CODE]
    # A few values cannot show every edit, such as a new mode.
    edited = provenance.edited(folder, parts.config) if _is_fitted_to_code(folder) else []
    if different:
        reason = "; ".join(
            f"{key} was {old.get(key)} and is now {new.get(key)}" for key in different
        )
    elif tables or not parts.task.matches(folder.fingerprint()):
        reason = (
            f"{new[[*changed, *data][0]] if changed or data else 'the problem'} has changed since"
        )
        if "code" not in record:
            reason += " (if it has not, `resume` reads it as the run did)"
    elif edited:
        raise InputError(
            f"{folder.path} holds a different run: {edited[0]} has changed since. Choose another "
            "out=. If the edit changes nothing for this run, `resume` goes on with it."
        )
    else:
        return [
            f"{new[key]} has changed since training, though not its values where checked."
            for key in changed
        ]
    raise InputError(f"{folder.path} holds a different run: {reason}. Choose another out=.")
