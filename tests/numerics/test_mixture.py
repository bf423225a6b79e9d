import numpy as np
import torch
from cases import same_mean
from scipy import stats

from driftwork.numerics.covariance import refine_scale
from driftwork.numerics.mixture import TAIL, Mixture

MIXTURE = Mixture(
    torch.tensor([0.25, 0.75]).double().log(),
    torch.tensor([[2.0, -1.0], [-3.0, 0.5]]).double(),
    torch.tensor([[[1.5, 0], [2.0, 1.0]], [[0.3, 0], [0.1, 0.5]]]).double(),
)


def test_density_matches_scipy_and_score_matches_autograd(generator):
    x = (4 * torch.randn(50, 2, generator=generator)).double().requires_grad_()
    expected = 0
    for share, mean, scale in zip(
        [0.25, 0.75], MIXTURE.mean.numpy(), MIXTURE.scale.numpy(), strict=True
    ):
        core = stats.multivariate_normal(mean, scale @ scale.T).pdf(x.detach())
        tail = stats.multivariate_t(mean, scale @ scale.T, df=1).pdf(x.detach())
        expected += share * ((1 - TAIL) * core + TAIL * tail)
    value, score = MIXTURE.with_score(x.detach())
    assert np.allclose(value, np.log(expected))
    torch.testing.assert_close(score, torch.autograd.grad(MIXTURE.log_density(x).sum(), x)[0])


def test_draws_follow_the_density_far_into_the_tails(generator):
    x = MIXTURE.sample(400_000, MIXTURE.mean, generator)
    for half_width in (2.0, 30.0):
        inside = (x.abs() < half_width).all(-1)
        same_mean(inside / MIXTURE.log_density(x).exp(), 4 * half_width**2)


def test_refining_reaches_a_badly_conditioned_covariance(generator):
    rotation = torch.linalg.qr(torch.randn(20, 20, generator=generator).double()).Q
    truth, scale = rotation * torch.logspace(-3, 3, 20).double(), torch.eye(20).double()
    for _ in range(8):
        x = torch.randn(400, 20, generator=generator).double() @ truth.T
        scale = refine_scale(scale, x, torch.full((400,), 1 / 400))
    ratios = torch.linalg.svdvals(torch.linalg.solve(scale, truth))
    assert 0.7 < ratios.min() < ratios.max() < 1.4


def test_refining_from_fewer_points_than_dimensions_keeps_full_rank(generator):
    x = torch.randn(30, 100, generator=generator)
    ratios = torch.linalg.svdvals(refine_scale(torch.eye(100), x, torch.full((30,), 1 / 30)))
    assert 0.6 < ratios.min() < ratios.max() < 1.6
