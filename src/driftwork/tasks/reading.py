"""How a run reads a file that it is given later, to score or to move."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from driftwork.config.checks import checked
from driftwork.io.reading import Reading

OPTIONS = {"decimal", "header", "encoding", "key"}


def later_reading(trained: Reading, options: Mapping[str, Any]) -> Reading:
    """Unless `options` say otherwise, the header is judged anew and the rest is as in training."""
    fresh: dict[str, Any] = {"group": "", "header": None}
    return replace(trained, **fresh | checked(_options, options))


def _options(
    *,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    key: str | None = None,
) -> None: ...
