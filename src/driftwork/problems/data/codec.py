"""Between rows in the user's columns and units, and rows as a model sees them.

A codec holds plain lists only. A run stores it, and can then draw and score without its data.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from driftwork.core.dataset import Batch, Context, Dataset, Rows
from driftwork.core.random import normal, uniform


@dataclass(frozen=True)
class Numeric:
    """A column that a model sees as (value - centre) / scale.

    Attributes:
        step: Of the grid through `low` on which its values lie; 0 if there is none.
        low, high: The range of its values.
        blur: Noise, in units of `scale`, that gives a degenerate column a density.
        atom: A value so common that a label says whether a row has it.
    """

    column: int
    centre: float
    scale: float
    low: float
    high: float
    step: float = 0.0
    blur: float = 0.0
    atom: float | None = None


@dataclass(frozen=True)
class Label:
    """A column of categories, with the value of each."""

    column: int
    values: list[float]


@dataclass(frozen=True)
class Codec:
    """Columns are counted in a flat row of `names`.

    Attributes:
        shape: Of the body of a row, as the user has it. The columns after it are conditions.
        numeric: What the model generates. An image has one entry, for all its pixels.
        labels: The first `given` are conditions, and the others are generated.
        numbers: The numeric conditions.
        constants: Columns with one value.
        levels: For each text column, the text of each code.
        channels: The axis of an image that holds them; -1 if it has none, None if it is no image.
        tokens: The values that a sequence may hold, and `words` their text if they have any.
        joiner: What goes between the words, if they came from lines of text.
    """

    names: list[str]
    shape: list[int]
    numeric: list[Numeric] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    given: int = 0
    numbers: list[Numeric] = field(default_factory=list)
    constants: list[Label] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    channels: int | None = None
    tokens: list[float] | None = None
    words: list[str] | None = None
    joiner: str | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def log_scale(self) -> float:
        """What scaling adds to a log-density, if no column is at its atom."""
        return -float(np.log(self._each("scale")).sum())

    @property
    def coarse(self) -> bool:
        """Whether the density may change across the cell that a row stands for."""
        return any(n.step > n.scale / 4 or n.blur or n.atom is not None for n in self.numeric)

    def dataset(self, train: Rows | None = None, validation: Rows | None = None) -> Dataset:
        shape = self.pixels.shape if self.channels is not None else (len(self._columns),)
        levels = (*(len(label.values) for label in self.labels), *[2] * len(self._atoms))
        sizes = self.given, len(self.numbers), len(self.tokens or [])
        return Dataset(shape, train, validation, levels, *sizes)

    @cached_property
    def pixels(self) -> np.ndarray:
        """The column of each pixel, as `(channels, height, width)`."""
        places = np.arange(self.width).reshape(self.shape)
        return places[None] if self.channels == -1 else np.moveaxis(places, self.channels or 0, 0)

    def encode(self, values: np.ndarray, like: Tensor) -> Batch:
        """Flat rows that `possible` accepts, before `spread`."""
        raw = values[:, self._columns]
        labels = [_nearest(label.values, values[:, label.column]) for label in self.labels]
        labels += [raw[:, i] == self.numeric[i].atom for i in self._atoms]
        numbers = [(values[:, n.column] - n.centre) / n.scale for n in self.numbers]
        context = Context(
            _stacked(labels, len(raw)).to(like.device, torch.long),
            _stacked(numbers, len(raw)).to(like),
        )
        if self.tokens:
            return Batch(torch.from_numpy(_nearest(self.tokens, raw)).to(like.device), context)
        x = (raw - self._each("centre")) / self._each("scale")
        return Batch(torch.from_numpy(np.ascontiguousarray(x)).to(like), context)

    def spread(self, rows: Batch, generator: torch.Generator) -> Batch:
        """Give each row a density: move it within its cell, and put noise where an atom was."""
        x = rows.x
        if self._cell.any():
            x = x.addcmul(uniform(x.shape, x, generator) - 0.5, self._cell.to(x))
        if self._atoms:
            x = x.clone()
            filler = normal((len(x), len(self._atoms)), x, generator)
            x[:, self._atoms] = torch.where(self._at_atom(rows), filler, x[:, self._atoms])
        return Batch(x, rows.context)

    def log_jacobian(self, rows: Batch) -> Tensor:
        """From the log-density of spread rows to that in the user's units. An atom has a mass."""
        filler = rows.x[:, self._atoms].double()
        scale = filler.new_tensor([self.numeric[i].scale for i in self._atoms])
        undone = (filler.square() + math.log(math.tau)) / 2 + scale.log()
        return (undone * self._at_atom(rows)).sum(-1) + self.log_scale

    def possible(self, values: np.ndarray, conditions: bool) -> np.ndarray:
        """Whether each row's conditions, or else its other values, are known to the model."""
        labels = (
            self.labels[: self.given] if conditions else self.labels[self.given :] + self.constants
        )
        known = np.ones(len(values), bool)
        for label in labels:
            known &= _among(label.values, values[:, label.column])
        if self.tokens and not conditions:
            known &= _among(self.tokens, values[:, : self.width]).all(1)
        return known

    def decode(self, rows: Batch) -> np.ndarray:
        """Flat rows, which keep a grid, an image's range and a column's lack of negatives."""
        values, x = np.empty((len(rows), len(self.names))), rows.x.cpu().numpy()
        labels, numbers = rows.context.labels.cpu().numpy(), rows.context.numbers.cpu().numpy()
        values[:, self._columns] = np.array(self.tokens)[x] if self.tokens else self.to_units(x)
        for i, label in enumerate(self.labels):
            values[:, label.column] = np.array(label.values)[labels[:, i]]
        for i, number in enumerate(self.numbers):
            value = numbers[:, i].astype(float) * number.scale + number.centre
            values[:, number.column] = _on_grid(value, number.low, number.step)
        for constant in self.constants:
            values[:, constant.column] = constant.values[0]
        for i, flags in zip(self._atoms, labels[:, len(self.labels) :].T, strict=True):
            values[flags == 1, self.numeric[i].column] = self.numeric[i].atom
        return values

    def to_units(self, x: np.ndarray) -> np.ndarray:
        low, step = self._each("low"), self._each("step")
        values = x * self._each("scale") + self._each("centre")
        if self.channels is not None:
            return _on_grid(values.clip(low, self._each("high")), low, step)
        values = _on_grid(np.where((low >= 0) & (step == 0), abs(values), values), low, step)
        least = np.where(low >= 0, _on_grid(np.divide(step, 2.001), low, step), -np.inf)
        return np.maximum(values, least)

    def features(self, values: np.ndarray) -> Tensor:
        """Rows as points between which distances make sense: scaled, with indicators of labels."""
        rows = self.encode(values, torch.zeros(()))
        x = rows.x.clamp(-10, 10)
        if self.tokens:
            # A large vocabulary gets random codes, which are nearly as far apart as indicators.
            size = len(self.tokens)
            codes = (
                np.eye(size) if size <= 32 else np.random.RandomState(0).randn(size, 32) / 32**0.5
            )
            x = torch.from_numpy(codes).float()[rows.x].flatten(1)
        return torch.cat([x, rows.context.features(self.dataset().levels)], 1)

    @cached_property
    def _columns(self) -> np.ndarray:
        if self.channels is not None:
            return self.pixels.ravel()
        return np.array(range(self.width) if self.tokens else [n.column for n in self.numeric])

    @cached_property
    def _atoms(self) -> list[int]:
        return [i for i, each in enumerate(self.numeric) if each.atom is not None]

    @cached_property
    def _cell(self) -> Tensor:
        return torch.from_numpy(self._each("step") / self._each("scale") + self._each("blur"))

    def _at_atom(self, rows: Batch) -> Tensor:
        return rows.context.labels[:, len(self.labels) :] == 1

    def _each(self, name: str) -> np.ndarray:
        values = np.array([getattr(each, name) for each in self.numeric], float)
        return values if self.channels is None else values.repeat(self.width)


def _stacked(columns: list[np.ndarray], n: int) -> Tensor:
    return torch.from_numpy(np.stack(columns, 1)) if columns else torch.zeros(n, 0)


def _nearest(ordered: list[float], values: np.ndarray) -> np.ndarray:
    marks = np.array(ordered)
    return np.searchsorted(marks[:-1] / 2 + marks[1:] / 2, values)


def _among(ordered: list[float], values: np.ndarray) -> np.ndarray:
    # A value may have been through float32 since.
    found = np.array(ordered)[_nearest(ordered, values)]
    return np.isclose(found, values, rtol=1e-7, atol=0) if (found % 1).any() else found == values


def _on_grid(
    values: np.ndarray, origin: np.ndarray | float, step: np.ndarray | float
) -> np.ndarray:
    unit = np.where(np.greater(step, 0), step, 1)
    rounded = origin + np.rint((values - origin) / unit) * unit
    # Rounding again, to a power of ten well below the step, turns 0.30000000000000004 into 0.3.
    fine = 10.0 ** np.clip(4 - np.floor(np.log10(unit)), 0, 22)
    tidy = np.where(unit > 1e-15, np.rint(rounded * fine) / fine, rounded)
    return np.where(np.greater(step, 0), tidy, values) + 0.0
