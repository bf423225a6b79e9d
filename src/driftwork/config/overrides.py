"""Reading `key=value` arguments."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from driftwork.core.errors import InputError, nearest

# An option whose entries go to the user's own code, so that nothing declares their types.
KEYWORDS = ".kwargs"
_FLAGS = {"--config-dir": "config_dir", "-cd": "config_dir", "--cfg": "cfg", "-c": "cfg"}


def parse(arguments: Iterable[str]) -> dict[str, Any]:
    """Keys and their values, where a value is None, text, or a list of those.

    Hydra's own grammar would refuse a path that holds `=` or an accent, and would read the column
    name 007 as 7. So text stays text here, until the option's type says what it is.
    """
    parsed = {}
    for argument in without_flags(arguments):
        key, equals, value = argument.partition("=")
        if not equals or not key.lstrip("+") or key.startswith("-"):
            raise InputError(f"Arguments have the form key=value, but one is {argument!r}.")
        parsed[key.lstrip("+")] = typed(value) if KEYWORDS in key else _value(value)
    return parsed


def without_flags(arguments: Iterable[str]) -> Iterator[str]:
    """Hydra's flags that take a value, as keys."""
    rest = iter(arguments)
    for argument in rest:
        flag, _, value = argument.partition("=")
        if flag in ("--config-name", "-cn", "--config-path", "-cp"):
            raise InputError(
                "Your own settings go in experiment=FILE.yaml, or in --config-dir DIR."
            )
        yield f"{_FLAGS[flag]}={value or next(rest, '')}" if flag in _FLAGS else argument


def require_known(key: str, known: Iterable[str], where: str = "") -> None:
    known = list(known)
    if key not in known:
        raise InputError(f"Unknown option {key!r}{where}. {nearest(key, known)}")


def sweep_hint(value: Any) -> str:
    several = isinstance(value, str) and re.fullmatch(r"[\w.+-]+(,[\w.+-]+)+|range\(.*\)", value)
    return " To sweep over values, use `driftwork train -m`." if several else ""


def flatten(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The dotted key and value of every setting. A dictionary of keywords is one setting."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{option}", each) for option, each in value.items())
        else:
            yield key, value


def assign(config: dict[str, Any], key: str, value: Any) -> None:
    if f"{KEYWORDS}." in key:
        group, _, keyword = key.partition(f"{KEYWORDS}.")
        earlier = dict(flatten(config)).get(key := group + KEYWORDS)
        value = (earlier if isinstance(earlier, dict) else {}) | {keyword: value}
    group, _, leaf = key.rpartition(".")
    (config[group] if group else config)[leaf] = value


def typed(text: Any) -> Any:
    """For an option that declares no type: the value that Hydra's grammar gives it."""
    if not isinstance(text, str):
        return [*map(typed, text)] if isinstance(text, list) else text
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return text
    return text if override.is_sweep_override() else override.value()


def _value(text: str) -> Any:
    if quoted := re.fullmatch(r"""(['"])(.*)\1""", text):
        return quoted[2]
    if text.startswith("[") and text.endswith("]"):
        try:
            return _nulls(yaml.load(text, yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise InputError(f"{text!r} is not a list, such as [1,2,3].") from error
    return _nulls(text)


def _nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [_nulls(each) for each in value]
    return None if value == "null" else value
