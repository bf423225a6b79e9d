"""Mixtures, charts, label chains and tilting, against the laws that made their data."""

import math

import pytest
import torch
from cases import same_mean

from driftwork.core.dataset import Context
from driftwork.methods.generative.clusters import Sample, fit_clusters
from driftwork.methods.generative.labels import fit_labels
from driftwork.methods.generative.tilting import tilt
from driftwork.methods.generative.transform import fit_transform
from driftwork.methods.generative.trend import fit_trend


def test_a_mixture_of_regressions_is_recovered(generator):
    n = 6000
    c, noise = torch.randn(2, n, 1, generator=generator)
    upper = torch.rand(n, 1, generator=generator) < 0.3
    rows = Sample(torch.where(upper, 6 + c + 0.2 * noise, -0.5 * c + 0.5 * noise), c, 1)
    fit = fit_clusters(rows[:4000], rows[4000:5000], generator, 16)
    truth = (
        -noise.square() / 2
        - math.log(math.tau) / 2
        + torch.where(upper, 0.3 / 0.2, 0.7 / 0.5).log()
    )
    assert (fit.best.size, fit.differ) == (2, False)
    assert abs((fit.best.log_density(rows[5000:]) - truth[5000:, 0]).mean()) < 0.01
    drawn = fit.best.given(torch.full((n, 1), 2.0)).transform(
        torch.randn(n, 2, generator=generator)
    )
    assert float(drawn.mean()) == pytest.approx(0.3 * 8 - 0.7, abs=0.25)


def test_components_that_tile_a_ring_are_not_taken_for_clusters(generator):
    turn = math.tau * torch.rand(4000, generator=generator)
    x = torch.stack([turn.cos(), turn.sin()], 1) + 0.1 * torch.randn(4000, 2, generator=generator)
    rows = Sample(x, x[:, :0], 0)
    fit = fit_clusters(rows[:3000], rows[3000:], generator, 16)
    assert fit.best.size >= 6 > fit.apart.size


def test_a_chart_bends_long_tails_only_and_knows_its_jacobian(generator):
    x = (
        torch.randn(1500, 3, generator=generator).double()
        @ torch.tensor([[1, 0.5, 0], [0, 1, -0.4], [0, 0, 1]]).double()
    )
    x[:, 1] = x[:, 1].exp()
    rows = Sample(x, x[:, :0], 0)
    data_transform = fit_transform(rows[:1000], rows[1000:], generator, bend=True, whiten=True)
    z, change = data_transform.forward(x, None)
    assert data_transform.warp.columns.tolist() == [1]
    torch.testing.assert_close(data_transform.inverse(z, rows.features), x)
    torch.testing.assert_close(z.T.cov(), torch.eye(3).double(), atol=0.1, rtol=0)
    jacobian = torch.autograd.functional.jacobian(
        lambda y: data_transform.forward(y, None)[0], x[:1]
    ).squeeze()
    assert float(change[0]) == pytest.approx(float(jacobian.slogdet()[1]))


def test_a_chart_evens_out_spreads_and_does_not_take_them_for_tails(generator):
    label, c = torch.arange(1200) % 3, torch.rand(1200, 1, generator=generator).double() * 2 - 1
    noise = torch.randn(1200, 2, generator=generator).double()
    x = noise * torch.stack([10.0**label, c[:, 0].exp()], 1) + (3 * c).sin() * torch.tensor([0, 4])
    rows = Sample(x, Context(label[:, None], c).features([3]), 1)
    data_transform = fit_transform(rows[:1000], rows[1000:], generator, True, True, [3])
    assert not len(data_transform.warp.columns)
    z, change = data_transform.forward(x, rows.features)
    torch.testing.assert_close(data_transform.inverse(z, rows.features), x)
    torch.testing.assert_close(
        data_transform.inverse(data_transform.forward(x, None)[0], rows.features, 0), x
    )
    jacobian = torch.autograd.functional.jacobian(
        lambda y: data_transform.forward(y, rows.features[:1])[0], x[:1]
    )
    assert float(change[0]) == pytest.approx(float(jacobian.squeeze().slogdet()[1]))
    truth = -label * math.log(10) - c[:, 0]
    assert (change - truth).std() < 0.1 * truth.std()


def test_rows_with_a_linear_mean_and_one_spread_seldom_show_a_trend(generator):
    c, label = torch.randn(900, 2, generator=generator), torch.arange(900)[:, None] % 4
    features = Context(label, torch.cat([c, c[:, :1], c[:, :1].sign()], 1)).features([4])
    found = 0
    for _ in range(20):
        x = features @ torch.randn(8, 5, generator=generator)
        x = torch.cat([x + torch.randn(900, 5, generator=generator), torch.zeros(900, 1)], 1)
        found += fit_trend(Sample(x, features, 4), [4]) is not None
    assert found <= 4


def test_a_mixture_switches_sharply_at_a_threshold(generator):
    c = torch.rand(600, 1, generator=generator) * 2 - 1
    rows = Sample(3.0 * (c > 0.2) + 0.2 * torch.randn(600, 1, generator=generator), c, 1)
    mixture = fit_clusters(rows[:500], rows[500:], generator, 8).best
    drawn = mixture.given(torch.zeros(2000, 1)).transform(torch.randn(2000, 2, generator=generator))
    assert float(drawn.std()) == pytest.approx(0.2, rel=0.2)


def test_labels_keep_their_rules_and_follow_a_number(generator):
    number = torch.randn(4000, 1, generator=generator)
    a = (torch.rand(4000, generator=generator) < (2 * number[:, 0]).sigmoid()).long()
    b = torch.randint(2, (4000,), generator=generator)
    chain = fit_labels(Context(torch.stack([a, b, a ^ b], 1), number), (2, 2, 2), 0)
    given = Context(torch.zeros(8000, 0).long(), torch.full((8000, 1), 0.7))
    a, b, c = chain.extend(given, torch.randn(8000, 3, generator=generator)).labels.T
    assert (a ^ b == c).double().mean() > 0.999
    assert float(a.double().mean()) == pytest.approx(1 / (1 + math.exp(-1.4)), abs=0.06)
    every = Context(torch.cartesian_prod(*[torch.arange(2)] * 3), given.numbers[:8])
    assert float(chain.log_probability(every).exp().sum()) == pytest.approx(1)


def test_a_label_follows_many_numbers_as_its_logistic_law_does(generator):
    numbers = torch.randn(5000, 5, generator=generator)
    chance = (1.5 * numbers.sum(-1)).sigmoid()
    label = (torch.rand(5000, generator=generator) < chance).long()[:, None]
    chain = fit_labels(Context(label[:3000], numbers[:3000]), (2,), 0)
    found = chain.log_probability(Context(torch.ones_like(label), numbers)[3000:]).exp()
    assert float((found - chance[3000:]).abs().mean()) < 0.03


def test_a_trend_finds_a_cycle_and_an_interaction_of_labels(generator):
    t, labels = torch.rand(2000, 1, generator=generator), torch.arange(2000)[:, None]
    labels = torch.cat([labels % 3, labels // 3 % 3], 1)
    features = Context(labels, t).features([3, 3])
    truth = 4 * (30 * t).sin() + 3 * (labels == 2).all(1, keepdim=True)
    rows = Sample(truth + torch.randn(2000, 1, generator=generator), features, 1)
    assert float((fit_trend(rows, [3, 3]).at(features)[1] - truth).std()) < 0.25


def test_tilting_a_normal_by_a_sharp_reward(generator):
    noise = torch.randn(2000, 5, generator=generator)
    found = tilt(lambda z: -(z[:, 0].double() - 4).square() / (2 * 0.1**2), noise, generator)
    assert found.power == pytest.approx(1) and found.moved > 0.95
    same_mean(found.noise[::4], torch.tensor([4 / 1.01, 0, 0, 0, 0]))
    expected = torch.tensor([0.1 / 1.01**0.5, 1, 1, 1, 1])
    torch.testing.assert_close(found.noise.std(0), expected, rtol=0.1, atol=0)
