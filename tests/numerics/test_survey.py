import math

import pytest
import torch

from driftwork.core.target import Target
from driftwork.numerics.climb import climb
from driftwork.numerics.modes import find_modes
from driftwork.numerics.survey import survey
from driftwork.problems.densities.gaussians import GaussianMixture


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
    found = survey(target, generator)
    assert found.evidence.log_z == pytest.approx(3 * math.log(std * math.tau**0.5), abs=0.02)
    assert not found.doubts


def test_narrow_modes_among_wide_ones(generator):
    means = 9 * torch.randn(16, 7, generator=generator)
    density = GaussianMixture(means=means.tolist(), std=torch.linspace(0.5, 1.5, 16).tolist())
    found = survey(density.target(), generator)
    assert (len(found.reference.mean), found.doubts) == (16, [])
    assert found.evidence.log_z == pytest.approx(0, abs=0.02)


def test_an_improper_density_is_doubted(generator):
    target = Target(lambda x: -(x[:, 0] - x[:, 1]).square(), 2, dtype=torch.float64)
    assert "improper" in survey(target, generator).doubts[0]
