"""A catalogue of a target's separate modes, each with a Gaussian fitted at its peak."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.numerics.covariance import cholesky_of_rows

MAX_MODES = 128
NEGLIGIBLE = math.log(1e-4)
_STARTS = 256
_ROUNDS = 12


@dataclass(frozen=True)
class Mode:
    """A Laplace approximation: where, how wide, the log of the mass it implies, and how high."""

    mean: Tensor
    scale: Tensor
    log_mass: float
    log_prob: float

    @staticmethod
    def at(mean: Tensor, scale: Tensor, log_prob: float) -> "Mode":
        volume = float(scale.diagonal().log().sum()) + len(mean) / 2 * math.log(math.tau)
        return Mode(mean, scale, log_prob + volume, log_prob)

    def holds(self, x: Tensor, log_probs: Tensor | float) -> Tensor:
        """Which of the points sit on this peak, and not on a higher spike that stands upon it."""
        z = torch.linalg.solve_triangular(self.scale, (x - self.mean).T, upper=False)
        return (z.square().sum(0) < 1) & (log_probs < self.log_prob + 1)


def find_modes(
    target: Target, starts: Tensor, scale: Tensor, generator: torch.Generator
) -> tuple[list[Mode], bool]:
    """Climb from `starts`, then from around the modes found until no new one turns up.

    Returns the modes, and whether they seem to be all: there may be too many to list.
    """
    modes: list[Mode] = []
    quiet = 0
    for _ in range(_ROUNDS):
        peaks, log_probs = climb(target, starts, scale)
        known = len(modes)
        if not catalogue(target, modes, peaks, log_probs, scale):
            return modes, False
        quiet = quiet + 1 if len(modes) == known else 0
        # Where there are several modes, a small basin is easy to miss once.
        if len(modes) < 2 or quiet == 2:
            return modes, True
        starts = _around(modes, generator)
    return modes, False


def catalogue(
    target: Target, modes: list[Mode], peaks: Tensor, log_probs: Tensor, scale: Tensor
) -> bool:
    """Add the peaks that are new to `modes`, highest first. False if there are too many."""
    rows = log_probs.argsort(descending=True)[: int(log_probs.isfinite().sum())]
    for mode in modes:
        rows = rows[~mode.holds(peaks[rows], log_probs[rows])]
    # Each fit costs d³, so in many dimensions fewer modes count as many.
    room = min(MAX_MODES, max(8, int(2e9 / target.dim**3)))
    wasted = 0
    while len(rows) and wasted < 12:
        found = _laplace(target, peaks[rows[0]], scale)
        rows = rows[1:]
        if found is None or any(mode.holds(found.mean[None], found.log_prob) for mode in modes):
            wasted += 1
            continue
        modes.append(found)
        rows = rows[~found.holds(peaks[rows], log_probs[rows])]
        if len(modes) > room:
            return False
    return True


def _laplace(target: Target, x: Tensor, scale: Tensor) -> Mode | None:
    """Fit a Gaussian by differencing scores across half its own width, until that settles.

    Unlike the Hessian at the peak, this needs no second derivative and suits kinks and flat tops.
    """
    d = target.dim
    axes = scale.double() / 30
    for _ in range(14):
        values, scores = target.with_score(torch.cat([x + axes.T / 2, x - axes.T / 2, x[None]]))
        scores = scores.double() @ axes
        curvature = scores[d:-1] - scores[:d]
        # A Gaussian falls by an eighth of its curvature here. Far more, and these points have
        # stepped off a spike, so their scores are those of whatever it stands upon.
        fall = values[-1] - (values[:d] + values[d:-1]) / 2
        finite = values.isfinite().all() & curvature.square().isfinite().all()
        if not (finite and (fall < 1 + curvature.diagonal().abs()).all()):
            axes = axes / 10
            continue
        eigenvalues, vectors = torch.linalg.eigh((curvature + curvature.T) / 2)
        rescale = vectors * eigenvalues.abs().clamp(1e-3, 1e12).rsqrt()
        newton = scores[-1] @ rescale
        axes = axes @ rescale
        # At a cusp the score never vanishes, but those on either side cancel.
        offset = min(newton.norm(), (scores[:-1].mean(0) @ rescale).norm())
        if eigenvalues[0] > 0.5 and eigenvalues[-1] < 2 and offset < 0.5:
            return Mode.at(x, cholesky_of_rows(axes.T), float(values[-1]))
        if target((x + axes @ newton)[None]) > values[-1]:
            x = x + axes @ newton
    return None


def _around(modes: list[Mode], generator: torch.Generator) -> Tensor:
    """Starts spread over the region that the known modes span, and a little beyond."""
    means = torch.stack([mode.mean for mode in modes])
    spread = means.std(0)
    spread = spread + spread.median()
    shape = (2 * _STARTS, means.shape[1])
    noise = torch.randn(shape, generator=generator, device=means.device, dtype=means.dtype)
    reach = torch.linspace(0.3, 1.5, len(noise)).to(means).unsqueeze(-1)
    return means.mean(0) + reach * spread * noise
