"""A protocol, beside its geodesic and the paths that it drives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.tasks.plotting import DARK, REFERENCE, panel_grid


def protocol_figure(
    files: Mapping[str, Mapping[str, list[Any]]], knobs: list[str], frames: Tensor
) -> Figure:
    figure, panels = panel_grid(min(len(knobs), 5) + 1, 3, 2.8)
    for panel, name in zip(panels[:-1], knobs, strict=False):
        for file, colour, style in [("protocol", DARK, "-"), ("geodesic", REFERENCE, ":")]:
            if table := files.get(f"{file}.csv"):
                panel.plot(table["t"], table[name], style, color=colour, label=file)
        panel.set_title(name[:32])
    panels[0].legend()
    times = np.linspace(0, files["protocol.csv"]["t"][-1], frames.shape[1])
    panels[-1].plot(times, frames[:, :, 0].T, color=DARK, linewidth=0.4)
    panels[-1].set_title("x0 on some paths")
    figure.supxlabel("time", fontsize=9)
    return figure
