"""Putting what the user gives later, rows to score or a condition, in terms of a run's codec."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.dataset import Context
from driftwork.core.errors import InputError, nearest
from driftwork.io.files import read_records
from driftwork.io.levels import recode
from driftwork.io.names import find_column, find_columns, fold, level
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.problems.data.codec import Codec, Label


class Matched:
    """New rows in the codec's columns. Text that it does not know gets the code -1."""

    def __init__(self, data: Any, codec: Codec, how: Reading) -> None:
        length = codec.width if codec.tokens else None
        how = replace(how, only=codec.names, levels=codec.levels, length=length, aligned=True)
        self.records, self.codec = read_records(data, replace(how, categorical=[])), codec
        self.columns = self._columns(self.records, how.skipped)

    def __len__(self) -> int:
        return len(self.records)

    def values(self, rows: slice) -> np.ndarray:
        records, codec = self.records, self.codec
        values = records.values(rows)[:, self.columns]
        for i, column in enumerate(self.columns):
            ours = codec.levels.get(codec.names[i])
            theirs = records.levels.get(records.names[column])
            if ours and theirs is not None:
                values[:, i] = _recode(values[:, i], theirs, ours, level)
            elif ours and not records.unnamed:
                # Only a plain array holds codes. Numbers under a name are the text that they spell.
                seen, codes = np.unique(values[:, i], return_inverse=True)
                spelled = [f"{value:.15g}" for value in seen]
                codes = np.where(np.isnan(values[:, i]), np.nan, codes)
                values[:, i] = _recode(codes, spelled, ours, level)
            elif theirs:
                raise InputError(
                    f"Column {codec.names[i]!r} of {records.source} is text, such as "
                    f"{theirs[0]!r}, but the model was trained on numbers."
                )
        if codec.words and records.words:
            values[:, : codec.width] = _recode(values[:, : codec.width], records.words, codec.words)
        return values

    def _columns(self, records: Records, ignored: list[str]) -> list[int]:
        """By name; an array, or a table with no header, gives its columns in order."""
        codec, owner = self.codec, records.source
        unnamed = records.unnamed
        same = records.body.ndim == 2 or list(records.body.shape[1:]) == codec.shape
        if unnamed and same and records.width in (codec.width, len(codec.names)):
            rest = codec.names[records.width :]
            return [*range(records.width), *find_columns(records.names, rest, owner)]
        if unnamed and (
            not same or len(codec.shape) > 1 or not set(codec.names) <= set(records.names)
        ):
            raise InputError(
                f"The rows of {owner} have the shape {records.body.shape[1:]}, but the model's "
                f"have {tuple(codec.shape)}."
            )
        return find_columns(records.names, codec.names, owner, ignored)


def wanted_context(
    codec: Codec, condition: Mapping[str, Any], like: Tensor
) -> tuple[Context, dict[int, float]]:
    """One row with -1 or NaN for each condition left open, and the numbers as given, by column."""
    labels, numbers = codec.labels[: codec.given], codec.numbers
    names = [codec.names[i] for i in [k.column for k in labels] + [n.column for n in numbers]]
    codes, scaled, exact = [-1] * len(labels), [np.nan] * len(numbers), {}
    for name, value in condition.items():
        # The command line splits at the first "=", which may be a part of the column's name.
        while fold(name) not in map(fold, names) and "=" in str(value):
            more, value = value.split("=", 1)
            name += f"={more}"
        if fold(name) not in map(fold, names):
            advice = f"Its conditions are: {', '.join(names)}." if names else "It has none."
            raise InputError(
                f"This run has no condition {name!r}. {advice} A column becomes one in training, "
                "with data.condition=COLUMN."
            )
        if (place := find_column(names, name, "The run")) < len(labels):
            codes[place] = _code(codec, labels[place], value)
            continue
        column, number = numbers[place - len(labels)], _number(value)
        scaled[place - len(labels)] = at = float(column.scaled(np.array(number)))
        if not abs(at) < 1e6 or (column.log and number <= 0):
            raise InputError(f"condition.{name}={value}: it should be a number like the column's.")
        if not column.low <= number <= column.high:
            warnings.warn(
                f"condition.{name}={value} is outside the data, which run from {column.low:g} to "
                f"{column.high:g}. These draws are an extrapolation; do not trust them.",
                stacklevel=2,
            )
        exact[column.column] = number
    return Context(like.new_tensor([codes], dtype=torch.long), like.new_tensor([scaled])), exact


def _code(codec: Codec, label: Label, value: Any) -> int:
    name = codec.names[label.column]
    levels = codec.levels.get(name)
    shown = [levels[int(v)] if levels else f"{v:.15g}" for v in label.values]
    truth = {"true": "1", "false": "0"}.get(str(value).lower(), value)
    if str(value) in shown:
        return shown.index(str(value))
    typed = level(str(value)) if levels else f"{_number(truth):.15g}"
    if typed not in (spelled := [*map(level, shown)]):
        hint = "" if levels else f" To go between its values, train with data.continuous={name}."
        raise InputError(
            f"condition.{name}={value}: no row has that value. {nearest(str(value), shown)}{hint}"
        )
    return spelled.index(typed)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan


def _recode(
    codes: np.ndarray, theirs: list[str], ours: list[str], plain: Callable[[str], str] = str
) -> np.ndarray:
    """By the text as it is written or, failing that, by its `plain` spelling."""
    exact, loose = ({spell(text): code for code, text in enumerate(ours)} for spell in (str, plain))
    return recode(codes, np.array([exact.get(t, loose.get(plain(t), -1)) for t in theirs], float))
