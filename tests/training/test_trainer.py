import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import lightning
import pytest
import torch
from cases import SKEWED_LOG_Z, TINY_PIS, skewed_target

import driftwork
from driftwork.methods.sampling.pis import PIS
from driftwork.training.checkpoints import load_checkpoint, save_checkpoint
from driftwork.training.module import LearnerModule

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "target=mixture"]


def assert_same_run(a, b):
    first, second = (load_checkpoint(run.folder.checkpoint) for run in (a, b))
    for key, value in first["state_dict"].items():
        assert key.endswith("_extra_state") or torch.equal(value, second["state_dict"][key]), key
    for key in ("log_z", "steps", "target_evaluations"):
        assert a.summary[key] == b.summary[key]
    assert a.folder.metrics.read_text() == b.folder.metrics.read_text()
    assert torch.equal(a.sample(50, seed=0), b.sample(50, seed=0))


def test_twenty_and_twenty_steps_equal_forty(train):
    whole = train(*SMALL, steps=40)
    assert_same_run(whole, driftwork.resume(train(*SMALL, steps=20).path, 40, quiet=True))
    train(*SMALL, steps=20, out="again")
    assert_same_run(whole, train(*SMALL, steps=40, out="again"))
    assert train(*SMALL, steps=40, seed=1).summary["log_z"] != whole.summary["log_z"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_goes_on_as_if_unbroken(stop, status, train):
    settings = [*SMALL, "checkpoint_every=7", "log_every=1"]
    command = [sys.executable, "-m", "driftwork", "train", *settings, "steps=100000", "out=run"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        metrics = Path("run/metrics.csv")
        while process.poll() is None and not (
            metrics.exists() and metrics.read_text().count("\n") > 20
        ):
            time.sleep(0.02)
        try:
            with pytest.raises(driftwork.InputError, match="Another process"):
                driftwork.resume("run", quiet=True)
        finally:
            process.send_signal(stop)
    assert process.returncode == status
    assert driftwork.load("run").summary["status"] == "interrupted"
    steps = load_checkpoint(Path("run/checkpoints/last.ckpt"))["global_step"] + 10
    assert_same_run(driftwork.resume("run", steps, quiet=True), train(*settings, steps=steps))


@pytest.mark.parametrize("loss", ["log_variance", "kl"])
@pytest.mark.parametrize("lr", [30, 1e6])
def test_a_diverging_run_fails_loudly_and_keeps_a_good_checkpoint(loss, lr, cli):
    settings = [f"model.lr={lr}", f"model.loss={loss}", "checkpoint_every=1", "steps=200"]
    status, printed = cli("train", *SMALL, *settings, "out=run")
    assert (status, "diverged" in printed) == (1, True)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["reliable"], "log_z" in summary) == ("failed", False, False)
    assert "did not finish" in Path("run/report.html").read_text()
    draws = driftwork.load("run").draw(200, seed=0)
    assert draws.log_weight.mean() > -1e4


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    path = tmp_path / "checkpoints" / "last.ckpt"
    save_checkpoint({"step": 1}, path)
    with pytest.raises(AttributeError):
        save_checkpoint({"step": 2, "unsaveable": lambda: None}, path)
    assert load_checkpoint(path) == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore")
def test_the_module_works_in_a_users_own_trainer(generator):
    sampler = PIS(skewed_target(), paths=64)
    trainer = lightning.Trainer(max_steps=20, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(LearnerModule(sampler))
    assert sampler.average.last.weight.any()
    assert sampler.assess(4000, generator).figures["log_z"] == pytest.approx(SKEWED_LOG_Z, abs=0.04)
