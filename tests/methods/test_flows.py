import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwork import InputError
from driftwork.core.functional import FreeEnergy
from driftwork.core.random import stream
from driftwork.methods.gradient_flows.fokker_planck import GridFlow
from driftwork.methods.gradient_flows.jko import JKO
from driftwork.methods.gradient_flows.mean_field import MeanField
from driftwork.numerics.grids import Grid
from driftwork.problems.functionals import Bistable, OrnsteinUhlenbeck, PorousMedium, TwoLayer


def solved(kind, problem, **options):
    method = kind(problem.given, **options)
    method.prepare(stream(0))
    return method.found


def error(trajectory, problem):
    ours = (each[-1] for each in trajectory.moments())
    return max(
        float((a - b).abs().max())
        for a, b in zip(ours, problem.exact(trajectory.times[-1]), strict=True)
    )


@pytest.mark.parametrize(
    ("dim", "options"), [(1, {}), (2, {"cells": 100}), (3, {"particles": 512})]
)
def test_jko_converges_to_ornstein_uhlenbeck_at_first_order(dim, options):
    problem = OrnsteinUhlenbeck(dim=dim, attraction=0.5 * (dim == 1), horizon=1.0)
    trajectories = [solved(JKO, problem, steps=steps, **options) for steps in (3, 6, 12)]
    errors = [error(trajectory, problem) for trajectory in trajectories]
    for coarse, fine in itertools.pairwise(errors):
        assert 1.7 < coarse / fine < 2.2
    assert errors[-1] < 0.05
    assert trajectories[0].warnings and not trajectories[-1].warnings


@settings(max_examples=12)
@given(
    st.integers(1, 2),
    st.floats(-3, 3),
    st.sampled_from([0, 0.05, 1]),
    st.floats(-1, 1),
    st.booleans(),
)
def test_any_step_keeps_mass_and_sign_and_lowers_the_free_energy(dim, power, heat, pull, mobile):
    one = torch.ones(dim).double()
    functional = FreeEnergy(
        0.7 * one, 0.3 * one, 1.0, heat,
        potential=lambda x: (x.square() - 1).square().sum(-1) + x[:, 0] / 2,
        interaction=lambda x: pull * (-x.square().sum(-1)).exp(),
        mobility=(lambda density: density / (1 + density)) if mobile else None,
    )  # fmt: skip
    flow = GridFlow(functional, Grid(-2 * one, 2 * one, 12))
    mass = flow.start()
    for _ in range(2):
        before, mass = flow.free_energy(mass), flow.step(mass, 10**power)
        assert mass.sum() == pytest.approx(1, abs=1e-12)
        assert mass.min() > 0 or (not heat and mass.min() == 0)
        assert flow.free_energy(mass) <= before + 1e-9


def test_a_mobility_gives_barenblatts_profile():
    trajectory = solved(JKO, PorousMedium(std=0.05, horizon=1.0), steps=200, cells=256)
    # ∂ρ/∂t = Δρ² / 2 from a point: a parabola out to (9 t / 2)^(1/3).
    front, x = 4.5 ** (1 / 3), trajectory.grid.points[:, 0]
    exact = (1 - (x / front) ** 2).clamp_min(0)
    assert (trajectory.frames[-1] - exact / exact.sum()).abs().sum() < 0.02


def test_the_grid_learned_maps_and_noisy_particles_agree_on_a_double_well():
    problem = Bistable(dim=1, mean=0.15, horizon=0.6)
    grid = solved(JKO, problem)
    maps = solved(JKO, problem, space="particles", steps=8, particles=1024)
    noisy = solved(MeanField, problem, steps=200, particles=8000, partners=4)
    truth = grid.draw(8000, None, stream(0))[:, 0].sort().values
    for trajectory in (maps, noisy):
        x = trajectory.draw(8000, None, stream(0))[:, 0].sort().values
        assert (x - truth).abs().mean() < 0.04
    assert maps.metrics["free_energy"] == pytest.approx(grid.metrics["free_energy"], abs=0.03)


def test_with_no_entropy_a_step_is_the_implicit_euler_step_of_each_particle():
    trajectory = solved(
        JKO, OrnsteinUhlenbeck(dim=4, temperature=0, stiffness=3), steps=2, particles=64
    )
    torch.testing.assert_close(trajectory.frames[1], trajectory.frames[0] / 4, atol=1e-5, rtol=0)


def test_a_wide_network_learns_its_function():
    w, a, b = solved(MeanField, TwoLayer(), steps=800, particles=256).frames[-1].T
    inputs = torch.tensor([[-1.13], [0.37], [0.81]]).double()
    outputs = (w * (a * inputs + b).tanh()).mean(1)
    torch.testing.assert_close(outputs, (2 * inputs[:, 0]).sin(), atol=0.06, rtol=0)


def test_a_users_potential_with_a_wall_comes_to_rest_at_its_gibbs_density(train):
    options = {"potential": lambda x: 2 * x[:, 0], "dim": 1, "horizon": 30, "model.lower": 0}
    run = train(functional="python", steps=300, **options)
    assert run.summary["free_energy"] == pytest.approx(math.log(2), abs=0.01)
    assert float(run.sample(5000, seed=0).mean()) == pytest.approx(0.5, abs=0.01)
    assert np.isclose(run.sample(5000, seed=0, time=0).mean(), (2 / math.pi) ** 0.5, atol=0.01)
    with pytest.raises(InputError, match="nearest"):
        run.sample(5, time=0.01)
    with pytest.raises(InputError, match="the same at x - y"):
        train(functional="python", dim=1, interaction=lambda x: x[:, 0])


def test_cold_particles_feel_the_whole_crowd_and_own_up_to_a_jump():
    problem = OrnsteinUhlenbeck(dim=3, attraction=2, stiffness=0.01, temperature=0, horizon=1.5)
    assert error(solved(JKO, problem, steps=15, particles=512), problem) < 0.015
    problem.given = replace(problem.given, potential=lambda x: 3.0 * (x[:, 0] > 2) + 0 * x[:, 0])
    assert "jumps" in solved(MeanField, problem, steps=50, particles=64).warnings[0]


@pytest.mark.filterwarnings("ignore:Unreliable")
def test_a_users_network_follows_the_grid_into_a_double_well(train):
    def mlp(inputs, outputs, hidden):
        layers = torch.nn.Linear(inputs, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, outputs)
        return torch.nn.Sequential(*layers)

    torch.manual_seed(0)
    problem, own = Bistable(dim=1, mean=0.15, horizon=0.6), {"module": mlp, "kwargs": {"hidden": 8}}
    grid, maps = solved(JKO, problem), solved(JKO, problem, steps=8, particles=512, **own)
    x, truth = (each.draw(8000, None, stream(0))[:, 0].sort().values for each in (maps, grid))
    assert maps.grid is None
    assert (x - truth).abs().mean() < 0.05
    assert maps.metrics["free_energy"] == pytest.approx(grid.metrics["free_energy"], abs=0.03)
    with pytest.raises(ValueError, match="needs particles"):
        JKO(problem.given, space="grid", **own)
    run = train(
        "functional=ornstein_uhlenbeck",
        "functional.dim=3",
        steps=2,
        particles=64,
        module=lambda i, o: mlp(i, o, 4),
    )
    assert run.sample(5).shape == (5, 3)
