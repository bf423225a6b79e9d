import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driftwork.numerics import weights

log_weights = st.lists(st.floats(-30, 30) | st.just(-math.inf), min_size=1, max_size=40).map(
    lambda values: torch.tensor([*values, 0.0], dtype=torch.float64)
)


@given(log_weights, st.floats(-1e4, 1e4))
def test_estimates_match_plain_arithmetic_at_any_offset(log_weight, offset):
    w = log_weight.exp().numpy()
    estimate = weights.evidence(log_weight + offset)
    assert estimate.log_z == pytest.approx(math.log(w.mean()) + offset, abs=1e-8)
    assert estimate.stderr == pytest.approx(w.std(ddof=1) / w.mean() / len(w) ** 0.5, abs=1e-8)
    assert weights.ess(log_weight + offset) == pytest.approx(w.sum() ** 2 / len(w) / (w**2).sum())


@given(log_weights, st.integers(1, 200), st.integers(0, 99))
def test_resampling_gives_each_point_its_due(log_weight, n, seed):
    chosen = weights.resample(log_weight, n, torch.Generator().manual_seed(seed))
    counts = chosen.bincount(minlength=len(log_weight))
    assert ((counts - n * log_weight.softmax(0)).abs() < 1 + 1e-9).all()
    assert log_weight[chosen].isfinite().all()


@pytest.mark.parametrize("size", [1.0, 1e4, 1e25])
def test_the_next_increment_keeps_the_wanted_ess(size, generator):
    log_ratio = 3 * size * torch.randn(4000, generator=generator, dtype=torch.float64)
    change = weights.next_increment(torch.cat([log_ratio, -torch.inf * log_ratio.abs()]), 1.0, 0.7)
    assert 0.7 <= weights.ess(change * log_ratio) < 0.73


def test_weighted_summaries_match_numpy(generator):
    x, log_weight = torch.randn(300, 3, generator=generator), torch.randn(300, generator=generator)
    w = log_weight.exp().numpy()
    assert np.allclose(weights.weighted_mean(x, log_weight), np.average(x.numpy(), 0, w), atol=1e-6)


def test_no_weight_at_all_is_not_a_perfect_estimate():
    nothing = torch.full((5,), -torch.inf)
    assert (weights.ess(nothing), weights.evidence(nothing).stderr) == (0, math.inf)
