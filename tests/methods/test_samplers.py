import math

import pytest
import torch
from cases import SKEWED_LOG_Z, SKEWED_MEAN, TINY_PIS, close_to, same_mean, skewed
from scipy import integrate, stats

QUICK = {
    "smc": ["model=smc"],
    "ais": ["model=ais"],
    "pis": ["model=pis", "steps=30", "model.paths=64"],
    "distill": ["model=distill", "steps=30", "model.trial_steps=8", "model.width=16"],
}
every_estimator = pytest.mark.parametrize("model", QUICK)


@pytest.mark.parametrize(
    "overrides",
    [
        "model=smc",
        "model=smc model.kernel=mala",
        "model=ais",
        "model=ais model.kernel=mala",
        "model=importance",
        "model=pis steps=30",
        "model=pis steps=30 model.loss=kl model.score=true",
        "model=pis steps=30 hardware.precision=64",
        "model=pis steps=30 hardware.precision=32",
    ],
)
def test_log_z_and_draws_of_a_skewed_density(overrides, train):
    run = train(*overrides.split(), target=skewed, dim=2)
    summary = run.summary
    close_to(summary, SKEWED_LOG_Z, 0.02)
    assert 0.5 < summary["ess"] <= 1
    assert summary["pareto_k"] < 1
    assert summary["target_evaluations"] > 0
    if summary["model"] == "ais":
        assert summary["log_z_ti"] == pytest.approx(SKEWED_LOG_Z, abs=0.04)

    draws = run.draw(4000, seed=1)
    assert len(draws.x.unique(dim=0)) > 3990
    weight = 1 if draws.log_weight is None else (draws.log_weight[:, None] - SKEWED_LOG_Z).exp()
    same_mean(weight * (draws.x - SKEWED_MEAN), 0.0)


@every_estimator
def test_modes_of_unequal_weight_and_width_far_from_the_origin(model, train):
    def log_density(x):
        narrow = -((x - torch.tensor([112.0, 95.0])) / 0.2).square().sum(-1) / 2 + math.log(
            0.8 / 0.04
        )
        wide = -((x - 100) / 1.5).square().sum(-1) / 2 + math.log(0.2 / 2.25)
        return torch.logaddexp(narrow, wide)

    run = train(*QUICK[model], target=log_density, dim=2)
    close_to(run.summary, math.log(math.tau), 0.02)
    share = (run.sample(8000, seed=0)[:, 0] > 108).double().mean()
    assert share == pytest.approx(0.8, abs=0.025)


@every_estimator
def test_minus_infinity_is_zero_weight(model, train):
    def half(x):
        return torch.where((x[:, 0] > 0) & (x[:, 0] < 1), math.log(0.5), -torch.inf)

    run = train(*QUICK[model], target=half, dim=1)
    close_to(run.summary, -math.log(2), 0.02)
    x = run.draw(2000, seed=0).x
    assert 0 < x.min() < x.max() < 1


@every_estimator
def test_a_support_that_is_not_a_box(model, train):
    run = train(*QUICK[model], target=lambda x: (x.norm(dim=-1) < 2).double().log(), dim=2)
    close_to(run.summary, math.log(4 * math.pi), 0.03)
    assert run.sample(2000, seed=0).norm(dim=-1).max() < 2


@every_estimator
def test_a_cauchy_prior(model, train):
    def log_density(x):
        prior = -x[:, 0].square().log1p() - math.log(math.pi)
        return prior + torch.distributions.Normal(2.0, 0.5).log_prob(x[:, 0])

    z = integrate.quad(lambda x: stats.cauchy.pdf(x) * stats.norm.pdf(x, 2, 0.5), -10, 10)[0]
    run = train(*QUICK[model], target=log_density, dim=1)
    close_to(run.summary, math.log(z), 0.02)
    if model in ("smc", "ais"):
        assert run.folder.metrics.read_text().splitlines()[-1].split(",")[1] == "1"


@every_estimator
@pytest.mark.parametrize("declared", [True, False])
def test_mass_piled_against_a_bound(model, declared, train):
    def log_density(x):
        value = -0.5 * x.log().sum(-1) - 20 * x.sum(-1)
        return value if declared else torch.where((x > 0).all(-1), value, -torch.inf)

    run = train(*QUICK[model], target=log_density, dim=2, lower=0 if declared else None)
    close_to(run.summary, math.log(math.pi / 20), 0.03)
    assert run.draw(2000, seed=0).x.min() > 0
    assert run.sample(8000, seed=0).mean() == pytest.approx(0.025, rel=0.08)


def test_nan_beside_the_mass_is_counted_named_and_doubted(train):
    with pytest.warns(RuntimeWarning, match="NaN"):
        run = train(
            model="smc", target=lambda x: (10 - x[:, 0]).log() * 0 - (x[:, 0] - 10) ** 2, dim=1
        )
    assert run.summary["nan_evaluations"] > 0
    assert not run.summary["reliable"]


def test_more_modes_than_can_be_listed(train):
    def well(x):
        return (x**2 - 1) ** 2 / 0.05 + x

    z = integrate.quad(lambda x: math.exp(-well(x)), -2, 2, points=[-1, 1])[0]
    upper = integrate.quad(lambda x: math.exp(-well(x)), 0, 2, points=[1])[0] / z
    run = train(model="smc", energy=lambda x: well(x).sum(-1), dim=8)
    close_to(run.summary, 8 * math.log(z), 0.1)
    assert (run.sample(4000, seed=0) > 0).double().mean(0).tolist() == pytest.approx(
        [upper] * 8, abs=0.05
    )


def test_a_distant_mode_that_no_gaussian_fits(train):
    def rings(x):
        near, far = (-(((x - centre).norm(dim=-1) - 3) ** 2) / 0.08 for centre in (0, 25))
        return torch.logaddexp(near + math.log(0.9), far + math.log(0.1))

    close_to(train(model="smc", target=rings, dim=2).summary, math.log(0.6 * math.tau**1.5), 0.03)


def test_smc_follows_the_funnel_into_its_neck(train):
    run = train(model="smc", target="funnel")
    assert run.summary["log_z"] == pytest.approx(0, abs=0.04)
    assert run.sample(4000, seed=0)[:, 0].std() == pytest.approx(3, abs=0.2)


def test_smc_that_is_cut_short_says_so(cli):
    _, printed = cli("train", "model=smc", "target=many_well", "target.dim=16", "steps=1")
    assert "Unreliable: Tempering was cut short" in printed


def test_one_weight_that_dwarfs_the_rest_is_reported(cli):
    status, printed = cli("train", *TINY_PIS, "target=many_well", "model.whiten=false", "steps=1")
    assert status == 0
    assert "Unreliable: The effective sample size is only" in printed


def test_numbers_too_large_for_float32_are_doubted(train):
    with pytest.warns(RuntimeWarning, match="precision=64"):
        train("hardware.precision=32", model="importance", target=lambda x: skewed(x) - 3e6, dim=2)


@pytest.mark.parametrize("kernel", ["hmc", "mala", "langevin"])
def test_mcmc_agrees_with_the_closed_form(kernel, train):
    run = train(
        model="mcmc",
        kernel=kernel,
        target=skewed,
        dim=2,
        steps={"hmc": 500, "mala": 1500, "langevin": 4000}[kernel],
        chains=32,
    )
    summary, x = run.summary, run.model.solution.assessment.draws.x
    assert "log_z" not in summary
    assert summary["r_hat"] < (1.05 if kernel == "langevin" else 1.01)
    assert summary["reliable"] or kernel == "langevin"
    assert ((x.mean(0) - SKEWED_MEAN).abs() < 4 * x.std(0) / summary["ess_bulk"] ** 0.5).all()


@pytest.mark.parametrize("weights", [[1, 1], [0.995, 0.005]])
def test_mcmc_jumps_between_modes_and_without_that_says_that_it_cannot(weights, train):
    apart = {"target": "mixture", "means": [[0], [30]], "std": 1, "weights": weights, "steps": 300}
    run, share = train(model="mcmc", **apart), weights[1] / sum(weights)
    far = (run.model.solution.assessment.draws.x > 15).double().mean()
    assert run.summary["reliable"]
    assert abs(far - share) < 4 * (share / run.summary["ess_bulk"]) ** 0.5
    with pytest.warns(RuntimeWarning) as caught:
        train(model="mcmc", jumps=False, **apart)
    assert any("R-hat" in str(each.message) for each in caught)


@pytest.mark.filterwarnings("ignore:Unreliable")
@pytest.mark.parametrize("loss", ["log_variance", "kl"])
def test_the_network_learns_with_no_help_from_the_survey(loss, train):
    settings = {
        "target": "gaussian",
        "dim": 2,
        "mean": 2,
        "std": 0.7,
        "whiten": False,
        "loss": loss,
    }
    summary = train(model="pis", steps=150, paths=64, time_steps=20, lr=0.01, **settings).summary
    # Untrained, the gap is about 11 nats.
    assert -0.15 < summary["elbo"] < 0 < summary["eubo"] < 0.15
