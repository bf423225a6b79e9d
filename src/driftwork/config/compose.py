"""From overrides to a plain config. This imports no torch, so mistakes are answered at once."""

import copy
import functools
import os
import re
from collections.abc import Mapping
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from driftwork.config import catalogue
from driftwork.config.overrides import KEYWORDS, assign, flatten, require_known
from driftwork.config.presets import with_file
from driftwork.config.secrets import is_secret
from driftwork.core.errors import InputError

Config = dict[str, Any]


def compose(overrides: Mapping[str, Any], short_keys: bool = False) -> Config:
    """The settings of a run, with no trace of code in them: classes are looked up by name.

    With `short_keys`, `dim` stands for `target.dim` wherever only one group has such an option.
    """
    groups, overrides = catalogue.groups(), with_file(overrides)
    choices = {
        key: value for key, value in overrides.items() if key in groups and value is not None
    }
    for group, name in choices.items():
        catalogue.source(group, name)
    if "experiment" in choices:
        preset = _hydra(choices)
        choices |= {group: preset[group]["name"] for group in groups if group in preset}
    if not {"model", *catalogue.problem_kinds()} & set(choices):
        _ask_for_a_model(overrides)
    config = _hydra(_paired(choices))
    if [*choices.keys() - {"hardware", "logger"}] == ["model"] and not any(
        key.startswith("model.") or key in config["model"] for key in overrides
    ):
        # A model that is named alone may need more than a demo problem.
        example = catalogue.entry("model", choices["model"]).get("_example_", {})
        config["model"] |= copy.deepcopy(example)

    kind = catalogue.problem_kind(config)
    what = catalogue.problem_kinds()[kind]["what"]
    where = (
        f" for model={config['model']['name']}, which works on {what} "
        f"({kind}={config[kind]['name']})"
    )
    known = [key for key, _ in flatten(config) if not key.endswith(".name")]
    passed_on = f". Its own keywords are written {kind}{KEYWORDS}.NAME" * (kind + KEYWORDS in known)
    for key, value in overrides.items():
        if key not in groups:
            longer = [each for each in known if short_keys and each.endswith(f".{key}")]
            full = longer[0] if len(longer) == 1 and key not in known else key
            option = "".join(full.partition(KEYWORDS)[:2]) if f"{KEYWORDS}." in full else full
            require_known(option, [*groups, *known], where + passed_on * key.startswith(f"{kind}."))
            assign(config, full, value)
    for key, value in flatten(config):
        if isinstance(value, str) and value == "???":
            group = key.partition(".")[0]
            raise InputError(f"{group}={config[group]['name']} needs {key}.")
    return _interpolated(config)


def _ask_for_a_model(overrides: Mapping[str, Any]) -> None:
    known = [*catalogue.groups(), *_hydra({})]
    for key in overrides:
        require_known(key.partition(".")[0], known)
    for kind in catalogue.problem_kinds():
        given = {key.split(".")[1] for key in overrides if key.startswith(f"{kind}.")}
        fits = [n for n in catalogue.options(kind) if given <= set(catalogue.entry(kind, n))]
        if given and len(fits) == 1:
            raise InputError(f"Those are options of {kind}={fits[0]}: add that.")
    raise InputError(
        "Name a model or a problem, as in `driftwork train model=pis target=funnel`. "
        "`driftwork list` shows them all."
    )


def _paired(choices: dict[str, str]) -> dict[str, str]:
    """Add the model that suits a lone problem, or the demo problem that suits a lone model."""
    kinds = catalogue.problem_kinds()
    named = [kind for kind in kinds if kind in choices]
    own = catalogue.entry("model", choices["model"])["_problem_"] if "model" in choices else None
    # A group that stands beside the problem's own is no problem by itself.
    beside = [group for kind in (*named, own) if kind for group in kinds[kind].get("beside", {})]
    named = [kind for kind in named if kind not in beside]
    if len(named) > 1:
        raise InputError(f"Name one problem, not both {named[0]}= and {named[1]}=.")
    model = choices.get("model") or catalogue.entry(named[0], choices[named[0]]).get(
        "_model_", kinds[named[0]]["model"]
    )
    entry = catalogue.entry("model", model, *named)
    needed = entry["_problem_"]
    if named and named != [needed]:
        raise InputError(
            f"model={model} works on {kinds[needed]['what']} ({needed}=), "
            f"not on {kinds[named[0]]['what']} ({named[0]}={choices[named[0]]})."
        )
    demo = entry.get("_demo_", kinds[needed]["demo"])
    demos = {needed: demo, **kinds[needed].get("beside", {})}
    return {**demos, **choices, "model": catalogue.variant(model, needed)}


def _hydra(choices: dict[str, str]) -> Config:
    return copy.deepcopy(_composed(*(f"{key}={name}" for key, name in choices.items())))


@functools.cache
def _composed(*choices: str) -> Config:
    # The caller may be a Hydra application itself, so its state is set aside and put back.
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None
    try:
        with hydra.initialize_config_dir(str(catalogue.CONF), version_base="1.3"):
            composed = hydra.compose("config", [*choices])
    finally:
        GlobalHydra.instance().hydra = callers
    return {
        key: {k: v for k, v in value.items() if k[0] != "_"} if isinstance(value, dict) else value
        for key, value in cast(Config, OmegaConf.to_container(composed)).items()
    }


def _interpolated(config: Config) -> Config:
    """Resolve references such as `out=runs/seed-${seed}`."""
    pending = [key for key, value in flatten(config) if isinstance(value, str) and "${" in value]
    for key, value in flatten(config):
        for name in re.findall(r"oc\.env:\W*(\w+)", value) if key in pending else []:
            if is_secret(name, os.environ.get(name, "")):
                raise InputError(f"{key} would put the secret {name} into the run's config.yaml.")
    try:
        known = OmegaConf.create(config, flags={"allow_objects": True}) if pending else None
        for key in pending:
            assign(config, key, OmegaConf.select(cast(Any, known), key))
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{pending[0]}: {cause}. Write \\${{ for a literal ${{.") from error
    return config
