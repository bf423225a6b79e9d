import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit

from driftwork import InputError, free_energy
from driftwork.metrics.work import analyse


def gaussian_work(seed, n=2000, memory=0.0):
    """Forward N(4, 2²) and reverse N(0, 2²), for which ΔF = 2."""
    noise = np.random.default_rng(seed).normal(size=(2, n + 200))
    first, second = 2 * lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise)[:, 200:]
    return first + 4, second


def test_benzene(cli):
    assert cli("free-energy", "example=benzene", "out=a.json")[0] == 0
    found = json.loads(Path("a.json").read_text())
    windows = [each["delta_f_kt"] for each in found["windows"]]
    assert windows == pytest.approx([1.6098, 0.9381, 0.4363, 0.0602], abs=1e-4)
    assert (found["delta_f_kt"], found["reliable"]) == (pytest.approx(3.0444, abs=1e-4), True)
    assert Path("a_crooks.png").stat().st_size
    patterns = (f"{way}={ROOT}/data/benzene/w*_{way}.txt" for way in ("forward", "reverse"))
    status, printed = cli("free-energy", *patterns, "units=kJ/mol", "temperature=310")
    assert (status, "ΔF = 2.9" in printed) == (0, True)


@given(st.integers(40, 5000), st.integers(40, 5000), st.floats(-1e4, 1e4))
def test_it_solves_bennetts_equation_for_skewed_work_and_unequal_counts(n, m, shift):
    random, odds = np.random.default_rng(n), np.log(n / m)
    forward, reverse = random.gamma(3, 1, n), -random.gamma(3, 0.5, m)
    root = brentq(
        lambda f: expit(f - odds - forward).sum() - expit(odds - f - reverse).sum(), -9, 9
    )
    found = free_energy(forward + shift, reverse - shift)
    assert found.delta_f_kt == pytest.approx(root + shift, abs=1e-6)
    assert abs(root - 3 * np.log(2)) < 5 * found.stderr_kt


@pytest.mark.parametrize("memory", [0, 0.9])
def test_intervals_cover_the_truth(memory):
    both = [free_energy(*gaussian_work(seed, 4000, memory)) for seed in range(100)]
    # A quarter of the variance, at which Jarzynski's average converges.
    alone = [free_energy(gaussian_work(seed, 4000, memory)[1] / 2 + 2.5) for seed in range(100)]
    for found in (both, alone):
        scores = np.array([(each.delta_f_kt - 2) / each.stderr_kt for each in found])
        assert (abs(scores) < 1.96).sum() >= 88
        assert scores.std() > 0.75
        assert sum(each.reliable for each in found) >= 90


def test_windows_that_share_a_simulation_have_honest_errors_in_their_sum():
    def scored(seed):
        # Three unit Gaussians, one apart, with equal free energies.
        x = np.random.default_rng(seed).normal(size=(3, 500))
        found = free_energy([0.5 - x[0], 0.5 - x[1]], [0.5 + x[1], 0.5 + x[2]])
        return found.delta_f_kt / found.stderr_kt

    assert np.std([scored(seed) for seed in range(200)]) == pytest.approx(1, abs=0.12)


def test_enormous_and_infinite_work_changes_little():
    found = free_energy(*(np.append(each, [1e4, np.inf]) for each in gaussian_work(0)))
    assert found.reliable
    assert abs(found.delta_f_kt - 2) < 4 * found.stderr_kt < 0.2


def test_what_cannot_be_trusted_says_why():
    (forward, reverse), far = gaussian_work(0), gaussian_work(1, 1000)[1] * 10
    for given_, cause in [
        ((far + 202, far[::-1] + 198), "hardly overlap"),
        ((2.5 * forward, 2.5 * reverse), "Check the units"),
        ((forward + 1, 1 - reverse), "sign of the reverse"),
        ((far + 202,), "dominate"),
        (gaussian_work(0, 300, 0.999), "independent values"),
        ((np.ones(50), -np.ones(50)), "the same"),
    ]:
        found = free_energy(*given_)
        assert not found.reliable
        assert any(cause in each for each in found.warnings), found.warnings


def test_files_as_people_save_them():
    forward, reverse = (each.round(4) for each in gaussian_work(0, 200))
    forward[7] = np.inf
    expected = free_energy(forward, reverse).delta_f_kt
    np.save("reverse.npy", reverse[:, None])
    rows = [f"{i};{value}".replace(".", ",") for i, value in enumerate(forward)]
    for text in [
        "\n".join(map(str, forward)),
        "# pulled at 300 K\n\n" + "\n\n".join(map(str, forward)),
        "# step work heat\n" + "\n".join(f"{i} {w} 0.5" for i, w in enumerate(forward)),
        "Pulling run 3\nTime;Work (kT)\n" + "\n".join(rows),
    ]:
        Path("forward.txt").write_text(text)
        assert free_energy("forward.txt", "reverse.npy").delta_f_kt == pytest.approx(expected)
    for text, options in [
        ("\n".join(map(str, forward)).replace(".", ",").replace("inf", "9999"), {"decimal": ","}),
        (
            '# gmx\n@ title "a b"\n' + "\n".join(f"{i} {w}" for i, w in enumerate(forward)),
            {"column": "x1"},
        ),
    ]:
        Path("forward.txt").write_text(text)
        assert free_energy("forward.txt", reverse, **options).delta_f_kt == pytest.approx(expected)
    for text, cause in [("a,b\n1,2\n3,4", "column=NAME"), ("1\nnan\n2", "NaN"), ("", "empty")]:
        Path("forward.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            free_energy("forward.txt")
    with pytest.raises(InputError, match="needs temperature"):
        free_energy(forward, units="kcal/mol")


def test_the_command_does_not_wait_for_torch():
    code = "import sys; from driftwork.cli.main import main; main(sys.argv[1:]); "
    code += "assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, "free-energy", "example=benzene", "out=a.json"], check=True
    )
    assert Path("a.json").exists()


def test_inserting_a_hard_core_has_the_free_energy_of_its_chance_of_fitting():
    fits = np.random.RandomState(0).rand(2000) < 0.25
    found = analyse(np.where(fits, 0, np.inf), np.zeros(2000))
    assert found.metrics["delta_f_kt"] == pytest.approx(-np.log(fits.mean()))
    assert found.metrics["stderr_kt"] == pytest.approx((3 / 2000) ** 0.5, rel=0.2)
    assert not found.warnings
