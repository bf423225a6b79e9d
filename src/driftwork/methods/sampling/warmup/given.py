"""Starting from what the user gives in place of the warm-up: a result, a reference or a prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import InstanceOf
from torch import Tensor
from torch.distributions import Distribution, Independent

from driftwork.core.errors import InputError, RunError
from driftwork.core.method import Monitor
from driftwork.core.options import Input
from driftwork.core.random import draw_from, seeded, stream
from driftwork.core.results import Evidence
from driftwork.core.target import Target
from driftwork.devices.portable import Portable
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.numerics import weights
from driftwork.numerics.mixture import Bernoulli, Mixture

WarmStart = WarmupResult | Mixture | Callable[..., WarmupResult | Mixture] | Literal[False] | None
PriorOption = Annotated[str | Callable[..., Any] | InstanceOf[Distribution] | None, Input.CODE]
UNCHECKED = "With no warm-up (model.whiten=false) nothing checks that no mode was missed."
_DRAWS = 4096


def warmed_up(
    given: WarmStart, target: Target, generator: torch.Generator, monitor: Monitor
) -> WarmupResult:
    """What a sampler starts from.

    Args:
        given: None runs `warm_up`, and its result is used as it is. A `Mixture` becomes the
            reference, and False stands for N(0, I); the draws then come from importance
            resampling. A function of `(target, generator)` may return a result or a `Mixture`.
    """
    if given is None:
        return warm_up(target, generator, monitor)
    found = given(target, generator) if callable(given) else given
    if found is False:
        found = Mixture.diagonal(target.origin(), target.origin() + 1)
        found = found if target.colours is None else Bernoulli.like(target)
    q = found.reference if isinstance(found, WarmupResult) else found
    if not isinstance(q, Mixture) or q.mean.shape[1] != target.dim:
        raise InputError(f"warm_start needs a WarmupResult or a Mixture of dimension {target.dim}.")
    if isinstance(found, WarmupResult):
        return found
    x = q.sample(_DRAWS, target.origin(), generator)
    log_weight = (target(x) - q.log_density(x)).nan_to_num(-torch.inf, neginf=-torch.inf)
    if not log_weight.isfinite().any():
        raise RunError("The target has zero density at every starting point.")
    # Too rough to check another estimate against, which the infinite error says.
    rough = Evidence(float(weights.log_mean(log_weight)), math.inf)
    x = weights.equalise(x, log_weight, _DRAWS, generator)
    return WarmupResult(q, x, rough, False, [UNCHECKED] * (given is False))


@dataclass(frozen=True, kw_only=True)
class Prior(Mixture):
    """A torch distribution as a reference. The fields of `Mixture` are a Gaussian fitted to it."""

    distribution: Any
    density: Target

    @staticmethod
    def of(given: Any, target: Target) -> "Prior":
        """From a distribution, or a function that returns one. A scalar one serves every axis."""
        given = given.function if isinstance(given, Portable) else given
        try:
            q = given() if callable(given) else given
            q = q if q.event_shape else Independent(q.expand((target.dim,)), 1)
            with seeded(target.device, 0, "prior"):
                x = q.sample((_DRAWS,))
            if x.shape[1:] != (target.dim,) or q.support.is_discrete or target.colours is not None:
                raise ValueError(f"it draws the shape {tuple(x.shape[1:])} from {q.support}")
        except Exception as error:
            raise InputError(
                "model.prior must be a torch distribution, or a function that returns one, of the "
                f"target's {target.dim} continuous coordinates: {error}"
            ) from error

        def log_prob(points: Tensor) -> Tensor:
            inside = q.support.check(own := points.to(x))
            return q.log_prob(own.where(inside[:, None], x[0])).where(inside, -torch.inf).to(points)

        density = Target(log_prob, target.dim, dtype=target.dtype, device=target.device)
        fit = fit_one(x.to(target.device))
        return Prior(fit.log_weight, fit.mean, fit.scale, distribution=q, density=density)

    def require_cover(self, target: Target | None) -> None:
        """Refuse a prior that is zero where `target` is not; with no target, zero anywhere."""
        wide = Mixture(self.log_weight, self.mean, self.scale, tail=0.5)
        x = wide.sample(_DRAWS, self.density.origin(), stream(0, device=self.density.device))
        x = x[~Portable(self.distribution.support.check)(x)]
        if len(x) and (not target or target(x).isfinite().any()):
            raise InputError(
                "model.prior is zero where it must not be, so log Z would be too low. For SMC and "
                "AIS it must cover the target (if that is bounded, add target.lower=-inf "
                "target.upper=inf to keep its coordinates), and for an SDE all of space."
            )

    def sample(self, n: int, like: Tensor, generator: torch.Generator) -> Tensor:
        return draw_from(self.distribution, n, like, generator)

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.density.with_score(x)

    def log_density(self, x: Tensor) -> Tensor:
        return self.density(x).to(x)
