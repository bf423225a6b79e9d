"""Small environments whose answers are known, and a plain loop that trains an agent."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from driftwork.core.random import stream
from driftwork.problems.environments.sources import PythonTask

SMALL = {"width": 32, "batch_size": 64, "warmup": 100, "eval_every": 10**9}


class Clock(gym.Env):
    """Pays 1 a step, shows the time if asked to, and is cut or ends after `length` steps."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, length=5, ends=False, shown=False):
        self.length, self.ends, self.shown = length, ends, shown

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return [self.time * self.shown], 1, over and self.ends, over and not self.ends, {}


class Aim(gym.Env):
    """One step, whose best action is (4, 0.5) in a box that is neither centred nor of unit size."""

    action_space = spaces.Box(np.array([0, -0.785]), np.array([5, 0.785]), dtype=np.float64)
    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = (action - [4, 0.5]) / [2.5, 0.785]
        return np.zeros(1), -self.unit * miss @ miss, True, False, {}


class Match(gym.Env):
    """Pays for choosing `10 + colour`, or the next one up if a badly scaled sensor is high."""

    action_space = spaces.Discrete(4, start=10)
    observation_space = spaces.Dict(
        colour=spaces.Discrete(3, start=-1),
        arm=spaces.Dict(sensor=spaces.Box(0, 2000, (1, 2))),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.colour, self.high = self.np_random.integers(-1, 2), self.np_random.integers(2)
        sensor = np.array([[1000 + 0.01 * self.high, 7]], np.float32)
        self.shown = {"colour": self.colour, "arm": {"sensor": sensor}}
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float(action == 11 + self.colour + self.high), True, False, {}


def task_of(factory, **kwargs):
    return PythonTask(factory=factory, kwargs=kwargs)


def trained(kind, task, steps, seed=0, **options):
    """A plain loop, which is quicker than starting Lightning."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        agent = kind(task.environment(), **options)
    generator = stream(seed)
    agent.prepare(generator)
    while agent.steps < steps:
        agent.advance(steps - agent.steps, generator)
    return agent
