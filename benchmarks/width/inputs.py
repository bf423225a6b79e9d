"""Problems of any size, for both sides. None is shipped, and no default was chosen on one."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from torch import Tensor

Function = Callable[..., Tensor]
START, HORIZON, NOISE = [1.0, 0.0], 2.0, 0.6


def gumbel_parts(dim: int) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a matrix whose determinant is one."""
    random = np.random.default_rng(dim)
    turn = np.linalg.qr(random.normal(size=(dim, dim)))[0]
    return random.normal(size=dim), turn * np.geomspace(0.5, 2, dim)


def density(dim: int) -> Function:
    """Independent Gumbel variables, scaled, rotated and shifted: log Z = 0."""
    centre, matrix = map(torch.from_numpy, gumbel_parts(dim))

    def log_density(x: Tensor) -> Tensor:
        y = (x - centre.to(x)) @ matrix.to(x)
        return -(y + (-y).clamp_max(60).exp()).sum(-1)

    return log_density


def table(rows: int, seed: int = 0) -> np.ndarray:
    """Six columns, each a bent function of the one before, plus noise."""
    x = np.random.default_rng(seed).normal(size=(rows, 6))
    for i in range(1, 6):
        x[:, i] = 1.4 * np.abs(x[:, i - 1]) - 1 + 0.5 * np.cos(3 * x[:, i - 1]) + 0.4 * x[:, i]
    return x


def words(length: int) -> np.ndarray:
    """3,000 walks on a ring of six tokens."""
    return (
        np.random.default_rng(0).choice([0, 1, 2], (3000, length), p=[0.2, 0.7, 0.1]).cumsum(1) % 6
    )


def spins(count: int) -> np.ndarray:
    """5,000 rows of a chain in which each spin tends to copy the last."""
    return np.random.default_rng(0).choice([1, -1], (5000, count), p=[0.7, 0.3]).cumprod(1)


def before(rows: int, dim: int = 5) -> np.ndarray:
    return np.random.default_rng(1).uniform(-1.5, 1.5, (rows, dim))


def after(rows: int, dim: int = 5) -> np.ndarray:
    return table(rows, 2)[:, :dim] + 1


def drift(x: Tensor) -> Tensor:
    """A van der Pol oscillator."""
    return torch.stack([x[:, 1], 0.5 * (1 - x[:, 0] ** 2) * x[:, 1] - x[:, 0]], 1)


def running(x: Tensor) -> Tensor:
    return -0.25 * x.square().sum(-1)


def oscillator(time_steps: int) -> Any:
    import driftwork

    return driftwork.System(
        drift=drift, running=running, terminal=running, event=lambda x: x[:, 0] - 1.9,
        control=[[0], [1]], start=START, horizon=HORIZON, noise=NOISE, time_steps=time_steps,
    )  # fmt: skip


def springs_matrix(dim: int) -> np.ndarray:
    return np.random.default_rng(dim).normal(size=(dim, dim)) / dim**0.5 - 0.5 * np.eye(dim)


def springs(dim: int) -> Any:
    import driftwork

    matrix = torch.from_numpy(springs_matrix(dim))
    return driftwork.System(
        drift=lambda x: x @ matrix.T.to(x), running=running, terminal=running, start=[1.0] * dim
    )


def quartic(time_steps: int) -> Any:
    import driftwork

    return driftwork.Driven(
        energy=lambda x, u: (x[:, 0] - u[:, 0]) ** 4 / 4 + x[:, 0] ** 2 / 2,
        initial=0, final=2, duration=0.5, time_steps=time_steps,
    )  # fmt: skip


def ridge(_: int) -> Function:
    return lambda x: x.square().sum(-1) / 2 + 1.5 * (-x.square().sum(-1)).exp()


def ackley_of(x: Any, library: Any) -> Any:
    x = x - 1.7
    bowl = -20 * library.exp(-0.2 * (x**2).mean(-1) ** 0.5)
    return bowl - library.exp(library.cos(math.tau * x).mean(-1)) + 20 + math.e


def ackley(_: int) -> Function:
    return lambda x: ackley_of(x, torch)


class Puck(gym.Env):
    """Bring a puck to rest at the origin. All but four of its sensors mix those four."""

    def __init__(self, sensors: int) -> None:
        self.mix = np.random.default_rng(0).normal(size=(sensors, 4)) / 2 + np.eye(sensors, 4)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-2, 2, 4) * [1, 1, 0.2, 0.2], 0
        return (self.mix @ self.state).astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state[2:] = 0.95 * self.state[2:] + 0.2 * action
        self.state[:2] += 0.2 * self.state[2:]
        self.steps += 1
        reward = -math.hypot(*self.state[:2])
        return (self.mix @ self.state).astype(np.float32), reward, False, self.steps >= 50, {}


class SwitchedPuck(Puck):
    pushes = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])

    def __init__(self, sensors: int) -> None:
        super().__init__(sensors)
        self.action_space = gym.spaces.Discrete(5)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        return super().step(self.pushes[action])


def puck(sensors: int) -> Callable[[], gym.Env]:
    return lambda: Puck(sensors)


def switched_puck(sensors: int) -> Callable[[], gym.Env]:
    return lambda: SwitchedPuck(sensors)


def lake(states: int) -> Callable[[], gym.Env]:
    grid = generate_random_map(round(states**0.5), 0.95, seed=3)
    return lambda: gym.make("FrozenLake-v1", desc=grid, max_episode_steps=200)


def work(count: int, mean: float) -> np.ndarray:
    return np.random.default_rng(int(mean)).normal(mean, 2, count)
