"""The diagnostics against ArviZ, and the free energies against pymbar."""

import arviz
import numpy as np
import pytest
import torch
from pymbar import other_estimators, timeseries
from scipy import stats
from scipy.signal import lfilter

from driftwork import bulk_ess, free_energy, pareto_k, r_hat, tail_ess

LAWS = {
    "skewed": stats.lognorm(2),
    "heavy-tailed": stats.cauchy(),
    "tied": stats.poisson(3),
}


def chains(law, memory, shape, seed=0):
    """Draws of `law`, whose normal scores are autoregressive along the last axis."""
    noise = np.random.default_rng(seed).normal(size=(*shape[:-1], shape[-1] + 500))
    scores = lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[..., 500:]
    return law.ppf(stats.norm.cdf(scores))


@pytest.mark.parametrize("length", [30, 101, 1000])
@pytest.mark.parametrize("memory", [0, 0.9, 0.995, -0.6])
@pytest.mark.parametrize("law", LAWS)
def test_r_hat_and_ess_are_those_of_arviz(law, memory, length):
    x = chains(LAWS[law], memory, (3, 4, length))
    x[1, 0] += 1
    x[2, 0] *= 3
    draws = torch.from_numpy(x.T)
    for ours, theirs in [
        (r_hat, arviz.rhat),
        (bulk_ess, arviz.ess),
        (tail_ess, lambda each: arviz.ess(each, method="tail")),
    ]:
        assert ours(draws).tolist() == pytest.approx([*map(theirs, x)], rel=1e-6), ours.__name__


@pytest.mark.parametrize("n", [100, 4000])
def test_pareto_k_is_that_of_arviz(n):
    random = np.random.default_rng(n)
    for log_weight in [
        3 * random.normal(size=n),
        random.gamma(2, 0.7, n),
        -random.exponential(size=n),
        random.normal(size=n).round(1),
        np.where(random.random(n) < 0.9, -np.inf, random.normal(size=n)),
    ]:
        theirs = float(arviz.psislw(log_weight.copy())[1])
        assert pareto_k(torch.from_numpy(log_weight)) == pytest.approx(theirs, abs=1e-9)


def gamma_work(ratio, memory, n, m):
    """The work of stiffening a trap in six dimensions at once. ΔF = 3 log `ratio`."""
    forward = chains(stats.gamma(3, scale=ratio - 1), memory, (n,), seed=1)
    return forward, -chains(stats.gamma(3, scale=1 - 1 / ratio), memory, (m,), seed=2)


@pytest.mark.parametrize(("ratio", "n", "m"), [(2, 6000, 1000), (5, 1000, 8000), (20, 4000, 4000)])
def test_bennett_and_jarzynski_are_those_of_pymbar(ratio, n, m):
    forward, reverse = gamma_work(ratio, 0, n, m)
    for ours, theirs in [
        (free_energy(forward, reverse), other_estimators.bar(forward, reverse)),
        (free_energy(forward), other_estimators.exp(forward)),
    ]:
        assert ours.delta_f_kt == pytest.approx(theirs["Delta_f"], abs=1e-7)
        # Ours also measures the autocorrelation, which by chance is a little above zero.
        assert 0.999 < ours.stderr_kt / theirs["dDelta_f"] < 1.1


@pytest.mark.parametrize("memory", [0.7, 0.95])
def test_the_error_for_correlated_work_is_pymbars_with_its_statistical_inefficiency(memory):
    forward, reverse = gamma_work(3, memory, 40_000, 25_000)
    ours, theirs = free_energy(forward, reverse), other_estimators.bar(forward, reverse)
    inefficiency = np.mean([*map(timeseries.statistical_inefficiency, (forward, reverse))])
    assert ours.delta_f_kt == pytest.approx(theirs["Delta_f"], abs=1e-7)
    assert ours.stderr_kt == pytest.approx(theirs["dDelta_f"] * inefficiency**0.5, rel=0.15)
    assert abs(ours.delta_f_kt - 3 * np.log(3)) < 4 * ours.stderr_kt
