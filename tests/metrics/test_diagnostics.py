import math

import numpy as np
import pytest
import torch

from driftwork.core.results import Evidence
from driftwork.metrics.chains import bulk_ess, r_hat, tail_ess
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.metrics.evidence import disagreement, pareto_k, weight_warnings
from driftwork.metrics.groups import worst_mismatch


@pytest.mark.parametrize("law", ["standard_normal", "standard_cauchy", "lognormal", "poisson"])
def test_groups_of_one_law_do_not_differ_by_chance(law):
    for seed in range(20):
        random = np.random.RandomState(seed)
        drawn, real = (getattr(random, law)(size=(n, 6)) for n in (2000, 400))
        drawn[:, 0], real[:, 0] = 0.1, 0.1
        groups = [(str(k), np.arange(2000) % 10 == k, np.arange(400) % 10 == k) for k in range(10)]
        assert worst_mismatch(drawn, real, groups) is None


@pytest.mark.parametrize(("ratio", "shift"), [(1.7, 0), (0.5, 0), (1, 0.7)])
def test_a_group_with_the_wrong_spread_or_centre_is_named(ratio, shift):
    drawn, real = np.random.RandomState(0).randn(2, 1500, 3)
    masks = [np.arange(1500) % 3 == k for k in range(3)]
    drawn[masks[1], 2] = drawn[masks[1], 2] * ratio + shift
    found = worst_mismatch(drawn, real, zip("abc", masks, masks, strict=True))
    assert (found.group, found.column) == ("b", 2)
    assert (found.ratio, found.shift) == pytest.approx((ratio, shift), abs=0.2)


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_pareto_k_recovers_the_tail(k, generator):
    log_weight = -k * torch.rand(200_000, generator=generator, dtype=torch.float64).log()
    assert pareto_k(log_weight) == pytest.approx(k, abs=4 * (1 + k) / math.sqrt(1340))
    assert any("heavy tail" in each for each in weight_warnings(log_weight)) == (k > 0.7)


def test_one_weight_that_dwarfs_the_rest_is_doubted(generator):
    log_weight = 0.3 * torch.randn(10_000, generator=generator)
    assert not weight_warnings(log_weight)
    log_weight[7] = 15
    assert "largest weight holds 100%" in weight_warnings(log_weight)[0]


def test_disagreement_goes_by_the_error_bars():
    assert not disagreement(Evidence(0.0, 0.1), Evidence(0.3, 0.1), "x")
    assert disagreement(Evidence(0.0, 0.01), Evidence(0.3, 0.01), "x")


def autoregressive(correlation, generator):
    x = torch.randn(2000, 16, 2, generator=generator)
    for t in range(1, len(x)):
        x[t] = correlation * x[t - 1] + math.sqrt(1 - correlation**2) * x[t]
    return x


@pytest.mark.parametrize("correlation", [0.0, 0.8, -0.3])
def test_ess_of_an_autoregressive_chain(correlation, generator):
    x = autoregressive(correlation, generator)
    expected = 32_000 * (1 - correlation) / (1 + correlation)
    assert bulk_ess(x.exp()).tolist() == pytest.approx([expected] * 2, rel=0.12)
    assert (r_hat(x) < 1.01).all()
    if not correlation:
        assert tail_ess(x).tolist() == pytest.approx([expected] * 2, rel=0.12)


def test_r_hat_sees_a_shifted_chain_and_a_wide_one(generator):
    x = autoregressive(0.0, generator)
    x[:, 0, 0] += 2
    x[:, 0, 1] *= 4
    assert (r_hat(x) > 1.03).all()


def test_sliced_distance_of_a_shift(generator):
    x = torch.randn(500, 4, generator=generator)
    assert sliced_wasserstein(x, x + 3, generator, slices=4000) == pytest.approx(3, rel=0.05)
