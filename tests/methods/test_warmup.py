import math

import pytest
import torch

from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.methods.sampling.warmup.modes import find_modes
from driftwork.problems.densities.gaussians import GaussianMixture
from driftwork.problems.densities.python import PythonDensity


def test_climbing_solves_rosenbrock_from_many_starts(generator):
    target = Target(
        lambda x: -100 * (x[:, 1] - x[:, 0] ** 2) ** 2 - (1 - x[:, 0]) ** 2, 2, dtype=torch.float64
    )
    peaks, _ = climb(target, torch.randn(50, 2, generator=generator), torch.eye(2))
    assert ((peaks - 1).abs().amax(-1) < 0.02).double().mean() > 0.9


def test_modes_come_with_their_mass(generator):
    density = GaussianMixture(means=[[9, 0], [-9, 3], [0, -20]], std=[0.5, 2, 1], weights=[1, 3, 6])
    starts = 10 * torch.randn(200, 2, generator=generator)
    modes, complete = find_modes(
        density.target(dtype=torch.float64), starts, torch.eye(2), generator
    )
    assert complete
    assert sorted(math.exp(mode.log_mass) for mode in modes) == pytest.approx(
        [0.1, 0.3, 0.6], abs=1e-3
    )


@pytest.mark.parametrize(("centre", "std"), [(3.0, 1e-4), (-700.0, 1.0), (5e4, 1e4)])
def test_location_and_scale_need_no_hint(centre, std, generator):
    target = Target(lambda x: -((x - centre) / std).square().sum(-1) / 2, 3, dtype=torch.float64)
    found = warm_up(target, generator)
    assert found.evidence.log_z == pytest.approx(3 * math.log(std * math.tau**0.5), abs=0.02)
    assert not found.warnings


def test_narrow_modes_among_wide_ones(generator):
    means = 9 * torch.randn(16, 7, generator=generator)
    density = GaussianMixture(means=means.tolist(), std=torch.linspace(0.5, 1.5, 16).tolist())
    found = warm_up(density.target(), generator)
    assert (len(found.reference.mean), found.warnings) == (16, [])
    assert found.evidence.log_z == pytest.approx(0, abs=0.02)


def test_an_improper_density_is_doubted(generator):
    target = Target(lambda x: -(x[:, 0] - x[:, 1]).square(), 2, dtype=torch.float64)
    assert "improper" in warm_up(target, generator).warnings[0]


def normal(x, mean, std):
    z = (x - x.new_tensor(mean)) / std
    return -z.square().sum(-1) / 2 - x.shape[1] * math.log(std * math.tau**0.5)


def flat_top(x):
    return (0 * x[:, 0] - 2 * math.log(0.04)).where((x - 1.2).abs().amax(-1) < 0.02, -math.inf)


# Each is the dimension, two normalised densities, and any bounds.
SPIKES = {
    "line": (1, lambda x: normal(x, 0, 1), lambda x: normal(x, -0.7, 3e-5), {}),
    "beside the peak": (2, lambda x: normal(x, 0, 1), lambda x: normal(x, [0.3, -0.4], 2e-3), {}),
    "on the peak": (2, lambda x: normal(x, 0, 1), lambda x: normal(x, 0, 2e-3), {}),
    "scaled": (2, lambda x: normal(x, 300, 50), lambda x: normal(x, [180, 370], 0.1), {}),
    "space": (3, lambda x: normal(x, 0, 1), lambda x: normal(x, [1, -1, 1.2], 0.02), {}),
    "flat top": (2, lambda x: normal(x, 0, 1), flat_top, {}),
    "box": (
        2, lambda x: 0 * x[:, 0], lambda x: normal(x, [0.31, 0.77], 1e-3), {"lower": 0, "upper": 1}
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SPIKES)
def test_in_few_dimensions_a_spike_with_half_of_the_mass_is_found(name, generator):
    dim, wide, spike, bounds = SPIKES[name]
    density = PythonDensity(dim=dim, log_density=lambda x: wide(x).logaddexp(spike(x)), **bounds)
    found = warm_up(density.target(), generator)
    assert found.evidence.log_z == pytest.approx(math.log(2), abs=0.05)


@pytest.mark.parametrize("model", ["smc", "distill"])
def test_samplers_weigh_a_spike_rightly(model, train):
    def spiked(x):
        return normal(x, 0, 1).logaddexp(normal(x, [-1.7, 0.9], 2e-3))

    summary = train(model=model, target=spiked, dim=2).summary
    assert summary["log_z"] == pytest.approx(math.log(2), abs=0.02)
    assert summary["reliable"]
