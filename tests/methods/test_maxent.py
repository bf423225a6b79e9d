import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from driftwork import InputError, maxent
from driftwork.problems.data.sources import Spins


@given(st.integers(0, 99), st.integers(1, 5), st.floats(-6, 6))
def test_it_finds_the_multipliers_that_made_the_averages(seed, count, power):
    random = np.random.default_rng(seed)
    values, prior = random.gamma(2, size=(300, count)) * 10**power, random.random(300)
    multipliers = random.normal(size=count) / 2 / 10**power
    weight = prior * np.exp(-values @ multipliers)
    found = maxent(values, averages := weight @ values / weight.sum(), weights=prior)
    assert found.converged
    np.testing.assert_allclose(found.weights.numpy() @ values, averages, rtol=1e-8)
    np.testing.assert_allclose(found.multipliers * 10**power, multipliers * 10**power, atol=1e-5)


def test_an_indicator_gives_bayes_rule_and_an_error_a_gaussian_update():
    prior, seen = np.array([0.1, 0.2, 0.3, 0.4]), np.array([1, 0, 1, 0])
    assert maxent(seen, 1, weights=prior).weights.tolist() == pytest.approx([0.25, 0, 0.75, 0])
    x = torch.linspace(-12, 12, 2001).double()
    found = maxent(x, 3, 2, weights=(-x.square() / 2).exp())
    assert (float(found.averages), found.kl) == pytest.approx((0.6, 0.18))


def test_infeasible_averages_are_named():
    x, other = np.random.default_rng(0).normal(size=(2, 500))
    values, names = np.stack([x, other, x**2, 2 * x], 1), ["mean", "other", "square", "twice"]
    with pytest.raises(InputError, match="average other = 9"):
        maxent(values, [0, 9, 1, 0], names=names)
    with pytest.raises(InputError, match="of mean, square at once"):
        maxent(values[:, :3], [1, 0, 0.5], names=names)
    with pytest.raises(InputError, match="of mean, twice at once"):
        maxent(values, [0.1, 0, 1, 0.3], names=names)
    assert maxent(values, [0.1, 0, 1, 0.2]).converged


def test_a_table_is_reweighted_row_for_row(cli):
    x = np.random.default_rng(0).normal(size=(200, 2))
    x[3, 0] = np.nan
    pd.DataFrame(x, columns=["Length", "angle"]).assign(run="a").to_csv("x.csv", index=False)
    Path("seen.csv").write_text("Name;Average;Error\nlength;0,5;0\nangle;-0,25;0\n")
    given_ = ["model=maxent", "data=file", "data.path=x.csv"]
    assert cli("train", *given_, "model.measurements=seen.csv", "out=run")[0] == 0
    weight = pd.read_csv("run/weights.csv").weight.to_numpy()
    assert weight[3] == 0
    np.testing.assert_allclose(weight @ np.nan_to_num(x), [0.5, -0.25], atol=1e-9)
    assert cli("sample", "run=run", "n=9", "out=a.csv")[0] == 0
    status, printed = cli("train", *given_, "model.averages=[7,0]", "out=other")
    assert (status, "Length = 7" in printed, Path("other").exists()) == (2, True, False)


def test_a_density_is_tilted_far_beyond_its_draws(train):
    options = {"target.lower": 0, "target.upper": math.inf, "model.names": ["x0"]}
    run = train(model="maxent", target=lambda x: -x[:, 0], dim=1, averages=20, **options)
    # An exponential with rate 1 + λ.
    assert pd.read_csv(run.path / "multipliers.csv").multiplier[0] == pytest.approx(
        -0.95, abs=0.002
    )
    assert float(run.sample(20_000, seed=0).std()) == pytest.approx(20, rel=0.05)
    assert run.summary["reliable"]


def test_brownian_paths_tilted_at_their_end_gain_a_constant_drift(train):
    run = train(model="maxent", system="brownian", averages=0.8, time_steps=9)
    assert pd.read_csv(run.path / "multipliers.csv").multiplier[0] == pytest.approx(-0.8, abs=0.04)
    assert float(run.sample(10_000, seed=0)[:, 5].mean()) == pytest.approx(0.8 * 4 / 9, abs=0.03)


@pytest.mark.parametrize("enumerated", [15, 0])
def test_the_couplings_of_ten_spins_are_recovered(enumerated, train, monkeypatch):
    monkeypatch.setattr("driftwork.methods.thermodynamics.pairwise._ENUMERATED", enumerated)
    run = train(data="spins")
    table = pd.read_csv(run.path / "couplings.csv", index_col="spin").to_numpy()
    np.testing.assert_allclose(table[:, 0], Spins.fields, atol=0.035)
    np.testing.assert_allclose(table[:, 1:], Spins.couplings + Spins.couplings.T, atol=0.035)
    assert run.summary["reliable"]


def test_a_tilt_that_outgrows_the_tails_is_doubted(train):
    def student(x):
        return -3 * (1 + x[:, 0] ** 2 / 5).log()

    with pytest.warns(RuntimeWarning, match="outgrows the density's tails"):
        train(model="maxent", target=student, dim=1, averages=[0.1])
