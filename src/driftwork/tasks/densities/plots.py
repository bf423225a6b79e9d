"""Pictures of a sampler's draws and weights."""

from collections.abc import Callable

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.core.results import Draws
from driftwork.numerics import weights
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, bulk, panel_grid

_MOST_MARGINALS = 12


def sampler_figures(
    draws: Draws,
    exact: Tensor | None,
    names: list[str],
    log_density: Callable[[Tensor], Tensor] | None,
) -> dict[str, Figure]:
    figures = {}
    if len(names) > 1:
        figures["samples"] = _scatter(draws, names, log_density if len(names) == 2 else None)
    figures["marginals"] = _marginals(draws, exact, names)
    if draws.log_weight is not None:
        figures["weights"] = _weights(draws.log_weight)
    return figures


def _scatter(
    draws: Draws, names: list[str], log_density: Callable[[Tensor], Tensor] | None
) -> Figure:
    figure, (panel,) = panel_grid(1, 1, height=5)
    x = draws.x[:: max(1, len(draws.x) // 3000), :2].double()
    limits = [bulk(column) for column in x.T]
    title = "Draws, before weighting" if draws.log_weight is not None else "Draws"
    if log_density:
        axes = [torch.linspace(*each, 150, dtype=torch.float64) for each in limits]
        log_prob = log_density(torch.cartesian_prod(*axes)).view(150, 150).T
        log_prob = log_prob.nan_to_num(-1e30, -1e30, -1e30)
        relative = (log_prob - log_prob.max()).clamp_min(-11)
        panel.contourf(*axes, relative, np.linspace(-10, 0, 11), cmap="Oranges", alpha=0.6)
        title += ", over the target's log-density (one band for each nat)"
    panel.plot(*x.T, ".", markersize=2, alpha=0.5, color=DARK)
    panel.set(xlim=limits[0], ylim=limits[1], xlabel=names[0], ylabel=names[1], title=title)
    return figure


def _marginals(draws: Draws, exact: Tensor | None, names: list[str]) -> Figure:
    figure, panels = panel_grid(min(len(names), _MOST_MARGINALS), 4, 2.1 if len(names) > 4 else 3)
    for axis, panel in enumerate(panels):
        edges = np.linspace(*bulk(draws.x[:, axis]), 51)
        panel.stairs(shares(draws.x[:, axis], edges), edges, fill=True, color=LIGHT, label="draws")
        if draws.log_weight is not None:
            weighted = shares(draws.x[:, axis], edges, draws.log_weight)
            panel.stairs(weighted, edges, color=DARK, label="weighted")
        if exact is not None:
            panel.stairs(shares(exact[:, axis], edges), edges, color=REFERENCE, label="exact")
        panel.set(title=names[axis][:32], yticks=[])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=3, borderpad=0)
    return figure


def shares(values: Tensor, edges: np.ndarray, log_weight: Tensor | None = None) -> np.ndarray:
    """Of the weight, in each bin."""
    weight = weights.normalise(torch.zeros(len(values)) if log_weight is None else log_weight)
    return np.histogram(values.double(), edges, weights=weight)[0]


def _weights(log_weight: Tensor) -> Figure:
    figure, (spread, share) = panel_grid(2, 2, height=2.7)
    relative = (log_weight - weights.log_mean(log_weight))[log_weight.isfinite()]
    limits = min(bulk(relative)[0], -0.01), max(float(relative.max()), 0.01)
    spread.stairs(*np.histogram(relative, 60, limits), fill=True, color=LIGHT)
    spread.set(title="Log-weights", xlabel="log w − log Z", yticks=[])
    mass = weights.normalise(log_weight).sort(descending=True).values.cumsum(0)
    every, heaviest = max(1, len(mass) // 2000), np.linspace(0, 1, len(mass) + 1)
    share.plot(heaviest[::every], [0, *mass.tolist()][::every], color=DARK)
    share.plot([0, 1], [0, 1], ":", color="grey")
    share.set(
        title="Share of the weight (dotted: equal weights)", xlabel="heaviest share of the draws"
    )
    return figure
