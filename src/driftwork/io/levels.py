"""The categories of a text column: numbering them, merging spellings, and missing values."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from driftwork.io.cells import MISSING
from driftwork.io.names import level

# No model takes so many categories, so further ones are not told apart.
MAX_SPELLINGS = 50_000
# Among words, only as programs spell them: Na is sodium.
_MISSING = {"NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "#N/A", "?", "-"}
# "NA" or "-" in this share of the rows is a value. If it is not, little is lost by modelling it.
_COMMON = 0.2


class Spellings:
    """Numbers the texts of one column as they come."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.counts: np.ndarray = np.zeros(0, int)

    def add(self, cells: pl.Series) -> np.ndarray:
        """A code for each cell; NaN for a null."""
        seen = cells.drop_nulls().unique(maintain_order=True)
        codes = [self._code(text) for text in seen.to_list()]
        coded = cells.replace_strict(seen, codes, default=None, return_dtype=pl.Float64).to_numpy()
        counts = np.bincount(coded[~np.isnan(coded)].astype(int), minlength=len(self.codes))
        self.counts = counts + np.pad(self.counts, (0, len(counts) - len(self.counts)))
        return coded

    def _code(self, text: str) -> int:
        if len(self.codes) < MAX_SPELLINGS:
            return self.codes.setdefault(text, len(self.codes))
        return self.codes.get(text, MAX_SPELLINGS - 1)

    def markers(self, known: Collection[str] | None) -> set[str]:
        """The texts that stand for a missing value, by the column's others or a model's `known`."""
        if known is not None:
            spelled = {*map(level, known)}
            odd = {t for t in self.codes if t.lower() in MISSING and level(t) not in spelled}
            return odd | ((_MISSING & self.codes.keys()) - {*known})
        markers = _MISSING & self.codes.keys()
        others = [text for text in self.codes if text and text not in _MISSING]
        if others:
            common = {
                m for m in markers if self.counts[self.codes[m]] >= _COMMON * self.counts.sum()
            }
            markers -= common & {"NA", "-"}
        if sum(bool(re.fullmatch("[A-Z]{2,5}", text)) for text in others) > len(others) / 2:
            markers -= {"NA"}
        if any(re.fullmatch(r"\W+", text) for text in others):
            markers -= {"-", "?"}
        return markers

    def levels(self, name: str, missing: Collection[str] = ()) -> tuple[np.ndarray, list[str], str]:
        """The level of each code, or NaN; the levels in alphabetical order; and a note, or ""."""
        counts = dict(zip(self.codes, self.counts, strict=True))
        spellings: dict[str, list[str]] = {}
        for text in sorted(counts.keys() - {*missing}, key=lambda t: (-counts[t], self.codes[t])):
            spellings.setdefault(level(text), []).append(text)
        groups = [spellings[plain] for plain in sorted(filter(None, spellings))]
        common = [[s for s in each if counts[s] > counts[each[0]] / 20] for each in groups]
        if _case_matters(groups, [each for each in common if each[1:]]):
            groups = [[spelling] for each in groups for spelling in sorted(each)]
        place = {spelling: code for code, each in enumerate(groups) for spelling in each}
        merged = next((" and ".join(map(repr, each[:2])) for each in groups if each[1:]), "")
        return (
            np.array([place.get(text, np.nan) for text in self.codes], float),
            [each[0] for each in groups],
            merged and f"In column {name!r}, {merged} and the like are one.",
        )


def recode(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table[codes]`, with NaN for NaN."""
    return np.append(table, np.nan)[np.nan_to_num(codes, nan=len(table)).astype(int)]


def _case_matters(groups: list[list[str]], rivals: list[list[str]]) -> bool:
    """Sloppy typing is the usual cause of common rivals, but not in codes like AA, Aa and aa."""
    spelled = [s.strip() for each in rivals if len({s.strip(" .") for s in each}) > 1 for s in each]
    odd = any(
        s not in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in spelled if len(s) < 7
    )
    sizes = {len(each[0]) for each in groups}
    return bool(spelled) and (odd or sizes == {2} or (len(groups) == 1 and max(sizes) < 4))
