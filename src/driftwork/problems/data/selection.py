"""Which rows and columns can be learned from."""

import hashlib
import re
from dataclasses import dataclass

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.levels import MAX_SPELLINGS
from driftwork.io.names import counted, fold
from driftwork.io.records import Records
from driftwork.problems.data.sources import ColumnOptions

MAX_LEVELS = 200
LEAST_ROWS = 5
_WILD = 100


@dataclass(frozen=True)
class Usable:
    """The `rows` and `columns` to learn from, and a digest of their values.

    Attributes:
        ends: `(2, columns)`: each column's least and greatest value.
        hashes: Equal for equal rows.
    """

    rows: np.ndarray
    columns: list[int]
    ends: np.ndarray
    hashes: np.ndarray
    digest: str


def usable(records: Records, options: ColumnOptions, tokens: bool) -> Usable:
    """Leave out what cannot be modelled, and say so in the records' notes."""
    columns = _columns(records, options)
    complete, hashes, wild, start = [], [], [], 0
    least, most = _sane_range(records, columns, tokens)
    low, high = np.full((2, len(columns)), [[np.inf], [-np.inf]])
    digest = hashlib.sha256()
    salt = np.random.RandomState(0).randint(2**63, size=len(columns), dtype=np.uint64) | 1
    for piece in records.pieces():
        piece = piece if len(columns) == piece.shape[1] else piece[:, columns]
        if (huge := np.argwhere(abs(piece) > 1e150)).size:
            row, column = huge[0]
            raise InputError(
                f"{records.source}, {records.where(np.array([start + row]))}, column "
                f"{records.names[columns[column]]!r}: {piece[row, column]} is infinite, or nearly."
            )
        far = ((piece < least) | (piece > most)).any(1)
        rows = np.flatnonzero(~np.isnan(piece).any(1) & ~far)
        wild.append(start + np.flatnonzero(far))
        kept = piece if len(rows) == len(piece) else piece[rows]
        # Without the last bits, in which a formula may differ on another machine.
        bits = ((kept + 0.0).view(np.uint64) + 2**11) >> 12
        digest.update(bits.tobytes())
        bits *= salt
        hashes.append(((bits ^ bits >> 32) * salt).sum(1))
        complete.append(start + rows)
        low, high = np.vstack([low, kept]).min(0), np.vstack([high, kept]).max(0)
        start += len(piece)
    rows, stray = np.concatenate(complete), np.concatenate(wild)
    if len(stray):
        records.notes.append(
            f"Left out {counted(len(stray), 'row')} with a value that is over {_WILD} times "
            f"as far out as the range of the others ({records.where(stray)}). "
            "Check them for mistakes."
        )
    if lost := len(records) - len(rows) - len(stray):
        gappy = np.setdiff1d(np.arange(len(records)), np.append(rows, stray))
        where = records.where(gappy)
        gaps = np.isnan(records.values(gappy[:1000])[:, columns]).sum(0)
        records.notes.append(
            f"Left out {lost:,} of {len(records):,} rows, which have a missing value, most "
            f"often in {records.names[columns[gaps.argmax()]]!r} ({where})."
        )
    if len(rows) < LEAST_ROWS:
        advice = " Leave out gappy columns with data.ignore=[NAME]." * bool(lost)
        raise InputError(
            f"{records.source} has {len(rows)} complete rows, of {len(records)}; a model needs at "
            f"least {LEAST_ROWS}.{advice}"
        )
    return Usable(rows, columns, np.stack([low, high]), np.concatenate(hashes), digest.hexdigest())


def is_id(records: Records, column: int) -> bool:
    """Whole numbers that never repeat, under such a name. They would swamp a cost or a score."""
    name = records.names[column]
    named = re.search(r"(^|\W)(id|idx|index|barcode)$|^(unnamed: 0|row|no\.?|#)$", fold(name))
    if not (named or re.search("[a-z](ID|Id)$", name)):
        return False
    values = np.concatenate([piece[:, column] for piece in records.pieces()])
    values = values[~np.isnan(values)]
    return not (values % 1).any() and len(np.unique(values)) == len(values)


def _sane_range(records: Records, columns: list[int], tokens: bool) -> np.ndarray:
    """Far beyond all but a five-hundredth of a table's rows, a number is taken for a mistake."""
    ends = np.full((2, len(columns)), [[-np.inf], [np.inf]])
    if tokens or records.body.ndim > 2:
        return ends
    every = 1 + len(records) * len(records.names) // 2**22
    for i, column in enumerate(records.values(slice(None, None, every))[:, columns].T):
        values = np.sort(column[np.isfinite(column)])
        k, text = 1 + len(values) // 500, records.names[columns[i]] in records.levels
        if len(values) >= 50 and not text and (span := values[-1 - k] - values[k]):
            ends[:, i] = values[k] - _WILD * span, values[-1 - k] + _WILD * span
    return ends


def _columns(records: Records, options: ColumnOptions) -> list[int]:
    """Of a table, those that are filled and not free text. Beside an array, only conditions."""
    asked = {
        option: [records.find(name, f"data.{option}") for name in getattr(options, option)]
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
        count = len(records.levels.get(name, []))
        named = i in asked["condition"] + asked["categorical"]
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
                f"Left out column {name!r}: it is text with {'over ' * (count >= MAX_SPELLINGS)}"
                f"{count:,} different values, such as {records.levels[name][0][:40]!r}."
            )
        elif table and not named and i not in asked["continuous"] and is_id(records, i):
            records.notes.append(
                f"Left out column {name!r}, which only names the rows; data.continuous keeps it."
            )
        else:
            kept.append(i)
    if not set(kept) - set(asked["condition"]):
        hint = " For lines of text, use model=masked_diffusion." * bool(records.levels)
        raise InputError(
            " ".join([f"{records.source} has no column to learn.", *records.notes]) + hint
        )
    return kept
