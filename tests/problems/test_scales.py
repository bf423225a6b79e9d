"""Parameters in physical units, far from 1."""

import math

import pytest
import torch
from cases import close_to

from driftwork import Model, interval, positive, real
from driftwork.problems.densities.python import PythonDensity
from driftwork.tasks.densities.evaluation import _numerical_warnings


def log_normal(x, median, std=0.3):
    return (
        torch.distributions.Normal(math.log(abs(median)), std, validate_args=False).log_prob(
            x.abs().log()
        )
        - x.abs().log()
    )


@pytest.mark.parametrize(
    ("parameter", "median"),
    [
        (positive(), 1e44),
        (positive(), 1e250),
        (positive(), 1e-200),
        (real(upper=0), -1e-44),
        (real(lower=1e-60), 1e-30),
        (interval(1e40, 1e50), 1e44),
        (interval(-1e50, 0), -1e10),
        ({"lower": 0}, 1e44),
        ({"lower": 0, "precision": 32}, 2e30),
    ],
)
def test_a_bounded_parameter_may_have_any_scale(parameter, median, train):
    if isinstance(parameter, dict):
        settings = {"target": lambda x: log_normal(x, median), "dim": 1, **parameter}
    else:
        settings = {"target": Model({"a": parameter}, lambda p: log_normal(p.a, median))}
    run = train(model="smc", **settings)
    close_to(run.summary, 0.0, 0.01)
    found, mean = run.estimates.iloc[0] / abs(median), math.exp(0.045)
    assert abs(abs(found["mean"]) - mean) < 4 * found["mean_error"] < 0.03
    assert found["std"] == pytest.approx(mean * math.sqrt(math.exp(0.09) - 1), rel=0.1)
    assert float(run.sample(500, seed=0).median()) / median == pytest.approx(1, abs=0.1)


def test_a_coordinate_is_not_said_to_be_ignored_because_its_scale_is_large():
    density = PythonDensity(dim=1, lower=0, log_density=lambda x: -(x / 1e200 - 1).square())
    assert density.target()(torch.tensor([[math.log(1e200)]])).item() == pytest.approx(460.517)


def test_a_very_wide_posterior_is_not_taken_for_an_improper_one(train):
    model = Model({"a": positive()}, lambda p: log_normal(p.a, 1e44, 20))
    close_to(train(model="smc", target=model).summary, 0.0, 0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"target": Model({"a": positive()}, lambda p: -p.a.square().log1p() / 2)},
        {"target": lambda x: log_normal(x, 1e44), "dim": 1, "lower": 0, "precision": 32},
        {"target": lambda x: log_normal(x.float(), 1e44), "dim": 1, "lower": 0},
    ],
    ids=["improper until it overflows", "a run in float32", "a formula in float32"],
)
def test_mass_that_an_overflow_cuts_off_is_doubted(settings, train):
    with pytest.warns(RuntimeWarning, match="float64"):
        train(model="smc", particles=2048, **settings)


def test_draws_where_huge_terms_cancel_are_doubted():
    def log_density(x):
        """The difference is log x, but for rounding errors of several nats."""
        return log_normal(x, 1e15) + (x + 1).lgamma() - x.lgamma()

    density = PythonDensity(dim=1, lower=0, log_density=log_density)
    z = torch.linspace(-0.5, 0.5, 256, dtype=torch.float64)[:, None] + math.log(1e15)
    assert "rounding has ruined" in str(_numerical_warnings(density.target(), z, 0.0))
