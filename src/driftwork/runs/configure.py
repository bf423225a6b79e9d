"""The config of a new run, which with `init=RUN` begins as that run's."""

from collections.abc import Mapping
from typing import Any

from driftwork.config import catalogue
from driftwork.config.checks import convert
from driftwork.config.compose import Config, compose
from driftwork.config.presets import on_top_of, with_file
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.runs.folder import Folder


def configure(overrides: Mapping[str, Any], short_keys: bool = False) -> Config:
    """`compose`, with the model and the problem of the run `init` wherever no other is named."""
    overrides = with_file(overrides)
    trust = convert(overrides.pop("trust", False), bool, "trust")
    if (init := overrides.get("init")) is None:
        return compose(overrides, short_keys)
    from driftwork.runs import inputs

    folder = Folder(convert(getattr(init, "path", init), str, "init"))
    folder.record()
    theirs = folder.config()
    if not folder.checkpoint.exists():
        raise InputError(f"init={folder.path} has no checkpoint.")
    groups = ["model", *catalogue.problem_groups(theirs)]
    groups = [g for g in groups if overrides.get(g, theirs[g]["name"]) == theirs[g]["name"]]
    keys = [*inputs.hidden_keywords(theirs), *inputs.inputs_of(theirs)]
    given = {*overrides, *(key for key in keys if short_keys and key.split(".")[-1] in overrides)}
    keys = [key for key in keys if key.partition(".")[0] in groups and key not in given]
    inputs.require_usable(theirs, keys, trust, given)
    for key, (mark, value) in inputs.inputs_of(theirs).items():
        if key in keys and mark is Input.DATA:
            inputs.require_data(key, value)
    inherited = {group: _literal(theirs[group]) for group in groups}
    inherited["hardware"] = {"precision": theirs["hardware"]["precision"]}
    config = compose(
        on_top_of(inherited, overrides | {"init": _literal(str(folder.path))}), short_keys
    )
    if (kind := catalogue.problem_kind(theirs)) != catalogue.problem_kind(config):
        raise InputError(f"init={folder.path} is a run on {kind}=, and this one is not.")
    return config


def _literal(value: Any) -> Any:
    """A stored `${oc.env:...}` is text, and a stored `_target_` nothing at all."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items() if key != "_target_"}
    return value.replace("${", r"\${") if isinstance(value, str) else value
