"""The log-density of rows in the user's units."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.dataset import Batch
from driftwork.core.errors import InputError
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.methods.generative.base import Generative, Scoring
from driftwork.problems.data.codec import Codec
from driftwork.problems.data.matching import Matched
from driftwork.tasks.data.drawing import own_options
from driftwork.tasks.reading import OPTIONS, later_reading

# In spreads of a column. Farther out float32 overflows, and the density is zero in effect.
_FARTHEST = 1e8


def score(
    method: Generative,
    codec: Codec,
    data: Any,
    reading: Reading,
    generator: torch.Generator,
    options: Mapping[str, Any],
) -> tuple[Tensor, Records]:
    """NaN for a row that lacks a value or has an unknown condition; -inf for an impossible one."""
    if method.exact is None:
        raise InputError("A one-step model has no density. Score with the run of its teacher.")
    of_file = {key: options[key] for key in options.keys() & OPTIONS}
    rest = {key: value for key, value in options.items() if key not in of_file}
    how = Scoring(**own_options(method, Scoring, rest))
    rows = Matched(data, codec, later_reading(reading, of_file))
    result = np.full(len(rows), np.nan)
    for start in range(0, len(rows), size := 4 * method.chunk):
        values, part = rows.values(slice(start, start + size)), result[start : start + size]
        complete, values = ~np.isnan(values).any(1), np.nan_to_num(values)
        defined = complete & codec.possible(values, conditions=True)
        part[defined] = -np.inf
        defined &= codec.possible(values, conditions=False)
        encoded = codec.encode(values, method.like)
        sizes = torch.cat([encoded.x.abs(), encoded.context.numbers.abs()], 1).amax(1)
        defined &= (sizes < _FARTHEST).cpu().numpy()
        if defined.any():
            part[defined] = in_user_units(
                lambda batch: method.log_density(batch, generator, how),
                codec, encoded[torch.from_numpy(defined)], generator,
            ).numpy()  # fmt: skip
    missing = "nan: a value is missing, or a condition is unknown to the model"
    impossible = "-inf: a category, token or relation is unlike the data's, or a value out of reach"
    for found, text in [(np.isnan(result), missing), (result == -np.inf, impossible)]:
        if found.any():
            where = rows.records.where(np.flatnonzero(found))
            warnings.warn(f"{found.sum():,} rows ({where}) get {text}.", stacklevel=2)
    for note in [*rows.records.notes, *density_notes(method, codec, how)]:
        warnings.warn(note, stacklevel=2)
    return torch.from_numpy(result), rows.records


def in_user_units(
    log_density: Callable[[Batch], Tensor], codec: Codec, rows: Batch, generator: torch.Generator
) -> Tensor:
    """The density at each row or, where cells are coarse, its mean over the row's cell."""
    count = 4 if rows.x.shape[1] <= 32 else 1
    points = [codec.spread(rows, generator) for _ in range(count)] if codec.coarse else [rows]
    joined = Batch.join(points)
    values = (log_density(joined) + codec.log_jacobian(joined)).view(len(points), -1)
    return values.logsumexp(0).cpu() - math.log(len(points))


def density_notes(method: Generative, codec: Codec, how: Scoring) -> list[str]:
    """Each way in which the log-densities are less than exact."""
    notes = {
        "Log-densities are Hutchinson's estimates: right on average, but noisy in each row. "
        "`score likelihood=exact` is slower.": method.estimates(how),
        "Log-probabilities follow one random order of each row's tokens: on average they are a "
        "lower bound.": method.exact is False,
        "Log-densities are averaged over random points of each row's cell: on average they are a "
        "lower bound.": codec.coarse,
    }
    return [text for text, holds in notes.items() if holds]
