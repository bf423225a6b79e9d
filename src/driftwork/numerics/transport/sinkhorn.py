"""Entropic transport. It is kept because it is faster than POT's: see docs/benchmarks.md.

ε is lowered in stages. Each builds the kernel around the potentials so far, in the log domain, and
then iterates on it with plain products, which are a hundred times cheaper.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.devices.memory import require_memory
from driftwork.numerics.transport.costs import (
    Cost,
    Costs,
    QuadraticCosts,
    blocks,
    costs_of,
    gathered,
)
from driftwork.numerics.transport.gibbs import kernel_of
from driftwork.numerics.transport.points import as_pair, as_points, as_weights
from driftwork.numerics.transport.scaling import scale

MEMORY = 2**30
_START, _RATIO, _ROUGH = 8, 4, 0.02


@dataclass(frozen=True)
class Coupling:
    """What `sinkhorn` finds. Nothing of the size of the plan is kept.

    Attributes:
        marginal_error: The summed L1 error of the plan's two marginals.
        row, column: The plan is a exp(row + column - core / ε), with the core of the `costs`.
        work: The precision in which that is computed.
    """

    costs: Costs
    a: Tensor
    b: Tensor
    epsilon: float
    row: Tensor
    column: Tensor
    work: torch.dtype
    marginal_error: float
    converged: bool
    iterations: int

    @cached_property
    def cost(self) -> float:
        """The plan's mean cost, without the entropy term."""
        costs = self.costs
        if isinstance(costs, QuadraticCosts):
            # With the plan's own marginal, so that the large terms cancel as they should.
            ends = torch.cat([costs.right.T, costs.column_part[None]]).to(self.work)
            means = torch.cat([ends @ shares.T for _, shares in self.conditionals()], 1).double()
            each = costs.row_part + means[-1] - (means[:-1].T * costs.left).sum(-1)
            if 1e5 * torch.finfo(self.work).eps * (self.a @ costs.row_part) < self.a @ each:
                return float(self.a @ each)
        parts = (
            self.a[rows]
            @ (shares * (shares > 1e-25) * costs.between(costs.x[rows], costs.y)).sum(1).double()
            for rows, shares in self.conditionals()
        )
        return float(sum(parts))

    @cached_property
    def potentials(self) -> tuple[Tensor, Tensor]:
        """f on x and g on y, in float64: the plan is a b exp((f + g - C) / ε)."""
        f = self.epsilon * self.row + self.costs.row_part
        g = self.epsilon * (self.column - _log(self.b)) + self.costs.column_part
        # The iteration has no reason to set those of points with next to no weight.
        if (light := self.b < 1e-3 / len(self.b)).any():
            reached = self._reached(self.costs.y[light], f, backward=True)
            g[light] = -self.epsilon * torch.cat([each.logsumexp(1) for each in reached])
        return f, g

    @property
    def value(self) -> float:
        """The cost plus ε KL(plan ‖ a ⊗ b)."""
        f, g = self.potentials
        return float(self.a @ f + self.b @ g)

    def plan(self) -> Tensor:
        """`(n, m)`, in the points' dtype."""
        x, y = self.costs.x, self.costs.y
        require_memory(len(x) * len(y) * x.element_size(), "The whole plan")
        plan = x.new_empty(len(x), len(y))
        for rows, shares in self.conditionals():
            plan[rows] = shares * self.a[rows, None].to(shares) * (self.b > 0)
        return plan

    def conditionals(self) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of the plan's rows, each row scaled to sum to one."""
        logits = self.costs.logits(self.column.to(self.work), self.epsilon)
        for rows in self.costs.blocks():
            yield rows, softmax(logits(rows))

    def map(self, points: Any, backward: bool = False) -> Tensor:
        """The mean place to which the plan would send each point, which may be a new one."""
        x, y = self.costs.x, self.costs.y
        points = as_points(points, "points", x.shape[1]).detach().to(x)
        reached = self._reached(points, self.potentials[not backward], backward)
        ends = (x if backward else y).double()
        return gathered((softmax(each) @ ends for each in reached), torch.empty_like(points))

    def _reached(self, points: Tensor, potential: Tensor, backward: bool) -> Iterator[Tensor]:
        """For blocks of `points`, the log-odds of going to each far point, up to a constant."""
        ends, weight = (self.costs.x, self.a) if backward else (self.costs.y, self.b)
        for rows in blocks(len(points), len(ends), points.device):
            pair = (ends, points[rows]) if backward else (points[rows], ends)
            between = torch.as_tensor(self.costs.cost(*pair), device=points.device)
            yield (potential - (between.T if backward else between)) / self.epsilon + weight.log()


def softmax(logits: Tensor) -> Tensor:
    """Along the rows, with no denormal numbers."""
    shares = (logits - logits.amax(1, keepdim=True)).clamp_min_(-60).exp_()
    return shares.div_(shares.sum(1, keepdim=True))


def sinkhorn(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float,
    tolerance: float = 1e-4,
    cost: float | Cost = 2,
    blockwise: bool = False,
    iterations: int = 20_000,
) -> Coupling:
    """The plan that minimises ⟨C, P⟩ + ε KL(P‖a ⊗ b) (Cuturi, 2013). It warns if not converged.

    Args:
        x, y: The points, `(n, d)` and `(m, d)`.
        a, b: Their weights, which are scaled to sum to one; by default, equal.
        epsilon: The weight of the entropy, in the units of the cost.
        tolerance, iterations: The most for the summed L1 error of both marginals, and of sweeps.
        cost: The power p of |x - y|^p / p, or a function from two sets of points to `(n, m)`.
        blockwise: Use memory linear in the number of points. Otherwise up to 1 GB is kept.
    """
    for name, value in [("epsilon", epsilon), ("tolerance", tolerance), ("iterations", iterations)]:
        if not 0 < value < math.inf:
            raise InputError(f"{name}={value}: it should be above zero, and finite.")
    x, y = (each.detach() for each in as_pair(x, y))
    a, b = as_weights(a, x, "a").detach(), as_weights(b, y, "b").detach()
    memory = 0 if blockwise else MEMORY
    found = couple(costs_of(x, y, cost), a, b, float(epsilon), tolerance, int(iterations), memory)
    if not found.converged:
        warnings.warn(unconverged(found.marginal_error, tolerance), RuntimeWarning, stacklevel=2)
    return found


def unconverged(error: float, tolerance: float) -> str:
    return (
        f"Sinkhorn's iteration has not converged: the marginals are off by {error:.2g}, above "
        f"{tolerance:.2g}. Allow more iterations, or raise epsilon."
    )


@torch.no_grad()
def couple(
    costs: Costs,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    tolerance: float,
    iterations: int = 20_000,
    memory: float = MEMORY,
    report: Callable[[int, float, float], None] = lambda iterations, epsilon, error: None,
) -> Coupling:
    """`sinkhorn` on checked input. `report` is called once for each kernel."""
    # At a huge ε the potentials are ε times the logarithms of numbers close to one.
    kept = torch.float32 if tolerance >= 1e-5 and epsilon < 30 * costs.spread else torch.float64
    noise, log_b = 4 * torch.finfo(kept).eps, _log(b)
    stages = max(0, math.ceil(math.log(costs.spread / _START / epsilon + 1e-9, _RATIO)))
    level = epsilon * _RATIO**stages
    column, done = costs.guess(level) / level + log_b, 0
    marginals = a.cpu().numpy(), b.cpu().numpy()
    while True:
        # The last stage gets an iteration however few are allowed, so that the result is at ε.
        last = not stages
        goal = 0.9 * tolerance if last else max(_ROUGH, tolerance)
        work = kept if costs.largest / level * 1e-7 < 4 * goal else torch.float64
        rounded = column.to(work)
        kernel = kernel_of(costs, rounded, level, a.to(kept), memory, 7 - math.log(goal))
        most = max(1, min(iterations - done - stages, 2000))
        found = scale(kernel.sweep, *marginals, goal, most, kernel.reach, noise)
        column, done = rounded + torch.from_numpy(found.log_v).to(b), done + found.iterations
        report(done, level, found.error)
        # A kernel with entries left out is right only where it was built.
        settled = found.error <= goal and (kernel.exact or found.iterations == 1 or not last)
        spent = done >= iterations - stages or not math.isfinite(found.error)
        if last and (settled or spent):
            row = -kernel.top - torch.from_numpy(found.row_sums).to(a).log()
            # Past this, a float64 cannot hold the differences between potentials that matter.
            settled = settled and float(b @ column.abs()) < 1e13
            return Coupling(costs, a, b, epsilon, row, column, work, found.error, settled, done)
        if settled or spent:
            column, level, stages = (column - log_b) * _RATIO + log_b, level / _RATIO, stages - 1
        del kernel


def _log(weight: Tensor) -> Tensor:
    return weight.log().clamp_min(-700)
