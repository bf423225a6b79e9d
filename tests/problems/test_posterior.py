import math
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import torch
from cases import TINY_PIS, close_to, same_mean, skewed
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import driftwork
from driftwork import Model, interval, positive, real, simplex
from driftwork.metrics.estimates import estimates
from driftwork.problems.densities.eight_schools import EFFECTS, ERRORS
from driftwork.problems.densities.posterior import Posterior
from driftwork.tasks.densities.netcdf import variables

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
EVERY_KIND = {
    "a": interval(-1, [2, 3], 2),
    "b": real(2, lower=lambda p: p.a[:, 0]),
    "c": interval(lambda p: p.a[:, 1], lambda p: p.a[:, 1] + p.b[:, 0] + 2),
    "d": real(upper=0.5),
    "e": positive(1, 2),
    "f": simplex(2, 3),
}
SOURCE = """
import torch
from driftwork import Model, interval, simplex
COUNTS = torch.tensor([4.0, 0.0, 7.0])
model = Model(
    {"share": simplex(3), "a": interval(0, 1), "b": interval(0, lambda p: 1 - p.a)},
    log_prior=lambda p: p.a.log(),
    log_likelihood=lambda p: COUNTS * p.share.log(),
    observables=lambda p: {"left": 1 - p.a - p.b, "leads": p.share > 0.5},
)
"""


@given(st.lists(st.floats(-4, 4), min_size=12, max_size=12))
def test_the_jacobian_is_autograds(numbers):
    model, z = Model(EVERY_KIND, log_prior=sum), torch.tensor(numbers, dtype=torch.float64)
    x, log_jacobian = model.constrain(z[None])
    # The last entry of a simplex follows from the others.
    free = [*range(10), 11, 12]
    slopes = torch.autograd.functional.jacobian(lambda z: model.constrain(z[None])[0][0, free], z)
    assert log_jacobian.item() == pytest.approx(slopes.slogdet()[1].item(), abs=1e-8)
    p = model.unpack(x)
    assert (p.b > p.a[0, 0]).all() and p.c > p.a[0, 1] and p.d < 0.5
    assert torch.allclose(p.f.sum(-1), x.new_ones(1, 2))


def test_a_model_from_a_file_to_its_estimates_and_to_arviz(cli):
    Path("model.py").write_text(SOURCE)
    settings = ["model=smc", "target=posterior", "target.source=model.py:model", "out=run"]
    status, printed = cli("train", *settings)
    assert (status, "share[2]" in printed) == (0, True), printed
    run = driftwork.load("run", trust=True)
    # A Dirichlet(5, 1, 8), and a Dirichlet(2, 1, 1) on the triangle.
    close_to(
        run.summary, special.gammaln([5, 1, 8]).sum() - special.gammaln(14) - math.log(6), 0.02
    )
    table, leads = run.estimates, stats.beta(8, 6).sf(0.5)
    for name, mean in {
        "share[0]": 5 / 14,
        "a": 0.5,
        "b": 0.25,
        "left": 0.25,
        "leads[2]": leads,
    }.items():
        assert abs(table["mean"][name] - mean) < 4 * table["mean_error"][name] < 0.04
    assert abs(table["q95"]["b"] - stats.beta(1, 3).ppf(0.95)) < 4 * table["q95_error"]["b"]
    assert "leads[2]" in (run.path / "report.html").read_text()

    for name in ("x.csv", "x.nc"):
        assert cli("sample", "run=run", "n=12", "seed=0", f"out={name}", "trust=true")[0] == 0
    rows, named = pd.read_csv("x.csv"), run.posterior(12, seed=0)
    assert np.allclose(rows["left"], 1 - rows["a"] - rows["b"])
    with h5netcdf.File("x.nc") as file:
        share = file["posterior/share"]
        assert (share.dimensions, share.shape) == (("chain", "draw", "share_dim_0"), (4, 3, 3))
        assert np.array_equal(share[...], named["share"])
        assert np.allclose(share[...].reshape(12, 3), rows.iloc[:, :3])
        assert np.allclose(file["log_likelihood/y"][...], [4, 0, 7] * np.log(share[...]))


def test_eight_schools_matches_quadrature(train):
    def mass(tau, power):
        # Given tau, the observed effects are jointly normal.
        law = stats.multivariate_normal(cov=np.diag(np.square(ERRORS) + tau**2) + 25)
        return tau**power * law.pdf(EFFECTS) * stats.halfcauchy.pdf(tau, scale=5) * 1e14

    z, first = (integrate.quad(mass, 0, np.inf, (power,))[0] for power in (0, 1))
    run = train(target="eight_schools", steps=100, width=32, trial_steps=0)
    # From seed to seed it is up to 0.04 off, by how much of the funnel's neck so short a run finds.
    assert run.summary["log_z"] == pytest.approx(math.log(z * 1e-14), abs=0.05)
    assert run.estimates["mean"]["tau"] == pytest.approx(first / z, abs=0.2)


def test_a_model_in_numpy_needs_no_gradient(train):
    counts = np.array([3, 5, 4])
    model = Model(
        {"rate": positive()},
        log_prior=lambda p: stats.gamma.logpdf(p.rate, 2),
        log_likelihood=lambda p: stats.poisson.logpmf(counts, np.asarray(p.rate)[:, None]),
    )
    run = train(target=model, steps=20, width=8, trial_steps=2)
    log_z = special.gammaln(14) - 14 * math.log(4) - special.gammaln(counts + 1).sum()
    close_to(run.summary, log_z, 0.01)
    same_mean(driftwork.load(run.path, target=model).sample(2000, seed=0), 14 / 4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"log_prior": lambda p: -(p.a[:, None] ** 2) - p.v**2}, "each vector's terms summed"),
        ({"log_prior": lambda p: -(p.a**2) - (p.w**2).sum(-1)}, "no attribute 'w'"),
        ({"log_prior": lambda p: -(p.v**2).sum(-1)}, r"coordinate 0 \(a\)"),
        ({"observables": lambda p: {"a": p.a}}, "the name a is taken"),
        ({"observables": lambda p: {"m": p.a.mean()}}, "m has shape"),
        ({"parameters": {"a": real(lower=lambda p: p.v), "v": real(2)}}, "parameters before it"),
        ({"parameters": {"a": 3}}, "made by real"),
    ],
)
def test_a_faulty_model_is_refused_before_any_work(changes, cause, train):
    sound = {
        "parameters": {"a": real(), "v": real(2)},
        "log_prior": lambda p: -(p.a**2) - (p.v**2).sum(-1),
    }
    with pytest.raises(driftwork.InputError, match=cause):
        train(target=Model(**sound | changes), out="run")
    assert not Path("run").exists()


def test_columns_are_gathered_only_if_they_make_a_whole_array():
    found = variables(["t[0,0]", "t[0,1]", "t[1,0]", "t[1,1]", "u[1]", "v"], np.arange(6)[None])
    assert {name: each.tolist() for name, each in found.items()} == {
        "t": [[[0, 1], [2, 3]]], "u[1]": [4], "v": [5],
    }  # fmt: skip


@pytest.mark.parametrize("copies", [1, 10])
def test_monte_carlo_errors_are_the_spread_of_the_estimates(copies, generator):
    """Each column is a repeat. Copies of a draw, which share its group, add nothing."""
    x = torch.randn(1000, 400, generator=generator, dtype=torch.float64).repeat(copies, 1)
    log_weight = torch.randn(1000, generator=generator).repeat(copies) / 2
    found = estimates(x.exp(), log_weight, torch.arange(len(x)) % 40 if copies > 1 else None)
    for key, truth in {"mean": math.exp(0.5), "median": 1.0, "q05": math.exp(-1.6449)}.items():
        assert 0.85 < ((found[key] - truth) / found[f"{key}_error"]).std() < 1.25, key
    expected = np.quantile(x[:, 0].exp(), 0.95, weights=log_weight.exp(), method="inverted_cdf")
    assert found["q95"][0] == pytest.approx(expected)


def test_refining_parts_the_copies_of_a_poor_sampler_and_keeps_the_target(train):
    def observables(x):
        return {"first": (x[:, 0] - 3).exp()}

    run = train(*TINY_PIS, target=skewed, dim=2, steps=1, whiten=False, observables=observables)
    assert len(run.sample(3000, seed=0).unique(dim=0)) < 1000
    draws = driftwork.load(run.path, target=skewed, observables=observables).draw(
        3000, 0, refine=30
    )
    assert (draws.log_weight, len(draws.x.unique(dim=0))) == (None, 3000)
    same_mean(observables(draws.x)["first"][:, None], 2.0)
    assert [*run.estimates.index] == ["first", "x0", "x1"]


def test_an_export_that_would_freeze_a_numpy_bound_is_refused(train):
    parameters = {"a": real(), "b": real(lower=lambda p: np.exp(np.asarray(p.a)))}
    model = Model(parameters, log_prior=lambda p: -(p.a**2) - p.b)
    run = train(target=model, steps=1, width=8, trial_steps=0, eval_draws=100)
    with pytest.raises(driftwork.InputError, match="computed in torch"):
        run.export("a.pt")
    assert not Path("a.pt").exists()


def test_mass_very_near_zero_is_no_sign_of_an_improper_posterior(generator):
    density = Posterior(source=Model({"a": interval(0, 1)}, lambda p: -0.9 * p.a.log()))
    density.target()
    draws = torch.rand(2000, 1, generator=generator, dtype=torch.float64) ** 10
    assert (density.warnings(draws.logit()), len(density.warnings(-draws.logit()))) == ([], 1)
    with pytest.raises(driftwork.InputError, match="below its upper"):
        interval(1, 0)
