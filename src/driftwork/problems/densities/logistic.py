"""The posterior of a Bayesian logistic regression on a table."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Positive, TableFile
from driftwork.io.files import read_records
from driftwork.io.names import counted, level
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.io.shipped import shipped
from driftwork.problems.densities.base import Density

_MAX_LEVELS = 50


class Logistic(Density):
    """log ρ(w) = Σᵢ log σ(yᵢ w·xᵢ) + log N(w; 0, `prior_std`² I), so log Z is the evidence.

    Features are z-scored, text becomes indicators, and the intercept comes first.

    Args:
        path: A table; by default, the shipped breast cancer data.
        label, ignore: The column of two classes, and the columns to leave out.
        missing: What to do with rows that have a gap.
        na_values, decimal, encoding: The words for a missing value, and how the file is written.
    """

    signed: Tensor

    def __init__(
        self,
        *,
        path: TableFile = None,
        label: str = "label",
        ignore: list[str] | None = None,
        missing: Literal["refuse", "drop"] = "refuse",
        na_values: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        prior_std: Positive = 1.0,
    ) -> None:
        source = shipped("data") / "breast_cancer.csv" if path is None else Path(path)
        how = Reading(
            group="target",
            decimal=decimal,
            encoding=encoding,
            conditions=[label],
            skipped=ignore or [],
            na_values=na_values and [word.lower() for word in na_values],
            codes=False,
        )
        records = read_records(source, how)
        table, outcome, features = _complete(records, how, drop=missing == "drop")
        sign = _signs(records, outcome, table[:, outcome])
        columns = {"intercept": np.ones(len(sign))}
        for i in features:
            for feature, values in _features(records, records.names[i], table[:, i]).items():
                centred = values - values.mean() if np.ptp(values) else np.zeros(len(values))
                columns[feature + "_" * (feature in columns)] = centred / (centred.std() or 1)
        if len(columns) > MAX_DIM:
            raise InputError(f"{source} gives {len(columns)} coefficients; the limit is {MAX_DIM}.")

        super().__init__(len(columns), list(columns))
        self.notes = records.notes
        self.prior_std = prior_std
        self.register_buffer("signed", torch.from_numpy(np.stack([*columns.values()], 1) * sign))
        self.batch = max(32, 2**19 // len(sign))

    def forward(self, x: Tensor) -> Tensor:
        return functional.logsigmoid(x @ self.signed.T).sum(-1) + self._log_prior(x)

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        margin = x @ self.signed.T
        # The clamp keeps denormal numbers, which are very slow on a CPU, out of the product.
        wrong = margin.neg().clamp_min_(-40).sigmoid_()
        # log σ(m) = min(m, 0) + log σ(|m|), at a third of the cost of logsigmoid.
        terms = (wrong - 0.5).abs_().add_(0.5).log_().add_(margin.clamp_max_(0))
        return terms.sum(-1) + self._log_prior(x), wrong @ self.signed - x / self.prior_std**2

    def _log_prior(self, x: Tensor) -> Tensor:
        constant = self.dim * math.log(self.prior_std * math.sqrt(math.tau))
        return -x.square().sum(-1) / (2 * self.prior_std**2) - constant


def _complete(records: Records, how: Reading, drop: bool) -> tuple[np.ndarray, int, list[int]]:
    """The rows with no gaps, the place of the label, and those of the features."""
    if records.unnamed and how.conditions[0] not in records.names:
        raise InputError(f"{records.source} needs a header that names its columns.")
    outcome = records.find(how.conditions[0], "target.label")
    ignored = [records.find(name, "target.ignore") for name in how.skipped]
    values = records.values(slice(None))
    empty = np.flatnonzero(np.isnan(values).all(0)).tolist()
    if outcome in ignored + empty:
        name = records.names[outcome]
        raise InputError(f"The label column {name!r} is empty, or listed in target.ignore.")
    records.notes += [f"Left out column {records.names[i]!r}, which is empty." for i in empty]
    kept = [i for i in range(len(records.names)) if i not in ignored + empty]
    gaps = np.isnan(values[:, kept]).any(1)
    if drop and 0 < gaps.sum() < len(gaps):
        where = records.where(np.flatnonzero(gaps))
        records.notes.append(
            f"Left out {counted(int(gaps.sum()), 'row')} with missing values ({where})."
        )
        values[gaps] = 0
    advice = " Fill them in, or leave those rows out with target.missing=drop."
    records.require_finite(values, kept, advice)
    return values[~gaps], outcome, [i for i in kept if i != outcome]


def _signs(records: Records, column: int, values: np.ndarray) -> np.ndarray:
    """+1 for the class that sorts last (1, true, yes, +) and -1 for the other, as a column."""
    name, seen = records.names[column], np.unique(values).tolist()
    levels = records.levels.get(name)
    classes = [level(levels[int(each)]) for each in seen] if levels else seen
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
        raise InputError(
            f"The label column {name!r} of {records.source} must hold two classes, "
            f"but it holds {len(classes)}: {shown}."
        )
    if classes == ["+", "-"]:
        classes, seen = classes[::-1], seen[::-1]
    if classes != [0, 1]:
        records.notes.append(f"The model predicts {name} = {classes[1]!r} against {classes[0]!r}.")
    return np.where(values == seen[1], 1.0, -1.0)[:, None]


def _features(records: Records, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """A numeric column as it is; a text column as indicators of all its levels but the first."""
    if name not in records.levels:
        if values.min() == values.max():
            records.notes.append(f"Column {name!r} is constant: its coefficient keeps its prior.")
        return {name: values}
    codes, counts = np.unique(values, return_counts=True)
    first, *others = levels = [records.levels[name][int(code)] for code in codes]
    if len(others) >= min(_MAX_LEVELS, max(2, len(values) // 2)):
        raise InputError(
            f"Column {name!r} of {records.source} is text with {len(levels)} different values, "
            f"such as {first!r}: too many for a category. Leave it out with target.ignore=[{name}]."
        )
    shown = ", ".join(f"{text!r} ({n})" for text, n in zip(levels, counts, strict=True))
    records.notes.append(
        f"Column {name!r} is text, with the levels {shown}; the base is {first!r}."
    )
    pairs = zip(others, codes[1:], strict=True)
    return {f"{name}={text}": (values == code).astype(float) for text, code in pairs}
