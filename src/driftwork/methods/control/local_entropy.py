"""The local entropy of a function: its smoothing in favour of wide valleys."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.numerics import weights
from driftwork.numerics.annealing import Plan, anneal
from driftwork.numerics.grids import Grid
from driftwork.numerics.transport.points import as_points

ScalarField = Callable[[Tensor], Tensor]
_NODES, _AT_ONCE, _NEGLIGIBLE = (1001, 141, 45), 2**21, 25
_REACH = (40.0, 30.0, 20.0)
_PLAN = Plan(particles=2048, islands=16, keep=0.8, max_moves=6, memory=0.2, kernel="mala", rest=1)


@dataclass(frozen=True)
class LocalEntropy:
    """`value (n,)` and `gradient (n, d)`, and an estimate of the error of each."""

    value: Tensor
    gradient: Tensor
    value_error: Tensor
    gradient_error: Tensor


def local_entropy(
    f: ScalarField,
    x: Any,
    gamma: float,
    beta: float = 1.0,
    *,
    method: Literal["auto", "quadrature", "langevin"] = "auto",
    seed: int = 0,
) -> LocalEntropy:
    """u(x, γ) = -log E exp(-β f(x + √(γ/β) ξ)) / β (Chaudhari et al., 2017). It warns if inexact.

    It solves ∂u/∂γ = -|∇u|² / 2 + Δu / 2β from u = f, and ∇u = (x - E y) / γ, where y follows the
    Gaussian about x, tilted by exp(-β f).

    Args:
        f, x: A function from `(n, d)` to `(n,)`, and the points `(n, d)`.
        gamma, beta: The width of the smoothing, and the inverse temperature.
        method: By default quadrature up to three dimensions, and annealed Langevin chains above.
    """
    x = as_points(x, "x").detach().double()
    if not (0 < gamma < math.inf and 0 < beta < math.inf):
        raise InputError("gamma and beta must be above zero, and finite.")
    if method not in ("auto", "langevin") and (method != "quadrature" or x.shape[1] > 3):
        raise InputError("method is auto, langevin or, up to three dimensions, quadrature.")
    if f(x[:1].expand(x.shape[1] + 1, -1)).shape != (x.shape[1] + 1,):
        raise InputError(f"f must take points (n, {x.shape[1]}) to (n,).")
    width = (gamma / beta) ** 0.5

    def tilt(y: Tensor) -> Tensor:
        return -beta * f(y)

    if method == "langevin" or x.shape[1] > 3:
        streams = (stream(seed, i, device=x.device) for i in range(len(x)))
        parts = [_sampled(tilt, row, width, each) for row, each in zip(x, streams, strict=True)]
    else:
        size = _AT_ONCE // _NODES[x.shape[1] - 1] ** x.shape[1]
        parts = [_integrated(tilt, rows, width) for rows in x.split(size)]
    log_z, shift, log_z_error, shift_error = map(torch.cat, zip(*parts, strict=True))
    if not log_z_error.max() < 0.2:
        unresolved = "The local entropy is not resolved: see value_error."
        warnings.warn(unresolved, RuntimeWarning, stacklevel=2)
    return LocalEntropy(-log_z / beta, -shift / gamma, log_z_error / beta, shift_error / gamma)


@torch.no_grad()
def _integrated(tilt: ScalarField, x: Tensor, width: float) -> tuple[Tensor, ...]:
    """The midpoint rule, on a box that adapts to the mass. Half of its nodes give its error."""
    one, count = torch.ones_like(x[0]), _NODES[x.shape[1] - 1]
    unit = Grid(-one, one, count)
    centre, radius = torch.zeros_like(x), torch.full_like(x, _REACH[x.shape[1] - 1])
    for attempt in range(12):
        z = centre[:, None] + radius[:, None] * unit.points
        log_prob = tilt((x[:, None] + width * z).flatten(0, 1)).view(len(x), -1).double()
        log_prob = log_prob.nan_to_num(-torch.inf, neginf=-torch.inf) - z.square().sum(-1) / 2
        matters = (log_prob >= log_prob.amax(1, keepdim=True) - _NEGLIGIBLE).unsqueeze(-1)
        low, high = unit.points.where(matters, 2).amin(1), unit.points.where(matters, -2).amax(1)
        cut = (torch.maximum(-low, high) > 1 - unit.spacing).any(-1, keepdim=True)
        if attempt == 11 or not (cut.any() or (high - low < 0.5).any()):
            break
        grown = torch.where(cut, 3.0, (high - low) / 2 + 2 * unit.spacing)
        centre, radius = centre + radius * (low + high) / 2, radius * grown
    scale = (2 * radius / math.tau**0.5).log().sum(-1)
    every_other = torch.arange(log_prob.shape[1], device=x.device).view(unit.shape)
    every_other = every_other[(slice(None, None, 2),) * x.shape[1]].flatten()

    def rule(nodes: Any, volume: float) -> tuple[Tensor, Tensor]:
        mean = (log_prob[:, nodes].softmax(1).unsqueeze(1) @ z[:, nodes])[:, 0]
        return log_prob[:, nodes].logsumexp(1) + scale + math.log(volume), width * mean

    log_z, shift = rule(slice(None), count ** -x.shape[1])
    rough, rough_shift = rule(every_other, (2 / count) ** x.shape[1])
    error = (log_z - rough).abs().where(~cut[:, 0], torch.inf)
    return log_z, shift, error, (shift - rough_shift).abs()


def _sampled(
    tilt: ScalarField, x: Tensor, width: float, generator: torch.Generator
) -> tuple[Tensor, ...]:
    constant = len(x) * math.log(math.tau) / 2
    target = Target(
        lambda z: tilt(x + width * z) - z.square().sum(-1) / 2 - constant,
        len(x), dtype=x.dtype, device=x.device,
    )  # fmt: skip
    # From the Gaussian itself, the chains would lag on the way and miss narrow wells.
    warmed_up = warm_up(target, generator)
    found = anneal(target, warmed_up.reference, _PLAN, generator)
    islands = (width * found.x).view(_PLAN.islands, -1, len(x)).mean(1)
    weight = weights.normalise(found.log_weight.view(_PLAN.islands, -1)[:, 0])
    error = (weight.square() @ (islands - weight @ islands).square() / (1 - weight @ weight)).sqrt()
    stderr = math.inf if warmed_up.warnings else found.evidence.stderr
    log_z, log_z_error = x.new_tensor([[found.evidence.log_z], [stderr]])
    return log_z, (weight @ islands)[None], log_z_error, error[None]
