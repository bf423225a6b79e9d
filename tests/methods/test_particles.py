import math

import pytest
import torch
from scipy.integrate import quad

from driftwork import InputError
from driftwork.core.particles import Particles
from driftwork.nn.pairs import PairNetwork
from driftwork.problems.densities.particles import DoubleWells, LennardJones


@pytest.mark.parametrize("system", [DoubleWells(), LennardJones(count=5)])
def test_energies_and_forces_are_those_of_the_formula(system, generator):
    x = 2 * torch.randn(9, system.dim, generator=generator, dtype=torch.float64).requires_grad_()
    positions = system.particles.positions(x)
    assert positions.sum(1).abs().max() < 1e-12
    torch.testing.assert_close(positions.square().sum((1, 2)), x.square().sum(1))
    d = torch.stack([torch.pdist(each) for each in positions])
    if isinstance(system, DoubleWells):
        expected = -(0.9 * (d - 4) ** 4 - 4 * (d - 4) ** 2).sum(1)
    else:
        expected = -2 * (d**-12 - 2 * d**-6).sum(1) - x.square().sum(1) / 2
    wanted = expected.detach(), *torch.autograd.grad(expected.sum(), x)
    torch.testing.assert_close(system.with_score(x.detach()), wanted)


@pytest.mark.parametrize("space", [1, 2, 3])
def test_the_network_commutes_with_every_symmetry(space):
    torch.manual_seed(0)
    particles = Particles(5, space)
    network, x = PairNetwork(particles, 8, 2).double(), torch.randn(64, particles.dim).double()
    network.suit(x, -3 * x)
    torch.nn.init.normal_(network.last.weight)
    turn, order = torch.linalg.qr(torch.randn(space, space).double()).Q, torch.randperm(5)
    identity = torch.eye(particles.dim).double()
    move = particles.coordinates(particles.positions(identity)[:, order] @ turn)
    before, after = (network(each, torch.rand(1, 1).fill_(0.4).double()) for each in (x, x @ move))
    assert before[:, 1:].std(0).min() > 0
    torch.testing.assert_close(after[:, 0], before[:, 0] @ move)
    torch.testing.assert_close(after[:, 1:], move.T @ before[:, 1:] @ move)


def bond(x):
    d = (x[:, 0] - x[:, 1]).norm(dim=-1)
    return 3 * (d - 2) ** 2 + d


def test_a_users_dimer_has_the_log_z_and_energy_of_quadrature(train):
    options = {"target.energy": bond, "count": 2, "temperature": 0.5, "time_steps": 12, "width": 16}
    run = train(target="particles", steps=100, eval_draws=2000, **options)

    def moment(power):
        def term(d):
            energy = 3 * (d - 2) ** 2 + d
            return 4 * math.pi * d**2 * energy**power * math.exp(-2 * energy) / 2**1.5

        return quad(term, 0, 8)[0]

    summary, energy = run.summary, run.estimates.loc["energy"]
    assert summary["reliable"]
    assert summary["ess"] > 0.6
    assert abs(summary["log_z"] - math.log(moment(0))) < 4 * summary["log_z_stderr"]
    assert summary["elbo"] < math.log(moment(0)) < summary["log_z_upper"]
    assert abs(energy["mean"] - moment(1) / moment(0)) < 4 * energy["mean_error"]

    x, log_q = torch.jit.load(run.export("a.pt"))(torch.randn(4000, summary["noise_size"]))
    log_z = (-2 * bond(x.view(-1, 2, 3)) - log_q).logsumexp(0) - math.log(4000)
    assert float(log_z) == pytest.approx(math.log(moment(0)), abs=0.06)


@pytest.mark.parametrize(
    ("energy", "cause"),
    [
        (lambda x: x.square().sum((1, 2)), "moved together"),
        (lambda x: x.var(1)[:, 0], "turned"),
        (bond, "relabelled"),
    ],
)
def test_an_energy_without_the_symmetries_is_refused(energy, cause, train):
    with pytest.raises(InputError, match=cause):
        train(target="particles", count=3, **{"target.energy": energy})
