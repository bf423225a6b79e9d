import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import driftwork
from driftwork import InputError, exact_transport, sinkhorn, sinkhorn_divergence
from driftwork.numerics.transport.gibbs import Sparse


def clouds(n, m, dim, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    x, y = (torch.randn(size, dim, generator=generator, dtype=dtype) for size in (n, m))
    a, b = (torch.rand(size, generator=generator, dtype=dtype) ** 2 for size in (n, m))
    return x, y.abs() ** 1.5 + 1, a / a.sum(), b / b.sum()


def marginal_error(plan, a, b):
    return float((plan.double().sum(1) - a).abs().sum() + (plan.double().sum(0) - b).abs().sum())


@pytest.mark.parametrize("extra", [False, True])
def test_distant_points_at_a_small_epsilon_in_float32(extra):
    x, y = torch.tensor([0.0, 1, 5][: 2 + extra]), torch.tensor([10.0, 11, -7][: 2 + extra])
    weight = [1, 1, 0] if extra else None
    found = sinkhorn(x, y, weight, weight, epsilon=0.01)
    assert found.converged
    assert found.cost == pytest.approx(50, abs=1e-3)
    expected = torch.diag(torch.tensor([0.5, 0.5, 0][: 2 + extra]))
    torch.testing.assert_close(found.plan(), expected, atol=1e-4, rtol=0)
    assert all(each.isfinite().all() for each in found.potentials)


@given(
    st.integers(1, 40), st.integers(1, 40), st.integers(1, 4), st.floats(-3, 1),
    st.sampled_from([1, 2, 3]), st.sampled_from([0, 1000]),
)  # fmt: skip
def test_the_plan_has_its_marginals_and_the_form_that_makes_it_optimal(n, m, dim, power, p, shift):
    x, y, a, b = clouds(n, m, dim, n + m)
    x, y, epsilon = x + shift, y + shift, 10**power
    found = sinkhorn(x, y, a, b, epsilon=epsilon, cost=p, tolerance=1e-6)
    cost, plan, (f, g) = (x[:, None] - y).norm(dim=-1) ** p / p, found.plan(), found.potentials
    assert found.converged
    assert marginal_error(plan, a, b) <= 1e-6
    gibbs = a[:, None] * b * ((f[:, None] + g - cost) / epsilon).exp()
    torch.testing.assert_close(plan, gibbs, atol=1e-6, rtol=0)
    assert found.cost == pytest.approx(float((plan * cost).sum()), rel=1e-8)
    # The entropy is at most that of either marginal.
    least = exact_transport(x, y, a, b, cost=p).cost
    assert least - 1e-3 <= found.cost <= least + epsilon * np.log(min(n, m)) + 1e-3


@pytest.mark.parametrize(("dim", "epsilon"), [(2, 0.001), (2, 1.0), (30, 0.02)])
def test_sparse_streamed_and_kept_kernels_agree_in_float32(dim, epsilon, monkeypatch):
    x, y, a, b = clouds(700, 900, dim, dtype=torch.float32)
    swept, sweep = [], Sparse.sweep
    monkeypatch.setattr(Sparse, "sweep", lambda *args: swept.append(1) or sweep(*args))
    plans = [sinkhorn(x, y, a, b, epsilon=epsilon, blockwise=way).plan() for way in (False, True)]
    assert bool(swept) == (epsilon < 1)
    monkeypatch.setattr("driftwork.numerics.transport.gibbs._SPARSE_SHARE", 0)
    reference = sinkhorn(x.double(), y.double(), a, b, epsilon=epsilon, tolerance=1e-5).plan()
    for plan in plans:
        assert plan.dtype == torch.float32
        assert marginal_error(plan, a, b) <= 1e-4
        assert (plan - reference).abs().sum() < 5e-3


def test_a_run_that_has_not_converged_says_so():
    x, y, a, b = clouds(50, 60, 2)
    with pytest.warns(RuntimeWarning, match="not converged"):
        found = sinkhorn(x, y, a, b, epsilon=1e-3, iterations=8)
    assert not found.converged
    assert found.marginal_error == pytest.approx(marginal_error(found.plan(), a, b), rel=1e-3)


def test_new_points_are_mapped_as_between_gaussians():
    z = torch.special.ndtri((torch.arange(2000.0).double() + 0.5) / 2000)
    found, new = sinkhorn(z, 3 + 2 * z, epsilon=1.0), torch.tensor([-1.3, 0.1, 0.9]).double()
    cross = (4 + 1 / 4) ** 0.5 - 1 / 2
    torch.testing.assert_close(found.map(new)[:, 0], 3 + cross * new, atol=0.005, rtol=0)
    back = found.map(3 + new, backward=True)[:, 0]
    torch.testing.assert_close(back, cross / 4 * new, atol=0.005, rtol=0)


def test_the_divergence_is_zero_for_equal_sets_and_has_the_right_gradient():
    x, y, a, b = clouds(6, 5, 2)
    assert sinkhorn_divergence(x, x, epsilon=0.1) == 0
    assert sinkhorn_divergence(x[:1], x[:1], epsilon=0.01) == 0
    assert float(sinkhorn_divergence(x, x + 2, epsilon=0.5)) == pytest.approx(4, abs=1e-3)
    for cost in (2, lambda x, y: (x[:, None] - 2 * y).square().sum(-1).log1p()):
        options = {"epsilon": 0.7, "tolerance": 1e-12, "cost": cost}
        given = [each.clone().requires_grad_() for each in (x, y, a + 0.1)]
        assert torch.autograd.gradcheck(
            lambda *z, o=options: sinkhorn_divergence(*z, b, **o), given, fast_mode=True
        )


def test_exact_transport_against_assignment_sorting_and_bures():
    x, y, a, b = clouds(30, 30, 3)
    cost = torch.cdist(x, y).square()
    w2 = float(cost[linear_sum_assignment(cost)].mean().sqrt())
    assert driftwork.wasserstein(x * 1e-6, y * 1e-6) == pytest.approx(w2 * 1e-6)
    # The interpolation is a geodesic, whose action is W2².
    found = exact_transport(x, y, a, b)
    between, mass = found.at(0.3)
    assert driftwork.wasserstein(x, between, a, mass) == pytest.approx(0.3 * found.action**0.5)
    assert found.action == pytest.approx(2 * found.cost)
    flat = [each * torch.tensor([1, 0, 0]) for each in (x, y)]
    line = driftwork.wasserstein(x[:, 0], y[:, 0], a, b)
    assert line == pytest.approx(driftwork.wasserstein(*flat, a, b))

    z = torch.linspace(-2, 2, 401).double()
    moved = driftwork.quantile_map([0.505, 3.0], z, z.exp().flip(0))
    assert moved[:, 0].tolist() == pytest.approx([np.exp(0.505), np.exp(2) + 1], abs=1e-4)
    stretch = torch.tensor([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.1]]).double()
    bures = driftwork.gaussian_map(x, x @ stretch + 1)
    torch.testing.assert_close(bures(y), y @ stretch + 1)
    assert bures.distance == pytest.approx(driftwork.wasserstein(x, x @ stretch + 1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": [[0.0, np.nan]]}, "NaN"),
        ({"y": np.zeros((3, 5))}, r"shape \(n, 2\)"),
        ({"a": [1, -1, 1]}, "never negative"),
        ({"epsilon": 0}, "above zero"),
        ({"cost": lambda x, y: (x - y).sum(-1)}, r"to \(n, m\)"),
    ],
)
def test_bad_input(change, cause):
    with pytest.raises(InputError, match=cause):
        sinkhorn(**{"x": np.eye(3, 2), "y": np.ones((3, 2)), "epsilon": 1} | change)


def test_huge_costs_and_outliers_leave_the_rest_as_it_is():
    x, y, *_ = clouds(40, 40, 2)
    plain, soft = exact_transport(x, y).cost, sinkhorn(x, y, epsilon=0.05).cost
    worst = torch.cdist(x, y).max() * 0.95
    for penalty in (1e15, 1e30):

        def cost(x, y, penalty=penalty):
            return torch.cdist(x, y).square() / 2 + penalty * (torch.cdist(x, y) > worst).double()

        assert exact_transport(x, y, cost=cost).cost == pytest.approx(plain)
        found = sinkhorn(x, y, cost=cost, epsilon=0.05)
        assert (found.cost, float(found.plan().sum())) == pytest.approx((soft, 1), rel=1e-3)
    x, y = (torch.cat([each, each.new_tensor([[1e6, 0]])]).float() for each in (x, y))
    assert exact_transport(x, y).cost == pytest.approx(plain * 40 / 41, rel=1e-5)
    assert sinkhorn(x, y, epsilon=0.05).cost == pytest.approx(soft * 40 / 41, rel=1e-3)
    inner = float(sinkhorn_divergence(x[:-1], y[:-1], epsilon=0.05))
    assert float(sinkhorn_divergence(x, y, epsilon=0.05)) == pytest.approx(
        inner * 40 / 41, rel=0.01
    )
    mean = float(torch.cdist(x[:-1], y[:-1]).square().mean() / 2)
    assert sinkhorn(x[:-1], y[:-1], epsilon=1e9).value == pytest.approx(mean, rel=1e-4)


def test_the_gaussian_map_keeps_a_narrow_column_beside_a_wide_one():
    x = clouds(50, 1, 2)[0] * torch.tensor([1e5, 1])
    y = x * torch.tensor([1, 3])
    torch.testing.assert_close(driftwork.gaussian_map(x, y)(x), y, atol=1e-3, rtol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "ties", "outlier", "weightless", "no guess"])
def test_the_simplex_on_few_pairs_finds_the_cost_of_that_on_all(kind, generator, monkeypatch):
    from driftwork.numerics.transport import exact, simplex

    x, y = (torch.randn(n, 3, generator=generator, dtype=torch.float64) for n in (150, 220))
    a, b = (torch.rand(len(each), generator=generator, dtype=torch.float64) for each in (x, y))
    x, y = (x.round(), y.round()) if kind == "ties" else (x, y.exp())
    x[0] += 1e6 * (kind == "outlier")
    a[::3] *= kind != "weightless"
    b[-5:] *= kind != "weightless"
    whole = exact.exact_transport(x, y, a, b)
    monkeypatch.setattr(exact, "_FEW_PAIRS", 0)
    if kind == "no guess":
        monkeypatch.setattr(simplex.least, "__defaults__", (0,))
    if kind == "plain":
        monkeypatch.delattr(simplex, "_dense")
    pruned = exact.exact_transport(x, y, a, b)
    assert pruned.converged and pruned.cost == pytest.approx(whole.cost, rel=1e-10)
    torch.testing.assert_close(pruned.plan().sum(1), a / a.sum())
    torch.testing.assert_close(pruned.plan().sum(0), b / b.sum())
