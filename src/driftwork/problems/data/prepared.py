"""Data made ready for a model: its codec, and its three sets of rows."""

from dataclasses import replace

import numpy as np
import psutil
import torch
from torch import Tensor

from driftwork.core.dataset import Batch, Rows
from driftwork.problems.data.codec import Codec
from driftwork.problems.data.columns import fit_codec
from driftwork.problems.data.selection import copies, split, usable
from driftwork.problems.data.sources import Source

# The most values that are looked at together, and the share of memory that rows may be held in.
_SAMPLED, _HELD = 2**24, 0.1


class Prepared:
    """With a stored `codec`, the columns are taken to be what they were when it was made."""

    def __init__(self, source: Source, tokens: bool, codec: Codec | None = None) -> None:
        self.records = records = source.read(tokens)
        found = usable(records, source.wishes)
        self.columns, self.digest, self.notes = found.columns, found.digest, records.notes
        self.lost = 1 - len(found.rows) / len(records)
        rows, groups = found.rows, None
        if (most := max(_SAMPLED // len(self.columns), 256)) < len(rows):
            rows = np.union1d(np.random.RandomState(0).choice(rows, most), found.extremes)
        values = self.values(rows)
        if not tokens and len(rows) == len(found.rows) and (groups := copies(values)) is not None:
            repeats = len(rows) - groups.max() - 1
            self.notes.append(f"{repeats:,} rows repeat others, and are held out only with them.")
        self.train, self.validation, self.test = split(found.rows, source.wishes.held_out, groups)
        if codec is None:
            codec = fit_codec(records, self.columns, values, source.wishes, tokens)
            if records.words and records.beside is None and records.lines is not None:
                codec = replace(codec, joiner=" " * (source.reading(True).tokens == "words"))
            if len(rows) < len(found.rows):
                codec = self._with_rare_values(codec, found.rows, most)
        self.codec = codec

    def values(self, rows: np.ndarray) -> np.ndarray:
        flat = self.records.values(rows)
        return flat if len(self.columns) == flat.shape[1] else flat[:, self.columns]

    def rows(self, chosen: np.ndarray, like: Tensor) -> Rows:
        """On the device of `like` if they fit in memory; otherwise read for each batch."""
        codec = self.codec
        if 8 * len(chosen) * len(self.columns) > _HELD * psutil.virtual_memory().total:

            def read(index: Tensor, generator: torch.Generator) -> Batch:
                values = self.values(chosen[index.cpu().numpy()])
                return codec.spread(codec.encode(values, like), generator)

            return Rows(len(chosen), read)
        pieces = np.array_split(chosen, 1 + len(chosen) * len(self.columns) // _SAMPLED)
        whole = Batch.join([codec.encode(self.values(each), like) for each in pieces])
        return Rows(len(chosen), lambda index, generator: codec.spread(whole[index], generator))

    def _with_rare_values(self, codec: Codec, rows: np.ndarray, size: int) -> Codec:
        """A sample may have missed a rare category or token."""
        labels, tokens = codec.labels, codec.tokens
        for start in range(0, len(rows) if labels or tokens else 0, size):
            values = self.values(rows[start : start + size])
            labels = [
                replace(each, values=np.union1d(each.values, values[:, each.column]).tolist())
                for each in labels
            ]
            tokens = tokens and np.union1d(tokens, values[:, : codec.width]).tolist()
        return replace(codec, labels=labels, tokens=tokens)
