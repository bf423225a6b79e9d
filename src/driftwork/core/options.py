"""Annotations for options. Settings are checked against them before any work starts."""

import enum
from typing import Annotated

from annotated_types import Ge, Gt, Interval, Le

MAX_DIM = 2048


class Input(enum.Enum):
    """Marks an option that names a user's file, so that runs can keep track of it."""

    TABLE = "a small data file, copied into the run folder"
    CODE = "FILE.py:NAME, imported from a stored run only when trusted"


Count = Annotated[int, Gt(0)]
Natural = Annotated[int, Ge(0)]
Dimension = Annotated[int, Gt(0), Le(MAX_DIM)]
Seed = Annotated[int, Interval(ge=0, lt=2**63)]
Positive = Annotated[float, Gt(0)]
Fraction = Annotated[float, Interval(gt=0, lt=1)]
Share = Annotated[float, Interval(ge=0, lt=1)]
TableFile = Annotated[str | None, Input.TABLE]
