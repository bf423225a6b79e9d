import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import driftwork
from driftwork import InputError, System
from driftwork.core.random import stream
from driftwork.methods.control.feynman_kac import FeynmanKac
from driftwork.methods.control.hjb import HJB, Doob
from driftwork.methods.control.mppi import MPPI
from driftwork.methods.control.pisc import PISC
from driftwork.methods.control.pontryagin import Pontryagin
from driftwork.methods.control.rare_event import RareEvent
from driftwork.methods.control.riccati_equation import riccati
from driftwork.problems import systems

# A cart with a spring, pushed through its velocity, with a goal that is off centre.
CART = System(
    drift=lambda x: torch.stack([x[:, 1], 0.5 - x[:, 0] - 0.3 * x[:, 1]], 1),
    running=lambda x: -x[:, 0].square() / 2,
    terminal=lambda x: -(x[:, 0] - 1).square() - x[:, 1].square() / 4,
    control=[[0.2], [1.5]], control_cost=0.7, noise=0.6, start=[-1, 0.3], time_steps=25,
)  # fmt: skip
WELL = systems.DoubleWell(time_steps=40).system


def fitted(kind, system, train=0, **options):
    torch.manual_seed(0)
    method = kind(system.dynamics(torch.zeros(())), **options)
    method.prepare(stream(0))
    optimiser = method.optimiser() if train else None
    for step in range(1, train + 1):
        optimiser.zero_grad()
        method.loss(stream(step))[0].backward()
        optimiser.step()
        method.after_step(step)
    return method


def exact(system):
    return riccati(system.dynamics(torch.zeros(()).double()))


def test_riccati_against_the_scalar_closed_form_and_only_where_it_applies():
    free = System(terminal=lambda x: -1.5 * x[:, 0] ** 2, start=[2], noise=0.3, control_cost=0.5)
    x = torch.tensor([[2.0]]).double()
    # With s = 1 + 3 (1 - t) / cost: V = -3 x² / 2 s - λ log(s) / 2.
    assert float(exact(free).value(0.5, x)) == pytest.approx(-1.5 - 0.15 * math.log(4) / 2)
    assert float(exact(free).feedback(0.5, x)) == pytest.approx(-3)
    step = replace(free, terminal=lambda x: (x[:, 0] > 3) + 0 * x[:, 0])
    assert [exact(each) for each in (WELL, step, replace(free, limit=1))] == [None] * 3


def test_riccati_does_not_overlook_a_narrow_bonus(train, monkeypatch):
    def bonus(x):
        return -x.square().sum(-1) / 2 + 60 * (1 - (x[:, 0] - 5) ** 2 / 0.09).clamp_min(0)

    system, bowl = System(terminal=bonus, start=[0]), lambda x: -x.square().sum(-1) / 2
    assert exact(system) is None
    assert train(model="riccati", system=replace(system, terminal=bowl)).summary["reliable"]
    fooled = exact(replace(system, terminal=bowl))
    monkeypatch.setattr(
        "driftwork.methods.control.riccati.riccati", lambda given: replace(fooled, system=given)
    )
    with pytest.warns(RuntimeWarning, match="may not be quadratic"):
        train(model="riccati", system=system)


@pytest.mark.parametrize("objective", ["log_variance", "kl", "cross_entropy", "adjoint"])
def test_each_objective_learns_riccatis_control(objective):
    method, best = fitted(PISC, CART, 150, loss=objective, width=12, lr=0.02), exact(CART)
    found = method.assess(2000, stream(1))
    states = found.paths.states[:, 1:-1].unbind(1)
    wanted = torch.stack([best.feedback((k + 0.5) / 25, x) for k, x in enumerate(states)], 1)
    assert (found.paths.controls - wanted).norm() < 0.12 * wanted.norm()
    value = float(best.value(0, torch.tensor([CART.start])))
    assert abs(found.metrics["value"] - value) < 4 * found.metrics["value_stderr"] + 0.002


def test_the_grid_and_feynman_kac_have_riccatis_value_and_control():
    best, x = exact(CART), torch.tensor([[-1, 0.3], [-0.6, 0.8]])
    grid, paths = fitted(HJB, CART, cells=64), fitted(FeynmanKac, CART, paths=20_000)
    for t in (0.0, 0.4):
        torch.testing.assert_close(grid.value(t, x).float(), best.value(t, x), atol=0.01, rtol=0)
        torch.testing.assert_close(grid.feedback(t, x), best.feedback(t, x), atol=0.1, rtol=0)
        found, doubts = paths.at(t, x[1], stream(0))
        assert abs(found["value"] - best.value(t, x)[1]) < 4 * found["value_stderr"]
        assert abs(found["u0"] - best.feedback(t, x)[1]) < 4 * found["u0_stderr"]
        assert not doubts


def test_three_routes_agree_on_the_double_well():
    methods = fitted(HJB, WELL), fitted(FeynmanKac, WELL), fitted(PISC, WELL, 100, width=12)
    found = [each.assess(5000, stream(1)) for each in methods]
    values = [each.metrics["value"] for each in found]
    assert values == pytest.approx([values[0]] * 3, rel=0.01)
    assert [each.warnings for each in found] == [[], [], []]


def test_a_limited_control_on_the_grid_and_by_pontryagin_against_the_closed_form():
    # From 2 it pushes as hard as it may: x(1) = 1.5, at a cost of 1/8.
    limited = System(
        terminal=lambda x: -(x[:, 0] ** 2), start=[2], limit=0.5, noise=0.01, time_steps=20
    )
    assert float(fitted(HJB, limited).value(0, torch.tensor([[2.0]]))) == pytest.approx(
        -2.385, abs=0.003
    )
    found = fitted(Pontryagin, limited, starts=1).found
    assert (float(found.path.reward), float(found.costates[0])) == pytest.approx((-2.375, -3))


def test_pontryagin_takes_the_same_course_with_its_steps_expanded_together_or_in_turn():
    plain = replace(WELL, limit=3)
    timed = replace(plain, drift=lambda t, x: plain.drift(x))
    together, in_turn = (fitted(Pontryagin, each, starts=4).found for each in (plain, timed))
    torch.testing.assert_close(together.costates, in_turn.costates, atol=1e-5, rtol=1e-5)


def test_unstable_systems_are_held_by_pontryagin_and_by_mppi():
    upright = System(
        drift=lambda x: torch.stack([x[:, 1], 2 * x[:, 0].sin()], 1), control=[[0], [1]],
        running=lambda x: x[:, 0].cos() - 1, start=[0.1, 0], horizon=10, time_steps=60, noise=0.05,
    )  # fmt: skip
    # For small angles it is a regulator, whose Riccati equation has P₁₁ = √(5 (4 + 2√5)).
    found = fitted(Pontryagin, upright, starts=4).found
    assert float(found.path.reward) == pytest.approx(-((20 + 10 * 5**0.5) ** 0.5) / 200, rel=0.02)
    growing = System(
        drift=lambda x: x, running=lambda x: -(x[:, 0] ** 2), start=[1], noise=0.1, horizon=10
    )
    best = float(exact(growing).value(0.0, torch.ones(1, 1).double()))
    assert float(fitted(MPPI, growing, paths=300).found.reward.mean()) > 1.5 * best


def test_pontryagins_costate_is_the_gradient_of_the_value():
    found = fitted(Pontryagin, CART, starts=1).found
    x = torch.tensor([CART.start]).double().requires_grad_()
    (slope,) = torch.autograd.grad(exact(CART).value(0, x).sum(), x)
    torch.testing.assert_close(found.costates[0], slope[0], atol=0, rtol=0.005)
    # With no closed form, by solving again from either side.
    here, *beside = (
        fitted(
            Pontryagin, replace(WELL, start=[s - 1], horizon=0.6, time_steps=20), starts=12
        ).found
        for s in (0, 0.01, -0.01)
    )
    change = float(beside[0].path.reward - beside[1].path.reward) / 0.02
    assert (float(here.costates[0]), here.residual) == pytest.approx((change, 0), abs=0.005)


def test_mppi_swings_the_pendulum_up_and_nears_riccatis_reward():
    angles = fitted(MPPI, systems.Pendulum().system, episodes=2).found.states[:, -10:, 0]
    assert angles.cos().min() > 0.95
    found = fitted(MPPI, CART, episodes=64, paths=200).assess(0, stream(0)).metrics
    value = float(exact(CART).value(0, torch.tensor([CART.start])))
    assert abs(found["reward"] - value) < 3 * found["reward_stderr"]


def test_five_sigma_by_a_learned_control_with_honest_error_bars_and_on_the_grid():
    problem = systems.Brownian(time_steps=20)
    truth, method = (
        math.exp(problem.log_probability),
        fitted(RareEvent, problem.system, 200, width=16, lr=0.02),
    )
    assert truth == pytest.approx(2.8665e-7, rel=1e-4)
    found = [method.assess(2000, stream(seed)).metrics for seed in range(40)]
    scores = torch.tensor([(f["probability"] - truth) / f["probability_stderr"] for f in found])
    assert (scores.abs() < 1.96).sum() >= 34
    assert max(f["probability_stderr"] for f in found) < 0.1 * truth
    grid = fitted(Doob, problem.system).assess(2000, stream(0))
    assert grid.metrics["probability"] == pytest.approx(truth, rel=0.005)
    assert not grid.warnings


def test_the_time_step_is_of_second_order():
    # An Ornstein-Uhlenbeck process ends with the variance (1 - e⁻⁴) / 4.
    system = System(drift=lambda x: -2 * x, event=lambda x: x[:, 0] - 2, start=[0], box=[[-3], [4]])
    truth = float(torch.special.log_ndtr(torch.tensor(-4 / (1 - math.exp(-4)) ** 0.5)))
    coarse, fine = (
        float(fitted(Doob, replace(system, time_steps=k), cells=2048).value(0, torch.zeros(1, 1)))
        - truth
        for k in (6, 12)
    )
    assert 3.3 < coarse / fine < 5.5


def test_a_brownian_bridge_has_its_mean_and_covariance():
    paths = driftwork.brownian_bridge(
        torch.zeros(20_000), torch.full((20_000,), 3.0), epsilon=2, time_steps=4
    )
    inner = paths[:, 1:3, 0]
    assert inner.mean(0).tolist() == pytest.approx([0.75, 1.5], abs=0.02)
    assert inner.T.cov()[0].tolist() == pytest.approx([0.375, 0.25], abs=0.02)


USERS = """
import driftwork
system = driftwork.System(
    drift=lambda t, x: t + 0 * x, terminal=lambda x: -x[:, 0] ** 2 / 2, start=[1.0],
    names=["height"], time_steps=10,
)
"""


def test_a_users_file_to_a_value_and_weighted_paths(cli):
    Path("mine.py").write_text(USERS)
    assert (
        cli("train", "model=hjb", "system=python", "system.factory=mine.py:system", "out=run")[0]
        == 0
    )
    assert "trust=true" in cli("sample", "run=run", "n=3", "out=x.csv")[1]
    assert cli("sample", "run=run", "n=3", "out=x.csv", "trust=true")[0] == 0
    assert list(pd.read_csv("x.csv")) == ["path", "t", "height", "log_weight"]
    run = driftwork.load("run", trust=True)
    assert run.summary["value"] == pytest.approx(-(1.5**2) / 4 - math.log(2) / 2, abs=1e-3)
    assert float(run.control(0.0, [1.0])) == pytest.approx(-0.75, abs=0.01)
    assert float(run.sample(4000, seed=0)[:, -1].mean()) == pytest.approx(0.75, abs=0.04)
    Path("mine.py").write_text(USERS.replace("t + 0", "2 * t + 0"))
    assert "changed since" in cli("eval", "run=run", "trust=true")[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"drift": lambda x: x[:, 0]}, "gave the shape"),
        ({"terminal": lambda x: np.sin(x.detach().numpy()[:, 0])}, "not a tensor"),
        ({"drift": lambda x: -50 * x**3}, "raise system.time_steps"),
        ({"noise": 0}, "above zero"),
        ({"control": [[1, 0, 0]]}, "2 rows"),
        ({"event": lambda x: x[:, 0] > 5}, "must rise"),
        ({"running": None, "terminal": None}, "no reward"),
    ],
)
def test_a_bad_system_is_refused_with_the_cause(change, cause, train):
    with pytest.raises(InputError, match=cause):
        train(system=replace(CART, **change))


def test_feynman_kac_feels_a_step_in_the_reward():
    def terminal(x):
        return 2.0 * (x[:, 0] > 0.5) + 0 * x[:, 0]

    found = fitted(FeynmanKac, System(terminal=terminal, start=[0], time_steps=10)).estimate[0]
    gain, z = math.expm1(2), torch.tensor(-0.5)
    slope = gain * math.exp(-1 / 8) / math.tau**0.5 / (1 + gain * torch.special.ndtr(z))
    assert abs(found["u0"] - slope) < 4 * found["u0_stderr"] < 0.1


def test_an_untrained_control_is_doubted_and_a_distant_kink_is_not_quadratic():
    untrained = PISC(CART.dynamics(torch.zeros(())))
    assert "well short" in untrained.assess(4000, stream(0)).warnings[-1]
    assert exact(System(terminal=lambda x: -(x[:, 0] - 100).abs(), start=[0], noise=1e4)) is None


def test_a_reward_that_noise_alone_never_reaches_is_found_or_owned_up_to():
    system = System(
        terminal=lambda x: 20 * (20 * (x[:, 0] - 5.5)).sigmoid(), start=[0], time_steps=20
    )
    z = torch.linspace(-10, 10, 4001).double()
    exact = float((system.terminal(z[:, None]) + (-z.square() / 2).log_softmax(0)).logsumexp(0))
    assert float(fitted(HJB, system).value(0, torch.zeros(1, 1))) == pytest.approx(exact, abs=0.01)
    assert "never take" in fitted(FeynmanKac, system).assess(4000, stream(0)).warnings[-1]


def test_both_routes_to_an_event_are_kept_however_it_is_scaled():
    def event(x):
        return torch.maximum(x[:, 0] - 4, -3 * (x[:, 0] + 4))

    method = fitted(RareEvent, System(event=event, start=[0], time_steps=20), 100, width=16)
    found = method.assess(8000, stream(0))
    assert (
        abs(found.metrics["probability"] - 6.334e-5)
        < 4 * found.metrics["probability_stderr"]
        < 1e-5
    )
    assert not found.warnings


def prizes(far, height=30):
    """A small prize beside the start, and a large one at `far`."""

    def reward(x):
        near, goal = (x - 0.3).square().sum(-1), (x - x.new_tensor(far)).square().sum(-1)
        return (-near / 0.5).exp() + height * (-goal / 0.18).exp()

    return reward


# To go a distance r in unit time costs r² / 2, or r² / (1 - e⁻²) against the drift -x.
FAR = System(terminal=prizes([-4]), start=[0], noise=0.1, time_steps=20)
SPACE = replace(FAR, terminal=prizes([-2, 3, -2]), start=[0, 0, 0], noise=0.03)
# Energy is conserved, so a path that comes to rest on a running reward's peak loses ∫ speed dx.
WAY = torch.linspace(-4, 0, 2001)[:, None].double()
ACTION = 4 * float((2 * (60 - prizes([-4], 60)(WAY))).clamp_min(0).sqrt().mean())
GOALS = {
    "line": (FAR, 22),
    "little noise": (replace(FAR, terminal=prizes([9], 60), noise=1e-4), 19.5),
    "space": (SPACE, 21.5),
    "limit": (replace(SPACE, limit=4), 21.5),
    "drift": (replace(FAR, terminal=prizes([-3]), drift=lambda x: -x), 30 - 9 / -math.expm1(-2)),
    "running": (replace(FAR, terminal=None, running=prizes([-4], 60), time_steps=50), 60 - ACTION),
}


@pytest.mark.parametrize("name", GOALS)
def test_pontryagin_and_mppi_reach_a_far_goal(name):
    system, best = GOALS[name]
    found = fitted(Pontryagin, system, starts=4).assess(0, stream(0))
    assert found.metrics["reward"] == pytest.approx(best, abs=0.2)
    episodes = fitted(MPPI, system, paths=400).assess(0, stream(0))
    assert episodes.metrics["reward"] > 0.8 * best
    assert not episodes.warnings


def test_a_far_goal_is_kept_in_the_run_and_doubted_if_it_is_not_reached():
    stored = MPPI(FAR.dynamics(torch.zeros(())))
    stored.load_state_dict(fitted(MPPI, FAR).state_dict())
    assert float(stored.feedback(0.0, torch.zeros(1, 1))) == pytest.approx(-4, abs=0.7)
    assert "never take" in fitted(MPPI, FAR, lookahead=2).assess(0, stream(0)).warnings[-1]
    assert (
        "never take" in fitted(FeynmanKac, SPACE, paths=2000).assess(2000, stream(0)).warnings[-1]
    )


def test_the_search_keeps_to_states_that_the_users_function_takes():
    def terminal(x):
        if x.abs().max() > 30:
            raise IndexError("off the map")
        return FAR.terminal(x)

    assert fitted(MPPI, replace(FAR, terminal=terminal)).found.reward.mean() > 18


class Affine(torch.nn.Module):
    """u = K(t) (x, 1), with K linear between knots a quarter apart."""

    def __init__(self, dim, controls, knots):
        super().__init__()
        self.knots = knots
        self.law = torch.nn.Linear(knots * (dim + 1), controls, bias=False)
        torch.nn.init.zeros_(self.law.weight)

    def forward(self, t, x):
        z = torch.nn.functional.pad(x, (0, 1), value=1.0)
        hats = (1 - (4 * t - torch.arange(self.knots)).abs()).clamp_min(0)
        return self.law((hats[:, :, None] * z[:, None]).flatten(1))


@pytest.mark.parametrize("objective", ["log_variance", "kl", "adjoint"])
def test_a_users_network_is_the_control_in_the_systems_own_units(objective):
    system = replace(CART, horizon=1.5, time_steps=20)
    method = fitted(PISC, system, 100, loss=objective, lr=0.05, module=Affine, kwargs={"knots": 7})
    x = method.paths(200, stream(1)).states[:, 12]
    wanted, found = exact(system).feedback(0.8625, x), method.feedback(0.8625, x)
    assert (found - wanted).norm() < 0.1 * wanted.norm()
    torch.testing.assert_close(found, method.average.network(torch.full((200, 1), 0.8625), x))


def test_a_users_network_that_ignores_time_finds_five_sigma(train):
    class Steady(torch.nn.Linear):
        def forward(self, t, x):
            return super().forward(x)

    options = ["model=rare_event", "system=brownian", "system.time_steps=10", "model.lr=0.1"]
    run = train(*options, module=Steady, steps=60)
    found = driftwork.load(run.path, module=Steady).evaluate()
    assert abs(found["probability"] - 2.8665e-7) < 4 * found["probability_stderr"] < 1e-7


def test_a_subclass_replaces_the_loss():
    class Lazy(PISC):
        def path_loss(self, control, paths, log_weight):
            return -paths.log_ratio.mean()

    # The KL from passive paths is least with no control, where the reward would ask for one.
    method = fitted(Lazy, CART, 60, loss="kl", lr=0.05, module=Affine(2, 1, 5))
    assert method.feedback(0.5, torch.tensor([CART.start])).abs() < 0.1


def test_mppi_takes_a_subclasses_weights():
    class Indifferent(MPPI):
        def path_weights(self, reward):
            return torch.full_like(reward, 1 / reward.shape[1])

    # The perturbations come in opposite pairs.
    method = Indifferent(CART.dynamics(torch.zeros(())), paths=20)
    assert method.feedback(0.0, torch.tensor([CART.start])).abs() < 1e-5
