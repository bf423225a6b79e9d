"""From overrides to a plain config. Only a user's own model makes this import torch."""

import contextlib
import copy
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.utils import get_class
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from driftwork.config import catalogue, classes
from driftwork.config.overrides import KEYWORDS, assign, flatten, require_known, typed
from driftwork.config.presets import on_top_of, with_file
from driftwork.config.secrets import is_secret
from driftwork.core.errors import InputError

Config = dict[str, Any]


def compose(overrides: Mapping[str, Any], short_keys: bool = False) -> Config:
    """The settings of a run, as plain values.

    With `short_keys`, `dim` stands for `target.dim` wherever only one group has such an option.
    """
    overrides = with_file(overrides)
    with catalogue.searching(overrides.pop("config_dir", None)):
        overrides = _with_own_files(overrides)
        choices = {key: overrides.pop(key, None) for key in catalogue.groups()}
        callbacks = _callbacks(choices.pop("callbacks"), overrides)
        config = _chosen({k: v for k, v in choices.items() if v is not None}, overrides) | callbacks
    return _interpolated(_overridden(config, overrides, short_keys))


def _with_own_files(overrides: dict[str, Any]) -> dict[str, Any]:
    """Put the settings of each choice from `--config-dir` in its place."""
    for group in ("experiment", *catalogue.groups()):
        if group != "callbacks" and (name := overrides.get(group)) in [
            *catalogue.own_options(group)
        ]:
            plain = _shipped()
            own = _composed((f"{group}={name}",), catalogue.own_folders())
            written = yaml.safe_load(catalogue.source(group, str(name))) or {}
            is_global = "@package _global_" in catalogue.source(group, str(name))
            own = {
                k: v for k, v in own.items() if v != plain.get(k) or (is_global and k in written)
            }
            # A model that has no class of its own keeps the shipped model's name.
            target = own.get(group, {}).get("_target_")
            if group == "model" and not catalogue.names_of(group, target):
                own.setdefault(group, {})["name"] = name
            overrides = on_top_of(own, {k: v for k, v in overrides.items() if k != group})
    return overrides


def _callbacks(chosen: Any, overrides: dict[str, Any]) -> Config:
    """A group `callbacks.NAME` for each. The options of a single one may leave out its name."""
    found: Config = {}
    for each in chosen if isinstance(chosen, list | tuple) else [chosen]:
        if each in [*catalogue.own_options("callbacks")]:
            # Hydra would merge the callbacks of a defaults list into one.
            body = dict(catalogue.entry("callbacks", each))
            listed = [name for name in body.pop("defaults", []) if name != "_self_"]
            inner = on_top_of({"callbacks": body}, {})
            found |= _assigned(_callbacks(inner.pop("callbacks", listed), inner), inner)
        elif each and each != "none":
            group = _training_group("callbacks", each)
            twin = len(found) + 1 if f"callbacks.{group['name']}" in found else ""
            found[f"callbacks.{group['name']}{twin}"] = group
    for key in [key for key in overrides if key.startswith("callbacks.") and key.count(".") == 1]:
        if len(found) == 1 and chosen:
            overrides[key.replace("callbacks", next(iter(found)), 1)] = overrides.pop(key)
        else:
            found[key] = _training_group("callbacks", overrides.pop(key))
    return found


def _training_group(group: str, choice: Any) -> dict[str, Any]:
    if not classes.is_class(group, choice):
        return _public(catalogue.entry(group, choice))
    reference = classes.reference_to(choice)
    return {"name": classes.name_of(reference), "class": reference, "kwargs": None}


def _chosen(choices: dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    """The defaults of these choices, and of the others that they call for."""
    own = {k: choices.pop(k) for k in [*choices] if classes.is_class(k, choices[k])}
    for group, name in choices.items():
        catalogue.source(group, name)
    if "experiment" in choices:
        preset = _hydra(choices)
        choices |= {group: preset[group]["name"] for group in catalogue.groups() if group in preset}
    if "model" in own:
        config = _own_model(classes.reference_to(own.pop("model")), choices)
    elif not {"model", *catalogue.problem_kinds()} & set(choices):
        _ask_for_a_model(overrides)
    else:
        config = _hydra(_paired(choices))
        if [*choices.keys() - {"hardware", "logger"}] == ["model"] and not any(
            key.startswith("model.") or key in config["model"] for key in overrides
        ):
            # A model that is named alone may need more than a demo problem.
            example = catalogue.entry("model", choices["model"]).get("_example_", {})
            config["model"] |= copy.deepcopy(example)
    return config | {group: _training_group(group, choice) for group, choice in own.items()}


def _own_model(reference: Any, choices: dict[str, str]) -> Config:
    """A user's class has the problem, the steps and the settings of the model that it extends."""
    model, kinds = classes.model_class(reference), catalogue.problem_kinds()
    (name, kind), base = classes.shipped_base(model), None
    if not kinds.keys() & choices:
        if not kind:
            raise InputError(f"Name a problem for model={model.__name__}, such as target=funnel.")
        choices[kind] = catalogue.entry("model", name or "", kind).get(
            "_demo_", kinds[kind]["demo"]
        )
    if name:
        config = _hydra(_paired(choices | {"model": name}))
        base = get_class(catalogue.entry("model", name, kind)["_target_"])
    else:
        config = _hydra(_paired({key: each for key, each in choices.items() if key != "model"}))
        for parent, needed in kinds[catalogue.problem_kind(config)].get("needs", {}).items():
            if missing := [each for each in needed if not hasattr(model, each)]:
                raise InputError(
                    f"{model.__name__} has no {missing[0]}: extend driftwork.{parent}."
                )
    options = classes.model_options(model, base, config["model"])
    return config | {"model": {"name": model.__name__, "class": reference, "from": name} | options}


def _overridden(config: Config, overrides: Mapping[str, Any], short_keys: bool) -> Config:
    kind = catalogue.problem_kind(config)
    what = catalogue.problem_kinds()[kind]["what"]
    where = (
        f" for model={config['model']['name']}, which works on {what} "
        f"({kind}={config[kind]['name']})"
    )
    model = _assigned(config, overrides, short_keys, where)["model"]
    config["model"] = {key: each for key, each in model.items() if each is not classes.UNSET}
    for key, value in flatten(config):
        if isinstance(value, str) and value == "???":
            group = key.rpartition(".")[0]
            raise InputError(f"{group}={config[group]['name']} needs {key}.")
    return config


def _assigned(
    config: Config, overrides: Mapping[str, Any], short_keys: bool = False, where: str = ""
) -> Config:
    own = [key for key, each in config.items() if isinstance(each, dict) and "class" in each]
    known = [key for key, _ in flatten(config) if not key.endswith((".name", ".class", ".from"))]
    for key, value in overrides.items():
        longer = [each for each in known if short_keys and each.endswith(f".{key}")]
        longer = [each for each in longer if each != "optimizer.lr" or config["optimizer"]["lr"]]
        key = longer[0] if len(longer) == 1 and key not in known else key
        group, _, leaf = key.rpartition(".")
        if group in own and group != "model" and leaf != "kwargs":
            key, value = f"{group}{KEYWORDS}.{leaf}", typed(value)
        if not (key == "model.name" and "model" in own):
            option = "".join(key.partition(KEYWORDS)[:2]) if f"{KEYWORDS}." in key else key
            passed_on = f". Its own keywords are written {group}{KEYWORDS}.NAME"
            advice = where + passed_on * (group + KEYWORDS in known)
            require_known(option, [*catalogue.groups(), *known], advice)
        assign(config, key, value)
    return config


def _ask_for_a_model(overrides: Mapping[str, Any]) -> NoReturn:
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
    config = copy.deepcopy(_shipped(*(f"{key}={name}" for key, name in choices.items())))
    return {key: _public(each) if isinstance(each, dict) else each for key, each in config.items()}


def _public(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key[0] != "_"}


@functools.cache
def _shipped(*choices: str) -> Config:
    return _composed(choices, ())


def _composed(choices: Sequence[str], folders: Sequence[Path]) -> Config:
    search = map(search_path, folders)
    with own_hydra():
        return cast(Config, OmegaConf.to_container(hydra.compose("config", [*choices, *search])))


def search_path(folder: Path) -> str:
    return f"hydra.searchpath=[{json.dumps(f'file://{folder}', ensure_ascii=False)}]"


@contextlib.contextmanager
def own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself, so its state is set aside and put back."""
    state = GlobalHydra.instance()
    callers, state.hydra = state.hydra, None
    try:
        with hydra.initialize_config_dir(str(catalogue.CONF), version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = str(error).partition("Config search path")[0].strip()
        raise InputError(f"Hydra: {cause}") from error
    finally:
        GlobalHydra.instance().hydra = callers


def _interpolated(config: Config) -> Config:
    """Resolve references such as `out=runs/seed-${seed}`."""
    plain = [(k, v) for k, v in flatten(config) if isinstance(v, str) or k.endswith(KEYWORDS)]
    pending = {key: value for key, value in plain if "${" in str(value)}
    for key, value in pending.items():
        for name in re.findall(r"oc\.env:\W*(\w+)", str(value)):
            if is_secret(name, os.environ.get(name, "")):
                raise InputError(f"{key} would put the secret {name} into the run's config.yaml.")
    try:
        known: Any = pending and OmegaConf.create(config, flags={"allow_objects": True})
        for key, before in pending.items():
            group, _, leaf = key.rpartition(".")
            value = (known[group] if group else known)[leaf]
            if isinstance(before, dict):
                # What a keyword refers to may still be text, and nothing else will give it a type.
                resolved: Any = OmegaConf.to_container(value, resolve=True)
                value = {k: typed(resolved[k]) if "${" in str(v) else v for k, v in before.items()}
            assign(config, key, value)
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{next(iter(pending))}: {cause}. Write \\${{ for a literal ${{."
        ) from error
    return config
