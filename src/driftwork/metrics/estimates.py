"""Weighted means and quantiles, with their Monte Carlo standard errors."""

import torch
from torch import Tensor

from driftwork.numerics import weights

LEVELS = {"q05": 0.05, "median": 0.5, "q95": 0.95}


def estimates(x: Tensor, log_weight: Tensor, groups: Tensor | None = None) -> dict[str, Tensor]:
    """Of each column of `x (n, d)`. Draws are independent, unless they share one of `groups`."""
    weight = weights.normalise(log_weight)
    groups = None if groups is None else groups[weight > 0].unique(return_inverse=True)[1]
    x, weight = x[weight > 0].double(), weight[weight > 0]
    mean = weight @ x
    # In units of the largest deviation, whose square may lie outside the range of floats.
    unit = (x - mean).abs().amax(0).clamp_min(torch.finfo(x.dtype).tiny)
    centred = (x - mean) / unit
    found = {"mean": mean, "mean_error": unit * _error(centred, weight, groups)}
    found["std"] = unit * (weight @ centred.square()).sqrt()
    ordered, order = x.T.sort(-1)
    mass = weight[order].cumsum(-1)

    def quantile(level: Tensor) -> Tensor:
        place = torch.searchsorted(mass, level.unsqueeze(-1)).clamp_max(len(x) - 1)
        return ordered.gather(-1, place)[:, 0]

    for name, level in LEVELS.items():
        found[name] = value = quantile(torch.full_like(mean, level))
        below = (x <= value).double()
        # The error of the mass below it, carried back through the quantile function.
        spread = _error(below - weight @ below, weight, groups).nan_to_num(1.0)
        found[f"{name}_error"] = (quantile(level + spread) - quantile(level - spread)) / 2
    return found


def _error(centred: Tensor, weight: Tensor, groups: Tensor | None) -> Tensor:
    """Of a self-normalised mean, by the delta method."""
    terms = weight.unsqueeze(-1) * centred
    if groups is not None:
        terms = terms.new_zeros(int(groups.max()) + 1, terms.shape[1]).index_add_(0, groups, terms)
    return (terms.square().sum(0) * len(terms) / (len(terms) - 1)).sqrt()


def mean_metrics(name: str, values: Tensor) -> dict[str, float]:
    """The mean of independent values, and its standard error."""
    values = values.double()
    return {name: float(values.mean()), f"{name}_stderr": float(values.std()) / len(values) ** 0.5}
