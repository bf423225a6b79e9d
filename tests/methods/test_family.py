"""The samplers that are kept for comparison, on a skewed and correlated density."""

import copy
import functools
import math
from dataclasses import replace

import pytest
import torch
from cases import SKEWED_LOG_Z, SKEWED_MEAN, assert_identical, fit, same_mean, skewed_target

from driftwork.core.random import stream
from driftwork.methods.sampling.adjoint_sampling import AdjointSampling
from driftwork.methods.sampling.cmcd import CMCD
from driftwork.methods.sampling.dds import DDS, DIS
from driftwork.methods.sampling.fab import FAB
from driftwork.methods.sampling.off_policy import OffPolicyLogVariance
from driftwork.methods.sampling.trust_region import TrustRegion, trusted_power
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.numerics.mixture import Mixture

SMALL = {"paths": 64, "time_steps": 12, "width": 16, "lr": 0.01}
FAMILY = {
    "dds": functools.partial(DDS, **SMALL),
    "dds by kl": functools.partial(DDS, loss="kl", replay=0.0, **SMALL),
    "dis": functools.partial(DIS, **SMALL),
    "cmcd": functools.partial(CMCD, pieces=2, **SMALL),
    "off_policy": functools.partial(OffPolicyLogVariance, **SMALL),
    "trust_region": functools.partial(TrustRegion, buffer=1024, stage_steps=15, **SMALL),
    "adjoint_sampling": functools.partial(AdjointSampling, **SMALL),
    "fab": functools.partial(FAB, transforms=1, width=16, levels=2, lr=0.01),
}


@functools.cache
def misplaced():
    """A warm-up whose Gaussian is off centre, so that each method has something to learn."""
    found = warm_up(skewed_target(), stream(0))
    mean, scale = found.reference.moments()
    reference = Mixture(mean.new_zeros(1), (mean + 0.8 * scale.sum(-1))[None], scale[None])
    return replace(found, reference=reference)


@pytest.mark.parametrize("name", FAMILY)
def test_training_narrows_the_bounds_and_the_weights_are_exact(name, generator):
    gaps = []
    for steps in (0, 75):
        torch.manual_seed(0)
        model = fit(FAMILY[name](skewed_target(), warm_start=misplaced()), steps, generator)
        draws = model.draw(6000, generator)
        upper = model.reverse_log_weight(misplaced().x, generator).mean()
        assert draws.log_weight.mean() < SKEWED_LOG_Z < upper
        gaps.append(upper - draws.log_weight.mean())
    assert gaps[1] < 0.6 * gaps[0]
    weight = (draws.log_weight[:, None] - SKEWED_LOG_Z).exp()
    assert weight.std() < 2
    same_mean(weight, 1.0)
    same_mean(weight * (draws.x - SKEWED_MEAN), 0.0)
    # Paths drawn backwards have the reciprocal weights, on average.
    same_mean(
        (SKEWED_LOG_Z - model.reverse_log_weight(misplaced().x, generator))
        .exp()
        .clamp_max(50)[::8, None],
        1.0,
    )

    # All that the next step needs is in the state dict.
    other = FAMILY[name](skewed_target())
    other.load_state_dict(copy.deepcopy(model.state_dict()))
    for each in (model, other):
        each.after_step(600)
    assert_identical(*(each.loss(stream(1)) for each in (model, other)))


def test_the_trusted_power_of_gaussian_log_weights(generator):
    log_weight = 3 * torch.randn(200_000, generator=generator)
    # KL = (β σ)² / 2.
    assert trusted_power(log_weight, 0.1) == pytest.approx(math.sqrt(0.2) / 3, rel=0.01)
    assert trusted_power(log_weight / 100, 0.1) == 1
