"""What every learned sampler shares: the warm-up, averaged weights, and the assessment."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import nn

from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Positive
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import UNCHECKED, WarmStart, warmed_up
from driftwork.metrics import evidence
from driftwork.nn.average import update_average
from driftwork.numerics import weights
from driftwork.numerics.mixture import Mixture


class LearnedSampler(Learner):
    """A proposal q, trained so that the weights ρ/q are even. A subclass writes `loss` and `draw`.

    It may add `reverse_log_weight(x, generator)`: log ρ/q at given points, for a safer error bar.

    Args:
        whiten: False is `warm_start=False`.
        lr: The peak learning rate.
        warm_start: What to use in place of `warm_up`; see `warmed_up`.
    """

    found: Stored[WarmupResult]
    weighted = True

    def __init__(
        self,
        target: Target,
        *,
        whiten: bool = True,
        lr: Positive = 0.003,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__()
        self.target, self.lr, self.warm_start = target, lr, warm_start if whiten else False

    @abstractmethod
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        """Independent draws `(n, d)` and their log-weights log ρ − log q."""

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self.found = warmed_up(self.warm_start, self.target, generator, monitor)
        self.restored()

    def start_from(self, state: dict[str, Any], same_problem: bool, *arguments: Any) -> None:
        """On the same density, the warm-up in whose coordinates the weights were fitted stays."""
        given = self.warm_start
        if same_problem:
            # The other run's method may have stored other things, so `prepare` runs all the same.
            known = {k: v for k, v in state["_extra_state"].items() if k in self._stored()}
            self.load_state_dict(state | {"_extra_state": known}, strict=False)
            self.warm_start = self.warmup or given
        super().start_from(state, same_problem, *arguments)
        self.warm_start = given

    @property
    def warmup(self) -> WarmupResult | None:
        return getattr(self, "found", None)

    @property
    def reference(self) -> Mixture | None:
        return self.warmup.reference if self.warmup else None

    def set_network(self, network: nn.Module) -> None:
        """Train it as `network`, and keep a running average of its weights as `average`."""
        self.network, self.average = network, copy.deepcopy(network).requires_grad_(False).eval()

    def on_step(self, step: int) -> None:
        if hasattr(self, "average"):
            update_average(self.average, self.network, step)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # With dropout, a draw and its density would come from different networks.
        for name, module in self.named_modules():
            if name.endswith("average"):
                module.eval()
        return self

    @torch.no_grad()
    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        return assess_weights(self, self.warmup, n, generator)

    def _in_batches(self, draw: Callable[[int], Draws], n: int, size: int) -> Draws:
        x = self.target.origin().new_empty(n, self.target.dim)
        log_weight = x.new_empty(n, dtype=torch.float64)
        for points, weight in zip(x.split(size), log_weight.split(size), strict=True):
            draws = draw(len(points))
            points[:], weight[:] = draws.x, draws.log_weight_or_zeros()
        return Draws(x, log_weight)


def assess_weights(
    sampler: Any, found: WarmupResult | None, n: int, generator: torch.Generator
) -> Assessment:
    """Judge `n` weighted draws, and compare their log Z with the warm-up's.

    A sampler's tails are Gaussian, so alone its error bar is too small for most targets. If it has
    `reverse_log_weight`, more points from the warm-up's heavy-tailed reference bound the weights.
    """
    draws = sampler.draw(n, generator)
    metrics, tail_mass = evidence.weight_metrics(draws.log_weight), 1.0
    if not found:
        return Assessment(draws, metrics, [*evidence.weight_warnings(draws.log_weight), UNCHECKED])
    if hasattr(sampler, "reverse_log_weight"):
        guard = replace(found.reference, tail=0.6)
        extra = guard.sample(n // 4 + 1, draws.x, generator)
        x = torch.cat([draws.x, extra])
        # A point so far out that the network overflows is one that the sampler never reaches.
        own = torch.cat([draws.log_weight, sampler.reverse_log_weight(extra, generator)])
        own = own.nan_to_num(torch.inf, torch.inf, -torch.inf)
        other = sampler.target(x).double() - guard.log_density(x.double())
        guarded = weights.balance(own, other, len(extra) / len(x))
        estimate = weights.evidence(guarded)
        tail_mass = float(weights.weighted_mean(own > estimate.log_z + math.log(n) / 2, guarded))
        metrics |= evidence.evidence_metrics(estimate)
    warnings = evidence.weight_warnings(draws.log_weight, tail_mass) + found.warnings
    alone = evidence.disagreement(weights.evidence(draws.log_weight), found.evidence, "annealing")
    warnings += [f"From the sampler's own draws, {each}" for each in alone]
    return Assessment(draws, metrics | found.metrics(), warnings)
