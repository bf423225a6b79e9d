import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from environments import Clock, task_of
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from driftwork import InputError
from driftwork.core.environment import episode_seed
from driftwork.metrics.returns import play
from driftwork.numerics.bellman import soft_maximum, soft_policy, soft_value_iteration
from driftwork.problems.environments.linear_quadratic import LinearQuadraticTask
from driftwork.problems.environments.sources import Registered
from driftwork.problems.environments.spaces import read_spaces, rows_of
from driftwork.problems.environments.warehouse import Warehouse, WarehouseEnv


def test_the_warehouse_prefers_the_short_way_despite_its_toll():
    q, _, converged = soft_value_iteration(Warehouse().outcomes, (16, 4), 0.0, 1.0)
    assert converged
    assert q[0, 2] == pytest.approx(0.9**4 - 0.01 * (0.9 + 0.9**2 + 0.9**3))
    q = soft_value_iteration(Warehouse(hazard=0.3).outcomes, (16, 4), 0.0, 1.0)[0]
    assert (q[0].argmax(), q[0].max()) == (1, pytest.approx(0.9**12))


def test_soft_values_are_the_reward_and_entropy_that_their_policy_collects():
    task, alpha, discount, baseline = Warehouse(hazard=0.1), 0.05, 0.9, 0.4
    q = soft_value_iteration(task.outcomes, (16, 4), alpha, discount, baseline)[0]
    chances, random = soft_policy(q, alpha).numpy(), np.random.default_rng(0)
    bonus = alpha * (-(chances * np.log(chances)).sum(-1) - baseline)
    env, totals = task.sample.env, np.zeros(3000)
    for episode in range(len(totals)):
        (state, _), weight, ended = env.reset(seed=episode), 1.0, False
        while not ended:
            earned = bonus[state]
            state, reward, ended, _, _ = env.step(random.choice(4, p=chances[state]))
            totals[episode] += weight * (earned + reward)
            weight *= discount
    value = soft_maximum(q[0], alpha) - alpha * baseline
    assert abs(totals.mean() - value) < 4 * totals.std() / len(totals) ** 0.5


def test_the_riccati_values_solve_the_soft_bellman_equation():
    task, alpha, discount, baseline = LinearQuadraticTask(dim=2), 0.3, 0.9, -0.7
    env, x, u = task.sample.env, np.array([0.8, -0.5]), np.array([0.6, 0.3])
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 101, dtype=torch.float64)] * 2)

    def q(state, rows):
        states = torch.tensor(state).expand(len(rows), 2)
        return task.exact_q(states, rows, alpha, discount, baseline)

    # Four points give a Gaussian's mean of a quadratic exactly.
    kicks = env.noise * 2**0.5 * np.concatenate([np.eye(2), -np.eye(2)])
    soft = [soft_maximum(q(env.A @ x + env.B @ u + kick, grid), alpha) for kick in kicks]
    value = np.mean(soft) + alpha * (np.log(0.02**2) - baseline)
    env.reset(seed=0)
    env.x = x
    expected = env.step(u)[1] + discount * value
    assert q(x, torch.tensor(u[None]) / 3).item() == pytest.approx(expected, abs=1e-5)
    mean = soft_policy(q(x, grid), alpha) @ grid * 3
    assert torch.allclose(mean, task.exact_actions(torch.tensor(x[None]), discount)[0], atol=1e-5)


def test_published_rules_are_used_only_where_they_hold():
    assert Registered(id="FrozenLake-v1").outcomes is not None
    doubled = task_of(lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs))
    assert doubled.outcomes is None

    class Stricter(WarehouseEnv):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 2 * reward, *rest

    assert task_of(Stricter).outcomes is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"action_space": spaces.Box(-np.inf, 1, (2,))}, "infinite bounds"),
        ({"action_space": spaces.Box(0, np.finfo("float32").max, (1,))}, "infinite bounds"),
        ({"action_space": spaces.Discrete(1)}, "must offer a choice"),
        ({"action_space": spaces.MultiDiscrete([2, 3])}, "MultiDiscrete([2 3]) is not supported"),
        ({"action_space": spaces.Box(0, 5, (1,), int)}, "Box of floats"),
        ({"observation_space": spaces.Dict(note=spaces.Text(5))}, "at 'note' is not supported"),
        ({"observation_space": spaces.Box(0, 255, (210, 160, 3))}, "100,800 numbers"),
        ({"observation_space": spaces.Box(0, 1, (2,))}, "shape (1,), but its space has (2,)"),
        ({"reset": lambda self, seed: np.zeros(1)}, "reset must return (observation, info)"),
        ({"reset": lambda self, seed: (np.zeros((1, 1)), {})}, "axes (1,)"),
        ({"step": lambda self, _: ([0], 1, False, {})}, "step must return"),
        ({"step": lambda self, _: ([np.nan], 1, 0, 0, {})}, "observation[0] is NaN"),
        ({"step": lambda self, _: ([np.inf], 1, 0, 0, {})}, "observation[0] is inf"),
        ({"step": lambda self, _: ([None], 1, 0, 0, {})}, "not an array of numbers"),
        ({"step": lambda self, _: ([0], np.nan, 0, 0, {})}, "reward is NaN"),
        ({"step": lambda self, _: ([0], [1, 2], 0, 0, {})}, "reward must be one number"),
        ({"step": lambda self, _: 1 / 0}, "step 1 after reset(seed=3). ZeroDivisionError"),
    ],
)
def test_a_faulty_environment_is_named(change, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        simulator = task_of(type("Faulty", (Clock,), change)).sample
        simulator.reset(3)
        simulator.step(np.zeros(1))


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_wrappers_with_running_statistics_are_refused(name):
    with pytest.raises(InputError, match=f"Remove {name}"):
        task_of(lambda: gym.wrappers.TimeLimit(getattr(gym.wrappers, name)(Clock()), 5))


def test_one_environment_cannot_serve_as_two():
    only = Clock()
    with pytest.raises(InputError, match="same environment twice"):
        task = task_of(lambda: gym.wrappers.TimeLimit(only, 5))
        task.simulator()


LEAVES = st.sampled_from(
    [
        spaces.Box(-1, 1, ()),
        spaces.Box(0, 9, (2, 3), np.uint8),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]),
        spaces.MultiBinary(2),
    ]
)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("ab0"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@given(TREES)
def test_a_batch_of_any_observations_gives_the_rows_of_its_members(space):
    described, batched = (
        read_spaces(space, spaces.Discrete(2)),
        gym.vector.utils.batch_space(space, 3),
    )
    batched.seed(0)
    batch = batched.sample()
    each = [rows_of(described, one) for one in gym.vector.utils.iterate(batched, batch)]
    assert np.array_equal(rows_of(described, batch), each)
    assert sum(count or 1 for count in described.counts) == spaces.flatdim(space)


def test_long_and_short_episodes_count_alike():
    class Varied(Clock):
        def reset(self, seed):
            self.length = seed
            return super().reset()

    task = task_of(Varied)
    episodes = play([task.simulator() for _ in range(2)], torch.zeros_like, [9, 1, 2, 1, 30])
    assert episodes.returns.tolist() == episodes.lengths.tolist() == [9, 1, 2, 1, 30]


@given(st.integers(0, 2**63), st.integers(0, 2**63))
def test_training_validation_and_test_never_share_a_seed(a, b):
    assert (
        0
        <= episode_seed("training", a)
        < episode_seed("validation", b)
        < episode_seed("test", a)
        < 2**31
    )
