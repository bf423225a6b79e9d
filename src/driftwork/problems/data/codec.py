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
        log: Its logarithm takes the place of the value.
        floor, ceiling: Edges that no draw passes.
        piled: Rows pile up on the floor, and on the ceiling.
        blur: Noise, in units of `scale`, that gives a density to values that often tie.
        atom: A value so common that a label says whether a row has it.
    """

    column: int
    centre: float
    scale: float
    low: float
    high: float
    step: float = 0.0
    log: bool = False
    floor: float | None = None
    ceiling: float | None = None
    piled: list[bool] = field(default_factory=lambda: [False, False])
    blur: float = 0.0
    atom: float | None = None

    def scaled(self, values: np.ndarray) -> np.ndarray:
        x = np.log(values.clip(1e-300)) if self.log else values
        return (x - self.centre) / self.scale

    def unscaled(self, x: Tensor) -> Tensor:
        """What falls beyond an edge is folded back over it, or joins the pile that is on it."""
        x = x.double()
        for side, limit, piled in zip((1, -1), (self.floor, self.ceiling), self.piled, strict=True):
            if limit is not None and not piled:
                edge = float(self.scaled(np.array(limit - side * self.step / 2)))
                x = edge + side * (x - edge).abs()
        values = x * self.scale + self.centre
        values = self.rounded(values.exp() if self.log else values)
        return values.clamp(-math.inf if self.floor is None else self.floor, self.ceiling)

    def rounded(self, values: Tensor) -> Tensor:
        if not self.step:
            return values
        values = self.low + ((values - self.low) / self.step).round() * self.step
        # Rounding again, to a power of ten well below the step, turns 0.30000000000000004 into 0.3.
        return values.round(decimals=max(4 - math.floor(math.log10(self.step)), 0)) + 0.0


@dataclass(frozen=True)
class Derived:
    """A column that is `offset` plus the weighted sum of the `sources`, within `tolerance`."""

    of: Numeric
    sources: list[int]
    weights: list[float]
    offset: float
    tolerance: float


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
    derived: list[Derived] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    channels: int | None = None
    tokens: list[float] | None = None
    words: list[str] | None = None
    joiner: str | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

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
        numbers = [each.scaled(values[:, each.column]) for each in self.numbers]
        context = Context(
            _stacked(labels, len(raw)).to(like.device, torch.long),
            _stacked(numbers, len(raw)).to(like),
        )
        if self.tokens:
            return Batch(torch.from_numpy(_nearest(self.tokens, raw)).to(like.device), context)
        if self.channels is not None:
            x = self.numeric[0].scaled(raw)
        else:
            x = np.stack([*map(Numeric.scaled, self.numeric, raw.T)], 1)
        x[:, self._atoms] *= ~self._at_atom(context).cpu().numpy()
        return Batch(torch.from_numpy(np.ascontiguousarray(x)).to(like), context)

    def spread(self, rows: Batch, generator: torch.Generator) -> Batch:
        """Give each row a density: move it within its cell, and put noise where an atom was."""
        x = rows.x
        cell, atoms = self._placed(x)
        if cell is not None:
            x = x.addcmul(uniform(x.shape, x, generator) - 0.5, cell)
        if self._atoms:
            filler = normal((len(x), len(atoms)), x, generator)
            x = x.index_copy(
                1, atoms, torch.where(self._at_atom(rows.context), filler, x[:, atoms])
            )
        return Batch(x, rows.context)

    def log_jacobian(self, rows: Batch) -> Tensor:
        """From the log-density of spread rows to that in the user's units. An atom has a mass."""
        x = rows.x.double()
        if not self.numeric:
            return x.new_zeros(len(x))
        scale, centre, log = (x.new_tensor(self._each(name)) for name in ("scale", "centre", "log"))
        change = -scale.log() - log * (x * scale + centre)
        undone = (x[:, self._atoms].square() + math.log(math.tau)) / 2
        change[:, self._atoms] = undone.where(self._at_atom(rows.context), change[:, self._atoms])
        return change.sum(-1)

    def possible(self, values: np.ndarray, conditions: bool) -> np.ndarray:
        """Whether each row's conditions, or else its other values, are known to the model."""
        labels = (
            self.labels[: self.given] if conditions else self.labels[self.given :] + self.constants
        )
        known = np.ones(len(values), bool)
        for label in labels:
            known &= _among(label.values, values[:, label.column])
        for each in self.numbers if conditions else self.numeric:
            if each.log:
                known &= (values[:, each.column] > 0) | (values[:, each.column] == each.atom)
        for tied in [] if conditions else self.derived:
            total = tied.offset + values[:, tied.sources] @ tied.weights
            known &= abs(values[:, tied.of.column] - total) <= tied.tolerance
        if self.tokens and not conditions:
            known &= _among(self.tokens, values[:, : self.width]).all(1)
        return known

    def decode(self, rows: Batch) -> np.ndarray:
        """Flat rows, which keep to each column's grid and edges, and to an image's range."""
        return self.decoded(rows).numpy()

    def decoded(self, rows: Batch) -> Tensor:
        """`decode`, in operations that torch can trace for an export."""
        x, labels, numbers = rows.x.cpu(), rows.context.labels.cpu(), rows.context.numbers.cpu()
        values = x.new_zeros(x.shape[0], len(self.names), dtype=torch.float64)
        if self.tokens:
            values[:, : self.width] = values.new_tensor(self.tokens)[x]
        elif self.channels is not None:
            (pixel,), order = self.numeric, torch.tensor(self._columns.argsort())
            values[:, : self.width] = pixel.unscaled(x).clamp(pixel.low, pixel.high)[:, order]
        else:
            for i, each in enumerate(self.numeric):
                values[:, each.column] = each.unscaled(x[:, i])
        for i, label in enumerate(self.labels):
            values[:, label.column] = values.new_tensor(label.values)[labels[:, i]]
        for i, number in enumerate(self.numbers):
            values[:, number.column] = number.unscaled(numbers[:, i])
        for constant in self.constants:
            values[:, constant.column] = constant.values[0]
        atoms = [(each.column, each.atom) for each in self.numeric if each.atom is not None]
        for i, (column, atom) in enumerate(atoms, len(self.labels)):
            values[:, column].masked_fill_(labels[:, i] == 1, atom)
        for tied in self.derived:
            total = tied.offset + values[:, tied.sources] @ values.new_tensor(tied.weights)
            values[:, tied.of.column] = tied.of.rounded(total)
        return values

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

    def _placed(self, like: Tensor) -> tuple[Tensor | None, Tensor]:
        """The cells' widths and the atoms' columns, sent to a device once and not at every step."""
        placed = vars(self).setdefault("_on_device", {})
        if (key := (like.device, like.dtype)) not in placed:
            cell = self._each("step") / self._each("scale") + self._each("blur")
            atoms = like.new_tensor(self._atoms, dtype=torch.long)
            placed[key] = like.new_tensor(cell) if cell.any() else None, atoms
        return placed[key]

    def _at_atom(self, context: Context) -> Tensor:
        return context.labels[:, len(self.labels) :] == 1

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
