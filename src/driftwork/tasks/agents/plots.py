"""An agent's learning curve, its returns, and its values beside the exact ones."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.metrics.returns import Episodes
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, panel_grid


def agent_figures(
    history: tuple[list[list[float]], int] | None,
    last: Episodes,
    kept: Episodes,
    chance: Episodes,
    values: tuple[Tensor, Tensor] | None,
) -> dict[str, Figure]:
    """`history` is the rows of step, mean and spread that training scored, and its last step."""
    figures = {}
    if history:
        figures["learning"], (panel,) = panel_grid(1, 1, 3.2)
        _learning(panel, *history, last, chance)
    figures["returns"], panels = panel_grid(2 if values else 1, 2, 2.8)
    edges = np.histogram_bin_edges(np.concatenate([kept.returns, chance.returns]), 40).tolist()
    for episodes, colour, label in ((chance, LIGHT, "random"), (kept, DARK, "the policy")):
        shares = np.full(len(episodes.returns), 1 / len(episodes.returns))
        panels[0].hist(
            episodes.returns, edges, weights=shares, color=colour, alpha=0.8, label=label
        )
    panels[0].set(title="Share of test episodes", xlabel="return")
    panels[0].legend()
    if values:
        ends = [float(values[0].min()), float(values[0].max())]
        panels[1].plot(ends, ends, color=REFERENCE, linewidth=1)
        panels[1].plot(*values, ".", color=DARK, markersize=4)
        panels[1].set(title="Soft Q in the states met", xlabel="exact", ylabel="learned")
    return figures


def _learning(
    panel: Axes, scores: list[list[float]], step: int, last: Episodes, chance: Episodes
) -> None:
    steps, mean, std = np.reshape(scores, (-1, 3)).T
    panel.fill_between(steps, mean - std, mean + std, color=LIGHT, alpha=0.5, linewidth=0)
    panel.plot(steps, mean, "o-", color=DARK, markersize=3, label="validation episodes")
    panel.errorbar(step, last.mean, last.std, fmt="D", color=REFERENCE, label="test episodes")
    panel.axhline(chance.mean, color="grey", linestyle=":", label="random actions")
    title = "Return of the deterministic policy: mean and standard deviation over episodes"
    panel.set(title=title, xlabel="environment steps", xlim=(0, None))
    panel.legend()
