"""Models of data with a user's own parts, as published, and begun from another's weights."""

import math

import numpy as np
import pytest
import torch
import zuko
from cases import fit, same_mean
from torch import distributions, nn

from driftwork.core.dataset import Batch, Context, Dataset, Rows
from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.methods.generative.base import Sampling
from driftwork.methods.generative.diffusion import Diffusion
from driftwork.methods.generative.flow_matching import FlowMatching
from driftwork.methods.generative.masked_diffusion import MaskedDiffusion
from driftwork.methods.generative.normalizing_flow import NormalizingFlow
from driftwork.methods.generative.one_step import Consistency, Reflow
from driftwork.numerics.interpolants import Interpolant, Linear, VariancePreserving

PLAIN = {"transform": "none", "components": 0, "patience": None}
MEAN, STD = 0.7, 0.5


@pytest.fixture(autouse=True)
def _seeded_weights():
    torch.manual_seed(0)


def plain(x):
    return Batch(x, Context.empty(x))


def gaussian(n=2000):
    return MEAN + STD * torch.randn(n, 1, generator=stream(0, "gaussian"))


def wave(n, phase=0.0):
    z = torch.randn(n, 2, generator=stream(n, "wave"))
    return torch.stack([z[:, 0], (2 * z[:, 0] + phase).sin() + 0.3 * z[:, 1]], 1)


class Quadratic(Interpolant):
    def levels(self, t):
        return (t + t * t) / 2, 1 - t


class Exact(nn.Module):
    """The best prediction for `gaussian`, written in (t, x) as the papers have it."""

    def __init__(self, path, rates=None):
        super().__init__()
        self.path, self.rates, self.unused = path, rates, nn.Parameter(torch.zeros(()))

    def forward(self, t, x, context):
        alpha, sigma = self.path.levels(t)
        pull = (x - alpha * MEAN) / (alpha**2 * STD**2 + sigma**2)
        if self.rates is None:
            return sigma * pull + 0 * self.unused
        rise, fall = self.rates(t)
        return rise * (MEAN + alpha * STD**2 * pull) + fall * sigma * pull + 0 * self.unused


@pytest.mark.parametrize(
    ("path", "rates"),
    [
        (Linear(), lambda t: (1, -1)),
        (Quadratic(), lambda t: (0.5 + t, -1)),
        (VariancePreserving(0.1), None),
    ],
)
def test_the_published_targets_have_their_closed_forms(path, rates, generator):
    options = {"module": Exact(path, rates), "stretch": 1.0, **PLAIN}
    data = Dataset.of(gaussian(20_000))
    if rates:
        model = FlowMatching(data, interpolant=path, prediction="velocity", **options)
    else:
        model = Diffusion(data, schedule="ddpm", prediction="noise", solver="ddim", **options)
    fit(model, 1, generator)
    found, target, t = model.regression(plain(gaussian(20_000)), generator)
    for probe in (1, t, found):
        same_mean(((found - target) * probe).detach(), 0)
    torch.testing.assert_close(
        t[:, 0].sort().values, torch.linspace(0, 1, len(t)), atol=1e-3, rtol=0
    )

    latent = torch.randn(200, model.latent_size, generator=generator)
    x = model.generate(latent, None, Sampling(), generator).x.float()
    torch.testing.assert_close(x, MEAN + STD * latent[:, -1:], atol=0.04, rtol=0)
    truth = distributions.Normal(MEAN, STD).log_prob(x[:, 0]).double()
    torch.testing.assert_close(model.log_density(plain(x), generator), truth, atol=0.04, rtol=0)


def test_a_subclass_and_a_callable_give_the_same_loss():
    class Absolute(FlowMatching):
        def loss(self, generator):
            prediction, target, _ = self.regression(self.batch(generator), generator)
            return (prediction - target).abs().mean(), self.curves()

    losses = []
    for kind, options in [(Absolute, {}), (FlowMatching, {"loss": nn.functional.l1_loss})]:
        model = fit(kind(Dataset.of(gaussian()), components=1, **options), 0, stream(0))
        losses.append(model.loss(stream(1))[0].item())
    # The start is exact, so the residual is a normal of unit variance.
    assert losses[0] == pytest.approx(losses[1]) == pytest.approx((2 / math.pi) ** 0.5, abs=0.08)


@pytest.mark.parametrize("kind", [FlowMatching, NormalizingFlow])
def test_an_own_transform_enters_draws_and_densities(kind, generator):
    def made():
        logarithm = distributions.ExpTransform().inv
        return kind(Dataset.of(gaussian().exp()), transform=logarithm, components=1)

    model = made()
    model.load_state_dict(fit(made(), 0, generator).state_dict())
    x = model.draw(2000, generator).x.float()
    assert (x.log().mean(), x.log().std()) == pytest.approx((MEAN, STD), abs=0.05)
    truth = distributions.LogNormal(MEAN, STD).log_prob(x[:, 0])
    assert (model.log_density(plain(x), generator) - truth).abs().mean() < 0.05


def test_an_own_base_and_coupling_give_the_monotone_map(generator):
    def sorted_pairs(x0, x1, context):
        return x0.sort(0).values.gather(0, x1.argsort(0).argsort(0))

    base = distributions.Normal(-1.0, 2.0)
    options = {"base": base, "coupling": sorted_pairs, "prediction": "velocity", "width": 32}
    model = fit(FlowMatching(Dataset.of(gaussian()), **options, **PLAIN), 200, generator)
    noise = torch.zeros(1000, 1)
    states = model.paths(
        noise, Context.empty(noise), Sampling(solver="euler", solver_steps=1), generator
    )[1]
    assert (states[-1] - MEAN - STD * (states[0] + 1) / 2).abs().mean() < 0.06
    truth = distributions.Normal(MEAN, STD).log_prob(gaussian(200)[:, 0])
    assert abs((model.log_density(plain(gaussian(200)), generator) - truth).mean()) < 0.1
    with pytest.raises(InputError, match="standard normal"):
        Reflow(model.data, teacher=model)
    with pytest.raises(InputError, match="base draws the shape"):
        FlowMatching(model.data, base=base.expand([3]))


def test_an_own_flow_on_an_own_base_has_the_density_of_its_draws(generator):
    options = {"module": zuko.flows.MAF, "kwargs": {"transforms": 1}, "lr": 0.04, **PLAIN}
    law = distributions.Laplace(MEAN, STD)
    model = NormalizingFlow(
        Dataset.of(law.sample((4000, 1))), base=distributions.Laplace(0, 1), **options
    )
    x = fit(model, 300, generator).draw(4000, generator).x.float()
    assert (x - MEAN).abs().mean() == pytest.approx(STD, abs=0.04)
    assert (model.log_density(plain(x), generator) - law.log_prob(x[:, 0])).abs().mean() < 0.06


@pytest.mark.parametrize(
    "kind", [FlowMatching, Diffusion, NormalizingFlow, MaskedDiffusion, Reflow, Consistency]
)
def test_every_model_trains_a_module_with_its_keywords(kind, generator):
    class Own(nn.Module):
        def __init__(self, *sizes, first):
            super().__init__()
            self.shift = nn.Parameter(torch.full((3 if kind is MaskedDiffusion else 1,), first))

        def forward(self, *inputs):
            if kind is NormalizingFlow:
                return distributions.AffineTransform(self.shift, 1.0)
            return self.shift + 0 * (inputs[0][..., None] if kind is MaskedDiffusion else inputs[1])

    data = Dataset.of(torch.arange(300) % 5 % 3 if kind is MaskedDiffusion else gaussian(300))
    options = {"kwargs": {"first": 0.25}, "patience": None}
    if kind in (Reflow, Consistency):
        options |= {"teacher": fit(FlowMatching(data, components=1), 0, generator), "paths": 50}
    with pytest.raises(InputError, match="kwargs go to"):
        kind(data, **options)
    model = fit(kind(data, module=Own, **options), 2, generator)
    (shift,) = model.network.parameters()
    assert 0 < (shift - 0.25).abs().max() < 0.05
    assert model.draw(5, generator).x.isfinite().all()


def test_a_dataset_from_one_array_holds_out_a_random_tenth(generator):
    data = Dataset.of(np.arange(100.0))
    train, held_out = (rows.first(100, generator).x for rows in (data.train, data.validation))
    assert (data.shape, len(held_out), train.dtype) == ((1,), 10, torch.float32)
    assert sorted(torch.cat([train, held_out])[:, 0].tolist()) == [*range(100)]
    assert held_out.max() - held_out.min() > 30
    for bad in [(torch.zeros(2, 3),), (torch.zeros(9, 3), torch.zeros(9, 2)), (train / 0,)]:
        with pytest.raises(InputError, match="A Dataset"):
            Dataset.of(*bad)


@pytest.mark.parametrize(
    ("kind", "patience"), [(FlowMatching, 300), (FlowMatching, None), (NormalizingFlow, 300)]
)
def test_fine_tuning_begins_as_the_other_run_and_ends_no_worse(kind, patience, generator):
    options = {"components": 1, "width": 32, "batch_size": 256}
    old = fit(kind(Dataset.of(wave(2000)), patience=patience, **options), 95, generator)
    new = kind(Dataset.of(wave(1500, phase=1.0)), **options)
    new.start_from(old.state_dict(), False, generator)
    assert old.trained is not None
    assert torch.equal(new.draw(50, stream(0)).x, old.draw(50, stream(0)).x)

    def trained(lr, steps):
        optimiser = torch.optim.Adam(new.network.parameters(), lr)
        for _ in range(steps):
            optimiser.zero_grad()
            new.loss(generator)[0].backward()
            optimiser.step()
        return new.log_density(plain(wave(300, phase=1.0)), generator).mean()

    before = trained(0, 0)
    assert trained(new.lr, 80) > before + 0.2
    # Steps that wreck the network leave the other run's model in use.
    new = kind(old.data, **options)
    new.start_from(old.state_dict(), True, generator)
    trained(0.5, 10)
    assert torch.equal(new.draw(50, stream(0)).x, old.draw(50, stream(0)).x)


def test_fine_tuning_follows_the_new_rows_labels(generator):
    def labelled(every):
        label = (torch.arange(1000)[:, None] % every == 0).long()
        whole = Batch(gaussian(1000) + 3 * label, Context(label, torch.zeros(1000, 0)))
        rows = Rows(1000, lambda index, _: whole[index])
        return FlowMatching(Dataset((1,), rows, rows, levels=(2,)), components=1)

    new = labelled(10)
    new.start_from(fit(labelled(2), 0, generator).state_dict(), False, generator)
    drawn = new.draw(4000, generator)
    same_mean(drawn.context.labels.double(), 0.1)
    assert (drawn.x - 3 * drawn.context.labels).std() == pytest.approx(STD, abs=0.03)


@pytest.mark.parametrize("kind", [Reflow, MaskedDiffusion])
def test_a_student_and_a_model_of_tokens_are_fine_tuned_too(kind, generator):
    data, options = Dataset.of(torch.arange(300) % 5 // 2), {"width": 8, "batch_size": 32}
    if kind is Reflow:
        data = Dataset.of(gaussian(300))
        options |= {"teacher": fit(FlowMatching(data, components=1), 0, generator), "paths": 50}
    old, new = fit(kind(data, patience=None, **options), 5, generator), kind(data, **options)
    new.start_from(old.state_dict(), True, generator)
    assert torch.equal(new.draw(50, stream(0)).x, old.draw(50, stream(0)).x)


def test_a_run_refuses_an_object_that_it_could_not_store(train):
    with pytest.raises(InputError, match=r"model\.interpolant="):
        train(data="moons", interpolant=Linear())
