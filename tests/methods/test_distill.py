import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from cases import SKEWED_LOG_Z, SKEWED_MEAN, assert_same_run, close_to, same_mean, skewed
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import driftwork
from driftwork.core.random import normal, stream
from driftwork.core.target import Target
from driftwork.methods.sampling.distill import sampler
from driftwork.methods.sampling.distill.preconditioner import Preconditioner, transforms
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.nn.autoregressive import Autoregressive
from driftwork.nn.soap import Soap
from driftwork.numerics import weights
from driftwork.numerics.gaussians import log_normal
from driftwork.numerics.mixture import Mixture

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")


def shaken(dim, size, generator):
    network = Autoregressive(dim, 3, 8, 3).double()
    network.heavy[1:2] = 1
    for each in network.requires_grad_(False).parameters():
        each += size * normal(each.shape, each, generator)
    return network


def test_the_density_is_normalised_and_is_that_of_the_draws(generator):
    network = shaken(2, 0.15, generator)
    axis = torch.linspace(-5, 5, 301, dtype=torch.float64)
    grid = torch.cartesian_prod(axis.sinh(), axis.sinh())
    cells = torch.cartesian_prod(axis.cosh(), axis.cosh()).prod(-1) * (axis[1] - axis[0]) ** 2
    region, u = network.draw(normal((40_000, 5), axis, generator))
    for k in range(3):
        mass = network.log_density(grid, torch.full((len(grid),), k)).exp() * cells
        assert abs(mass.sum() - network.log_shares()[k].exp()) < 1e-3
        for f in (torch.tanh, lambda x: (x * x.flip(-1)).tanh(), lambda x: (-x * x).exp()):
            same_mean(f(u) * (region == k).unsqueeze(-1), mass @ f(grid))


@pytest.mark.parametrize("dim", [1, 20, 67])
def test_weights_average_to_one_in_blocks_and_with_one_layer_too(dim, generator):
    network = shaken(dim, 0.01, generator)
    region, u = network.draw(normal((6000, 2 * dim + 1), network.turn, generator))
    log_weight = log_normal(u) - math.log(3) - network.log_density(u, region)
    assert log_weight.std() > 0.01
    same_mean(log_weight.exp()[:, None], 1.0)


def test_turned_wells_are_found_again(generator):
    # Skewed so, they are nearly invisible to the usual contrast of FastICA.
    wells = (torch.rand(4000, 4, generator=generator) < 0.84).double()
    sources = torch.cat([wells, 0 * wells], 1) + 0.07 * normal((4000, 8), wells, generator)
    mixing = normal((8, 8), wells, generator)
    x = sources @ mixing.T
    preconditioner = Preconditioner.apart(
        Mixture(x.new_zeros(1), x.mean(0)[None], torch.linalg.cholesky(x.T.cov())[None])
    )
    u = transforms(preconditioner, x, torch.zeros_like(x), generator)[-1].locate(x, generator)[1]
    assert torch.cat([sources, u], 1).T.corrcoef()[:4, 8:].abs().amax(-1).min() > 0.99


def test_soap_solves_an_ill_conditioned_fit_that_adam_does_not(generator):
    turn = torch.linalg.qr(torch.randn(12, 12, generator=generator)).Q
    x = turn * torch.logspace(-2, 0, 12) @ turn.T
    errors = []
    for kind in (Soap, torch.optim.Adam):
        weight = (torch.randn(6, 12, generator=generator.manual_seed(0)) / 2).requires_grad_()
        optimiser = kind([weight], 0.03)
        for _ in range(300):
            optimiser.zero_grad()
            (weight @ x).square().sum().backward()
            optimiser.step()
        errors.append(weight.detach().norm())
    assert errors[0] < 0.3 * errors[1]


@given(st.floats(-50, 50), st.floats(0.1, 4), st.integers(500, 2000))
def test_bennetts_ratio_finds_log_z_between_the_bounds(log_z, variance, n):
    def quantiles(count):
        return torch.from_numpy(stats.norm.ppf((np.arange(count) + 0.5) / count))

    forward = log_z - variance / 2 + variance**0.5 * quantiles(1000)
    reverse = log_z + variance / 2 + variance**0.5 * quantiles(n)
    assert weights.bridge(forward, reverse) == pytest.approx(log_z, abs=0.01)


def stretched(x):
    """Turned, with axes from 0.01 to 100, and shifted by 100. The Jacobian is 1."""
    y = (x - 100) * x.new_tensor([100, 0.01])
    return skewed(y @ y.new_tensor([[0.6, 0.8], [-0.8, 0.6]]))


def test_it_fits_a_skewed_density_in_any_units_and_brackets_log_z(train):
    run = train(target=stretched, dim=2, steps=160, trial_steps=30)
    summary, draws = run.summary, run.draw(8000, seed=0)
    close_to(summary, SKEWED_LOG_Z, 0.003)
    assert (summary["model"], summary["ess"] > 0.95) == ("distill", True)
    assert -0.03 < summary["elbo"] - SKEWED_LOG_Z < 0.003
    assert -0.01 < summary["log_z_upper"] - SKEWED_LOG_Z < 0.03
    y = (draws.x - 100) * torch.tensor([100, 0.01]) @ draws.x.new_tensor([[0.6, 0.8], [-0.8, 0.6]])
    same_mean((draws.log_weight[:, None] - SKEWED_LOG_Z).exp() * (y - SKEWED_MEAN), 0.0)


def test_heavy_tailed_modes_of_unequal_weight_and_width(train):
    def log_density(x):
        t = torch.distributions.StudentT(3.0, x.new_tensor([0, 60]), x.new_tensor([0.2, 2]))
        return (t.log_prob(x.unsqueeze(-1)).sum(1) + x.new_tensor([0.8, 0.2]).log()).logsumexp(-1)

    run = train(target=log_density, dim=2, steps=100, width=16, trial_steps=30)
    close_to(run.summary, 0.0, 0.005)
    assert run.summary["ess"] > 0.85
    assert (run.sample(8000, seed=0).sum(-1) > 60).double().mean() == pytest.approx(0.2, abs=0.02)


def test_many_wells_need_no_list_of_their_modes(train):
    summary = train("target=many_well", "target.dim=18", steps=50, width=16).summary
    close_to(summary, summary["log_z_exact"], 0.02)
    assert summary["eubo"] - summary["elbo"] < 0.5


def test_it_stops_by_itself_and_resumes_exactly(train):
    assert train(target="gaussian").summary["steps"] < 200
    settings = [
        "target=mixture",
        "model.tolerance=0",
        "model.trial_steps=2",
        "model.width=8",
        "eval_draws=500",
    ]
    halves = driftwork.resume(train(*settings, steps=20).path, 40, quiet=True)
    assert_same_run(train(*settings, steps=40), halves)


def test_an_exploration_that_misses_a_mode_is_caught_by_the_other(monkeypatch):
    def modes(*means):
        return Target(
            lambda x: torch.stack([log_normal(x - m) for m in means]).logsumexp(0).float(), 2
        )

    for order in (1, -1):
        found = [warm_up(each, stream(0)) for each in (modes(0), modes(0, 30))][::order]
        for name in ("warmed_up", "warm_up"):
            monkeypatch.setattr(sampler, name, lambda *_, found=found: found.pop())
        model = sampler.Distill(modes(0, 30), width=8)
        model.prepare(stream(1))
        result = model.assess(2000, stream(2))
        # It learns from the one that saw more, and still says that they differ.
        assert result.figures["log_z"] == pytest.approx(math.log(2), abs=0.02)
        assert any("second, independent exploration" in each for each in result.doubts)


EXPORTED = """
import sys, torch
for module in (torch.jit.load("a.pt"), torch.export.load("a.pt2").module()):
    x, log_q = module(torch.randn(5000, 5, generator=torch.Generator().manual_seed(0)))
    weight = (x[:, 0].log() - x[:, 0] - (x[:, 1].abs() - 9) ** 2 / 2 - log_q).exp()
    print(float(weight.mean()), float(weight.std()), int(x[:, 0].min() > 0))
assert "driftwork" not in sys.modules
"""


def test_an_exported_sampler_gives_exact_weights_in_the_users_units(train, cli):
    def log_density(x):
        return x[:, 0].log() - x[:, 0] - (x[:, 1].abs() - 9) ** 2 / 2

    run = train(target=log_density, dim=2, lower=[0, None], steps=20, width=8, trial_steps=0)
    assert run.summary["regions"] > 1
    run.export("a.pt"), run.export("a.pt2")
    printed = subprocess.run([sys.executable, "-c", EXPORTED], capture_output=True, check=True)
    for mean, std, inside in np.array(printed.stdout.split(), float).reshape(2, 3):
        assert (abs(mean - 2 * math.sqrt(math.tau)) < 4 * std / 5000**0.5, inside) == (True, 1)
    train(model="importance", target="gaussian", out="other")
    assert "Only model=distill" in cli("export", "run=other", "out=b.pt")[1]


def test_a_narrow_mode_beside_a_wide_one_is_found_by_persistence():
    means = 10 * torch.randn(3, 8, generator=torch.Generator().manual_seed(2))[[0, 2]]
    widths = torch.tensor([2, 0.7])

    def log_density(x):
        parts = zip(means, widths, strict=True)
        return torch.stack([log_normal((x - m) / w) - 8 * w.log() for m, w in parts]).logsumexp(0)

    found = warm_up(Target(log_density, 8, dtype=torch.float64), stream(0), persistence=12)
    assert found.evidence.log_z == pytest.approx(math.log(2), abs=0.02)
