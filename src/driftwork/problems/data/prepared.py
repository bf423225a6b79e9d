"""Data made ready for a model: its codec, and its three sets of rows."""

from dataclasses import replace

import numpy as np
import psutil
import torch
from torch import Tensor

from driftwork.core.dataset import Batch, Rows
from driftwork.core.errors import InputError
from driftwork.problems.data.codec import Codec
from driftwork.problems.data.columns import fit_codec
from driftwork.problems.data.selection import usable
from driftwork.problems.data.sources import Source
from driftwork.problems.data.splits import copies, split, strays, with_every_label

# The most values that are looked at together, and the share of memory that rows may be held in.
_SAMPLED, _HELD = 2**24, 0.1
_ROUNDING, _BEYOND_AN_EDGE = 0.01, 0.01


class Prepared:
    """With a stored `codec`, the columns are taken to be what they were when it was made.

    One that is `inherited` was made for other rows, and is checked against these.

    Attributes:
        distinct: The training rows, without repeats.
        lost: The share of the rows that had a missing value.
    """

    def __init__(
        self, source: Source, tokens: bool, codec: Codec | None = None, inherited: bool = False
    ) -> None:
        self.records = records = source.read(tokens)
        found = usable(records, source.options, tokens)
        self.columns, self.digest, self.notes = found.columns, found.digest, records.notes
        # A file's codes follow its own categories, which may be fewer than the codec's.
        self._codes = {
            i: np.array([known.index(each) if each in known else -1.0 for each in own])
            for i, name in enumerate(records.names[column] for column in self.columns)
            if codec and (own := records.levels.get(name)) and (known := codec.levels.get(name))
            if own != known
        }
        self.lost = 1 - len(found.rows) / len(records)
        rows, most = found.rows, max(_SAMPLED // len(self.columns), 256)
        some = np.sort(np.random.RandomState(0).permutation(rows)[:most])
        sample, groups = self.values(some), None
        if source.options.group:
            groups = copies(found.hashes, lambda i: self.values(rows[i]), sample, tokens)
        if groups is not None:
            repeats = len(rows) - len(np.unique(groups))
            self.notes.append(
                f"{repeats:,} rows are copies of others, and are held out only with them. "
                "If they recur by chance, add data.group=false."
            )
        if codec and inherited:
            self._require_fit(codec, sample)
        if codec is None:
            # A sample may have missed the one row in which a column is not constant.
            sample = np.vstack([sample, found.ends]) if len(some) < len(rows) else sample
            codec = fit_codec(records, self.columns, sample, source.options, tokens)
            if records.words and records.beside is None and records.lines is not None:
                codec = replace(codec, joiner=" " * (source.reading(True).tokens == "words"))
            if len(some) < len(rows):
                codec = self._with_rare_values(codec, rows, most)
        parts = split(len(rows), source.options.held_out, groups)
        if len(some) == len(rows):
            parts = self._mended(parts, sample, codec, rows)
        self.codec, (self.train, self.validation, self.test) = codec, (rows[part] for part in parts)
        self.distinct = self.train[np.sort(np.unique(found.hashes[parts[0]], return_index=True)[1])]

    def _require_fit(self, codec: Codec, sample: np.ndarray) -> None:
        """Refuse rows that another run's codec would change, such as those of a new category."""
        names = [self.records.names[i] for i in self.columns]
        if names != codec.names:
            raise InputError(
                f"init= needs the {len(codec.names)} columns of that run, in their order: "
                f"{', '.join(codec.names[:8])}. Here are {len(names)}: {', '.join(names[:8])}."
            )
        again = codec.decode(codec.encode(sample, torch.zeros((), dtype=torch.float64)))
        changed = (abs(again - sample) > _ROUNDING * sample.std(0) + 1e-6 * abs(sample)).mean(0)
        # A fresh sample of the same data may pass an edge in a few rows.
        wrong = changed > _BEYOND_AN_EDGE
        for label in (*codec.labels, *codec.constants):
            wrong[label.column] = changed[label.column]
        wrong |= [(name in self.records.levels) != (name in codec.levels) for name in names]
        if codec.words and self.records.words != codec.words:
            raise InputError("init= needs text with the same vocabulary as that run's.")
        if wrong.any():
            raise InputError(
                f"init=: {names[wrong.argmax()]!r} has values that that run's model cannot give, "
                "such as a new category or numbers beyond its grid or edges. Train without init=."
            )

    def values(self, rows: np.ndarray) -> np.ndarray:
        flat = self.records.values(rows)
        flat = flat[:, self.columns] if self._codes or len(self.columns) < flat.shape[1] else flat
        for i, codes in self._codes.items():
            flat[:, i] = codes[flat[:, i].astype(int)]
        return flat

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

    def _mended(
        self, parts: list[np.ndarray], values: np.ndarray, codec: Codec, rows: np.ndarray
    ) -> list[np.ndarray]:
        """The split, with every category trained on and no far-off row to stop by."""
        labels = values[:, [each.column for each in codec.labels]]
        train, validation, test = with_every_label(parts, labels)
        if codec.channels is None and not codec.tokens:
            numbers = values[:, [each.column for each in codec.numeric + codec.numbers]]
            if (far := strays(numbers[train], numbers[validation])).any():
                where = self.records.where(np.sort(rows[validation[far]]))
                self.notes.append(f"Left out {far.sum()} far-off rows to stop by ({where}).")
                validation = validation[~far]
        return [train, validation, test]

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
