"""Maximum-entropy reweighting of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.numerics import weights as algebra
from driftwork.numerics.transport.points import as_points, as_tensor, as_weights, moments

_TOLERANCE, _ITERATIONS = 1e-10, 200


class Infeasible(InputError):
    """No weights give the averages. The message names those at fault."""


@dataclass(frozen=True)
class Tilt:
    """What `maxent` finds.

    Attributes:
        multipliers: Infinite for an average at the very end of its range, which is a condition.
        errors: Of the multipliers, from the finite number of independent samples.
        residual: The largest miss of an average, in its quantity's standard deviations.
        kl: Of the new weights from the old.
    """

    multipliers: Tensor
    errors: Tensor
    log_weight: Tensor
    averages: Tensor
    residual: float
    converged: bool
    kl: float
    iterations: int

    @property
    def weights(self) -> Tensor:
        return self.log_weight.exp()

    @property
    def ess(self) -> float:
        return float(algebra.ess(self.log_weight))


def maxent(
    values: Any,
    averages: Any,
    errors: Any = None,
    weights: Any = None,
    names: Sequence[str] | None = None,
) -> Tilt:
    """The least change of weights, w ∝ w₀ exp(-λ · a), that gives averages A (Jaynes, 1957).

    Newton's method minimises the convex dual log Z(λ) + λ · A + Σ (σ λ)² / 2.

    Args:
        values, averages: The quantities a of each sample, `(n, k)`, and A, `(k,)`.
        errors: The standard error σ of each average. One of zero, the default, is met exactly.
        weights: The samples' own; by default, equal.
        names: Of the quantities, for the message if the averages cannot be met.
    """
    a = as_points(values, "values").detach().double()
    goal, noise = _per_quantity(averages, a, "averages"), _per_quantity(errors, a, "errors")
    if noise.min() < 0:
        raise InputError("errors must not be negative.")
    names = names or [f"quantity {i}" for i in range(a.shape[1])]
    prior = as_weights(weights, a, "weights").log()
    low, high = a[prior.isfinite()].aminmax(dim=0)
    if outside := ((noise == 0) & ((goal < low) | (goal > high))).nonzero()[:, 0].tolist():
        each = (f"{names[i]} = {goal[i]:g} (samples: {low[i]:g} to {high[i]:g})" for i in outside)
        raise Infeasible(f"No weights can give the average {'; '.join(each)}.")
    # Only the samples at the end of a range can average to it: that is Bayes's rule.
    pinned = (noise == 0) & (low < high) & ((goal == low) | (goal == high))
    base = prior.where((a == goal)[:, pinned].all(1), -torch.inf)
    if not (kept := base.isfinite()).any():
        raise _jointly(pinned.double(), names)
    unit = moments(a, prior.exp())[1].diagonal().sqrt()
    unit = unit.where(low < high, 1.0)
    z, slack = ((a - goal) / unit)[kept], (noise / unit).square()
    found, hessian, residual, count = _solve(z, base[kept].log_softmax(0), slack, names)

    log_weight = (base - (a - goal) / unit @ found).log_softmax(0)
    multipliers = (found / unit).where(~pinned, torch.inf * torch.where(goal == low, 1, -1))
    weight = log_weight.exp()
    scatter = ((z - weight[kept] @ z) * weight[kept, None]) @ torch.linalg.pinv(hessian, 1e-10)
    stderr = scatter.norm(dim=0) / unit
    kl = float(algebra.weighted_mean(log_weight - prior, log_weight))
    return Tilt(multipliers, stderr, log_weight, weight @ a, residual, residual < 1e-8, kl, count)


def _solve(
    z: Tensor, prior: Tensor, slack: Tensor, names: Sequence[str]
) -> tuple[Tensor, Tensor, float, int]:
    """For quantities `z` whose averages are to be zero."""

    def dual(found: Tensor) -> Tensor:
        return (prior - z @ found).logsumexp(0) + slack @ found.square() / 2

    found = torch.zeros_like(slack)
    for count in range(1, _ITERATIONS + 1):  # noqa: B007
        mean, covariance = moments(z, (prior - z @ found).softmax(0))
        miss, hessian, now = mean - slack * found, covariance + slack.diag(), dual(found)
        if (residual := float(miss.abs().max())) < _TOLERANCE:
            break
        # If every sample lies on one side of a plane through the averages, none can balance it.
        exact = found * (slack == 0)
        if (z @ exact).min() > 1e-9 * exact.norm():
            raise _jointly(exact, names)
        step = torch.linalg.solve(hessian + 1e-12 * torch.eye(len(miss)).to(miss), miss)
        while step.abs().max() > 1e-14:
            if dual(found + step) <= now - 1e-4 * (miss @ step) + 1e-14:  # Armijo's condition
                break
            step = step / 2
        found = found + step
    return found, hessian, residual, count


def _jointly(pull: Tensor, names: Sequence[str]) -> Infeasible:
    blamed = [names[i] for i in (pull.abs() > 0.1 * pull.abs().max()).nonzero()[:, 0].tolist()]
    return Infeasible(
        f"No weights can give the averages of {', '.join(blamed)} at once. Check them, give them "
        "measurement errors, or add samples."
    )


def _per_quantity(values: Any, a: Tensor, name: str) -> Tensor:
    given = torch.zeros_like(a[0]) if values is None else as_tensor(values, name).to(a).reshape(-1)
    if given.shape != a[0].shape or not given.isfinite().all():
        raise InputError(f"{name} must be {a.shape[1]} finite numbers.")
    return given
