"""Records of tokens, from lines of text or from the cells of a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.reading import Reading
from driftwork.io.records import Records, numbered
from driftwork.io.text import MAX_BYTES, TextFile

LENGTH = 128


def read_lines(path: Path, how: Reading) -> Records:
    """A sequence for each line that is not blank. The empty token pads the short ones.

    Long lines are cut into pieces. If rows must stay in step with the lines, those are refused,
    and a blank line is a row of NaN.
    """
    file = TextFile(path, how)
    with file.open() as text:
        file.require_small(len(whole := text.read(MAX_BYTES + 1)))
    lines = enumerate(whole.rstrip("\n").split("\n"), 1)
    rows = {
        number: line.split() if how.tokens == "words" or not line.strip() else line
        for number, line in lines
        if line.strip() or how.aligned
    }
    if not any(rows.values()):
        raise InputError(f"{path} is empty.")
    length = how.length or min(max(map(len, rows.values())), LENGTH)
    long = [number for number, row in rows.items() if len(row) > length]
    if long and how.aligned:
        raise InputError(f"{path}, line {long[0]} is longer than the model's {length} tokens.")
    pieces = [
        (n, row[i : i + length]) for n, row in rows.items() for i in range(0, len(row) or 1, length)
    ]
    records = _of_tokens([[*row, *[""] * (length - len(row))] for _, row in pieces], str(path))
    records.lines, records.notes = np.array([number for number, _ in pieces]), file.notes
    if any(blank := [not row for _, row in pieces]):
        records.body = np.where(np.array(blank)[:, None], np.nan, records.values(slice(None)))
    if long:
        records.notes.append(
            f"Cut {len(long):,} lines into pieces of {length} tokens (data.length)."
        )
    return records


def from_cells(records: Records, how: Reading) -> Records:
    """A table with text in it becomes a token for each cell, with its conditions beside it."""
    apart = [records.find(name, "data.condition") for name in how.conditions]
    if how.only is None:
        apart += [records.find(name, "data.ignore") for name in how.skipped]
    body = [i for i in range(records.width) if i not in apart]
    if records.words or not any(records.names[i] in records.levels for i in body):
        return records
    values, cells = records.values(slice(None)), []
    for i in body:
        levels = records.levels.get(records.names[i])
        seen, codes = np.unique(values[:, i], return_inverse=True)
        text = ["" if np.isnan(v) else levels[int(v)] if levels else f"{v:.15g}" for v in seen]
        cells.append(np.array(text, object)[codes])
    coded = _of_tokens(np.stack(cells, 1), records.source)
    rest = [i for i in range(len(records.names)) if i not in body]
    beside = [records.names[i] for i in rest]
    return replace(
        records,
        body=coded.body,
        words=coded.words,
        names=[records.names[i] for i in body] + beside,
        beside=values[:, rest],
        levels={name: records.levels[name] for name in beside if name in records.levels},
    )


def cut_stream(records: Records, length: int | None) -> Records:
    """One long column of tokens, as rows."""
    length = length or min(LENGTH // 4, len(records))
    count, rest = divmod(len(records), length)
    body = records.body[: count * length].reshape(count, length)
    note = f"Cut the sequence into rows of {length} tokens (data.length), which left out {rest}."
    notes = [*records.notes, note]
    return Records(records.source, body, numbered(length), words=records.words, notes=notes)


def _of_tokens(rows: Sequence[Sequence[str]] | np.ndarray, source: str) -> Records:
    import pandas as pd

    cells = np.asarray(rows, dtype=object)
    codes, words = pd.factorize(cells.ravel(), sort=True)
    body = codes.astype(np.int32).reshape(cells.shape)
    return Records(source, body, numbered(body.shape[1]), words=list(words))
