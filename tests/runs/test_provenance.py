"""`out=` harms no input and no run, and an edited model never gets an old answer."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import driftwork

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
OWN = ["train", "model=importance", "target=python", "target.log_density=model.py:f"]
OWN += ["target.dim=1", "out=run"]
NEAR = "def f(x): return -x[:, 0] ** 2 / 2\n"
# The same wherever the first run looked.
FAR = "def f(x): return (-x[:, 0] ** 2 / 2).logaddexp(-((x[:, 0] - 99) ** 2) / 2)\n"


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])


def points(path, seed=0):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame(np.random.RandomState(seed).randn(40, 2), columns=["a", "b"]).to_csv(path)


def refused(cli, *arguments):
    before = Path(out := arguments[-1].removeprefix("out=")).read_bytes()
    return cli(*arguments)[0] == 2 and Path(out).read_bytes() == before


def test_an_input_is_known_wherever_it_has_moved(train, cli):
    points("old/x.csv"), points("old/y.csv", 1)
    train(model="gaussian_transport", source="old/x.csv", data="old/y.csv", out="old/run")
    Path("old").rename("new")
    Path("new/y.csv").rename("renamed.csv")
    with Path("new/x.csv").open("a") as file:
        file.write("40,1,2\n")
    sample = ["sample", "run=new/run", "n=5"]
    assert refused(cli, *sample, "out=renamed.csv")
    assert refused(cli, *sample, "out=new/x.csv")
    # A run that recorded no contents still knows the name.
    record = json.loads((file := Path("new/run/run.json")).read_text())
    file.write_text(json.dumps({k: v for k, v in record.items() if k not in ("inputs", "code")}))
    assert refused(cli, *sample, "out=new/x.csv")
    for out in ["out=new/run/draws.csv", "out=draws.csv"] * 2:
        assert cli(*sample, out)[0] == 0


def test_no_file_of_any_run_is_replaced(train, cli):
    train("model=switching", "system=trap", "model.paths=100", out="one")
    shutil.copytree("one", "other")
    written = list(Path("one").rglob("*.csv"))
    assert len(written) > 2
    for file in written:
        assert refused(cli, "sample", "run=one", "n=2", f"out={file}")
        assert refused(cli, "sample", "run=other", "n=2", f"out={file}")
    assert refused(cli, "free-energy", "example=benzene", "out=one/summary.json")


def test_what_the_users_code_reads_is_an_input_too(cli):
    np.savetxt("centre.csv", [0.0, 99.0])
    Path("likelihood.py").write_text(NEAR)
    model = "import numpy\nfrom likelihood import f\nCENTRES = numpy.loadtxt('centre.csv')\n"
    Path("model.py").write_text(model + "open('log.txt', 'a+').write('imported')\n")
    assert cli(*OWN)[0] == cli(*OWN)[0] == 0
    assert refused(cli, "sample", "run=run", "n=5", "trust=true", "out=centre.csv")
    for file, text in [("centre.csv", "0\n98\n"), ("likelihood.py", FAR)]:
        before = Path(file).read_text()
        Path(file).write_text(text)
        status, printed = cli(*OWN)
        assert (status, f"{file} has changed" in printed) == (2, True)
        Path(file).write_text(before)


def test_so_is_what_it_reads_later_or_through_a_compiled_library(cli):
    Path("shift.csv").write_text("m\n0\n")
    Path("late_likelihood.py").write_text(NEAR)
    model = "import polars\nNAME = 'shift.csv'\nM = polars.read_csv(source=NAME)['m'][0]\n"
    Path("model.py").write_text(
        model + "def f(x):\n    import late_likelihood\n    return late_likelihood.f(x - M)\n"
    )
    assert cli(*OWN)[0] == 0
    assert refused(cli, "sample", "run=run", "n=5", "trust=true", "out=shift.csv")
    Path("late_likelihood.py").write_text(FAR)
    assert "late_likelihood.py has changed" in cli(*OWN)[1]


def test_a_folder_of_images_is_known_after_it_is_renamed(train, cli):
    Path("old/a").mkdir(parents=True)
    for i, pixels in enumerate(np.random.RandomState(0).randint(256, size=(8, 4, 4), dtype="u1")):
        Image.fromarray(pixels).save(f"old/a/{i}.png")
    train(model="normalizing_flow", data="old", steps=1, eval_draws=10, out="run")
    Path("old").rename("new")
    assert refused(cli, "sample", "run=run", "n=4", "out=new/a/5.png")


def test_an_edit_is_refused_unless_it_is_a_comment(cli):
    Path("model.py").write_text(NEAR)
    assert cli(*OWN)[0] == 0
    Path("model.py").write_text('"""Mine."""\n# mine\n' + NEAR)
    assert cli(*OWN)[0] == 0
    Path("model.py").write_text(FAR)
    status, printed = cli(*OWN)
    assert (status, "model.py has changed" in printed, "log Z" in printed) == (2, True, False)


def test_a_function_that_is_defined_again_is_compared_too(train):
    def defined(source):
        exec(source + "def outer(x): return f(x)", scope := {"torch": torch})
        return scope["outer"]

    for _ in range(2):
        train(model="importance", target=defined(NEAR), dim=1, out="run")
    with pytest.raises(driftwork.InputError, match=r"target.log_density has changed"):
        train(model="importance", target=defined(FAR), dim=1, out="run")


def test_so_are_the_numbers_that_it_uses_but_not_its_counters(train):
    source = "def f(x):\n    global calls\n    calls += 1\n"
    source += "    return (-x[:, 0] ** 2 / 2).logaddexp(-((x[:, 0] - MEAN) ** 2) / 2 - 300)\n"
    exec(source, scope := {"MEAN": 99.0, "calls": 0})
    for _ in range(2):
        train(model="importance", target=scope["f"], dim=1, out="run")
    scope["MEAN"] = 999.0
    with pytest.raises(driftwork.InputError, match=r"target.log_density has changed"):
        train(model="importance", target=scope["f"], dim=1, out="run")


def test_a_password_that_the_code_reads_leaves_no_digest(cli):
    Path("password.txt").write_text("hunter2")
    Path("model.py").write_text("with open('password.txt') as file: file.read()\n" + NEAR)
    assert cli(*OWN)[0] == 0
    assert hashlib.sha256(b"hunter2").hexdigest() not in Path("run/run.json").read_text()
    Path("password.txt").write_text("rotated")
    assert cli(*OWN)[0] == 0
