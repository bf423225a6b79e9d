"""Pictures of points on their way. More than two columns are seen along their principal axes."""

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, bulk, panel_grid

_LINES = 80


def transport_figures(
    frames: dict[float, Tensor], end: Tensor, names: list[str]
) -> dict[str, Figure]:
    if len(names) > 2:
        both = torch.cat([frames[0.0], end]).double()
        axes = torch.linalg.svd(both - both.mean(0), full_matrices=False).Vh[:2].T
        frames = {t: x.double() @ axes for t, x in frames.items()}
        end, names = end.double() @ axes, ["principal axis 1", "principal axis 2"]
    start = frames[0.0]
    limits = [bulk(column) for column in torch.cat([start, end]).T]
    figure, (panel,) = panel_grid(1, 1, height=5)
    if len(names) == 1:
        paths = [[(t, float(x[i])) for t, x in frames.items()] for i in range(_LINES)]
        panel.set(xlim=(0, 1), ylim=limits[0], xlabel="time", ylabel=names[0])
    else:
        paths = torch.stack([start, frames[1.0]], 1)[:_LINES].tolist()
        panel.plot(*start.T, ".", markersize=3, color=DARK, label="source")
        panel.plot(*end.T, ".", markersize=3, color=REFERENCE, label="data")
        panel.set(xlim=limits[0], ylim=limits[1], xlabel=names[0], ylabel=names[1])
        panel.legend(markerscale=3)
    panel.add_collection(LineCollection(paths, colors="grey", linewidths=0.6))
    panel.set_title("Where some points go")
    return {"coupling": figure, "snapshots": snapshot_figure(frames, limits, names, end)}


def snapshot_figure(
    frames: dict[float, Tensor],
    limits: list[tuple[float, float]],
    names: list[str],
    end: Tensor | None = None,
) -> Figure:
    """Equally weighted points at several times, and in a last panel the data that they aim for."""
    shown = [(f"t = {t:.3g}", x, DARK if len(limits) > 1 else LIGHT) for t, x in frames.items()]
    shown += [] if end is None else [("the data", end, REFERENCE)]
    figure, panels = panel_grid(len(shown), 3, 2.6)
    for panel, (title, x, colour) in zip(panels, shown, strict=True):
        if len(limits) == 1:
            panel.stairs(*np.histogram(x[:, 0], 50, limits[0]), fill=True, color=colour)
            panel.set(yticks=[])
        else:
            panel.plot(*x[:2000, :2].T, ".", markersize=2, color=colour)
            panel.set(ylim=limits[1])
        panel.set(title=title, xlim=limits[0])
    figure.supxlabel(" across, and ".join(names[:2]) + " upwards" * (len(limits) > 1), fontsize=9)
    return figure
