import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import lightning
import pytest
from cases import SKEWED_LOG_Z, TINY_PIS, assert_same_run, skewed_target

import driftwork
from driftwork.methods.sampling.pis import PIS
from driftwork.training.checkpoints import load_checkpoint
from driftwork.training.module import LearnerModule

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "target=mixture"]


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


@pytest.mark.filterwarnings("ignore")
def test_the_module_works_in_a_users_own_trainer(generator):
    sampler = PIS(skewed_target(), paths=64)
    trainer = lightning.Trainer(max_steps=20, accelerator="cpu", enable_progress_bar=False)
    trainer.fit(LearnerModule(sampler))
    assert sampler.average.last.weight.any()
    assert sampler.assess(4000, generator).figures["log_z"] == pytest.approx(SKEWED_LOG_Z, abs=0.04)
