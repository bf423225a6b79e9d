"""What `compare` writes: its table, and the runs' curves over one another."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from driftwork.io.atomic import replacing
from driftwork.runs.comparison import Group, metrics
from driftwork.runs.folder import Folder
from driftwork.tasks.plotting import STYLE, panel_grid, read_curves, scale_to
from driftwork.tasks.sample_files import write_file


def write_comparison(groups: list[Group], out: Path) -> list[Path]:
    Folder(out).make()
    columns: list[tuple[str, Any]] = [("label", [each.label for each in groups])]
    columns += [(key, [each.counts[key] for each in groups]) for key in groups[0].counts]
    for name in metrics(groups):
        mean, deviation = np.array([each.spread(name) for each in groups], float).T
        columns += [(name, mean), (f"{name}_spread", deviation)]
    written = [out / "comparison.csv"]
    write_file(written[0], {}, lambda: columns)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        if figure := _overlaid(groups):
            written.append(out / "comparison.png")
            with replacing(written[1]) as file:
                figure.savefig(file, format="png", dpi=100, bbox_inches="tight")
    return written


def _overlaid(groups: list[Group]) -> Figure | None:
    """A panel for each curve, a colour for each group, and a line for each run."""
    runs = [(i, read_curves(f.metrics)) for i, group in enumerate(groups) for f in group.folders]
    names = [*dict.fromkeys(name for _, curves in runs for name in curves)]
    if not names:
        return None
    figure, panels = panel_grid(len(names), 3, 2.4)
    styles: list[dict[str, Any]] = [
        {"color": f"C{i % 10}", "linestyle": ["-", "--", ":", "-."][i // 10 % 4]}
        for i in range(len(groups))
    ]
    for panel, name in zip(panels, names, strict=True):
        drawn = [(styles[i], *curves[name]) for i, curves in runs if name in curves]
        for style, steps, values in drawn:
            marker = "o" if len(steps) < 30 else ""
            panel.plot(steps, values, marker=marker, markersize=2.5, lw=1, alpha=0.75, **style)
        panel.set_title(name)
        scale_to(panel, np.concatenate([values for _, _, values in drawn]))
    figure.supxlabel("step", fontsize=9)
    handles = [Line2D([], [], **style) for style in styles]
    labels = [group.label for group in groups]
    figure.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 0.96), ncols=2)
    return figure
