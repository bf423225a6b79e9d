"""`examples/own_method`, run as its docstring says, on a small budget."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cases import ROOT

import driftwork

EXAMPLE = ROOT / "examples/own_method"


def test_it_is_swept_against_pis_and_distill_under_joblib():
    source = (EXAMPLE / "huber.py").read_text("utf-8")
    assert len(source.splitlines()) < 60
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    command = shlex.split(re.search(r"^driftwork .*", source.replace("\\\n", ""), re.MULTILINE)[0])
    small = ["target=gaussian", "steps=5", "eval_draws=2000"]
    done = subprocess.run([sys.executable, "-m", *command, *small], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = [json.loads(each.read_text()) for each in Path("runs/own").glob("*/summary.json")]
    assert sorted(each["model"] for each in found) == ["distill", "huber", "pis"]
    for each in found:
        assert each["log_z"] == pytest.approx(each["log_z_exact"], abs=0.05)
    assert "huber on gaussian" in Path("runs/own/comparison.csv").read_text()


@pytest.mark.filterwarnings("ignore:Unreliable")
def test_its_loss_alone_learns_a_density():
    small = ["model.whiten=false", "model.time_steps=16", "model.paths=64", "model.lr=0.01"]
    settings = [*small, "model=huber", "target=gaussian", "target.dim=2", "eval_draws=2000"]
    first, last = (
        driftwork.train(*settings, config_dir=EXAMPLE / "conf", steps=steps, quiet=True).summary
        for steps in (1, 200)
    )
    assert last["log_z_exact"] - last["elbo"] < (first["log_z_exact"] - first["elbo"]) / 4
