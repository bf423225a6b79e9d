import contextlib
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import SKEWED_LOG_Z, close_to, skewed
from hypothesis import given
from hypothesis import strategies as st

import driftwork
from driftwork import InputError
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.problems.densities.box import Box
from driftwork.problems.densities.python import PythonDensity
from driftwork.problems.user_code import load_callable
from driftwork.tasks.densities.undefined import undefined_warnings


def writes_to_its_argument(x):
    x[:, 0] -= 3
    return skewed(x + torch.tensor([3.0, 0.0]))


def only_numpy(x):
    a = x.astype(float)[:, 0] - 3
    return 2 * a - np.exp(a) + 5 * (x[:, 1] - 2 * a) - np.exp(x[:, 1] - 2 * a)


def raises_far_away(x):
    if (x.abs() > 200).any():
        raise ValueError("scale underflowed")
    return skewed(x)


FORMS = {
    "column": lambda x: skewed(x)[:, None],
    "array": lambda x: skewed(x).detach().numpy(),
    "no gradient": lambda x: skewed(x.detach()),
    "float32 only": lambda x: skewed(x @ torch.eye(2)),
    "numpy only": only_numpy,
    "in place": writes_to_its_argument,
    "raises": raises_far_away,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_density_works_in_any_sound_form(form, train):
    close_to(train(model="smc", target=FORMS[form], dim=2).summary, SKEWED_LOG_Z, 0.01)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: -x.square(), r"returned shape \(33, 2\)"),
        (lambda x: -x.square().sum(), r"returned shape \(\)"),
        (lambda x: -x.square().sum(0), r"returned shape \(2,\)"),
        (lambda x: x[:, :1] - x[:, 1], r"returned shape \(33, 33\)"),
        (lambda x: x.square().sum(-1), "sign is probably wrong"),
        (lambda x: None, "not NoneType"),
        (lambda x: x[:, 5], "IndexError.*target.dim"),
        (lambda x: x.sum(-1) * torch.nan, "NaN at 33 of 33"),
        (lambda x: x.log().sum(-1), "NaN at .* target.lower"),
        (lambda x: x.sum(-1) + torch.inf, "infinite density"),
        (lambda x: x.sum(-1) - torch.inf, "zero density at all"),
        (lambda x: -(x - x.mean(0)).square().sum(-1), "that row alone"),
        (lambda x: -x[:, 0].square(), "does not depend on coordinate 1"),
    ],
)
def test_an_unsound_density_is_refused_before_any_work(function, cause, train):
    with pytest.raises(InputError, match=cause):
        train(model="pis", target=function, dim=2)
    assert not Path("runs").exists()


def test_an_energy_and_its_temperature(train):
    run = train(model="smc", energy=lambda x: x.pow(4).sum(-1), temperature=3.0, dim=1)
    close_to(run.summary, math.log(2 * math.gamma(1.25) * 3**0.25), 0.01)


@given(st.lists(st.floats(-12, 12), min_size=4, max_size=4))
def test_the_box_has_the_jacobian_of_autograd(point):
    inf = torch.inf
    box = Box(torch.tensor([-inf, 2, -inf, -1]).double(), torch.tensor([inf, inf, 3, 4]).double())
    z = torch.tensor([point], dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda z: box(z)[0], z)[0, :, 0]
    assert float(box(z)[1]) == pytest.approx(float(jacobian.slogdet()[1]), abs=1e-6)
    for x in (box(z)[0], box(z * 1e3)[0]):
        assert ((box.lower < x) & (x < box.upper)).all()


def walls(inside):
    density = PythonDensity(
        dim=2, log_density=lambda x: torch.where(inside(x), -x.square().sum(-1), -torch.inf)
    )
    density.target()
    return density.box.lower.tolist(), density.box.upper.tolist()


def test_only_true_walls_are_adopted():
    inf = math.inf
    assert walls(lambda x: (x[:, 0] > 0.3) & (x[:, 1] <= 2)) == ([0.3, -inf], [inf, 2])
    assert walls(lambda x: x.norm(dim=-1) < 1) == ([-inf, -inf], [inf, inf])
    assert walls(lambda x: (x > 0).all(-1) & (x.sum(-1) < 1)) == ([0, 0], [inf, inf])
    # A gap is not a wall: there is mass behind it.
    _, upper = walls(lambda x: (x[:, 0].abs() < 1) | ((x[:, 0] - 2.5).abs() < 0.5))
    assert upper[0] >= 3


def test_a_file_imports_its_own_neighbours(tmp_path):
    for value in (1, 2):
        folder = tmp_path / str(value)
        folder.mkdir()
        (folder / "neighbour.py").write_text(f"VALUE = {value}")
        (folder / "model.py").write_text("import neighbour\ndef f(): return neighbour.VALUE")
        assert load_callable(f"{folder}/model.py:f")() == value


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("model.py", "FILE.py:NAME"),
        ("absent.py:f", "no such file"),
        ("model.py:log_densty", "Did you mean 'log_density'"),
        ("broken.py:f", r"ZeroDivisionError.*broken.py, line 2"),
    ],
)
def test_a_bad_reference_names_its_cause(reference, cause):
    Path("model.py").write_text("def log_density(x): ...")
    Path("broken.py").write_text("\n1 / 0")
    with pytest.raises(InputError, match=cause):
        load_callable(reference)


@given(st.floats(-6, 6), st.floats(-6, 6))
def test_a_chord_of_a_disc_is_never_a_wall(a, b):
    density = PythonDensity(dim=2, log_density=disc(a, b))
    with contextlib.suppress(InputError):
        density.target()
    assert not density.box.bounded


def disc(a, b):
    return lambda x: ((x - torch.tensor([a, b])).norm(dim=-1) < 1).double().log()


def test_a_small_support_far_from_the_origin(train):
    close_to(train(model="smc", target=disc(8.0, -3.0), dim=2).summary, math.log(math.pi), 0.02)


def test_hard_rods_have_the_free_energy_of_tonks(train):
    def energy(x):
        return (0 * x.sum(-1)).where((x.sort().values.diff() > 1).all(-1), torch.inf)

    found = train(model="smc", energy=energy, dim=4, lower=0, upper=6).summary
    assert abs(found["log_z"] - 4 * math.log(3)) < 4 * found["log_z_stderr"] < 0.4


def test_a_wall_with_mass_behind_it_is_doubted(generator):
    density = PythonDensity(dim=2, log_density=disc(0.0, 0.0))
    density.target()
    density.box = Box(
        torch.tensor([-0.5, -torch.inf]).double(), torch.full((2,), torch.inf).double()
    )
    z = 0.3 * torch.randn(500, 2, generator=generator).double() - torch.tensor([1.0, 0])
    assert "not zero behind" in density.warnings(z)[0]


@pytest.mark.parametrize(
    ("function", "bounds"),
    [
        (lambda x: -x.log() - 1 / x, {"lower": 0}),
        (lambda x: -x.log() - x, {"lower": 0}),
        (lambda x: -0.95 * (x.log() + (-x).log1p()), {"lower": 0, "upper": 1}),
        (lambda x: -x.square().log1p() / 2, {}),
        (lambda x: 3e7 - x.float().square() / 2, {}),
    ],
)
def test_mass_beyond_the_reach_of_floating_point_is_doubted(function, bounds, train):
    with pytest.warns(RuntimeWarning, match="improper|precision"):
        train(model="smc", particles=4096, target=function, dim=1, **bounds)


def test_a_masked_density_takes_a_batch_wholly_outside_its_support():
    def masked(x):
        value, inside = x.new_full((len(x),), -torch.inf), x.norm(dim=-1) < 2
        if inside.any():
            value[inside] = -x[inside].square().sum(-1)
        return value

    value, score = (
        PythonDensity(dim=2, log_density=masked).target().with_score(torch.full((1, 2), 9.0))
    )
    assert (value.tolist(), score.tolist()) == ([-math.inf], [[0, 0]])


def test_a_function_of_much_data_gets_small_batches():
    data, seen = torch.randn(50_000, dtype=torch.float64), []

    def log_density(x):
        seen.append(len(x))
        return -(data - x).square().sum(-1) / 2

    PythonDensity(dim=1, log_density=log_density).target().with_score(torch.zeros(500, 1))
    assert max(seen) <= 32


def within_a_range(x, outside):
    inside = (x[:, 0] > 5) & (x[:, 0] < 6)
    return (-(x - 5.5).square().sum(-1) / 0.02).where(inside, outside)


SENTINELS = {
    "-1e30": {"log_density": lambda x: within_a_range(x, -1e30)},
    "-9999": {"log_density": lambda x: within_a_range(x, -9999.0)},
    "array": {"log_density": lambda x: within_a_range(x, -1e300).detach().numpy()},
    "energy": {"energy": lambda x: -3 * within_a_range(x, -1e10), "temperature": 3.0},
}


@pytest.mark.parametrize("form", SENTINELS)
def test_a_constant_that_stands_for_minus_infinity_is_zero_density(form, generator):
    density = PythonDensity(dim=2, **SENTINELS[form])
    found = warm_up(density.target(), generator)
    assert found.evidence.log_z == pytest.approx(math.log(0.02 * math.pi), abs=0.02)
    assert "zero density" in density.notes[0]


def test_a_plateau_with_mass_and_a_low_edge_are_no_sentinels():
    for function in (lambda x: -5.0 * (x[:, 0] > 0.1), lambda x: -1e4 * (x[:, 0] - 0.5) ** 2):
        density = PythonDensity(dim=1, log_density=function, lower=0.0, upper=1.0)
        density.target()
        assert not any("zero density" in note for note in density.notes)


def normal(x, mean=0.0):
    return -(x - torch.as_tensor(mean)).square().sum(-1) / 2 - x.shape[1] * math.log(math.tau) / 2


def two_modes(mean):
    return lambda x: normal(x).logaddexp(normal(x, mean)) - math.log(2)


def raising(log_density, where):
    def function(x):
        if where(x).any():
            raise ValueError("outside the table")
        return log_density(x)

    return function


def test_an_error_over_a_whole_mode_is_shown_and_doubted(train):
    function = raising(two_modes([10.0]), lambda x: x > 5)
    with pytest.warns(RuntimeWarning, match=r"around \[10\.0\].*ValueError: outside the table"):
        run = train(model="smc", target=function, dim=1)
    assert not driftwork.load(run.path, target=function).evaluate()["reliable"]


def test_an_error_in_a_far_tail_is_shown_and_not_doubted(train):
    summary = train(model="smc", target=raises_far_away, dim=2).summary
    assert summary["reliable"] and "ValueError: scale underflowed" in str(summary["warnings"])


def banana(x):
    return normal(torch.stack([x[:, 0] / 2, x[:, 1] - x[:, 0] ** 2], 1))


def bent(z):
    return torch.stack([2 * z[:, 0], z[:, 1] + 4 * z[:, 0] ** 2], 1)


def unit_gamma(z):
    """Draws of Gamma(2) - 4, from two or more columns of normals."""
    return -torch.special.ndtr(z[:, :2]).log().sum(-1, keepdim=True) - 4


AXIS = [12.0] + [0.0] * 19
UNDEFINED = {
    "a valley": (two_modes(AXIS), lambda x: x[:, 0] > 6, 20, None, True),
    "a hole": (two_modes([9.0] * 5), lambda x: (x - 9).norm(dim=-1) < 5, 5, None, True),
    "a slanting edge": (two_modes([8.0] * 3), lambda x: x.sum(-1) > 12, 3, None, True),
    "a cut through the mass": (
        normal,
        lambda x: x[:, 0] > 2.7,
        1,
        lambda z: z[z[:, 0] < 2.7, :1],
        True,
    ),
    "a tail": (normal, lambda x: x[:, 0] > 5, 20, None, False),
    "a rippled tail": (
        lambda x: normal(x) + (5 * x).cos().sum(-1),
        lambda x: x[:, 0] > 20,
        2,
        None,
        False,
    ),
    "a curved tail": (banana, lambda x: x.abs().amax(-1) > 100, 2, bent, False),
    "a gap with nothing behind": (normal, lambda x: (x[:, 0] - 8).abs() < 1, 2, None, False),
    "a true edge": (
        lambda x: ((x + 4).log() - x)[:, 0],
        lambda x: x[:, 0] <= -4,
        1,
        unit_gamma,
        False,
    ),
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_an_undefined_region_is_doubted_only_if_it_hides_mass(name, generator):
    log_density, where, dim, draws, hides = UNDEFINED[name]
    density = PythonDensity(
        dim=dim, log_density=lambda x: log_density(x).where(~where(x), torch.nan)
    )
    z = torch.randn(4096, max(dim, 2), generator=generator, dtype=torch.float64)
    assert bool(undefined_warnings(density, density.target(), draws(z) if draws else z)) == hides


@pytest.mark.parametrize("after", [150, 250])
def test_an_error_that_no_point_causes_ends_the_run_at_once(after, train):
    calls = itertools.count()
    function = raising(skewed, lambda x: torch.tensor(next(calls) >= after))
    with pytest.raises(driftwork.RunError, match="ValueError: outside the table"):
        train(model="smc", target=function, dim=2)
    assert next(calls) < after + 5


def test_a_rare_error_that_no_point_causes_changes_nothing(train):
    calls = itertools.count(1)
    function = raising(skewed, lambda x: torch.tensor(next(calls) % 150 == 0))
    close_to(train(model="smc", target=function, dim=2).summary, SKEWED_LOG_Z, 0.01)
