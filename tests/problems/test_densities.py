import math

import numpy as np
import pytest
import torch
from cases import close_to, same_mean
from scipy import integrate, special, stats

from driftwork.core.target import Target
from driftwork.problems.densities.funnel import Funnel
from driftwork.problems.densities.gaussians import GMM25, GMM40, Gaussian, GaussianMixture
from driftwork.problems.densities.logistic import Logistic
from driftwork.problems.densities.wells import EvenWells, ManyWell

PLANAR = [
    lambda: Gaussian(dim=2, mean=[1.0, -2.0], std=[0.5, 3.0], correlation=-0.6),
    lambda: GaussianMixture(means=[[-4, 1], [3, 2]], std=[1, 0.4], weights=[1, 3]),
    GMM25,
    GMM40,
    lambda: Funnel(dim=2, variance=0.5),
    lambda: ManyWell(dim=2),
    lambda: EvenWells(dim=2),
]


@pytest.mark.parametrize("make", PLANAR)
def test_log_z_and_exact_draws_match_quadrature(make, generator):
    density = make()
    line = torch.arange(-48, 48, 0.08, dtype=torch.float64)
    grid = torch.cartesian_prod(line, line)
    log_mass = density.target(dtype=torch.float64)(grid) + 2 * math.log(0.08)
    assert float(log_mass.logsumexp(0)) == pytest.approx(density.log_z, abs=1e-3)
    x = density.sample(50_000, generator)
    for moment in (lambda x: x, torch.square, lambda x: x.prod(-1)):
        same_mean(moment(x), log_mass.softmax(0) @ moment(grid))


def test_reference_values(generator):
    assert ManyWell().log_z == pytest.approx(164.6957, abs=1e-4)
    assert EvenWells().log_z == pytest.approx(-0.5411, abs=1e-4)
    same_mean(ManyWell().sample(20_000, generator)[:, 0::2].flatten() > 0, 0.8443)
    torch.manual_seed(0)
    torch.testing.assert_close(GMM40(dim=50).means.float(), 80 * (torch.rand(40, 50) - 0.5))


def test_the_funnel_matches_scipy(generator):
    x = Funnel().sample(20, generator).double()
    expected = stats.norm(0, 3).logpdf(x[:, 0]) + stats.norm(0, (x[:, :1] / 2).exp()).logpdf(
        x[:, 1:]
    ).sum(-1)
    assert np.allclose(Funnel()(x), expected)


@pytest.mark.parametrize("make", [ManyWell, lambda: Logistic(prior_std=2.0)])
def test_written_scores_match_autograd(make, generator):
    density = make()
    target = density.target(dtype=torch.float64)
    x = torch.randn(10, density.dim, generator=generator).double()
    by_autograd = Target(density, density.dim, dtype=torch.float64)
    torch.testing.assert_close(target.with_score(x), by_autograd.with_score(x))


def test_logistic_evidence_matches_quadrature(tmp_path, train):
    dose, cured = np.array([1.0, 2, 2, 4, 7, 9, 12]), np.array([0, 0, 1, 0, 1, 1, 1])
    rows = [f"{d},{c}" for d, c in zip(dose, cured, strict=True)]
    (tmp_path / "trial.csv").write_text("\n".join(["dose,cured", *rows]))
    scored = (dose - dose.mean()) / dose.std()

    def joint(slope, intercept):
        chance = special.expit(intercept + slope * scored)
        prior = math.exp(-(slope**2 + intercept**2) / 2) / math.tau
        return np.where(cured, chance, 1 - chance).prod() * prior

    z = integrate.dblquad(joint, -8, 8, -8, 8)[0]
    run = train(model="smc", target="logistic", path="trial.csv", label="cured")
    close_to(run.summary, math.log(z), 0.01)
    slope = integrate.dblquad(lambda b, a: b * joint(b, a), -8, 8, -8, 8)[0] / z
    same_mean(run.sample(2000, seed=0)[:, 1], slope)
    assert run.names == ["intercept", "dose"]


def test_breast_cancer_evidence(train):
    close_to(train(model="smc", particles=4096).summary, -55.226, 0.03)
