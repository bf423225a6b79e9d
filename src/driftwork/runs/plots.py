"""The figures of a run. They use no pyplot, so they need no display and leave no state."""

import csv
import math
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.core.files import replacing
from driftwork.core.results import Draws
from driftwork.numerics import weights
from driftwork.runs.evaluation import Evaluation

_MODEL, _WEIGHTED, _EXACT = "#9db8d9", "#14508c", "#d1571c"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "text.parse_math": False,
    "legend.frameon": False,
}
_MOST_MARGINALS = 12


def draw_plots(
    folder: Path,
    metrics: Path,
    evaluation: Evaluation | None,
    names: list[str],
    log_density: Callable[[Tensor], Tensor],
) -> list[Path]:
    """Write every figure that applies, and return their paths in reading order."""
    folder.mkdir(exist_ok=True)
    figures = {}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        if evaluation:
            draws = evaluation.draws
            if len(names) > 1:
                figures["samples"] = _scatter(
                    draws, names, log_density if len(names) == 2 else None
                )
            figures["marginals"] = _marginals(draws, evaluation.exact, names)
            if draws.log_weight is not None:
                figures["weights"] = _weights(draws.log_weight)
        if curves := _curves(metrics):
            figures["curves"] = curves
        for name, figure in figures.items():
            with replacing(folder / f"{name}.png") as file:
                figure.savefig(file, format="png", dpi=100)
    return [folder / f"{name}.png" for name in figures]


def _panels(count: int, columns: int, height: float = 2.1) -> tuple[Figure, list[Axes]]:
    # Margins are fixed, because a layout engine would draw every figure twice.
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    total = rows * height + 0.5
    figure = Figure((9, total))
    grid = figure.add_gridspec(
        rows, columns, left=0.08, right=0.98, top=1 - 0.55 / total, bottom=0.45 / total,
        hspace=0.45, wspace=0.3,
    )  # fmt: skip
    panels = [figure.add_subplot(grid[i]) for i in range(count)]
    for panel in panels:
        panel.locator_params(nbins=4)
    return figure, panels


def _limits(values: Tensor) -> tuple[float, float]:
    """A range that shows the bulk of the values, whatever their tails."""
    low, q1, q3, high = np.quantile(values[values.isfinite()], [0.002, 0.1, 0.9, 0.998]).tolist()
    low, high = max(low, q1 - 3 * (q3 - q1)), min(high, q3 + 3 * (q3 - q1))
    margin = max(0.08 * (high - low), 1e-9 * (abs(high) or 1))
    return low - margin, high + margin


def _scatter(
    draws: Draws, names: list[str], log_density: Callable[[Tensor], Tensor] | None
) -> Figure:
    figure, (panel,) = _panels(1, 1, height=5)
    x = draws.x[:: max(1, len(draws.x) // 3000), :2].double()
    limits = [_limits(column) for column in x.T]
    title = "Draws, before weighting" if draws.log_weight is not None else "Draws"
    if log_density:
        axes = [torch.linspace(*each, 150, dtype=torch.float64) for each in limits]
        height = log_density(torch.cartesian_prod(*axes)).view(150, 150).T
        height = height.nan_to_num(-1e30, -1e30, -1e30)
        panel.contourf(
            *axes,
            (height - height.max()).clamp_min(-11),
            np.linspace(-10, 0, 11),
            cmap="Oranges",
            alpha=0.6,
        )
        title += ", over the target's log-density (one band for each nat)"
    panel.plot(*x.T, ".", markersize=2, alpha=0.5, color=_WEIGHTED)
    panel.set(xlim=limits[0], ylim=limits[1], xlabel=names[0], ylabel=names[1], title=title)
    return figure


def _marginals(draws: Draws, exact: Tensor | None, names: list[str]) -> Figure:
    figure, panels = _panels(min(len(names), _MOST_MARGINALS), 4, 2.1 if len(names) > 4 else 3)
    for axis, panel in enumerate(panels):
        edges = np.linspace(*_limits(draws.x[:, axis]), 51)

        def shares(
            x: Tensor, weight: Tensor | None, axis: int = axis, edges: np.ndarray = edges
        ) -> np.ndarray:
            weight = torch.full((len(x),), 1 / len(x)) if weight is None else weight
            return np.histogram(x[:, axis].double(), edges, weights=weight.double())[0]

        panel.stairs(shares(draws.x, None), edges, fill=True, color=_MODEL, label="draws")
        if draws.log_weight is not None:
            weighted = shares(draws.x, weights.normalise(draws.log_weight))
            panel.stairs(weighted, edges, color=_WEIGHTED, label="weighted")
        if exact is not None:
            panel.stairs(shares(exact, None), edges, color=_EXACT, label="exact")
        panel.set(title=names[axis][:32], yticks=[])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=3, borderpad=0)
    return figure


def _weights(log_weight: Tensor) -> Figure:
    figure, (spread, share) = _panels(2, 2, height=2.7)
    relative = (log_weight - weights.log_mean(log_weight))[log_weight.isfinite()]
    low = min(_limits(relative)[0], -0.01)
    spread.stairs(
        *np.histogram(relative, 60, (low, max(float(relative.max()), 0.01))),
        fill=True,
        color=_MODEL,
    )
    spread.set(title="Log-weights", xlabel="log w − log Z", yticks=[])
    mass = weights.normalise(log_weight).sort(descending=True).values.cumsum(0)
    every = max(1, len(mass) // 2000)
    share.plot(
        np.arange(len(mass) + 1)[::every] / len(mass), [0, *mass.tolist()][::every], color=_WEIGHTED
    )
    share.plot([0, 1], [0, 1], ":", color="grey")
    share.set(
        title="Share of the weight (dotted: equal weights)", xlabel="heaviest share of the draws"
    )
    return figure


def _curves(metrics: Path) -> Figure | None:
    rows = list(csv.reader(metrics.read_text().splitlines())) if metrics.exists() else []
    if len(rows) < 2:
        return None
    steps, *columns = np.array(rows[1:], dtype=float).T
    figure, panels = _panels(len(columns), 3 if len(columns) != 7 else 4)
    for panel, name, values in zip(panels, rows[0][1:], columns, strict=True):
        panel.plot(steps, values, "o-" if len(steps) < 30 else "-", markersize=3, color=_WEIGHTED)
        panel.set_title(name)
        if values.min() > 0 and values.max() > 100 * values.min():
            panel.set_yscale("log")
    figure.supxlabel("step", fontsize=9)
    return figure
