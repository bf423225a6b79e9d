import math
from pathlib import Path

import numpy as np
import pytest
import torch
from environments import SMALL, Aim, Clock, Match, task_of, trained
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import driftwork
from driftwork.core.environment import ObservationPart, Spaces
from driftwork.methods.agents.exploration import Holds, choose
from driftwork.methods.agents.replay import Replay
from driftwork.methods.agents.sac import SAC, squashed_gaussian
from driftwork.methods.agents.soft_q import SoftQ
from driftwork.methods.agents.tabular import QLearning
from driftwork.metrics.returns import play
from driftwork.nn.policy import Normaliser
from driftwork.problems.environments.linear_quadratic import LinearQuadraticTask
from driftwork.problems.environments.sources import Registered
from driftwork.problems.environments.warehouse import Warehouse

LINE = Spaces([ObservationPart([], [1], [], [])], 0, [1], "float32", [-1.0], [1.0])
ZERO = torch.zeros(1, 1)


@pytest.mark.parametrize("n_step", [1, None])
def test_a_time_limit_is_not_an_end(n_step):
    settings = SMALL | {"temperature": 0, "discount": 0.9, "target_rate": 0.2, "n_step": n_step}
    agent = trained(SAC, task_of(Clock), 1000, **settings)
    assert agent.values(ZERO, ZERO).item() == pytest.approx(10, rel=0.03)


def test_an_end_is_one():
    settings = SMALL | {"temperature": 0, "discount": 0.9, "target_rate": 0.2}
    agent = trained(SAC, task_of(Clock, ends=True, shown=True), 900, **settings)
    assert agent.values(ZERO, ZERO).item() == pytest.approx((1 - 0.9**5) / 0.1, rel=0.03)


def test_entropy_is_earned_within_a_longer_return_too():
    # No action matters, so the policy is nearly uniform on [−1, 1]: a squashed Gaussian has 0.684.
    settings = SMALL | {"temperature": 2, "discount": 0.8, "target_rate": 0.2, "n_step": 3}
    agent = trained(SAC, task_of(Clock, length=50), 900, **settings)
    assert agent.values(ZERO, ZERO).item() == pytest.approx((1 + 0.8 * 2 * 0.684) / 0.2, rel=0.03)


def test_no_transition_spans_a_reset(generator):
    lengths = iter([1, 3, 5])
    task = task_of(lambda: Clock(next(lengths), shown=True))
    agent = trained(SAC, task, 60, envs=2, **SMALL)
    stored = agent.replay.latest(60)
    assert stored.observation[:, 0].view(30, 2).T.tolist() == [[0, 1, 2] * 10, [0, 1, 2, 3, 4] * 6]
    assert torch.equal(stored.successor, stored.observation + 1)
    batch = agent.replay.draw(500, 4, 0.5, generator)
    span = (batch.successor - batch.observation)[:, 0]
    assert set(span.tolist()) == {1, 2, 3, 4}
    assert torch.equal(batch.discount, 0.5**span)
    assert torch.equal(batch.reward, 2 * (1 - 0.5**span))


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 12), st.integers(1, 30), st.randoms())
def test_longer_returns_match_a_loop_as_the_ring_wraps(envs, span, room, rounds, random):
    replay, rows = Replay(LINE, room * envs, envs), []
    for index in range(rounds * envs):
        first = index < envs or rows[index - envs][4] or random.random() < 0.2
        rows.append([index, 0, index + 0.5, random.random(), random.random() < 0.2, first])
    for piece in torch.tensor(rows, dtype=torch.float64).split(envs):
        replay.add(piece)
    batch = replay.draw(40, span, 0.7, torch.Generator().manual_seed(0))
    for start, _, reward, discount, successor, between in zip(*batch, strict=True):
        assert start >= (rounds - room) * envs
        chain = [rows[int(start)]]
        for row in rows[int(start) + envs :: envs][: span - 1]:
            if row[5]:
                break
            chain.append(row)
        assert reward == pytest.approx(sum(0.7**k * row[3] for k, row in enumerate(chain)))
        assert between == pytest.approx(sum(0.7**k for k in range(1, len(chain))))
        assert discount == pytest.approx(0.7 ** len(chain) * (1 - chain[-1][4]))
        assert successor == chain[-1][2]


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_actions_are_learned_in_their_own_units_whatever_the_rewards(unit):
    agent = trained(SAC, task_of(Aim, unit=unit), 1500, **SMALL)
    miss = (agent.policy.act(ZERO)[0] - torch.tensor([4, 0.5])) / torch.tensor([5, 1.57])
    assert miss.abs().max() < 0.04
    outputs = agent.actor(agent.features(ZERO))[0].expand(10_000, -1)
    assert squashed_gaussian(outputs, torch.Generator())[1].mean().item() == pytest.approx(
        -1, abs=0.5
    )


def test_a_large_reward_that_comes_late_is_learned():
    class Late(Clock):
        calls = 0

        def step(self, action):
            self.calls += 1
            return [0], 1e8 * (self.calls > 55) * (action[0] > 0), True, False, {}

    agent = trained(SAC, task_of(Late), 1200, **SMALL)
    q = agent.values(torch.zeros(2, 1), torch.cat([ZERO - 0.5, agent.policy(ZERO)])) / 1e8
    assert q.tolist() == pytest.approx([0, 1], abs=0.2)


@pytest.mark.parametrize("kind", [SAC, SoftQ])
def test_nested_observations_of_any_scale_and_choices_that_start_anywhere(kind):
    task = task_of(Match)
    agent = trained(kind, task, 900, **SMALL)
    assert play([task.simulator()], agent.policy.act, range(40)).mean == 1


def test_the_entropy_of_a_squashed_gaussian(generator):
    def integrand(a):
        density = stats.norm.pdf(math.atanh(a), 0.8, 0.6) / (1 - a * a)
        return -density * math.log(density) if density else 0

    outputs = torch.tensor([[0.8, math.log(0.6)]], dtype=torch.float64).expand(100_000, 2)
    entropy = squashed_gaussian(outputs, generator)[1]
    exact = integrate.quad(integrand, -1, 1)[0]
    assert abs(entropy.mean() - exact) < 4 * entropy.std() / 100_000**0.5
    assert squashed_gaussian(torch.tensor([[1e4, 50], [-1e4, -50]]), generator)[1].isfinite().all()


def exact_and_learned(agent, task):
    """Over every action in every cell of the warehouse but the goal."""
    x = torch.tensor([each for each in range(16) if each != 13]).repeat_interleave(4)[:, None]
    u = (torch.arange(len(x)) % 4)[:, None]
    exact = task.exact_q(x, u, agent.temperature, agent.discount, agent.baseline)
    return exact, agent.values(x.float(), u.float()).double()


@pytest.mark.parametrize("temperature", [0.0, 0.3])
def test_a_table_learns_the_soft_values_of_the_warehouse(temperature):
    task = Warehouse(breakdown=0.0, hazard=0.2)
    settings = {"temperature": temperature, "discount": 0.7, "epsilon": 1, "eval_every": 10**9}
    exact, learned = exact_and_learned(trained(QLearning, task, 14_000, **settings), task)
    assert (learned - exact).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SoftQ, {"temperature": 0.0, "epsilon": 1}),
        (SoftQ, {"temperature": 0.3, "epsilon": 1}),
        (SoftQ, {"epsilon": 1}),
        (SAC, {"temperature": 0.3}),
    ],
)
def test_networks_learn_the_soft_values_of_the_warehouse(kind, options):
    task = Warehouse(breakdown=0.0, hazard=0.2)
    settings = SMALL | {"warmup": 3000, "discount": 0.7, "n_step": 1, "target_rate": 0.1}
    exact, learned = exact_and_learned(trained(kind, task, 4400, **settings, **options), task)
    assert (learned - exact).norm() / exact.norm() < 0.03


def test_sac_learns_the_riccati_solution(generator):
    task = LinearQuadraticTask(dim=1)
    settings = SMALL | {
        "discount": 0.8,
        "temperature": 0.5,
        "n_step": 1,
        "holds": 0,
        "warmup": 2000,
    }
    agent = trained(SAC, task, 5000, **settings)
    x = torch.linspace(-1.5, 1.5, 31, dtype=torch.float64)[:, None]
    u = 0.6 * torch.rand(31, 1, generator=generator, dtype=torch.float64) - 0.3
    exact, optimal = task.exact_q(x, u, 0.5, 0.8, 0), task.exact_actions(x, 0.8)
    miss = agent.values(x.float(), u.float()) - exact
    assert miss.norm() / exact.norm() < 0.05
    assert miss.std() / exact.std() < 0.1
    assert task.exact_q(x, u, 10.0, 0.8, 0) is None
    assert (agent.policy.act(x) - optimal).norm() / optimal.norm() < 0.12


def test_the_defaults_swing_a_pendulum_up():
    task = Registered(id="Pendulum-v1")
    agent = trained(SAC, task, 2600, eval_every=10**9)
    assert play([task.simulator() for _ in range(10)], agent.policy.act, range(20)).mean > -220


def test_held_actions_last_and_leave_most_episodes_alone(generator):
    holds = Holds(LINE, 4, 0.7)
    actions = torch.stack(
        [holds.apply(torch.zeros(4, 1), [1, 1, 1, 1], 1, generator) for _ in range(6000)]
    )[..., 0]
    assert not actions[:, :3].any()
    assert (actions[:, 3] != 0).float().mean() == pytest.approx(0.7, abs=0.06)
    assert np.corrcoef(actions[:-10, 3], actions[10:, 3])[0, 1] > 0.5


def test_choices_have_their_probabilities(generator):
    chances = torch.tensor([0.0, 0.7, 0.3, 0.0]).expand(40_000, 4)
    shares = choose(chances, generator, 0.2)[:, 0].long().bincount() / 40_000
    assert shares.tolist() == pytest.approx([0.05, 0.61, 0.29, 0.05], abs=0.01)


@given(st.lists(st.integers(1, 20), min_size=2, max_size=8))
def test_the_normaliser_equals_one_pass_over_all_that_it_saw(sizes):
    x = 1e3 + torch.randn(sum(sizes), 1, generator=torch.Generator().manual_seed(0)).double()
    normaliser = Normaliser(LINE, standardise=True).double()
    for piece in x.split(sizes):
        normaliser.observe(piece)
    assert torch.allclose(normaliser(x), (x - x.mean()) / x.std(correction=0))


NETWORK = """
from torch import nn

def mlp(inputs, outputs, hidden=32):
    network = nn.Sequential(
        nn.Linear(inputs, hidden), nn.Mish(), nn.Dropout(0.5), nn.Linear(hidden, outputs)
    )
    network[0].bias.requires_grad_(False)
    return network
"""


def mlp(inputs, outputs, hidden=32):
    layers = torch.nn.Linear(inputs, hidden), torch.nn.Mish(), torch.nn.Linear(hidden, outputs)
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("ready", [False, True])
def test_a_users_networks_learn_the_best_action(ready):
    torch.manual_seed(0)
    agent = trained(SAC, task_of(Aim), 1500, module=mlp(1, 4) if ready else mlp, lr=0.01, **SMALL)
    miss = (agent.policy.act(ZERO)[0] - torch.tensor([4, 0.5])) / torch.tensor([5, 1.57])
    assert miss.abs().max() < 0.06
    assert len(agent.critics.members) == (0 if ready else 2)


def test_a_users_critic_learns_the_rewards_under_a_users_loss():
    class Shifted(SoftQ):
        def critic_loss(self, q, target):
            return torch.nn.functional.huber_loss(q[0], target + 2 / self.unit)

    agent = trained(Shifted, task_of(Match), 1200, module=mlp, lr=0.01, **SMALL)
    seen = agent.replay.latest(200)
    assert (agent.values(seen.observation, seen.action) - seen.reward - 2).abs().mean() < 0.05


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", ["env=linear_quadratic", "env=warehouse model=soft_q"])
def test_a_users_network_resumes_exactly_and_is_exported(settings, train):
    Path("net.py").write_text(NETWORK)
    own = ["model.module=net.py:mlp", "model.kwargs.hidden=7", "model.warmup=20", "eval_draws=4"]
    whole, first = (train(*settings.split(), *own, steps=steps) for steps in (90, 51))
    with pytest.raises(driftwork.InputError, match="trust=true"):
        driftwork.load(first.path).export("policy.pt2")
    parted = driftwork.resume(first.path, 90, trust=True, quiet=True)
    torch.testing.assert_close(
        *([*run.model.parameters()] for run in (whole, parted)), rtol=0, atol=0
    )
    assert parted.model.critics.members[0][0].out_features == 7
    x = parted.model.replay.latest(9).observation
    x = x[:, 0].long() if "warehouse" in settings else x
    for policy in (
        torch.export.load(parted.export("policy.pt2")).module(),
        torch.jit.load(parted.export("policy.pt")),
    ):
        torch.testing.assert_close(policy(x), parted.act(x))
