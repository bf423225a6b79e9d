"""Interpolants and solvers, against the closed forms of a Gaussian mixture."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from driftwork.methods.generative.denoising import denoise
from driftwork.methods.generative.pairing import pair
from driftwork.numerics import interpolants, ode
from driftwork.numerics.gaussians import Gaussians
from driftwork.numerics.interpolants import QUARTER

PATHS = [
    interpolants.Linear(),
    interpolants.Trigonometric(),
    interpolants.Noisy(),
    interpolants.VariancePreserving(),
    interpolants.VarianceExploding(),
]
WEIGHT = torch.tensor([0.3, 0.7]).double()
MEAN = torch.tensor([[-1.5, 0.5], [1.0, -0.2]]).double()
COVARIANCE = torch.tensor([[[0.3, 0.2], [0.2, 0.5]], [[0.6, -0.3], [-0.3, 0.4]]]).double()


def gaussians(weight=WEIGHT, mean=MEAN, covariance=COVARIANCE):
    variance, vectors = torch.linalg.eigh(covariance)
    axes = vectors.mT.contiguous()
    return Gaussians(weight.log()[:, None], axes @ mean[..., None], variance[..., None], axes)


def marginal(alpha, sigma):
    noised = distributions.MultivariateNormal(
        alpha * MEAN, alpha**2 * COVARIANCE + sigma**2 * torch.eye(2)
    )
    return distributions.MixtureSameFamily(distributions.Categorical(WEIGHT), noised)


def grid(steps):
    return torch.linspace(0, QUARTER, steps + 1, dtype=torch.float64)


@pytest.fixture
def noise(generator):
    return torch.randn(64, 2, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: type(path).__name__)
@given(st.floats(0.05, 0.8))
def test_score_and_velocity_are_those_of_the_noised_mixture(path, time):
    t = torch.tensor(time, dtype=torch.float64, requires_grad=True)
    x = torch.tensor([[0.4, -0.7]], dtype=torch.float64, requires_grad=True)
    score, change = torch.autograd.grad(marginal(*path.levels(t)).log_prob(x), [x, t])
    torch.testing.assert_close(path.score(gaussians().field, t, x), score)
    # The velocity conserves mass: ∂ log p/∂t + v · ∇ log p + ∇ · v = 0.
    velocity = path.velocity(gaussians().field, t, x)
    jacobian = torch.autograd.functional.jacobian(
        lambda y: path.velocity(gaussians().field, t, y), x
    )
    assert abs(change + (velocity * score).sum() + jacobian.squeeze().trace()) < 1e-5


@pytest.mark.parametrize("path", PATHS, ids=lambda path: type(path).__name__)
def test_the_mean_of_the_regression_target_is_the_field(path, generator):
    n, t = 200_000, torch.tensor(0.45, dtype=torch.float64)
    start, spare = torch.randn(2, n, 2, generator=generator, dtype=torch.float64)
    end = gaussians().transform(torch.randn(n, 3, generator=generator, dtype=torch.float64))
    example = path.example(t, start, end, spare)
    residual = example.v - gaussians().field(example.angle, example.u)
    for probe in (1, example.u, example.u.flip(1).sin()):
        product = residual * probe
        assert (product.mean(0).abs() < 4 * product.std(0) / n**0.5).all()
    for end_point in (0.0, 1.0):
        assert path.velocity(gaussians().field, t * 0 + end_point, start[:9]).isfinite().all()


@pytest.mark.parametrize("straight", [False, True])
@pytest.mark.parametrize(
    ("solver", "order"), [("euler", 1), ("ddim", 1), ("midpoint", 2), ("multistep", 2), ("rk4", 4)]
)
def test_each_solver_has_its_order(solver, order, straight, noise, generator):
    field = gaussians().field
    exact = ode.solve(field, noise, grid(1), "dopri5", 1e-12)[-1]
    coarse, fine = (
        (denoise(field, noise, grid(steps), solver, generator, straight)[-1] - exact).norm()
        for steps in (48, 96)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.3)
    adaptive = denoise(field, noise, grid(2), "dopri5", generator, straight)[-1]
    assert (adaptive - exact).abs().max() < 0.02


def test_the_sde_has_the_marginals_of_the_ode(generator):
    noise = torch.randn(40_000, 2, generator=generator, dtype=torch.float64)
    angles = grid(64)
    states = denoise(gaussians().field, noise, angles, "sde", generator)
    for k in (24, 48, 64):
        law = marginal(angles[k].sin(), angles[k].cos())
        torch.testing.assert_close(states[k].mean(0), law.mean, atol=0.025, rtol=0)
        torch.testing.assert_close(states[k].var(0), law.variance, atol=0, rtol=0.03)
    # Unlike the ODE, it forgets where it began.
    assert torch.corrcoef(torch.stack([noise[:, 0], states[-1, :, 0]]))[0, 1].abs() < 0.03


def test_the_sde_has_weak_order_two(generator):
    """For a Gaussian the steps are linear, so their effect on the variance can be read off."""
    law = gaussians(WEIGHT[:1], MEAN[:1, :1], COVARIANCE[:1, :1, :1])
    noise = torch.randn(2_000_000, 1, generator=generator)
    law = Gaussians(*(each.float() for each in vars(law).values()))
    coarse, fine = (
        abs(denoise(law.field, noise, grid(steps), "sde", generator)[-1].var() / 0.3 - 1)
        for steps in (8, 16)
    )
    assert math.log2(coarse / fine) > 1.6


@pytest.mark.parametrize("solver", ["euler", "midpoint", "ddim", "multistep", "sde"])
def test_five_steps_on_an_exact_score_land_on_the_grid(solver, generator):
    law = gaussians(WEIGHT[:1], MEAN[:1, :1] * 0 + 3, COVARIANCE[:1, :1, :1] * 0 + 0.25)
    noise, errors = torch.randn(20_000, 1, generator=generator, dtype=torch.float64), []
    for steps in (5, 80):
        seen, angles = [], grid(steps)

        def field(angle, u, seen=seen):
            seen.append(float(angle))
            return law.field(angle, u)

        states = denoise(field, noise, angles, solver, generator)
        assert states.isfinite().all()
        assert seen[:: 2 if solver in ("midpoint", "sde") else 1] == pytest.approx(
            angles[:-1].tolist()
        )
        errors.append(abs(states[-1].mean() - 3) + abs(states[-1].std() - 0.5))
    assert errors[1] < min(errors[0], 0.04)


def test_one_call_gives_draws_with_their_density(noise, generator):
    times, base = grid(1), -noise.square().sum(-1) / 2 - math.log(math.tau)
    with torch.no_grad():
        x, gain = ode.solve_with_density(gaussians().field, noise, times, tolerance=1e-8)
        probes = list(torch.randn(200, 8, 2, generator=generator).sign().double() / 200**0.5)
        rough = ode.solve_with_density(gaussians().field, noise[:8], grid(8), "rk4", probes=probes)
    torch.testing.assert_close(base + gain, marginal(1, 0).log_prob(x), atol=1e-5, rtol=0)
    torch.testing.assert_close(gaussians().log_density(x), marginal(1, 0).log_prob(x))
    assert 1e-3 < (rough[1] - gain[:8]).abs().max() < 0.25


def test_the_density_of_a_linear_flow_has_the_right_gradient(noise):
    a, x = torch.tensor(0.3, dtype=torch.float64, requires_grad=True), noise[:1]
    start, gain = ode.solve_with_density(
        lambda t, y: a * y, x, torch.tensor([1.0, 0.0]), tolerance=1e-9
    )
    (found,) = torch.autograd.grad((-start.square().sum() / 2 - gain).sum(), a)
    assert float(found) == pytest.approx(float(x.square().sum()) * math.exp(-0.6) - 2, abs=1e-6)


def test_the_adaptive_solver_stays_inside_its_interval_and_minds_every_row():
    seen, rate = [], torch.zeros(10_000, 1).index_fill(0, torch.tensor([0]), 30.0)

    def velocity(t, x):
        seen.append(float(t))
        return (rate * t).cos()

    end = ode.solve(velocity, torch.zeros(10_000, 1), torch.tensor([0.0, 1.0]), "dopri5")[-1]
    assert max(seen) <= 1
    assert float(end[0]) == pytest.approx(math.sin(30) / 30, abs=1e-3)


def test_pairing_is_free_on_a_permutation_and_keeps_to_conditions(generator):
    noise, x = torch.tensor([[0.0], [1], [2]]), torch.tensor([[2.0], [0], [1]])
    assert torch.equal(pair(noise, x, x[:, :0]), x)
    label = torch.arange(512)[:, None] % 2.0
    noise = torch.randn(512, 1, generator=generator)
    paired = pair(noise, 6 * label - 3 + torch.randn(512, 1, generator=generator), label)
    assert torch.equal(paired[::2].sort(0).values, noise[::2].sort(0).values)
