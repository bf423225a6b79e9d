"""Which rows and columns can be learned from, and which rows are held out."""

import hashlib
from dataclasses import dataclass

import numpy as np

from driftwork.core.errors import InputError
from driftwork.problems.data.records import Records
from driftwork.problems.data.sources import Wishes

MAX_LEVELS = 200
LEAST_ROWS = 5
_MOST_HELD_OUT = 5000


@dataclass(frozen=True)
class Usable:
    """The `rows` and `columns` to learn from, and a digest of their values.

    Attributes:
        extremes: The rows that hold each column's least and greatest value.
    """

    rows: np.ndarray
    columns: list[int]
    extremes: np.ndarray
    digest: str


def usable(records: Records, wishes: Wishes) -> Usable:
    """Leave out what cannot be modelled, and say so in the records' notes."""
    columns = _columns(records, wishes)
    complete, ends, start = [], [], 0
    digest = hashlib.sha256()
    for piece in records.pieces():
        piece = piece if len(columns) == piece.shape[1] else piece[:, columns]
        if (wild := np.argwhere(abs(piece) > 1e150)).size:
            row, column = wild[0]
            raise InputError(
                f"{records.source}, {records.where(np.array([start + row]))}, column "
                f"{records.names[columns[column]]!r}: {piece[row, column]} is infinite, or nearly."
            )
        rows = np.flatnonzero(~np.isnan(piece).any(1))
        kept = piece if len(rows) == len(piece) else piece[rows]
        # Without the last bits, in which a formula may differ on another machine.
        digest.update(((kept.view(np.uint64) + 2**11) >> 12).tobytes())
        complete.append(start + rows)
        if len(rows):
            ends.append(start + rows[np.concatenate([kept.argmin(0), kept.argmax(0)])])
        start += len(piece)
    rows = np.concatenate(complete)
    if lost := len(records) - len(rows):
        where = records.where(np.setdiff1d(np.arange(len(records)), rows))
        records.notes.append(
            f"Left out {lost:,} of {len(records):,} rows, which have a missing value ({where})."
        )
    if len(rows) < LEAST_ROWS:
        raise InputError(
            f"{records.source} has {len(rows)} complete rows, of {len(records)}; a model needs at "
            f"least {LEAST_ROWS}."
            + " Leave out gappy columns with data.ignore=[NAME]."
            * bool(lost)
        )
    return Usable(rows, columns, _extremes(records, columns, np.stack(ends)), digest.hexdigest())


def split(rows: np.ndarray, share: float, groups: np.ndarray | None) -> list[np.ndarray]:
    """Rows to train on, to stop by and to test on, in random order. No run's seed changes them.

    Rows of one group stay together, or a copy of a test row could be trained on.
    """
    random = np.random.RandomState(0)
    order = random.permutation(len(rows))
    held = min(max(round(share * len(rows)), 1 + (len(rows) > 7)), _MOST_HELD_OUT)
    if groups is None:
        test, validation, train = np.split(order, [held, 2 * held])
        return [rows[train], rows[validation], rows[test]]
    # A group takes the place of its first row.
    place = order[np.unique(groups, return_index=True)[1]][groups]
    ranked = np.sort(place)
    first = ranked[held - 1]
    second = ranked[min(np.searchsorted(ranked, first, "right") + held, len(rows)) - 1]
    side = (place[order] > first).astype(int) + (place[order] > second)
    parts = [rows[order[side == each]] for each in (2, 1, 0)]
    return parts if len(parts[0]) > 1 else split(rows, share, None)


def copies(values: np.ndarray) -> np.ndarray | None:
    """A group for each row, if some rows are equal where chance would hardly make them so.

    Rows that are common, or that lie on a coarse grid, recur in fresh data too. They stay apart.
    """
    n = len(values)
    whole = np.ascontiguousarray(values).view(f"V{values.itemsize * values.shape[1]}").ravel()
    _, groups, sizes = np.unique(whole, return_inverse=True, return_counts=True)
    if len(sizes) == n:
        return None
    size, log_chance, log_cells = sizes[groups], np.full(n, np.log(n)), 0.0
    for column in values.T[:: -(-values.shape[1] // 256)]:
        seen, place, counts = np.unique(column, return_inverse=True, return_counts=True)
        log_chance += np.log((counts[place] - size) / n + 1e-300)
        log_cells += np.log1p(column.std() / np.diff(seen).min(initial=np.inf))
    copied = (size > 1) & (size <= max(3, n / 40)) & (log_chance < np.log(0.02))
    if log_cells < np.log(len(sizes)) + 1 or not copied.any():
        return None
    return np.unique(np.where(copied, groups, n + np.arange(n)), return_inverse=True)[1]


def _columns(records: Records, wishes: Wishes) -> list[int]:
    """Of a table, those that are filled and not free text. Beside an array, only conditions."""
    asked = {
        option: [records.find(name, f"data.{option}") for name in getattr(wishes, option)]
        for option in ("condition", "ignore", "categorical", "continuous")
    }
    for first, second in [("condition", "ignore"), ("categorical", "continuous")]:
        if both := set(asked[first]) & set(asked[second]):
            name = records.names[min(both)]
            raise InputError(f"Column {name!r} is in both data.{first} and data.{second}.")
    table = records.body.ndim == 2
    if not table and (inside := [i for each in asked.values() for i in each if i < records.width]):
        raise InputError(f"{records.names[inside[0]]} is a part of each row's array, not a column.")
    missing = np.sum([np.isnan(piece).sum(0) for piece in records.pieces()], 0) / len(records)
    kept = []
    for i, name in enumerate(records.names):
        count, named = (
            len(records.levels.get(name, [])),
            i in asked["condition"] + asked["categorical"],
        )
        if i in asked["continuous"] and count:
            raise InputError(f"data.continuous: column {name!r} is text.")
        if i in asked["ignore"]:
            continue
        if i >= records.width and i not in asked["condition"]:
            records.notes.append(f"Left out {name!r}; use it with data.condition={name}.")
        elif table and missing[i] > 0.5 and not named:
            records.notes.append(f"Left out column {name!r}: {missing[i]:.0%} of it is missing.")
        elif count > min(MAX_LEVELS, max(len(records) / 2, 3)) and not named:
            records.notes.append(
                f"Left out column {name!r}: it is text with {count:,} different values, such as "
                f"{records.levels[name][0][:40]!r}."
            )
        else:
            kept.append(i)
    if not set(kept) - set(asked["condition"]):
        hint = " For lines of text, use model=masked_diffusion." * bool(records.levels)
        raise InputError(
            " ".join([f"{records.source} has no column to learn.", *records.notes]) + hint
        )
    return kept


def _extremes(records: Records, columns: list[int], ends: np.ndarray) -> np.ndarray:
    """From `(pieces, 2 × columns)` candidates. For images, a few rows will do."""
    if len(ends) == 1 or records.body.ndim > 2:
        return np.unique(ends)[: 2 * len(columns)]
    place = np.tile(columns, 2)
    seen = np.stack([records.values(rows)[np.arange(len(place)), place] for rows in ends])
    seen[:, len(columns) :] *= -1
    return np.unique(ends[seen.argmin(0), np.arange(len(place))])
