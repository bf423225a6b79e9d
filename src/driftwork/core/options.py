"""Annotations for options. Settings are checked against them before any work starts."""

import enum
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Gt, Interval, Le
from pydantic import JsonValue

MAX_DIM = 2048


class Input(enum.Enum):
    """Marks an option that names a user's file, so that runs can keep track of it."""

    TABLE = "a small data file, copied into the run folder"
    DATA = "a file or folder of data, which stays where it is"
    RUN = "another run, whose settings and weights are copied into the run folder"
    CODE = "FILE.py:NAME, imported from a stored run only when trusted"
    MODULE = "a name that may start with MODULE:, which a stored run imports only when trusted"


@dataclass(frozen=True, eq=False)
class Held:
    """Data given from Python, wrapped so that nothing takes it for a list of settings."""

    value: Any


def held(data: Any) -> str | Held:
    """A path as text, and anything else wrapped."""
    return os.fspath(data) if isinstance(data, str | os.PathLike) else Held(data)


# For a user's own function. They are stored, so they are plain values.
Keywords = dict[str, JsonValue] | None
Count = Annotated[int, Gt(0)]
Natural = Annotated[int, Ge(0)]
Dimension = Annotated[int, Gt(0), Le(MAX_DIM)]
Seed = Annotated[int, Interval(ge=0, lt=2**63)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Interval(gt=0, lt=1)]
Share = Annotated[float, Interval(ge=0, lt=1)]
Probability = Annotated[float, Interval(ge=0, le=1)]
Rate = Annotated[float, Interval(gt=0, le=1)]
Function = Annotated[str | Callable[..., Any] | None, Input.CODE]
TableFile = Annotated[str | None, Input.TABLE]
