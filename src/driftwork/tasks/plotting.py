"""The look of every plot, and the curves. No pyplot, so no display is needed and no state left."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from driftwork.io.atomic import replacing
from driftwork.io.curves import read_rows

if TYPE_CHECKING:
    from torch import Tensor

LIGHT, DARK, REFERENCE = "#9db8d9", "#14508c", "#d1571c"
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    # Left to itself, matplotlib lays out every tick again to place a title.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "text.parse_math": False,
    "legend.edgecolor": "none",
}


def save_figures(
    folder: Path, metrics: Path, pictures: Callable[[], dict[str, Figure]]
) -> list[Path]:
    """Write the problem's pictures and the curves, and return their paths in reading order."""
    folder.mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figures = pictures()
        if curves := _curves(metrics):
            figures["curves"] = curves
        for name, figure in figures.items():
            _write(folder / f"{name}.png", figure)
    return [folder / f"{name}.png" for name in figures]


def save_figure(path: Path, picture: Callable[[], Figure]) -> None:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        _write(path, picture())


def _write(path: Path, figure: Figure) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 3})


def panel_grid(count: int, columns: int, height: float = 2.1) -> tuple[Figure, list[Axes]]:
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


def bulk(values: "Tensor | np.ndarray") -> tuple[float, float]:
    """A range that shows the bulk of the values, whatever their tails."""
    values = np.asarray(values)
    low, q1, q3, high = np.quantile(values[np.isfinite(values)], [0.002, 0.1, 0.9, 0.998]).tolist()
    if q3 > q1:
        low, high = max(low, q1 - 3 * (q3 - q1)), min(high, q3 + 3 * (q3 - q1))
    margin = max(0.08 * (high - low), 1e-9 * abs(high)) if high > low else 0.5 * (abs(high) or 1)
    return low - margin, high + margin


def read_curves(metrics: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The steps and the values of each curve."""
    columns, rows = read_rows(metrics)
    table = np.array([[row.get(name) or "nan" for name in columns] for row in rows], float)
    steps, *values = table.reshape(-1, len(columns)).T
    return {
        name: (steps[~np.isnan(each)], each[~np.isnan(each)])
        for name, each in zip(columns[1:], values, strict=True)
    }


def scale_to(panel: Axes, values: np.ndarray) -> None:
    if len(values) and values.min() > 0 and values.max() > 100 * values.min():
        panel.set_yscale("log")
        # The usual labels are in TeX, which is off so that users' text stays text.
        panel.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        panel.yaxis.set_minor_locator(NullLocator())


def _curves(metrics: Path) -> Figure | None:
    curves = {name: each for name, each in read_curves(metrics).items() if len(each[0]) > 1}
    if not curves:
        return None
    figure, panels = panel_grid(len(curves), 4 if len(curves) in (4, 7, 8) else 3)
    for panel, (name, (steps, values)) in zip(panels, curves.items(), strict=True):
        panel.plot(steps, values, "o-" if len(steps) < 30 else "-", markersize=3, color=DARK)
        panel.set_title(name)
        scale_to(panel, values)
    figure.supxlabel("step", fontsize=9)
    return figure
