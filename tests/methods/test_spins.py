import pytest
import torch

from driftwork import InputError
from driftwork.problems.densities.ising import Ising

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")


def every_state(dim):
    return (torch.arange(2**dim)[:, None] >> torch.arange(dim) & 1).double() * 2 - 1


@pytest.mark.parametrize(("dim", "lattice"), [(7, False), (9, True), (16, True)])
def test_log_z_local_fields_and_colours_against_every_state(dim, lattice):
    density, x = Ising(dim=dim, beta=0.4, field=0.2, lattice=lattice), every_state(dim)
    assert density.log_z == pytest.approx(float(density(x).logsumexp(0)))
    x = x[::37]
    (value, score), own = density.with_score(x), density.colours == 1
    change = density(x * (1 - 2 * own.double())) - value
    torch.testing.assert_close(change, -2 * (x * score)[:, own].sum(1))


def test_annealing_weighs_both_signs_where_plain_chains_are_stuck(train):
    run = train(model="ais", target="ising", particles=4096)
    summary, sign = run.summary, run.estimates.loc["its_sign"]
    assert summary["log_z_exact"] == pytest.approx(38.7032, abs=1e-4)
    assert abs(summary["log_z"] - 38.7032) < 4 * summary["log_z_stderr"] < 0.06
    assert abs(sign["mean"]) < 4 * sign["mean_error"] < 0.1
    assert summary["reliable"]
    stuck = train(model="mcmc", target="ising", steps=100, warmup=10).summary
    assert "chains disagree" in stuck["warnings"][0]


@pytest.mark.parametrize("model", ["smc", "mcmc"])
def test_a_lattice_in_a_field_has_its_exact_magnetisation(model, train):
    options = {"dim": 9, "lattice": True, "beta": 0.25, "field": 0.5}
    density, x = Ising(**options), every_state(9)
    run = train(model=model, target="ising", **options)
    found = run.estimates.loc["magnetisation"]
    assert abs(found["mean"] - density(x).softmax(0) @ x.mean(1)) < 4 * found["mean_error"]
    assert run.summary["reliable"]
    assert run.evaluate()["reliable"]
    assert set(run.sample(50, refine=1).unique().tolist()) == {-1, 1}


def test_a_sampler_for_real_numbers_refuses_spins(train):
    with pytest.raises(InputError, match="For spins"):
        train(model="distill", target="ising")


def test_annealed_spins_have_the_moments_of_the_listed_states(generator):
    from driftwork.numerics.spins import all_states, annealed_spins

    couplings = (0.3 + 0.3 * torch.randn(9, 9, generator=generator, dtype=torch.float64)).triu(1)
    couplings, fields = couplings + couplings.T, torch.linspace(-0.1, 0.2, 9).double()
    states, drawn = all_states(9), annealed_spins(fields, couplings, 20_000, generator)
    chances = (states * (fields + states @ couplings / 2)).sum(-1).softmax(0)
    torch.testing.assert_close(drawn.mean(0), chances @ states, atol=0.04, rtol=0)
    torch.testing.assert_close(
        drawn.T @ drawn / 20_000, states.T * chances @ states, atol=0.03, rtol=0
    )
