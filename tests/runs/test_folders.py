import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from cases import TINY_PIS, skewed

import driftwork

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
MODEL = """
from pathlib import Path
from width import WIDTH
Path("imported").touch()
def f(x): return -(x / WIDTH).square().sum(-1)
"""
OWN = ["model=importance", "target=python", "target.log_density=model.py:f", "target.dim=2"]
TABLE = "=1+1,<b>$x^$</b>,label\n1,5,0\n2,3,1\n4,4,0\n7,1,1\n"


@pytest.fixture
def own_run(cli):
    Path("model.py").write_text(MODEL)
    Path("width.py").write_text("WIDTH = 2.0")
    status, printed = cli("train", *OWN, "out=run")
    assert (status, "out=samples.npz trust=true" in printed) == (0, True)
    Path("imported").unlink()


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_run_never_overwrites_another(train, cli):
    quick = ["model=importance", "target=gaussian"]
    assert train(*quick).path != train(*quick).path
    train(*quick, out="run")
    before = contents("run")
    assert cli("train", *quick, "out=run")[0] == 0
    for change, cause in [("seed=1", "seed was 0 and is now 1"), ("model=smc", "was importance")]:
        status, printed = cli("train", *quick, change, "out=run")
        assert (status, cause in printed) == (2, True)
    assert contents("run") == before
    assert "holds other files" in cli("train", *quick, "out=run/plots")[1]


@pytest.mark.parametrize("command", [["sample", "n=3", "out=x.npy"], ["eval"], ["resume"]])
def test_code_runs_only_when_trusted(command, own_run, cli):
    assert driftwork.load("run").summary["reliable"]
    status, printed = cli(*command, "run=run")
    assert (status, "model.py" in printed, Path("imported").exists()) == (2, True, False)
    assert cli(*command, "run=run", "trust=true")[0] == 0


def test_a_changed_file_is_reported_and_a_changed_density_refused(own_run, cli):
    sample = ["sample", "run=run", "n=3", "out=x.npy", "trust=true"]
    Path("model.py").write_text(MODEL + "# a comment")
    status, printed = cli(*sample)
    assert (status, "model.py has changed" in printed) == (0, True)
    Path("width.py").write_text("WIDTH = 2.25")
    for command in (sample, ["train", *OWN, "out=run"]):
        status, printed = cli(*command)
        assert (status, "changed since" in printed) == (2, True)


def test_a_moved_file_can_be_named_again(own_run, cli):
    Path("model.py").rename("moved.py")
    assert "If it has moved" in cli("eval", "run=run", "trust=true")[1]
    assert cli("eval", "run=run", "target.log_density=moved.py:f")[0] == 0


def test_a_function_from_python_must_be_given_again(train):
    run = train(model="smc", target=skewed, dim=2)
    with pytest.raises(driftwork.InputError, match="target=function"):
        driftwork.load(run.path, trust=True).sample(3)
    again = driftwork.load(run.path, target=skewed)
    assert torch.equal(again.sample(5, seed=2), run.sample(5, seed=2))
    assert not torch.equal(run.sample(5), run.sample(5))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_a_stored_run_executes_nothing(train, cli, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    run = train(model="importance", target="gaussian", out="run")
    file, original = Path("run/config.yaml"), run.config
    for edit in [{"_target_": "os.mkdir"}, {"name": "../config"}, {"mean": "${oc.env:SECRET}"}]:
        file.write_text(yaml.safe_dump(original | {"target": original["target"] | edit}))
        status, printed = cli("eval", "run=run")
        assert (status, "hunter2" in printed) == (2, False)
    file.write_text(yaml.safe_dump(original))
    torch.save({"state_dict": MakesAFolder()}, run.folder.checkpoint)
    assert "damaged" in cli("eval", "run=run")[1]
    assert not Path("executed").exists()


def test_a_run_can_be_moved_and_names_stay_text(cli):
    Path("my données=1.csv").write_text(TABLE)
    settings = [*TINY_PIS, "steps=2", "target=logistic", "target.path=my données=1.csv"]
    assert cli("train", *settings, "out=lr=1, é")[0] == 0
    assert cli("sample", "run=lr=1, é", "n=5", "out=my données=1.csv")[0] == 2
    log_z = driftwork.load("lr=1, é").summary["log_z"]
    shutil.move("lr=1, é", "moved")
    Path("my données=1.csv").unlink()

    assert driftwork.load("moved").evaluate()["log_z"] == log_z
    for name in ("x.npz", "x.npy", "x.csv"):
        assert cli("sample", "run=moved", "n=5", "seed=0", f"out={name}")[0] == 0
    arrays, table = np.load("x.npz"), pd.read_csv("x.csv")
    assert np.array_equal(arrays["x"], np.load("x.npy"))
    assert np.allclose(table, np.c_[arrays["x"], arrays["log_weight"]])
    assert list(table) == ["intercept", "'=1+1", "<b>$x^$</b>", "log_weight"]
    report = Path("moved/report.html").read_text()
    assert "&lt;b&gt;$x^$" in report
    assert report.count("<img") == report.count('src="data:image/png') == 4


def test_a_change_that_shows_only_where_the_mass_is(train):
    def far(shift):
        return lambda x: shift - ((x[:, 0] - 1000) / 0.01) ** 2

    train(model="importance", target=far(0), dim=1, out="run")
    with pytest.raises(driftwork.InputError, match="has changed"):
        train(model="importance", target=far(0.5), dim=1, out="run")


def test_going_on_keeps_the_users_own_files(train):
    run = train(*TINY_PIS, target="gaussian", steps=2)
    (run.folder.plots / "mine.png").write_text("mine")
    driftwork.resume(run.path, 4, quiet=True)
    assert (run.folder.plots / "mine.png").read_text() == "mine"
