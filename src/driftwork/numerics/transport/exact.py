"""Transport with no entropy: sorting on a line, and POT's network simplex elsewhere."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.devices.memory import require_memory
from driftwork.numerics.transport.costs import Cost, costs_of
from driftwork.numerics.transport.points import as_pair, as_points, as_weights
from driftwork.numerics.transport.sinkhorn import couple

MOST_PAIRS, _FEW_PAIRS = 10**8, 400_000


@dataclass(frozen=True)
class ExactPlan:
    """The plan moves `mass[k]` from `x[rows[k]]` to `y[columns[k]]`."""

    x: Tensor
    y: Tensor
    rows: Tensor
    columns: Tensor
    mass: Tensor
    cost: float
    converged: bool

    def plan(self) -> Tensor:
        plan = self.x.new_zeros(len(self.x), len(self.y))
        return plan.index_put_((self.rows, self.columns), self.mass.to(plan), accumulate=True)

    def at(self, time: float) -> tuple[Tensor, Tensor]:
        """The displacement interpolation: its points, and their weights."""
        return self.x[self.rows].lerp(self.y[self.columns], time), self.mass

    @property
    def action(self) -> float:
        """∫ E|v|² dt along it. For the quadratic cost that is W2², by Benamou and Brenier."""
        moves = self.y[self.columns].double() - self.x[self.rows]
        return float(self.mass @ moves.square().sum(1))


def exact_transport(
    x: Any, y: Any, a: Any = None, b: Any = None, *, cost: float | Cost = 2
) -> ExactPlan:
    """The plan P with marginals a, b that minimises ⟨C, P⟩. Arguments as in `sinkhorn`."""
    x, y = (each.detach() for each in as_pair(x, y))
    a, b = as_weights(a, x, "a").detach(), as_weights(b, y, "b").detach()
    costs = costs_of(x, y, cost)
    if x.shape[1] == 1 and not callable(cost) and cost >= 1:
        rows, columns, mass = _sorted_plan(x[:, 0], y[:, 0], a, b)
        total = mass @ (x[rows, 0].double() - y[columns, 0]).abs().pow(cost) / cost
        return ExactPlan(x, y, rows, columns, mass, float(total), True)
    require_exact(len(x), len(y))
    matrix = torch.cat([costs.between(x[rows], y).double().cpu() for rows in costs.blocks()])
    # POT is slow to import.
    from driftwork.numerics.transport import simplex

    likely = None
    if matrix.numel() > _FEW_PAIRS and costs.spread > 0:
        f, g = couple(costs, a, b, 0.01 * costs.spread, 0.02, 300).potentials
        likely = simplex.least((matrix - f.cpu()[:, None]).sub_(g.cpu()))
    pair, moved, solved = simplex.cheapest(matrix.numpy(), a.cpu().numpy(), b.cpu().numpy(), likely)
    rows, columns, weight = (torch.from_numpy(each).to(x.device) for each in (*pair, moved))
    return ExactPlan(x, y, rows, columns, weight, float(moved @ matrix.numpy()[pair]), solved)


def require_exact(n: int, m: int) -> None:
    if n * m > MOST_PAIRS:
        raise InputError(
            f"Exact transport takes up to {MOST_PAIRS:,} pairs of points, and these make "
            f"{n * m:,}. Use sinkhorn."
        )
    require_memory(64 * n * m, "Exact transport between so many points")


def wasserstein(x: Any, y: Any, a: Any = None, b: Any = None) -> float:
    """W2 = (min ⟨|x - y|², P⟩)^½ over plans P. The arguments are those of `sinkhorn`."""
    return exact_transport(x, y, a, b).action ** 0.5


def quantile_map(points: Any, x: Any, y: Any, a: Any = None, b: Any = None) -> Tensor:
    """Moves `points` on a line by G⁻¹ ∘ F, for the distribution functions F of `x` and G of `y`.

    It is interpolated between the points, and a shift beyond. `a` and `b` are their weights.
    """
    found = exact_transport(as_points(x, "x", 1), y, a, b)
    given = as_points(points, "points", 1)
    knots, ends = barycentres(found.x[found.rows], found.y[found.columns], found.mass)
    knots, moves = knots[:, 0].double(), (ends - knots)[:, 0]
    at = given[:, 0].to(knots).contiguous()
    high = torch.searchsorted(knots, at).clamp_max(len(knots) - 1)
    low = (high - 1).clamp_min(0)
    share = ((at - knots[low]) / (knots[high] - knots[low])).nan_to_num(0.0).clamp(0, 1)
    return (at + moves[low].lerp(moves[high], share)).to(given).unsqueeze(-1)


def barycentres(starts: Tensor, ends: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """The different starts of a plan's moves, in order, and the mean end of each in float64."""
    places, which = starts.unique(dim=0, return_inverse=True)
    total = mass.new_zeros(places.shape).index_add_(0, which, mass[:, None] * ends)
    return places, total / which.bincount(mass)[:, None]


def _sorted_plan(x: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    first, second = x.argsort(), y.argsort()
    edges = a[first].cumsum(0), b[second].cumsum(0)
    cuts = torch.cat(edges).sort().values
    mass = cuts.diff(prepend=cuts.new_zeros(1))
    # Two sums that should be equal differ by rounding, which would leave slivers.
    real = mass > 1e-14
    middle = (cuts - mass / 2)[real]
    rows, columns = (torch.searchsorted(e, middle).clamp_max(len(e) - 1) for e in edges)
    return first[rows], second[columns], mass[real]
