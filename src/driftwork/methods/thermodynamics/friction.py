"""The friction tensor of a potential's knobs, and its geodesics (Sivak and Crooks, 2012).

ζ(u) = ∫₀^∞ cov(Θ(0), Θ(t)) dt at equilibrium, where Θ = ∂E/∂u in kT. A slow protocol dissipates
∫ u' ζ u' dt, which is least along a geodesic of ζ at constant speed.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.driven import Potential
from driftwork.core.random import normal
from driftwork.methods.thermodynamics.driven_paths import adjusted_step, state_at
from driftwork.numerics.derivatives import minimise
from driftwork.numerics.grids import Grid
from driftwork.numerics.interpolation import stencil

_STEP, _EVERY, _KEPT, _MOST_DOUBLINGS, _WINDOW = 0.025, 4, 512, 2, 6


@dataclass(frozen=True)
class KnobScale:
    """Each knob on a scale from 0 to 1. One that keeps its sign goes by its logarithm."""

    lower: Tensor
    upper: Tensor

    def knobs(self, s: Tensor) -> Tensor:
        signed, ratio = self._ratio()
        return (self.lower * ratio**s).where(signed, self.lower.lerp(self.upper, s))

    def shares(self, u: Tensor) -> Tensor:
        signed, ratio = self._ratio()
        even = (u - self.lower) / (self.upper - self.lower)
        return ((u / self.lower).log() / ratio.log()).where(signed, even).nan_to_num(0.0)

    def _ratio(self) -> tuple[Tensor, Tensor]:
        signed = self.lower * self.upper > 0
        return signed, (self.upper / self.lower).where(signed, 1.0)


def friction(
    potential: Potential, knobs: Tensor, x: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, bool]:
    """At `knobs (p, k)`, from equilibrium points `x (p, n, d)`.

    Gives ζ `(p, k, k)`, the errors of its diagonal, and whether every correlation died out in time.
    """
    places, n, _ = x.shape
    state = state_at(potential, x.flatten(0, 1), knobs.repeat_interleave(n, 0))
    # A step is a small share of the fastest relaxation at each setting.
    length = _STEP / state.score.square().view(places, n, -1).mean(1).amax(-1)
    tensors, errors = knobs.diag_embed(), knobs.clone()
    left = torch.arange(places, device=x.device)
    for steps in (_EVERY * 4**doubling for doubling in range(_MOST_DOUBLINGS + 1)):
        u, each = knobs[left].repeat_interleave(n, 0), length[left].repeat_interleave(n)[:, None]
        series, shocks = x.new_empty(2, len(u), u.shape[1], _KEPT)
        for t in range(_KEPT):
            series[..., t], slope = _forces(potential, state.x, u)
            kicks = normal((steps, *state.x.shape), state.x, generator) * (2 * each).sqrt()
            for kick in kicks:
                state, _ = adjusted_step(potential, state, u, each, kick, generator)
            shocks[..., t] = (slope * kicks.sum(0)).sum(-1).T
        values, noise, settled = zip(*map(_integral, series.split(n), shocks.split(n)), strict=True)
        interval = (length[left] * steps / potential.diffusion)[:, None]
        tensors[left] = torch.stack(values) * interval[..., None]
        errors[left] = torch.stack(noise) * interval
        # Settings whose correlations last longer are followed for longer.
        slow = ~torch.tensor(settled, device=x.device)
        left, state = left[slow], state.take(slow.repeat_interleave(n))
        if not len(left):
            break
    return tensors, errors, not len(left)


def _forces(potential: Potential, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """Θ `(n, k)`, and its gradient in x, `(k, n, d)`."""
    with torch.enable_grad():
        x, u = x.detach().requires_grad_(), u.detach().requires_grad_()
        energy = potential.energy(x, u).sum()
        (theta,) = torch.autograd.grad(energy, u, create_graph=True, materialize_grads=True)
        sums = theta.sum(0) + 0 * x.sum()
        slopes = [torch.autograd.grad(each, x, retain_graph=True)[0] for each in sums]
    return theta.detach(), torch.stack(slopes)


def _integral(theta: Tensor, shocks: Tensor) -> tuple[Tensor, Tensor, bool]:
    """Of the autocovariance of `(n, k, times)`, up to a few times its own length.

    `shocks`, the noise's next effect on Θ, are a control variate: uncorrelated with its past.
    """
    count, theta = theta.shape[-1], theta - theta.mean((0, 2), keepdim=True)
    lags = torch.arange(count // 2, device=theta.device)
    multiple = (2 * theta.square().mean((0, 2)) / shocks.square().mean((0, 2))).nan_to_num(0.0, 0.0)
    series = torch.stack([theta, shocks * multiple[:, None]])
    spectra = torch.fft.rfft(series, 2 * count).unflatten(1, (8, -1))
    power = torch.einsum("sgnif,gnjf->sgijf", spectra, spectra[0].conj()) / spectra.shape[2]
    covariance, cross = torch.fft.irfft(power, 2 * count)[..., : count // 2] / (count - lags)
    sums = (covariance - cross).cumsum(-1) + cross - (covariance[..., :1] + covariance) / 2
    sums = (sums + sums.transpose(1, 2)) / 2
    diagonal = sums.mean(0).diagonal().T
    lengths = (diagonal / covariance.mean(0).diagonal().T[:, :1]).nan_to_num(0.0).amax(0)
    # The window must also reach past any slow part, however little of the variance that holds.
    own = sums.diagonal(dim1=1, dim2=2).movedim(-1, 1)
    later = own[..., (2 * lags).clamp_max(len(lags) - 1)] - own, own[..., -1:] - own
    rises = [each.mean(0) > 4 * each.std(0) / 8**0.5 + 0.02 * diagonal for each in later]
    level = ~torch.cat(rises).any(0)
    past = lags[(lags > _WINDOW * lengths + 1) & level & (lags < len(lags) * 0.6)]
    found = sums[..., int(past[0]) if len(past) else -1]
    return found.mean(0), found.diagonal(dim1=1, dim2=2).std(0) / 8**0.5, bool(len(past))


def unit_grid(count: int, cells: int, like: Tensor) -> Grid:
    """Its cells' centres run from 0 to 1."""
    half = like.new_full((count,), 0.5 / (cells - 1))
    return Grid(-half, 1 + half, cells)


def geodesic(
    scale: KnobScale, grid: Grid, tensors: Tensor, ends: Tensor, steps: int
) -> tuple[Tensor, float]:
    """`steps` + 1 settings, evenly spaced in thermodynamic length, and that length."""
    sizes, axes = torch.linalg.eigh(tensors)
    # The logarithm is interpolated, which keeps the tensor positive and follows powers of a knob.
    sizes = sizes.clamp_min(1e-9 * sizes.amax(-1, keepdim=True) + 1e-300)
    logs = (axes * sizes.log().unsqueeze(1)) @ axes.mT
    first, last = scale.shares(ends)
    line = first.lerp(last, torch.linspace(0, 1, steps + 1).to(ends)[:, None])
    # Steps rather than places are varied, and in proportion, since they may differ a hundredfold.
    pace, bend = line.new_zeros(steps, 1), torch.zeros_like(line[1:])

    def path() -> tuple[Tensor, Tensor]:
        moves = pace.softmax(0) * (last - first + bend - (pace.softmax(0) * bend).sum(0))
        s = torch.cat([first[None], first + moves.cumsum(0)]).clamp(0, 1)
        cells, weight = stencil(grid, (s[1:] + s[:-1]) / 2, [False] * len(first), 3)
        metric = torch.einsum("nc,ncij->nij", weight, logs[cells]).matrix_exp()
        change = (u := scale.knobs(s)).diff(dim=0)
        return u, steps * torch.einsum("ni,nij,nj->", change, metric, change)

    minimise(lambda: steps * path()[1].log(), [each.requires_grad_() for each in (pace, bend)], 300)
    u, action = (each.detach() for each in path())
    return u, float(action.sqrt())
