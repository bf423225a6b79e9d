"""A robot that must choose between a safe, long way and a short one with a small toll.

The rules are those of Fig. 9 of the review that docs/agents.md cites; the floor plan is our own.
"""

from typing import Any

import gymnasium

from driftwork.core.options import Count, NonNegative, Share
from driftwork.problems.environments.base import GymEnvironment

# S is the start, G the goal, ! a hazard and # a shelf.
PLAN = (
    "S....",
    "!###.",
    "!#...",
    "!#.##",
    "G..##",
)
CELLS = [(y, x) for y, line in enumerate(PLAN) for x, mark in enumerate(line) if mark != "#"]
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


class WarehouseEnv(gymnasium.Env):
    """The observation counts the open cells in reading order. A breakdown ends the episode."""

    def __init__(self, breakdown: float = 0.1, hazard: float = 0.01) -> None:
        self.observation_space = gymnasium.spaces.Discrete(len(CELLS))
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self.P: list[list[list[tuple[float, int, float, bool]]]] = []
        for state, (y, x) in enumerate(CELLS):
            self.P.append([])
            for down, right in MOVES:
                cell = (y + down, x + right) if (y + down, x + right) in CELLS else (y, x)
                mark = PLAN[cell[0]][cell[1]]
                reward = {"G": 1.0, "!": -hazard}.get(mark, 0.0)
                moved = (1 - breakdown, CELLS.index(cell), reward, mark == "G")
                self.P[state].append([(breakdown, state, 0.0, True), moved])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        broken, moved = self.P[self.state][action]
        _, self.state, reward, terminated = broken if self.np_random.random() < broken[0] else moved
        return self.state, reward, terminated, False, {}


class Warehouse(GymEnvironment):
    """The goal earns 1, a hazard costs `hazard`, and a step fails with chance `breakdown`."""

    def __init__(
        self, *, breakdown: Share = 0.1, hazard: NonNegative = 0.01, time_limit: Count = 100
    ) -> None:
        super().__init__(lambda: WarehouseEnv(breakdown, hazard), "the warehouse", time_limit)
