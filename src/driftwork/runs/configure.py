"""The config of a new run, which may take settings from a stored one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driftwork.config import catalogue, classes
from driftwork.config.checks import convert
from driftwork.config.compose import Config, compose
from driftwork.config.presets import on_top_of, with_file
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.runs.folder import Folder


def configure(overrides: Mapping[str, Any], short_keys: bool = False) -> Config:
    """`compose`, with the model and the problem of the run `init` wherever no other is named."""
    given, overrides = overrides, with_file(overrides)
    trust = convert(given.get("trust", False), bool, "trust")
    overrides.pop("trust", None)
    file = Path(str(given.get("experiment")))
    if file.name == "config.yaml" and (stored := Folder(file.parent)).holds_run:
        _require_usable(stored.config(), [*stored.config()], given, trust)
    if (init := overrides.get("init")) is None:
        return compose(overrides, short_keys)

    folder = Folder(convert(getattr(init, "path", init), str, "init"))
    folder.record()
    if not folder.checkpoint.exists():
        raise InputError(f"init={folder.path} has no checkpoint.")
    theirs, overrides["init"] = folder.config(), _literal(str(folder.path))
    inherited = {
        group: _literal(theirs[group])
        for group in ("model", *catalogue.problem_groups(theirs))
        if overrides.get(group, theirs[group]["name"]) == theirs[group]["name"]
    }
    if "model" not in inherited and _extends(overrides, theirs["model"]):
        theirs["model"] = {k: v for k, v in theirs["model"].items() if k != "class"} | {
            "name": theirs["model"].get("from", theirs["model"]["name"])
        }
        inherited["model"] = _literal(theirs["model"] | {"name": overrides["model"]})
    _require_usable(theirs, [*inherited], overrides, trust)
    inherited["hardware"] = {"precision": theirs["hardware"]["precision"]}
    config = compose(on_top_of(inherited, overrides), short_keys)
    if (kind := catalogue.problem_kind(theirs)) != catalogue.problem_kind(config):
        raise InputError(f"init={folder.path} is a run on {kind}=, and this one is not.")
    return config


def _extends(overrides: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Whether the model is a user's class that extends the same shipped model."""
    with catalogue.searching(overrides.get("config_dir")):
        if not classes.is_class("model", overrides["model"]):
            return False
        model = classes.model_class(classes.reference_to(overrides["model"]))
    return classes.shipped_base(model)[0] == (stored.get("from", stored["name"]) or "")


def _require_usable(
    stored: Config, groups: list[str], overrides: Mapping[str, Any], trust: bool
) -> None:
    """The code, secrets and data that these groups of a stored config would bring with them."""
    from driftwork.runs import inputs

    named = inputs.inputs_of(stored)
    keys = [
        key
        for key in (*inputs.hidden_keywords(stored), *named)
        if key.startswith(tuple(groups)) and not {key, key.rpartition(".")[2]} & overrides.keys()
    ]
    inputs.require_usable(stored, keys, trust, ())
    for key in keys:
        if key in named and named[key][0] is Input.DATA:
            inputs.require_data(key, named[key][1])


def _literal(value: Any) -> Any:
    """A stored `${oc.env:...}` is text, and a stored `_target_` nothing at all."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items() if key != "_target_"}
    return value.replace("${", r"\${") if isinstance(value, str) else value
