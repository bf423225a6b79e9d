"""Plain chains of spins keep the sign of their magnetisation, and annealed ones split."""

import numpy as np
import torch
from matplotlib.figure import Figure

from driftwork.core.target import Target
from driftwork.numerics.mcmc import Kernel
from driftwork.numerics.mixture import Bernoulli
from driftwork.numerics.tempering import Tempered
from driftwork.tasks.densities.plots import shares
from driftwork.tasks.plotting import DARK, LIGHT, REFERENCE, panel_grid

_CHAINS, _LEVELS, _SWEEPS, _SHOWN = 2048, 100, 1000, 12


def annealing_figure(target: Target, beta: float, generator: torch.Generator) -> Figure:
    reference = Bernoulli.like(target)
    density = Tempered(target, reference)
    kernel = Kernel.shaped_like(reference, "hmc", target.origin())
    state = density.from_reference(_CHAINS, generator)
    log_weight, means, levels = torch.zeros_like(state.log_density).double(), [state.x.mean(-1)], {}
    for level in range(1, _LEVELS + 1):
        density, state, increment = density.advance(state, level / _LEVELS)
        state, log_weight = kernel.move(density, state, generator)[0], log_weight + increment
        means.append(state.x.mean(-1))
        levels[level] = means[-1].cpu(), log_weight.cpu()
    state, plain = state.take(torch.arange(_SHOWN)), []
    for _ in range(_SWEEPS):
        state = kernel.move(density, state, generator)[0]
        plain.append(state.x.mean(-1))

    figure, (laws, stuck, annealed, ends) = panel_grid(4, 2, 3)
    edges = np.linspace(-1, 1, target.dim + 1)
    edges = np.append(edges - 1 / target.dim, 1 + 1 / target.dim)
    for level, colour in [(10, LIGHT), (35, REFERENCE), (_LEVELS, DARK)]:
        values, log_weight = levels[level]
        label = f"β = {beta * level / _LEVELS:.2g}"
        laws.stairs(shares(values, edges, log_weight), edges, color=colour, label=label)
    laws.set(title="The magnetisation at three temperatures", xlabel="magnetisation")
    stuck.plot(torch.stack(plain).cpu(), linewidth=0.6)
    title = f"{_SHOWN} plain chains at β = {beta:g}"
    stuck.set(title=title, xlabel="sweep", ylabel="magnetisation")
    betas = np.linspace(0, beta, _LEVELS + 1)
    annealed.plot(betas, torch.stack(means)[:, :_SHOWN].cpu(), linewidth=0.6)
    annealed.set(title=f"{_SHOWN} annealed chains", xlabel="β", ylabel="magnetisation")
    values, log_weight = levels[_LEVELS]
    ends.stairs(shares(values, edges), edges, fill=True, color=LIGHT, label="as they end")
    ends.stairs(shares(values, edges, log_weight), edges, color=DARK, label="weighted")
    ends.set(title=f"{_CHAINS:,} annealed chains", xlabel="magnetisation")
    for panel in (laws, ends):
        panel.legend()
    return figure
