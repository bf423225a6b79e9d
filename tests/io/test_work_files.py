"""GROMACS's and PLUMED's files, for harmonic wells whose free energies are known."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from driftwork import InputError, free_energy

KT = 8.31446261815324e-3 * 310
LAMBDAS = [(0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (1.0, 1.0)]
STIFFNESS = np.array([1 + a + 2 * b for a, b in LAMBDAS])


def dhdl(state, path, neighbours=9, kelvin=310):
    """Writes the file, and gives ΔH to every state in kT."""
    x = np.random.RandomState(state).randn(2000, 1) / STIFFNESS[state] ** 0.5
    change = (STIFFNESS - STIFFNESS[state]) * x**2 / 2
    foreign = [i for i in range(4) if abs(i - state) <= neighbours]
    shown = ["({:.4f}, {:.4f})".format(*each) for each in LAMBDAS]
    legends = ["Total Energy (kJ/mol)", r"dH/d\xl\f{} coul-lambda = 0.0000"]
    legends += [rf"\xD\f{{}}H \xl\f{{}} to {shown[i]}" for i in foreign] + ["pV (kJ/mol)"]
    own = rf"\xl\f{{}} state {state}: (coul-lambda, vdw-lambda) = {shown[state]}"
    lines = ['# gmx "mdrun', f'@ subtitle "T = {kelvin} (K) {own}"']
    lines += [f'@ s{i} legend "{each}"' for i, each in enumerate(legends)]
    table = np.c_[np.arange(2000), -1e4 + x, x, KT * change[:, foreign], 0.77 + 0 * x]
    content = "\n".join(lines + [" ".join(f"{v:.8f}" for v in row) for row in table]).encode()
    Path(path).write_bytes(gzip.compress(content) if path.endswith(".gz") else content)
    return change


@pytest.mark.parametrize("neighbours", [1, 9])
def test_a_leg_is_ordered_by_its_headers(neighbours, cli):
    change = [dhdl(i, f"dhdl_{name}.xvg.gz", neighbours) for i, name in enumerate("cadb")]
    assert cli("free-energy", "windows=dhdl*", "out=f.json")[0] == 0
    found = json.loads(Path("f.json").read_text())
    assert (found["units"], found["temperature"], found["reliable"]) == ("kJ/mol", 310, True)
    assert abs(found["delta_f_kt"] - np.log(4) / 2) < 3 * found["stderr_kt"] < 0.1
    assert found["delta_f"] == pytest.approx(KT * found["delta_f_kt"])
    plain = free_energy(
        [change[i][:, i + 1] for i in range(3)], [change[i + 1][:, i] for i in range(3)]
    )
    assert found["delta_f_kt"] == pytest.approx(plain.delta_f_kt, abs=1e-6)


def test_a_pair_goes_either_way_and_in_any_unit():
    change = dhdl(1, "a.xvg"), dhdl(3, "b.xvg")
    expected = free_energy(change[0][:, 3], change[1][:, 1]).delta_f_kt
    assert free_energy("a.xvg", "b.xvg").delta_f_kt == pytest.approx(expected, abs=1e-6)
    back = free_energy("b.xvg", "a.xvg", units="kcal/mol", temperature=310)
    assert back.delta_f == pytest.approx(-expected * KT / 4.184, abs=1e-6)


def test_files_that_do_not_fit_together_are_refused():
    dhdl(0, "a.xvg", 1), dhdl(1, "b.xvg"), dhdl(2, "c.xvg"), dhdl(1, "hot.xvg", kelvin=350)
    Path("w.txt").write_text("1\n2\n")
    for given, cause in [
        ({"forward": "a.xvg", "reverse": "c.xvg"}, r"no ΔH to λ = \(1, 0\)"),
        ({"forward": "a.xvg", "reverse": "hot.xvg"}, "350 K"),
        ({"forward": "a.xvg", "reverse": "b.xvg", "temperature": 300}, "temperature=300"),
        ({"forward": "a.xvg"}, "reverse="),
        ({"forward": "a.xvg", "reverse": "w.txt"}, "w.txt is no dhdl.xvg"),
        ({"windows": ["a.xvg", "b.xvg", "hot.xvg"]}, "same state"),
    ]:
        with pytest.raises(InputError, match=cause):
            free_energy(**given)


def test_fields_name_the_columns_and_a_comment_does_not():
    work = np.random.RandomState(0).randn(200).round(4)
    expected = free_energy(work).delta_f_kt
    rows = [f" {i}.0 {w}\n" for i, w in enumerate(work)]
    fields = "#! FIELDS time pull.work\n#! SET min_x -pi\n"
    Path("COLVAR").write_text(fields + "".join(rows[:50]) + fields + "".join(rows[50:]))
    assert free_energy("COLVAR").delta_f_kt == expected
    Path("w.txt").write_text("# work values\n" + "".join(rows))
    with pytest.raises(InputError, match="columns x0, x1"):
        free_energy("w.txt")
    assert free_energy("w.txt", column="x1").delta_f_kt == expected
    Path("w.txt").write_text("# time\n" + "\n".join(map(str, work)))
    assert free_energy("w.txt").delta_f_kt == expected
