"""The exact solution of a linear system with quadratic rewards, recognised by its values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.random import normal, stream
from driftwork.core.system import Dynamics
from driftwork.numerics.derivatives import gradient


@dataclass(frozen=True)
class Riccati:
    """`matrices` gives P, with c added to its corner, at a time."""

    system: Dynamics
    matrices: Callable[[float], Tensor]

    def value(self, t: float, x: Tensor) -> Tensor:
        z = functional.pad(x, (0, 1), value=1.0)
        return (z @ self.matrices(t).to(x) * z).sum(-1) / 2

    def feedback(self, t: float, x: Tensor) -> Tensor:
        slope = functional.pad(x, (0, 1), value=1.0) @ self.matrices(t)[:, :-1].to(x)
        return slope @ self.system.control.to(x) / self.system.control_cost


def riccati(system: Dynamics) -> Riccati | None:
    """V = zᵀ P z / 2 + c, with z = (x, 1); None unless the system is linear-quadratic.

    -P' = AᵀP + PA + PBBᵀP / cost + Q and -c' = noise · tr(BᵀPB) / 2, which must stay finite.
    """
    drift, running, dim = system.drift, system.running, len(system.start)
    if system.limit or not system.autonomous:
        return None
    like = system.start.double()
    a = _affine(drift and (lambda x: drift(0.0, x)), like)
    q = _quadratic(running and (lambda x: running(0.0, x)), like)
    g = _quadratic(system.terminal, like)
    if a is None or q is None or g is None:
        return None
    motion, b = np.pad(a, ((0, 1), (0, 0))), np.pad(system.control.double().cpu(), ((0, 1), (0, 0)))

    def change(_: float, flat: np.ndarray) -> np.ndarray:
        p = flat.reshape(dim + 1, dim + 1)
        rate = motion.T @ p + p @ motion + p @ b @ b.T @ p / system.control_cost + q
        rate[-1, -1] += system.noise * np.trace(b.T @ p @ b)
        return -rate.ravel()

    # Slow to import, and most systems are not linear.
    from scipy.integrate import solve_ivp

    accuracy = {"method": "DOP853", "rtol": 1e-9, "atol": 1e-12}
    with np.errstate(all="ignore"):
        found = solve_ivp(change, (system.horizon, 0), g.ravel(), dense_output=True, **accuracy)
    if not found.success:
        return None
    return Riccati(system, lambda t: torch.from_numpy(found.sol(t)).view(dim + 1, -1))


def _affine(function: Callable[[Tensor], Tensor] | None, like: Tensor) -> np.ndarray | None:
    """M such that the function is M (x, 1), if it is that both near the start and far from it."""
    dim = len(like)
    if function is None:
        return np.zeros((dim, dim + 1))
    x = _points(like)
    z, values = functional.pad(x, (0, 1), value=1.0), function(x).detach()
    if not values.isfinite().all():
        return None
    z, values = (each / z.norm(dim=1, keepdim=True) for each in (z, values))
    fitted = torch.linalg.pinv(z[: 2 * dim + 200]) @ values[: 2 * dim + 200]
    fits = (z @ fitted - values).abs().max() <= 1e-6 * values.abs().max()
    return fitted.T.cpu().numpy() if fits else None


def _points(like: Tensor) -> Tensor:
    """First at all scales, and then many at those where a narrow bonus or obstacle could lie."""
    sizes = torch.cat([torch.logspace(-2, 6, 2 * len(like) + 200), torch.logspace(-1, 2, 4000)])
    noise = normal((len(sizes), len(like)), like, stream(0, "linear", device=like.device))
    return like + noise * sizes.to(like)[:, None]


def _quadratic(function: Callable[[Tensor], Tensor] | None, like: Tensor) -> np.ndarray | None:
    """Q such that the function is zᵀ Q z / 2."""
    if function is None:
        return np.zeros((len(like) + 1,) * 2)
    if (slope := _affine(lambda x: gradient(function, x), like)) is None:
        return None
    matrix = np.vstack([slope, [*slope[:, -1], 2 * float(function(0 * like[None]))]])
    # A step in the reward has no gradient, and would pass for a constant.
    z = functional.pad(x := _points(like), (0, 1), value=1.0)
    size, values = z.square().sum(-1), function(x).detach()
    missed = ((z @ z.new_tensor(matrix) * z).sum(-1) / 2 - values).abs()
    return matrix if (missed / size).max() <= 1e-5 * (values.abs() / size).max() else None
