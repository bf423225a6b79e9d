"""x′ = Ax + Bu + σξ with reward −(x·x + c u·u), whose soft-optimal policy is a known Gaussian."""

import math
from typing import Annotated, Any

import gymnasium
import numpy as np
import torch
from annotated_types import Interval
from scipy.linalg import solve_discrete_are
from torch import Tensor

from driftwork.core.options import Count
from driftwork.problems.environments.base import GymEnvironment

# Far enough out that the bounds take no noticeable mass from a policy with at most that spread.
_BOUND, _WIDEST = 3.0, 0.7


class LinearQuadraticEnv(gymnasium.Env):
    """A chain in which each entry of x leaks away, and is pushed by the next and by its control."""

    def __init__(self, dim: int = 2, noise: float = 0.3) -> None:
        self.A = 0.8 * np.eye(dim) + 0.15 * np.eye(dim, k=1)
        self.B, self.cost, self.noise = np.diag(np.linspace(0.3, 0.5, dim)), 0.5, noise
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (dim,), np.float64)
        self.action_space = gymnasium.spaces.Box(-_BOUND, _BOUND, (dim,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1.5, 1.5, len(self.A))
        return self.x, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = -float(self.x @ self.x + self.cost * action @ action)
        kick = self.noise * self.np_random.standard_normal(len(self.A))
        self.x = self.A @ self.x + self.B @ action + kick
        return self.x, reward, False, False, {}


class LinearQuadraticTask(GymEnvironment):
    """V(x) = −x·Px + v, and the policy is N(−Kx, α H⁻¹ / 2), with H = cI + γ BᵀPB."""

    def __init__(
        self,
        *,
        dim: Annotated[int, Interval(ge=1, le=64)] = 2,
        noise: Annotated[float, Interval(ge=0, le=0.5)] = 0.3,
        time_limit: Count = 20,
    ) -> None:
        super().__init__(lambda: LinearQuadraticEnv(dim, noise), "the chain", time_limit)

    def exact_actions(self, observations: Tensor, discount: float) -> Tensor:
        a, b, p, h = self._riccati(discount)
        return -observations @ torch.linalg.solve(h, discount * b.T @ p @ a).T

    def exact_q(
        self,
        observations: Tensor,
        actions: Tensor,
        temperature: float,
        discount: float,
        baseline: float,
    ) -> Tensor | None:
        env, (a, b, p, h) = self.sample.env, self._riccati(discount)
        if temperature / 2 * h.inverse().diag().max() > _WIDEST**2:
            return None
        x, u = observations, self.spaces.actions(actions)
        # α log ∫ exp(−u·Hu / α) du, with du measured on the box [−1, 1] as agents measure it.
        volume = (temperature * math.pi / _BOUND**2 * h.inverse()).logdet() / 2
        bonus = temperature * (volume - baseline) if temperature else 0.0
        jitter = env.noise**2 * p.trace()
        constant = (bonus - discount * jitter) / (1 - discount)
        following = x @ a.T + u @ b.T
        future = constant - jitter - ((following @ p) * following).sum(-1)
        return -x.square().sum(-1) - env.cost * u.square().sum(-1) + discount * future

    def _riccati(self, discount: float) -> list[Tensor]:
        env, root = self.sample.env, discount**0.5
        one = np.eye(len(env.A))
        p = solve_discrete_are(root * env.A, root * env.B, one, env.cost * one)
        h = env.cost * one + discount * env.B.T @ p @ env.B
        return [torch.from_numpy(each) for each in (env.A, env.B, p, h)]
