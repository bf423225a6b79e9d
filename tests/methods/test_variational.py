import math

import pytest
import torch

from driftwork.core.random import stream
from driftwork.core.target import Target
from driftwork.methods.variational.gaussian import GaussianVI, descend
from driftwork.methods.variational.kernel import SVGD, SmoothedFlow
from driftwork.numerics.mixture import Mixture


def assessed(kind, log_density, dim, **options):
    method = kind(Target(log_density, dim, dtype=torch.float64), **options)
    method.prepare(stream(0))
    return method, method.assess(4000, stream(1))


@pytest.mark.parametrize("diagonal", [False, True])
def test_from_a_standard_normal_to_a_gaussian_with_condition_1e8(diagonal, generator):
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator).double()).Q
    whiten = (torch.eye(8).double() if diagonal else turn) / torch.logspace(-2, 2, 8).double()
    target = Target(lambda x: -((x - 3) @ whiten).square().sum(-1) / 2, 8, dtype=torch.float64)
    start = Mixture.diagonal(torch.zeros(8), torch.ones(8))
    if diagonal:
        start = Mixture.diagonal(torch.zeros(8), 2 / whiten.diagonal())
    for q, *_ in descend(target, start, 300, 32, diagonal, generator):
        assert q.scale[0].diagonal().min() > 0
    whitened = q.scale[0].T @ whiten
    torch.testing.assert_close(whitened.T @ whitened, torch.eye(8).double(), atol=1e-4, rtol=0)
    assert ((q.mean - 3) @ whiten).norm() < 1e-4


def test_the_best_gaussians_are_known_for_a_skewed_and_for_a_correlated_target():
    # For exp(3x - eˣ) the variance is 1/3, and the mean log 3 - 1/6.
    method, found = assessed(GaussianVI, lambda x: (3 * x - x.exp()).sum(-1), 2)
    assert method.found.q.mean[0].tolist() == pytest.approx([0.932] * 2, abs=0.02)
    assert method.found.q.scale[0].square().sum(1).tolist() == pytest.approx([1 / 3] * 2, abs=0.02)
    assert found.figures["converged"]

    def tilted(x):
        return -(2 * x[:, 0] ** 2 + 3 * x[:, 0] * x[:, 1] + 4 * x[:, 1] ** 2)

    method, _ = assessed(GaussianVI, tilted, 2, covariance="diagonal")
    expected = torch.tensor([4.0, 8.0]).double().rsqrt().diag()
    torch.testing.assert_close(method.found.q.scale[0], expected, atol=1e-3, rtol=0)


def two_modes(x):
    return torch.logaddexp(-(x - 4).square().sum(-1) / 2, -2 * (x + 3).square().sum(-1))


def test_a_mixture_finds_the_weights_and_one_gaussian_owns_up():
    method, found = assessed(GaussianVI, two_modes, 2, components=2)
    assert method.found.q.log_weight.exp().tolist() == pytest.approx([0.8, 0.2], abs=0.005)
    assert found.reliable
    assert not assessed(GaussianVI, two_modes, 2)[1].reliable


def test_kernel_flows_come_to_rest_where_theory_says():
    def gumbel(x):
        return (x - x.exp()).sum(-1)

    x = assessed(SVGD, gumbel, 1)[1].draws.x
    assert [float(x.mean()), float(x.var())] == pytest.approx([-0.5772, 1.645], rel=0.08)
    # The smoothed flow falls short by the variance of its kernel, which is h / 2.
    found = assessed(SmoothedFlow, lambda x: -x.square().sum(-1) / 2, 1, bandwidth=0.6)[1]
    assert float(found.draws.x.var()) == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("kind", [SVGD, SmoothedFlow])
@pytest.mark.parametrize(
    ("log_density", "dim", "std"),
    [
        (lambda x: -x.square().sum(-1) / 8, 20, 2.0),
        (lambda x: (x - x.exp()).sum(-1), 5, math.pi / 6**0.5),
    ],
    ids=["normal", "gumbel"],
)
def test_kernel_flows_keep_the_spread_in_several_dimensions(kind, log_density, dim, std):
    found = assessed(kind, log_density, dim)[1]
    assert found.draws.x.std(0).tolist() == pytest.approx([std] * dim, rel=0.04)
    assert found.reliable


def test_a_tenth_of_the_spread_gone_is_doubted_overall_and_within_modes():
    found = assessed(SVGD, lambda x: -x.square().sum(-1) / 2, 5, bandwidth=1.4)[1]
    assert float(found.draws.x.std(0).mean()) == pytest.approx(0.9, abs=0.02)
    assert "of the variance" in found.doubts[-1]

    def apart(x):
        return -(x.abs() - 20).square().sum(-1) / 2

    found = assessed(SmoothedFlow, apart, 1, bandwidth=0.002, lr=0.01)[1]
    assert found.figures["variance_ratio"] == pytest.approx(1, abs=0.02)
    assert float(found.draws.x.abs().std()) < 0.9
    assert "of the variance" in found.doubts[-1]
