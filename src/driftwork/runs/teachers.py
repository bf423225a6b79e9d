"""Runs that learn from another run."""

import shutil
from pathlib import Path

from driftwork.config import catalogue
from driftwork.config.build import input_options
from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.runs.folder import Folder

_KEPT = ("run.json", "config.yaml", "fingerprint.json", "summary.json", "checkpoints/last.ckpt")


def teacher_of(config: Config) -> Folder | None:
    """The run that the model's options name, once it is known to be safe to build."""
    names = [name for name, mark in input_options(config, "model").items() if mark is Input.RUN]
    if not names:
        return None
    key, teacher = f"model.{names[0]}", Folder(str(config["model"][names[0]]))
    teacher.record()
    theirs, kind = teacher.config(), catalogue.problem_kind(config)
    if kind not in theirs or teacher.summary().get("status") != "finished":
        raise InputError(f"{key}: {teacher.path} is not a finished run on {kind}=.")
    if input_options(theirs, "model"):
        raise InputError(f"{key}: {teacher.path} has a teacher or a model.module of its own.")
    return teacher


def inherit(config: Config) -> None:
    """Give a new run its teacher's problem and precision. It may name the data's file anew."""
    kind, teacher = catalogue.problem_kind(config), teacher_of(config)
    if teacher is None:
        if config[kind]["name"] == "teacher":
            raise InputError(f"{kind}=teacher is for the models that take model.teacher=DIR.")
        return
    ours, theirs = config[kind], teacher.config()
    if ours["name"] not in ("teacher", theirs[kind]["name"]):
        raise InputError(f"{teacher.path} was trained on {kind}={theirs[kind]['name']}.")
    config[kind] = theirs[kind] | {key: ours[key] for key in ours.keys() & {"path"}}
    config["hardware"]["precision"] = theirs["hardware"]["precision"]


def copy_teacher(teacher: Path, copy: Path) -> None:
    (copy / "checkpoints").mkdir(parents=True, exist_ok=True)
    for name in _KEPT:
        shutil.copyfile(teacher / name, copy / name)
