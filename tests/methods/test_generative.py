"""The networks themselves must learn here, so the mixture that they start from is one Gaussian."""

import math

import pytest
import torch
from cases import SKEWED_LOG_Z, SKEWED_MEAN, fit, same_mean, skewed_target

from driftwork.core.dataset import Batch, Context, Dataset, Rows
from driftwork.methods.generative.base import Sampling, Scoring
from driftwork.methods.generative.diffusion import Diffusion
from driftwork.methods.generative.flow_matching import FlowMatching
from driftwork.methods.generative.masked_diffusion import MaskedDiffusion
from driftwork.methods.generative.normalizing_flow import NormalizingFlow
from driftwork.methods.generative.one_step import Consistency, Reflow
from driftwork.methods.sampling.flow import FlowSampler
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.nn.flows import build_flow
from driftwork.nn.unet import UNet

SMALL = {"components": 1, "width": 32, "batch_size": 256}


def bent(n, generator):
    """A wave with noise around it, and its log-density. A Gaussian is 0.75 nats below that."""
    z = torch.randn(n, 2, generator=generator)
    x = torch.stack([z[:, 0], (2 * z[:, 0]).sin() + 0.3 * z[:, 1]], 1)
    return x, -z.square().sum(-1) / 2 - math.log(math.tau * 0.3)


def bent_data(generator):
    return Dataset.of(bent(4000, generator)[0], bent(500, generator)[0])


def plain(x):
    return Batch(x, Context.empty(x))


@pytest.fixture(autouse=True)
def _seeded_weights():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (FlowMatching, {}),
        (FlowMatching, {"interpolant": "trigonometric"}),
        (FlowMatching, {"interpolant": "noisy", "coupling": "transport"}),
        (Diffusion, {}),
        (Diffusion, {"schedule": "ve", "solver": "sde"}),
        (NormalizingFlow, {"transforms": 2}),
        (NormalizingFlow, {"architecture": "coupling"}),
        (NormalizingFlow, {"architecture": "autoregressive"}),
    ],
)
def test_a_model_learns_a_density_and_draws_from_it(kind, options, generator):
    model = fit(kind(bent_data(generator), **SMALL, **options), 330, generator)
    x, truth = bent(1000, generator)
    assert -0.03 < (truth - model.log_density(plain(x), generator)).mean() < 0.2
    drawn = model.draw(4000, generator).x
    assert sliced_wasserstein(drawn.float(), bent(4000, generator)[0], generator) < 0.09
    # Draws from q have E p/q = 1, which fails if the density is not that of the draws.
    drawn = drawn[:1000].float()
    narrow = torch.distributions.Normal(0.0, 0.25).log_prob(drawn).sum(-1)
    same_mean((narrow - model.log_density(plain(drawn), generator)).exp(), 1)


def test_hutchinsons_estimate_is_right_on_average(generator):
    model = fit(Diffusion(bent_data(generator), **SMALL), 80, generator)
    rows = plain(bent(1000, generator)[0])
    error = model.log_density(rows, generator, Scoring(probes=1)) - model.log_density(
        rows, generator
    )
    assert error.std() > 0.02
    same_mean(error, 0)


@pytest.mark.parametrize("options", [{"coupling": "transport"}, {}])
def test_each_class_comes_out_right_and_guidance_parts_them(options, generator):
    label = torch.arange(3000)[:, None] % 2
    x = 6 * label - 3 + torch.randn(3000, 1, generator=generator)
    whole = Batch(x, Context(label, x[:, :0]))
    train, held_out = (
        Rows(n, lambda i, _, at=at: whole[i + at]) for n, at in [(2500, 0), (500, 2500)]
    )
    data = Dataset((1,), train, held_out, levels=(2,), given=1)
    model = fit(FlowMatching(data, **SMALL, **options), 230, generator)
    for code, mean in [(0, -3), (1, 3)]:
        drawn = model.draw(4000, generator, whole.context[code : code + 1]).x
        assert (float(drawn.mean()), float(drawn.std())) == pytest.approx((mean, 1), abs=0.15)
    guided = model.draw(4000, generator, whole.context[1:2], Sampling(guidance=2.0)).x
    ignored = model.draw(4000, generator, whole.context[1:2], Sampling(guidance=0.0)).x
    assert guided.mean() > 3.3 and abs(ignored.mean()) < 0.6


@pytest.mark.parametrize("kind", [Reflow, Consistency])
def test_one_step_comes_close_to_the_teacher(kind, generator):
    data = bent_data(generator)
    teacher = fit(FlowMatching(data), 0, generator)
    student = fit(kind(data, teacher=teacher, paths=4000, width=32, batch_size=256), 400, generator)
    latent = torch.randn(2000, teacher.latent_size, generator=generator)
    aim, calls = teacher.generate(latent, None, Sampling(solver="rk4"), generator).x, []
    student.selection.kept.register_forward_hook(lambda *_: calls.append(1))
    assert (student.generate(latent, None, Sampling(), generator).x - aim).norm(
        dim=-1
    ).mean() < 0.08
    assert len(calls) == 1
    several = student.draw(2000, generator, how=Sampling(solver_steps=3)).x
    assert sliced_wasserstein(several, aim, generator) < 0.1


def test_masked_diffusion_recovers_a_markov_chain(generator):
    transitions = torch.tensor([[0.1, 0.8, 0.1], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]])
    states = [torch.randint(3, (5000,), generator=generator)]
    for _ in range(5):
        states.append(torch.multinomial(transitions[states[-1]], 1, generator=generator)[:, 0])
    x = torch.stack(states, 1)
    model = MaskedDiffusion(Dataset.of(x[:4000], x[4000:4500]), width=32, batch_size=128)
    drawn = fit(model, 380, generator).draw(2000, generator).x
    counts = (3 * drawn[:, :-1] + drawn[:, 1:]).flatten().bincount(minlength=9).view(3, 3)
    torch.testing.assert_close(counts / counts.sum(1, keepdim=True), transitions, atol=0.04, rtol=0)
    truth = transitions[x[4500:, :-1], x[4500:, 1:]].log().sum(1) - math.log(3)
    assert -0.03 < (truth - model.log_density(plain(x[4500:]), generator)).mean() < 0.15


@pytest.mark.parametrize("architecture", ["spline", "coupling", "autoregressive"])
@pytest.mark.parametrize("dim", [1, 3])
def test_flows_invert_and_stay_finite_at_knots_bounds_and_far_away(architecture, dim):
    flow = build_flow(architecture, dim, 0, 4, 8, 8).double()
    x = torch.tensor([0.0, 1, -3, 4, -4, 4 + 1e-12, 1e4, -1e4]).double()[:, None].repeat(1, dim)
    torch.testing.assert_close(flow()(x), x)
    for spread in (0.0, 0.1):
        for parameter in flow.parameters():
            parameter.data += spread * torch.randn_like(parameter)
        z, change = flow().call_and_ladj(x)
        gradients = torch.autograd.grad((z + change[:, None]).sum(), [*flow.parameters()])
        assert all(each.isfinite().all() for each in [z, change, *gradients])
    torch.testing.assert_close(flow().inv(z)[:6], x[:6])
    jacobian = torch.autograd.functional.jacobian(flow(), x[1])
    torch.testing.assert_close(change[1], jacobian.slogdet()[1])


def test_a_flow_learns_a_density_from_its_formula(generator):
    sampler = fit(FlowSampler(skewed_target(), width=16, replay=0.0), 0, generator)
    before = sampler.assess(8000, generator).figures
    found = fit(sampler, 100, generator).assess(8000, generator)
    assert SKEWED_LOG_Z - found.figures["elbo"] < (SKEWED_LOG_Z - before["elbo"]) / 2
    same_mean((found.draws.log_weight - SKEWED_LOG_Z).exp(), 1)
    same_mean((found.draws.log_weight - SKEWED_LOG_Z).exp()[:, None] * found.draws.x, SKEWED_MEAN)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 13, 9), (2, 17, 22)])
def test_the_unet_learns_on_any_size(shape):
    network, x = UNet(shape, 2, 8), torch.randn(8, *shape)
    optimiser = torch.optim.Adam(network.parameters(), 0.005)
    for _ in range(80):
        optimiser.zero_grad()
        loss = (network(torch.ones(1, 1), x, torch.ones(8, 2)) - x).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.3
