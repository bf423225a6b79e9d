"""Keeping passwords and keys out of all that a run writes. They are known by their names."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from driftwork.config.overrides import KEYWORDS, flatten, parse
from driftwork.core.errors import InputError

HIDDEN = "<hidden>"
# By its last word, so that max_tokens and TOKEN_FILE are none.
_NAME = re.compile(
    r"(secrets?|passwords?|passwd|passphrase|token|credentials?|authorization"
    r"|(^|[_.-])(auth|pass)|[_.-]pwd|(api|access|auth|secret|private|licen[cs]e)[_.-]?keys?)$",
    re.IGNORECASE,
)
_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@|[?&](?:\w*key|\w*token|sig\w*)=([^&\s]+)", re.I)
# A shorter value would be found by chance in other text.
_SHORTEST = 6


def is_secret(name: str, value: str = "") -> bool:
    """Any other key may be that of a table, so it counts only if it is long and has a digit."""
    coded = len(value) >= 16 and any(map(str.isdigit, value))
    return bool(_NAME.search(name)) or (coded and name.lower().endswith("key"))


def given_in(arguments: Iterable[str]) -> dict[str, Any]:
    """Settings to scrub by: each argument as it is read or, if it cannot be, as it was typed."""
    given: dict[str, Any] = {}
    for key, _, text in (each.partition("=") for each in arguments):
        given[key] = [text]
        with contextlib.suppress(InputError):
            given[key] += parse([f"{key}={text}"]).values()
    return given


def secret_keywords(config: Mapping[str, Any]) -> list[str]:
    """The keywords for the user's code that hold a secret, such as `env.kwargs.api_key`."""
    known = [*_of_environment()]
    return [
        key
        for key, value in _keywords(config)
        if any(True for _ in _within(key, value)) or any(each in str(value) for each in known)
    ]


def hidden_keywords(config: Mapping[str, Any]) -> list[str]:
    return [key for key, value in _keywords(config) if value == HIDDEN]


def scrubbed(text: str, settings: Mapping[str, Any]) -> str:
    """A message, which may quote the user's code, without the secrets that the process has."""
    found = {*_of_environment(), *_within("", settings)}
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST else text
    return text


def _keywords(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, keywords in flatten(config):
        if key.endswith(KEYWORDS) and isinstance(keywords, Mapping):
            yield from ((f"{key}.{name}", value) for name, value in keywords.items())


def _of_environment() -> Iterator[str]:
    return (each for each in _within("", os.environ) if len(each) >= _SHORTEST)


def _within(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _within(name if is_secret(name) else str(key), each)
    elif isinstance(value, list):
        for each in value:
            yield from _within(name, each)
    elif type(value) in (str, int) and is_secret(name, str(value)):
        yield str(value)
    elif isinstance(value, str):
        yield from (first or second for first, second in _IN_URL.findall(value))
