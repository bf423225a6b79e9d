import pytest
import torch
from cases import SKEWED_MEAN, same_mean, skewed_draws, skewed_target
from scipy.special import polygamma

from driftwork.core.target import Target
from driftwork.numerics.mcmc import Kernel, State
from driftwork.numerics.mixture import Mixture
from driftwork.numerics.tempering import Tempered

# Deliberately unlike the target, and with regions of very different widths.
REGIONS = Mixture(
    torch.tensor([0.4, 0.6]).double().log(),
    torch.tensor([[2.5, 1.0], [4.0, 3.0]]).double(),
    torch.tensor([[[1.5, 0], [2.0, 1.0]], [[0.3, 0], [0.1, 0.5]]]).double(),
)


def check_law(state, start):
    assert (state.x != start).any(-1).double().mean() > 0.9
    same_mean(state.x, SKEWED_MEAN)
    same_mean((state.x[:, 0] - SKEWED_MEAN[0]).square(), float(polygamma(1, 2)))


@pytest.mark.parametrize("kind", ["hmc", "mala"])
@pytest.mark.parametrize("reference", [REGIONS, Mixture.diagonal(torch.zeros(2), torch.ones(2))])
def test_moves_keep_the_target(kind, reference, generator):
    density, start = Tempered(skewed_target(), reference, 1.0), skewed_draws(30_000, generator)
    kernel = Kernel.shaped_like(
        reference, kind, start, torch.full((len(reference.mean),), 0.3).double()
    )
    state = density(start)
    for _ in range(12):
        state, _ = kernel.move(density, state, generator)
    check_law(state, start)


def test_jumps_keep_the_target(generator):
    density, start = Tempered(skewed_target(), REGIONS, 1.0), skewed_draws(30_000, generator)
    state = density(start)
    for _ in range(25):
        state, _ = density.jump(state, generator)
    check_law(state, start)


def test_langevin_has_its_known_bias(generator):
    target = Target(lambda x: -x[:, 0].square() / 2, 1)

    def evaluate(x):
        return State(x, *target.with_score(x))

    kernel, state = (
        Kernel("langevin", torch.ones(1, 1, 1), torch.ones(1)),
        evaluate(torch.zeros(30_000, 1)),
    )
    for _ in range(20):
        state, _ = kernel.move(evaluate, state, generator)
    same_mean(state.x.square(), 1 / (1 - 1 / 4))


def test_advancing_equals_evaluating_afresh(generator):
    early, x = Tempered(skewed_target(), REGIONS, 0.2), skewed_draws(50, generator)
    late, state, log_weight = early.advance(early(x), 0.7)
    torch.testing.assert_close(state.score, late(x).score)
    torch.testing.assert_close(log_weight, late(x).log_density - early(x).log_density)
