import copy
import math

import pytest
import torch
from cases import TINY_PIS, assert_same_run
from hypothesis import given
from hypothesis import strategies as st

from driftwork import EntropySGD, HalfBridge, local_entropy, reverse_control_cost
from driftwork.core.objective import Objective
from driftwork.methods.minimising.search import SimulatedAnnealing
from driftwork.training.checkpoints import load_checkpoint


def rugged(x):
    return (x.square() / 4 + (5 * x + 1).sin() / 2).sum(-1)


def bowl(x, a, gamma, beta):
    return (a * x.square() / (2 * (1 + a * gamma)) + math.log1p(a * gamma) / (2 * beta)).sum(-1)


@given(st.integers(1, 3), st.floats(-1, 3), st.floats(-2, 1), st.floats(-1, 2))
def test_quadrature_on_a_bowl(dim, a, gamma, beta):
    a, gamma, beta, x = 10**a, 10**gamma, 10**beta, torch.linspace(2, -1, dim).double()[None]
    found = local_entropy(lambda y: a * y.square().sum(-1) / 2, x, gamma, beta)
    torch.testing.assert_close(found.value, bowl(x, a, gamma, beta), atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(found.gradient, a * x / (1 + a * gamma), atol=1e-4, rtol=1e-4)


def test_langevin_in_twelve_dimensions_against_quadrature_on_each():
    x = torch.linspace(-2, 2, 12).double()
    found, each = local_entropy(rugged, x[None], 0.5, 2.0), local_entropy(rugged, x, 0.5, 2.0)
    assert abs(found.value - each.value.sum()) < 4 * found.value_error < 0.15
    assert ((found.gradient[0] - each.gradient[:, 0]).abs() < 4.5 * found.gradient_error[0]).all()


def test_it_solves_its_viscous_hamilton_jacobi_equation():
    x, h, beta = torch.linspace(-2, 2, 9).double(), 1e-4, 3.0

    def at(shift, later):
        return local_entropy(rugged, x + shift, 0.2 + later, beta)

    change = (at(0, h).value - at(0, -h).value) / (2 * h)
    bend = (at(h, 0).gradient - at(-h, 0).gradient)[:, 0] / (2 * h)
    torch.testing.assert_close(
        change, bend / (2 * beta) - at(0, 0).gradient[:, 0] ** 2 / 2, atol=1e-5, rtol=0
    )


def test_the_best_control_back_in_time_costs_u_and_others_cost_more():
    u, best = (
        float(local_entropy(rugged, [1.5], 1.0, 2.0).value),
        HalfBridge(rugged, 2.0).backward_drift,
    )
    options = {"paths": 300, "time_steps": 80}
    cost, error = reverse_control_cost(rugged, 1.5, 1.0, 2.0, **options)
    assert cost == pytest.approx(u, abs=0.02 + 3 * error)
    for other in (lambda t, x: 0 * x, lambda t, x: x / 2, lambda t, x: -best(t, x)):
        cost, error = reverse_control_cost(rugged, 1.5, 1.0, 2.0, drift=other, **options)
        assert cost > u + 0.02 + 3 * error


def test_half_bridges_from_and_to_a_gaussian():
    # exp(-β f) is N(1, 1/6), and spreads by 1/2 in a unit of time.
    def f(x):
        return 1.5 * (x[:, 0] - 1) ** 2

    first, second, x = HalfBridge(f, 2.0), HalfBridge(f, 2.0, "end"), torch.tensor([[3.0]])
    assert float(first.backward_drift(0.25, x)) == pytest.approx(0.5 * 2 / (1 / 6 + 0.125))
    assert float(second.forward_drift(0.25, x)) == pytest.approx(-0.5 * 2 / (1 / 6 + 0.375))
    assert float(first.forward_drift(0.25, x)) == float(second.backward_drift(0.25, x)) == 0


def two_minima(x):
    return (-1.3 * (-(x + 0.5).square() / 0.005).exp() - (-(x - 1).square() / 2).exp()).sum()


def descended(optimiser, x, steps):
    for _ in range(steps):
        optimiser.zero_grad()
        two_minima(x).backward()
        optimiser.step()
    return x.detach()


def test_entropy_sgd_leaves_a_narrow_deeper_minimum_for_a_wide_one():
    x, y = (torch.full((16,), -0.5, requires_grad=True) for _ in range(2))
    assert two_minima(x) < two_minima(x + 1.5)
    assert (descended(torch.optim.SGD([x], 0.002), x, 300) + 0.5).abs().max() < 0.01
    optimiser = EntropySGD(
        [y], lr=0.002, gamma=1, temperature=0.5, inner_steps=100, rate=0.2, scoping=0.01
    )
    assert abs(descended(optimiser, y, 12_000).median() - 1) < 0.3


def test_its_state_dict_resumes_within_an_inner_loop():
    x = torch.linspace(-1, 1, 5).requires_grad_()
    first = EntropySGD([x], lr=0.01, temperature=0.1, scoping=0.1)
    y = descended(first, x, 13).clone().requires_grad_()
    second = EntropySGD([y])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(descended(first, x, 17), descended(second, y, 17))


@pytest.mark.filterwarnings("ignore:Unreliable")
def test_the_trainer_selects_it_and_resumes_it(train, cli):
    options = [*TINY_PIS, "target=gaussian", "optimizer=entropy_sgd", "optimizer.inner_steps=3"]
    whole = train(*options, steps=20, out="whole")
    train(*options, steps=10, out="parts")
    assert_same_run(whole, train(*options, steps=20, out="parts"))
    (group,) = load_checkpoint(whole.folder.checkpoint)["optimizer_states"][0]["param_groups"]
    assert group["count"] == 20
    assert "different run" in cli("train", *options[:-2], "out=whole")[1]
    assert "takes no optimizer" in cli("train", "model=smc", "optimizer=entropy_sgd")[1]


@pytest.mark.parametrize(("model", "steps"), [("smoothing", 100), ("simulated_annealing", 1500)])
def test_the_global_minimum_of_a_rugged_function_against_a_fine_grid(model, steps, train):
    run = train(model=model, objective=rugged, dim=3, lower=-6, upper=9, steps=steps)
    line = torch.linspace(-6, 9, 300_001).double()[:, None]
    assert run.summary["minimum"] == pytest.approx(3 * float(rugged(line).min()), abs=1e-6)
    assert run.sample(1)[0].tolist() == pytest.approx(
        [float(line[rugged(line).argmin()])] * 3, abs=1e-3
    )


def test_a_deep_well_twelve_widths_away_is_found():
    def f(y):
        return -120 * (-(y[:, 0] - 12).square() / 2).exp()

    y = torch.linspace(-20, 20, 40_001).double()[:, None]
    exact = -((-f(y) - y[:, 0] ** 2 / 2).logsumexp(0) + math.log(1e-3 / math.tau**0.5))
    assert float(local_entropy(f, [0.0], 1.0).value) == pytest.approx(float(exact))


def test_langevin_far_up_the_side_of_a_cold_bowl():
    x = torch.full((1, 20), 3.0).double()
    found = local_entropy(lambda y: y.square().sum(-1) / 2, x, 1.0, 10.0)
    assert abs(found.value - bowl(x, 1, 1, 10)) < 4 * found.value_error < 0.01


def test_annealing_follows_a_subclasses_schedule():
    class Constant(SimulatedAnnealing):
        def schedule(self):
            return torch.full((self.steps,), 0.4)

    # f(z) = z has a median deviation of 1/4, so the chains are exponential with T = 0.1.
    one = torch.ones(1).double()
    search = Constant(Objective(lambda x: x[:, 0], 0 * one, one), steps=400)
    start = torch.linspace(0, 1, 2000).double()[:, None]
    *_, (_, values) = search.iterate(start, torch.Generator().manual_seed(0))
    assert float(values.mean()) == pytest.approx(0.1, abs=0.01)
