"""Plain chains of spins keep the sign of their magnetisation, and annealed ones split."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from driftwork.core.target import Target
from driftwork.numerics import weights
from driftwork.numerics.mcmc import Kernel
from driftwork.numerics.mixture import Bernoulli
from driftwork.numerics.tempering import Tempered
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, panel_grid

_CHAINS, _LEVELS, _SWEEPS, _SHOWN = 2048, 100, 1000, 12


def annealing_figure(target: Target, beta: float, generator: torch.Generator) -> Figure:
    reference = Bernoulli.like(target)
    density, kernel = (
        Tempered(target, reference),
        Kernel.shaped_like(reference, "hmc", target.origin()),
    )
    state = density.from_reference(_CHAINS, generator)
    log_weight, means, levels = torch.zeros_like(state.log_density).double(), [state.x.mean(-1)], {}
    for level in range(1, _LEVELS + 1):
        density, state, increment = density.advance(state, level / _LEVELS)
        state, log_weight = kernel.move(density, state, generator)[0], log_weight + increment
        means.append(state.x.mean(-1))
        levels[level] = means[-1].cpu(), weights.normalise(log_weight).cpu()
    state, plain = state.take(torch.arange(_SHOWN)), []
    for _ in range(_SWEEPS):
        state = kernel.move(density, state, generator)[0]
        plain.append(state.x.mean(-1))

    figure, (laws, stuck, annealed, ends) = panel_grid(4, 2, 3)
    edges = np.linspace(-1, 1, target.dim + 1)
    edges = np.append(edges - 1 / target.dim, 1 + 1 / target.dim)

    def shares(values: Tensor, weight: Tensor | None) -> np.ndarray:
        counts = np.histogram(values, edges, weights=weight)[0]
        return counts / counts.sum()

    for level, colour in [(10, LIGHT), (35, REFERENCE), (_LEVELS, DARK)]:
        laws.stairs(
            shares(*levels[level]), edges, color=colour, label=f"β = {beta * level / _LEVELS:.2g}"
        )
    laws.set(title="The magnetisation at three temperatures", xlabel="magnetisation")
    stuck.plot(torch.stack(plain).cpu(), linewidth=0.6)
    stuck.set(
        title=f"{_SHOWN} plain chains at β = {beta:g}", xlabel="sweep", ylabel="magnetisation"
    )
    annealed.plot(
        np.linspace(0, beta, _LEVELS + 1), torch.stack(means)[:, :_SHOWN].cpu(), linewidth=0.6
    )
    annealed.set(title=f"{_SHOWN} annealed chains", xlabel="β", ylabel="magnetisation")
    ends.stairs(
        shares(levels[_LEVELS][0], None), edges, fill=True, color=LIGHT, label="as they end"
    )
    ends.stairs(shares(*levels[_LEVELS]), edges, color=DARK, label="weighted")
    ends.set(title=f"{_CHAINS:,} annealed chains", xlabel="magnetisation")
    for panel in (laws, ends):
        panel.legend()
    return figure
