"""The posterior of a Bayesian logistic regression on a table."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Positive, TableFile
from driftwork.core.shipped import shipped
from driftwork.io.cells import Table
from driftwork.io.tables import read_table
from driftwork.problems.densities.base import Density

_MAX_LEVELS = 50


class Logistic(Density):
    """Features are z-scored, the intercept comes first, and the prior is N(0, `prior_std`² I).

    Prior and likelihood are normalised, so log Z is the model's evidence.
    """

    signed: Tensor

    def __init__(
        self,
        *,
        path: TableFile = None,
        label: str = "label",
        ignore: list[str] | None = None,
        missing: Literal["refuse", "drop"] = "refuse",
        decimal: Literal[".", ","] | None = None,
        prior_std: Positive = 1.0,
    ) -> None:
        source = shipped("data") / "breast_cancer.csv" if path is None else Path(path)
        table = read_table(source, decimal, header_holds=label)
        outcome = table.find(label, "target.label")
        table.leave_out([table.find(name, "target.ignore") for name in ignore or []])
        table.require_complete(drop=missing == "drop", option="target.missing=drop")
        if outcome not in table.cells:
            raise InputError(f"The label column {outcome!r} is empty, or listed in target.ignore.")

        sign = _signs(table, outcome)
        columns = {"intercept": np.ones(len(sign))}
        for name in table.cells.columns.drop(outcome):
            for feature, values in _features(table, name).items():
                centred = values - values.mean() if np.ptp(values) else np.zeros(len(values))
                columns[feature + "_" * (feature in columns)] = centred / (centred.std() or 1)
        if len(columns) > MAX_DIM:
            raise InputError(f"{source} gives {len(columns)} coefficients; the limit is {MAX_DIM}.")

        super().__init__(len(columns), list(columns))
        self.notes = table.notes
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


def _signs(table: Table, name: str) -> np.ndarray:
    """+1 for the class that sorts last (1, true, yes) and -1 for the other, as a column."""
    values = table.values(name)
    classes = sorted(values.unique().tolist())
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
        raise InputError(
            f"The label column {name!r} of {table.path} must hold two classes, "
            f"but it holds {len(classes)}: {shown}."
        )
    if classes != [0, 1]:
        table.notes.append(f"The model predicts {name} = {classes[1]!r} against {classes[0]!r}.")
    return np.where(values == classes[1], 1.0, -1.0)[:, None]


def _features(table: Table, name: str) -> dict[str, np.ndarray]:
    """A numeric column as it is; a text column as indicators of all its levels but the first."""
    values = table.values(name)
    if pd.api.types.is_numeric_dtype(values):
        if values.min() == values.max():
            table.notes.append(f"Column {name!r} is constant: its coefficient keeps its prior.")
        return {name: values.to_numpy(float)}
    first, *levels = sorted(values.unique())
    if len(levels) >= min(_MAX_LEVELS, max(2, len(values) // 2)):
        raise InputError(
            f"Column {name!r} of {table.path} is text with {len(levels) + 1} different values, "
            f"such as {first!r}: too many for a category. Leave it out with target.ignore=[{name}]."
        )
    counts = ", ".join(f"{level!r} ({n})" for level, n in values.value_counts().items())
    table.notes.append(f"Column {name!r} is text, with the levels {counts}; the base is {first!r}.")
    written = table.cells[name].groupby(values).first()
    return {f"{name}={written[level]}": (values == level).to_numpy(float) for level in levels}
