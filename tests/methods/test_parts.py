"""The samplers with the user's own parts: weights stay exact, against closed forms."""

import functools
import json
import math
from pathlib import Path

import pytest
import torch
from cases import SKEWED_LOG_Z, SKEWED_MEAN, fit, same_mean, skewed, skewed_draws, skewed_target
from torch import distributions, nn

import driftwork
from driftwork.config.build import factory
from driftwork.config.compose import compose
from driftwork.core.random import normal, stream
from driftwork.core.results import Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.adjoint_sampling import AdjointSampling
from driftwork.methods.sampling.ais import AIS
from driftwork.methods.sampling.cmcd import CMCD
from driftwork.methods.sampling.dds import DDS, DIS
from driftwork.methods.sampling.distill.sampler import Distill
from driftwork.methods.sampling.fab import FAB
from driftwork.methods.sampling.flow import FlowSampler
from driftwork.methods.sampling.learned import LearnedSampler
from driftwork.methods.sampling.mcmc import MCMC
from driftwork.methods.sampling.off_policy import OffPolicyLogVariance
from driftwork.methods.sampling.pis import PIS
from driftwork.methods.sampling.processes import OrnsteinUhlenbeck
from driftwork.methods.sampling.smc import SMC
from driftwork.methods.sampling.trust_region import TrustRegion
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.methods.variational.gaussian import GaussianVI
from driftwork.methods.variational.kernel import SVGD
from driftwork.numerics.gaussians import log_normal

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = {"paths": 64, "time_steps": 12, "lr": 0.01}
ON_AN_SDE = [PIS, DDS, DIS, CMCD, OffPolicyLogVariance, TrustRegion, AdjointSampling]


class Layers(nn.Sequential):
    def __init__(self, inputs, outputs, hidden):
        layers = nn.Linear(inputs, hidden), nn.Tanh(), nn.Dropout(0.1), nn.Linear(hidden, outputs)
        super().__init__(*layers)


class Drift(Layers):
    def __init__(self, dim, hidden):
        super().__init__(dim + 1, dim, hidden)

    def forward(self, t, x):
        return super().forward(torch.cat([t, x], 1))


@functools.cache
def found():
    return warm_up(skewed_target(), stream(0))


def exact(draws, most=3.0):
    weight = (draws.log_weight[:, None] - SKEWED_LOG_Z).exp()
    assert weight.std() < most
    same_mean(weight, 1.0)
    same_mean(weight * (draws.x - SKEWED_MEAN), 0.0)


def gap(sampler, generator):
    return SKEWED_LOG_Z - sampler.draw(2000, generator).log_weight.mean()


@pytest.mark.parametrize("kind", [*ON_AN_SDE, FlowSampler, FAB, Distill])
def test_a_users_network_is_trained_and_its_weights_are_exact(kind, generator):
    torch.manual_seed(0)
    own = {"module": Drift, **SMALL} if kind in ON_AN_SDE else {"module": Layers, "lr": 0.01}
    own |= {Distill: {"trial_steps": 0}, TrustRegion: {"buffer": 256}}.get(kind, {})
    sampler = kind(skewed_target(), kwargs={"hidden": 7}, warm_start=found(), **own)
    ours = [each for each in sampler.modules() if isinstance(each, Layers)]
    before = [each[0].weight.clone() for each in ours]
    fit(sampler.train(), 25, generator)
    assert ours and not any(map(torch.equal, before, [each[0].weight for each in ours]))
    exact(sampler.draw(6000, generator))
    # Dropout is off in the network that draws.
    assert torch.equal(*(sampler.draw(9, stream(1)).log_weight for _ in range(2)))


def test_a_users_layers_keep_the_symmetry_of_particles():
    torch.manual_seed(0)
    target = factory(compose({"target": "dw4"}), "target")().target()
    network = Distill(target, module=Layers, kwargs={"hidden": 7}).eval().proposal.network
    nn.init.normal_(network.last.weight)
    x, sigma = torch.randn(5, target.dim), torch.ones(1, 1)
    mean = network(x, sigma)[:, 0]
    torch.testing.assert_close(network(-x, sigma)[:, 0], -mean)
    assert torch.autograd.grad(mean.square().sum(), network.head[0].weight)[0].any()


def cubed(log_weight):
    return (log_weight - log_weight.mean()).abs().pow(3).mean()


class TrajectoryBalance(PIS):
    def loss(self, generator):
        rollout = self.rollout(generator)
        return (rollout.log_weight - SKEWED_LOG_Z).square().mean(), rollout.curves


@pytest.mark.parametrize(
    "kind",
    [
        TrajectoryBalance,
        functools.partial(PIS, loss=cubed),
        functools.partial(DIS, loss="kl"),
        functools.partial(DDS, loss="kl", total_noise=3.0, score="raw"),
        functools.partial(PIS, process=OrnsteinUhlenbeck(), sigma=1.3),
    ],
)
def test_other_losses_and_processes_learn_from_a_poor_reference(kind, generator):
    torch.manual_seed(0)
    poor = fit_one(skewed_draws(2000, generator) + torch.tensor([0.8, 1.2]))
    sampler = kind(skewed_target(), warm_start=poor, replay=0.0, width=16, **SMALL)
    before = gap(fit(sampler, 0, generator), generator)
    assert gap(fit(sampler, 60, generator), generator) < 0.5 * before
    exact(sampler.draw(6000, generator))
    assert "survey_log_z" not in sampler.assess(100, generator).figures


@pytest.mark.parametrize("kind", [PIS, DDS, DIS, CMCD])
def test_paths_start_in_a_prior(kind, generator):
    torch.manual_seed(0)
    covariance = torch.tensor([[0.7, 1.2], [1.2, 2.9]])
    prior = distributions.MultivariateNormal(torch.tensor([3.2, 2.2]), covariance)
    sampler = fit(
        kind(skewed_target(), prior=prior, warm_start=found(), width=16, **SMALL), 20, generator
    )
    start = sampler.space.to_target(sampler.rollout(generator, 4000).paths.states[0])
    same_mean(start, prior.mean)
    exact(sampler.draw(8000, generator), 5.0)
    back = sampler.reverse_log_weight(skewed_draws(4000, generator), generator)
    same_mean((SKEWED_LOG_Z - back).exp(), 1.0)


def test_sigma_is_the_spread_of_the_reference(generator):
    target = Target(lambda x: log_normal(x / 3).float(), 2)
    for kind in (PIS, DDS):
        draws = kind(target, whiten=False, sigma=3.0, time_steps=5).draw(100, generator)
        assert draws.log_weight.tolist() == pytest.approx([math.log(9)] * 100, abs=1e-4)


@pytest.mark.parametrize(
    "kind", [*ON_AN_SDE, FlowSampler, FAB, Distill, SMC, AIS, MCMC, GaussianVI, SVGD]
)
def test_every_sampler_does_without_the_warm_up_and_says_so(kind, generator, monkeypatch):
    monkeypatch.setattr("driftwork.methods.sampling.warmup.exploration.anneal", pytest.fail)
    small = {SMC: {"particles": 1024}, AIS: {"particles": 256}, Distill: {"trial_steps": 0}}
    small |= {MCMC: {"steps": 20, "warmup": 20}, SVGD: {"steps": 20}, GaussianVI: {"steps": 20}}
    options = SMALL if kind in ON_AN_SDE else small.get(kind, {})
    target = Target(lambda x: log_normal((x - 0.3) / 0.8), 2, dtype=torch.float64)
    sampler = kind(target, warm_start=False, **options)
    fit(sampler, 26, generator) if hasattr(sampler, "loss") else sampler.prepare(generator)
    result = sampler.assess(3000, generator)
    assert any("no warm-up" in each for each in result.doubts)
    if kind not in (MCMC, SVGD):
        error = result.figures["log_z"] - 2 * math.log(0.8)
        assert abs(error) < 4 * result.figures["log_z_stderr"] + 1e-3
    assert sampler.draw(5, generator).x.isfinite().all()


def test_a_warm_up_that_is_given_costs_nothing_again(generator):
    for given in (found(), lambda target, generator: found()):
        (sampler := PIS(skewed_target(), warm_start=given)).prepare(generator)
        assert sampler.warmup is found() and sampler.target.evaluations <= len(found().x)
    with pytest.raises(driftwork.InputError, match="dimension 3"):
        SMC(Target(log_normal, 3), warm_start=found()).prepare(generator)


class Gaussian(LearnedSampler):
    def __init__(self, target, **shared):
        super().__init__(target, **shared)
        self.mean, self.log_std = (nn.Parameter(torch.zeros(target.dim)) for _ in range(2))

    def draw(self, n, generator):
        z = normal((n, self.target.dim), self.mean, generator)
        x = self.mean + self.log_std.exp() * z
        return Draws(x, self.target(x) - log_normal(z) + self.log_std.sum())

    def loss(self, generator):
        return -self.draw(256, generator).log_weight.mean(), {}


def test_a_sampler_from_scratch_is_checked_against_the_warm_up(generator):
    target = Target(lambda x: log_normal((x - 4) / 0.7).float(), 4)
    sampler = fit(Gaussian(target, lr=0.05), 0, generator)
    assert sampler.assess(1000, generator).doubts
    result = fit(sampler, 250, generator).assess(4000, generator)
    assert result.reliable
    for key in ("log_z", "survey_log_z"):
        assert result.figures[key] == pytest.approx(4 * math.log(0.7), abs=0.02)


@pytest.mark.parametrize("kind", [SMC, AIS])
@pytest.mark.parametrize("bounded", [False, True])
def test_the_evidence_of_a_conjugate_model_from_its_prior(kind, bounded, generator):
    y = torch.tensor([3.0, 11.0])
    if bounded:
        # Gamma(2, 1/2) rates of Poisson counts.
        prior, likelihood = distributions.Gamma(2.0, 0.5), distributions.Poisson
        marginal, mean = distributions.NegativeBinomial(2, 2 / 3), (2 + y) / 1.5
    else:
        prior = distributions.Normal(1.0, 5.0)
        likelihood = functools.partial(distributions.Normal, scale=0.5)
        marginal, mean = distributions.Normal(1.0, 25.25**0.5), (0.04 + 4 * y) / 4.04

    def log_density(x):
        inside = prior.support.check(x) & (x.abs() < 1e6) & (x != 0)
        x = x.where(inside, 1.0)
        return (prior.log_prob(x) + likelihood(x).log_prob(y)).where(inside, -torch.inf).sum(-1)

    solver = kind(Target(log_density, 2), prior=prior, particles=2048)
    solver.prepare(generator)
    result = solver.assess(0, generator)
    assert result.reliable and result.figures["log_z_stderr"] < 0.06
    error = result.figures["log_z"] - marginal.log_prob(y).sum()
    assert abs(error) < 4 * result.figures["log_z_stderr"]
    x = solver.draw(4000, generator).x
    assert len(x.unique(dim=0)) > 3900
    assert x.mean(0).tolist() == pytest.approx(mean.tolist(), abs=0.15)


def test_a_prior_from_a_file_or_from_python(cli, train):
    Path("own.py").write_text(
        "import torch\ndef prior(): return torch.distributions.Normal(0.0, 8.0)\n"
        "def box(): return torch.distributions.Uniform(-1.0, 1.0)\n"
        "def long(): return torch.distributions.Dirichlet(torch.ones(7))"
    )
    smc = ["train", "model=smc", "target=gaussian", "model.particles=2048"]
    assert cli(*smc, "model.prior=own.py:prior", "out=run")[0] == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["reliable"] and abs(summary["log_z"]) < 4 * summary["log_z_stderr"] < 0.4
    assert cli("sample", "run=run", "n=5", "out=x.csv", "trust=true")[0] == 0
    for name, cause in [("box", "must cover the target"), ("long", "shape (7,)")]:
        status, printed = cli(*smc, f"model.prior=own.py:{name}")
        assert (status, cause in " ".join(printed.split())) == (2, True)
    prior = distributions.Normal(torch.zeros(2), 6.0)
    summary = train(model="smc", target=skewed, dim=2, prior=prior, particles=2048).summary
    assert abs(summary["log_z"] - SKEWED_LOG_Z) < 4 * summary["log_z_stderr"] < 0.4


def positive_and_skewed(x):
    return 2 * x[:, 0].log() - x[:, 0] - (x[:, 1] - x[:, 0]) ** 2 / 2


@pytest.mark.parametrize(
    ("settings", "suffix"),
    [
        ("model=pis model.score=true", ".pt2"),
        ("model=pis model.score=false", ".pt"),
        ("model=dis", ".pt"),
        ("model=cmcd", ".pt"),
        ("model=dds model.module=own.py:Drift", ".pt2"),
    ],
)
def test_an_exported_sampler_gives_exact_weights(settings, suffix, train, monkeypatch):
    Path("own.py").write_text(
        "import torch\nclass Drift(torch.nn.Linear):\n"
        "    def __init__(self, d): super().__init__(d, d)\n"
        "    def forward(self, t, x): return 0.1 * t * super().forward(x)"
    )
    given = {"target": positive_and_skewed, "dim": 2, "lower": [0, None], "time_steps": 5}
    run = train(*settings.split(), steps=10, paths=32, width=8, eval_draws=100, **given)
    path = run.export("a" + suffix)
    program = torch.jit.load(path) if suffix == ".pt" else torch.export.load(path).module()
    x, log_q = program(torch.randn(20_000, run.summary["noise_size"], generator=stream(0)))
    weight = (positive_and_skewed(x) - log_q).exp()[:, None] / (2 * math.tau**0.5)
    assert weight.std() < 10
    same_mean(weight, 1.0)
    same_mean(weight * x, 3.0)


def test_the_score_of_a_model_is_exported_as_the_sampler_uses_it(train):
    run = train(model="dds", target="eight_schools", whiten=False, time_steps=2, steps=20, paths=8)
    noise, sampler = torch.randn(7, 3, 10, generator=stream(0)), run.model
    x, log_q = torch.jit.load(run.export("a.pt"))(noise.flatten(1))
    with torch.no_grad():
        own = sampler.ends(noise[:, 0], noise[:, 1:].transpose(0, 1))
    assert sampler.average.gates.weight[10:].any()
    # The second parameter is positive, and is sampled as its logarithm.
    torch.testing.assert_close(x[:, 1].log(), own.x[:, 1], atol=1e-4, rtol=0)
    expected = sampler.target(own.x) - own.log_weight - own.x[:, 1]
    torch.testing.assert_close(log_q, expected, atol=1e-3, rtol=0)


def test_a_score_that_cannot_be_traced_is_refused(train):
    def in_numpy(x):
        return -(x.__array__() ** 4).sum(-1)

    run = train(model="dds", target=in_numpy, dim=2, whiten=False, time_steps=3, steps=1)
    with pytest.raises(driftwork.InputError, match="cannot be traced"):
        run.export("a.pt")
