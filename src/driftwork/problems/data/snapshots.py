"""The options of `source=`, and the reading of the two sets of points of a transport."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Held, Input
from driftwork.io.files import read_records
from driftwork.io.names import counted, find_columns, fold, match_columns
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.problems.data import sources
from driftwork.problems.data.selection import is_id
from driftwork.problems.data.sources import Names, RowCount, Source


class SourceFile(sources.File):
    """A `File` of starting points. `standardise` divides both sets' columns by their spreads."""

    def __init__(
        self,
        *,
        path: Annotated[Any, Input.DATA],
        weight: str | None = None,
        ignore: Names = None,
        standardise: bool = False,
        decimal: Literal[".", ","] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(path=path, weight=weight, ignore=ignore)
        self.format = Reading(
            group="source", decimal=decimal, header=header, encoding=encoding, key=key
        )
        self.standardise = standardise


class StandardNormal(Source):
    """A standard normal, with as many columns as the data have."""

    dim = 1

    def __init__(self, *, rows: RowCount = 2000) -> None:
        self.rows = rows

    def read(self, tokens: bool) -> Records:
        return read_records(Held(np.random.RandomState(1).randn(self.rows, self.dim)), Reading())


@dataclass(frozen=True)
class Side:
    """`names` is None where the columns have none of their own. `kept` marks the file's rows."""

    source: str
    values: np.ndarray
    weight: np.ndarray
    names: list[str] | None
    kept: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def variance(self) -> np.ndarray:
        """Exactly zero for a constant column."""
        moved = self.values - self.values[self.weight.argmax()]
        return self.weight @ (moved - self.weight @ moved) ** 2

    def ordered_as(self, names: list[str] | None, dim: int, owner: str) -> "Side":
        """With its columns matched to `names`: by name if both sides have any, or else by place."""
        if names and self.names:
            order = match_columns(self.names, names)
            odd = [name for name, place in zip(names, order, strict=True) if place is None]
            if odd := odd + [name for i, name in enumerate(self.names) if i not in order]:
                raise InputError(
                    f"{self.source} and {owner} must have the same columns, but only one has "
                    f"{odd[0]!r}. Rename it, or leave it out with source.ignore or data.ignore."
                )
            return replace(self, values=self.values[:, np.array(order)], names=names)
        if self.values.shape[1] != dim:
            raise InputError(
                f"{self.source} has {self.values.shape[1]} columns, and {owner} {dim}."
            )
        return self


def read_sides(start: Source, end: Source) -> tuple[Side, Side]:
    second = read_side(end, "data")
    if isinstance(start, StandardNormal):
        start.dim = second.values.shape[1]
    first = read_side(start, "source")
    return first, second.ordered_as(first.names, first.values.shape[1], first.source)


def read_points(
    data: Any, names: list[str], named: bool, how: Reading
) -> tuple[np.ndarray, Records]:
    """Points to be moved, a row for each of the file's, and the records that they come from."""
    how = replace(how, only=names if named else None, aligned=True)
    records = read_records(data, how)
    kept = [*range(records.width)]
    if named and not records.unnamed:
        kept = find_columns(records.names, names, f"input: {records.source}", how.skipped)
    if len(kept) != len(names):
        raise InputError(f"{records.source} has {len(kept)} columns, and the run has {len(names)}.")
    values = _numbers(records, kept, "")
    if (bad := np.flatnonzero(np.isinf(values).any(1))).size:
        raise InputError(f"{records.source} has an infinite value: {records.where(bad)}.")
    return values, records


def digest_of(*sides: Side) -> str:
    digest = hashlib.sha256()
    for array in (each for side in sides for each in (side.values, side.weight)):
        digest.update(repr(array.shape).encode() + np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


def read_side(source: Source, group: str, numbers_only: bool = True) -> Side:
    """Unless `numbers_only`, columns of text are passed over."""
    options, records = source.options, source.read(False)
    if options.condition or options.categorical:
        raise InputError("This model has no conditions or categories. Use data.ignore for them.")
    weights = [records.find(options.weight, f"{group}.weight")] if options.weight else []
    ignored = [records.find(name, f"{group}.ignore") for name in options.ignore]
    ignored += [
        i for i, name in enumerate(records.names) if name in records.levels and not numbers_only
    ]
    kept = [i for i in range(records.width) if i not in weights + ignored]
    if not 0 < len(kept) <= MAX_DIM:
        raise InputError(f"{records.source} has {len(kept)} columns; it needs 1 to {MAX_DIM:,}.")
    twin = ", and from a source's file with source.ignore" * (group == "data")
    values = _numbers(records, kept + weights, f" Leave it out with {group}.ignore{twin}.")
    ids = [i for i, column in enumerate(kept) if is_id(records, column)]
    if ids := ids * (numbers_only and len(ids) < len(kept)):
        shown = ", ".join(repr(records.names[kept[i]]) for i in ids)
        records.notes.append(f"Left out {shown} of {records.source}, which only names its rows.")
        values, kept = np.delete(values, ids, 1), [c for i, c in enumerate(kept) if i not in ids]
    if (endless := np.flatnonzero(abs(values).max(1) > 1e15)).size:
        raise InputError(f"{records.source} has a value beyond 1e15: {records.where(endless)}.")
    notes, whole = [*records.notes], ~np.isnan(values).any(1)
    if not whole.all():
        lost = np.flatnonzero(~whole)
        notes.append(
            f"Left out {counted(len(lost), 'row')} of {records.source} with a missing value: "
            f"{records.where(lost)}."
        )
    beside = [
        n for i, n in enumerate(records.names) if i >= records.width and i not in weights + ignored
    ]
    notes += [f"{', '.join(beside)} of {records.source} played no part."] * bool(beside)
    weight = values[whole, -1] if weights else np.ones(whole.sum())
    if not weight.sum() > 0 or weight.min() < 0:
        raise InputError(
            f"{records.source} needs a whole row with a weight above zero, and none below."
        )
    names = [records.names[i] for i in kept]
    if not weights and (
        likely := [n for n in names if fold(n) in ("weight", "weights", "log weight")]
    ):
        notes.append(f"Column {likely[0]!r} is a coordinate. For weights, set {group}.weight.")
    own = None if records.unnamed else names
    return Side(
        records.source, values[whole, : len(kept)], weight / weight.sum(), own, whole, notes
    )


def _numbers(records: Records, columns: list[int], advice: str) -> np.ndarray:
    if text := [records.names[i] for i in columns if records.names[i] in records.levels]:
        raise InputError(f"Column {text[0]!r} of {records.source} holds text.{advice}")
    return np.concatenate([piece[:, columns] for piece in records.pieces()])
