"""Pictures of a protocol, and of the work done along it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from driftwork.tasks.plotting import DARK, REFERENCE, bulk, panel_grid

_MOST_WINDOWS = 12


def protocol_figure(
    files: Mapping[str, Mapping[str, list[Any]]], knobs: list[str], frames: np.ndarray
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


def crooks_figure(
    work: Sequence[tuple[np.ndarray, np.ndarray | None]], windows: Sequence[Mapping[str, Any]]
) -> Figure:
    """The two distributions of work, and the log of their ratio, which Crooks makes a line."""
    shown, columns = min(len(work), _MOST_WINDOWS), 1 if work[0][1] is None else 2
    figure, panels = panel_grid(columns * shown, columns, 2.8)
    for number, ((forward, reverse), found) in enumerate(zip(work[:shown], windows, strict=False)):
        sides = [forward] if reverse is None else [forward, -reverse]
        thinned = np.concatenate([each[:: len(each) // 9999 + 1] for each in sides])
        edges, delta_f = np.linspace(*bulk(thinned), 41), found["delta_f_kt"]
        counts = [np.histogram(each, 40, (edges[0], edges[-1]))[0] for each in sides]
        panel = panels[columns * number]
        labels = [("forward", DARK), ("minus the reverse", REFERENCE)]
        for each, count, (label, colour) in zip(sides, counts, labels, strict=False):
            panel.stairs(count / len(each), edges, color=colour, label=label)
        panel.axvline(delta_f, color="grey", linestyle=":", label="ΔF")
        panel.set(title=f"Window {number}" if len(work) > 1 else "Work", xlabel="W / kT", yticks=[])
        panel.set_ylim(0, 1.4 * panel.get_ylim()[1])
        panel.legend(loc="upper left")
        if reverse is None:
            continue
        panel, both = panels[2 * number + 1], np.minimum(*counts) >= 3
        first, second, middle = counts[0][both], counts[1][both], (edges[1:] + edges[:-1])[both] / 2
        ratio = np.log(first / second * len(reverse) / len(forward))
        panel.errorbar(middle, ratio, np.sqrt(1 / first + 1 / second), fmt=".", color=DARK)
        panel.plot(middle, middle - delta_f, color=REFERENCE, label="W - ΔF")
        title = "No overlap"
        if "crooks_slope" in found:
            title = f"Fitted slope {found['crooks_slope']:.3f} ± {found['crooks_slope_stderr']:.3f}"
        panel.set(title=title, xlabel="W / kT", ylabel="log ratio")
        panel.legend()
    return figure
