"""Draws docs/picture.png, from four runs at their defaults."""

import tempfile
from pathlib import Path

import torch
from matplotlib.figure import Figure

import driftwork
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE


def run(*overrides: str) -> driftwork.Run:
    return driftwork.train(*overrides, quiet=True, out=Path(scratch, overrides[0].split("=")[1]))


figure = Figure((10, 2.75), layout="constrained")
panels = figure.subplots(1, 4)
dots = {"marker": ".", "linestyle": "", "markersize": 1.5}
with tempfile.TemporaryDirectory() as scratch:
    sampler = run("target=gmm40")
    panels[0].plot(*sampler.draw(6000, 0).x.T, **dots, color=DARK)
    log_z = "log Z = {log_z:.3f} ± {log_z_stderr:.3f}".format(**sampler.summary)
    panels[0].set(title="target=gmm40", xlabel=log_z.replace("-", "−"))

    panels[1].plot(*run("data=spirals").sample(4000, 0).T, **dots, color=DARK)
    panels[1].set(title="data=spirals", xlabel="new rows")

    bridge = run("source=gaussian", "data=eight_gaussians")
    start = torch.randn(1500, 2, generator=torch.Generator().manual_seed(0))
    for time, colour in [(0.5, LIGHT), (0.0, REFERENCE), (1.0, DARK)]:
        panels[2].plot(*bridge.transport(start, time, seed=0).T, **dots, color=colour)
    panels[2].set(
        title="source=gaussian\ndata=eight_gaussians", xlabel="a bridge at t = 0, ½ and 1"
    )

    event = run("system=crossing")
    panels[3].plot(event.sample(60, 0)[..., 0].T, linewidth=0.5, color=DARK, alpha=0.6)
    chance = f"paths of probability {event.summary['probability']:.1e}"
    panels[3].set(title="system=crossing", xlabel=chance)
for panel in panels:
    panel.set(xticks=[], yticks=[])
    panel.title.set(fontfamily="monospace", fontsize=10)
    panel.spines[:].set_color("#dde3ea")
figure.savefig(Path(__file__).parents[1] / "docs/picture.png", dpi=100)
