"""Records of tokens, from lines of text or from the cells of a table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from driftwork.core.errors import InputError
from driftwork.io.records import Records, numbered
from driftwork.io.tables import read_text

LENGTH = 128


def read_lines(path: Path, words: bool, length: int | None, cut: bool = True) -> Records:
    """A sequence for each line that is not blank. The empty token pads the short ones.

    Long lines are cut into pieces, or refused if rows must stay in step with the lines.
    """
    lines = enumerate(read_text(path).splitlines(), 1)
    rows = {number: line.split() if words else line for number, line in lines if line.strip()}
    if not rows:
        raise InputError(f"{path} is empty.")
    longest = max(map(len, rows.values()))
    length = length or min(longest, LENGTH)
    long = [number for number, row in rows.items() if len(row) > length]
    if long and not cut:
        raise InputError(f"{path}, line {long[0]} is longer than the model's {length} tokens.")
    pieces = [
        (n, row[i : i + length]) for n, row in rows.items() for i in range(0, len(row), length)
    ]
    records = of_tokens([[*row, *[""] * (length - len(row))] for _, row in pieces], str(path))
    records.lines = np.array([number for number, _ in pieces])
    if long:
        records.notes.append(
            f"Cut {len(long):,} lines into pieces of {length} tokens (data.length)."
        )
    return records


def of_tokens(rows: Sequence[Sequence[str]] | np.ndarray, source: str) -> Records:
    cells = np.asarray(rows, dtype=object)
    codes, words = pd.factorize(cells.ravel(), sort=True)
    body = codes.astype(np.int32).reshape(cells.shape)
    return Records(source, body, numbered(body.shape[1]), words=list(words))


def cut_stream(records: Records, length: int | None) -> Records:
    """One long column of tokens, as rows."""
    length = length or min(LENGTH // 4, len(records))
    count, rest = divmod(len(records), length)
    body = records.body[: count * length].reshape(count, length)
    note = f"Cut the sequence into rows of {length} tokens (data.length), which left out {rest}."
    return Records(records.source, body, numbered(length), words=records.words, notes=[note])
