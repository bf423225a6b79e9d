import errno
import io
import os
import signal
from pathlib import Path

import pytest
import torch
from cases import TINY_PIS, assert_same_run
from torch import nn

import driftwork
from driftwork.runs.progress import RunMonitor
from driftwork.training import callbacks
from driftwork.training.checkpoints import load_checkpoint, save_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "target=gaussian", "model.whiten=false"]
LAST = Path("run/checkpoints/last.ckpt")


def at_row(monkeypatch, step, act):
    record = RunMonitor.record
    monkeypatch.setattr(
        RunMonitor, "record", lambda self, at, row: (record(self, at, row), at == step and act())
    )


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    path = tmp_path / "checkpoints" / "last.ckpt"
    save_checkpoint({"step": 1}, path)
    with pytest.raises(AttributeError):
        save_checkpoint({"step": 2, "unsaveable": lambda: None}, path, keep_previous=True)
    assert load_checkpoint(path)["step"] == 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EACCES])
def test_a_disk_that_takes_no_more(number, train, cli, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > 300:
                raise OSError(number, os.strerror(number))
            return super().write(data)

    opened = Path.open

    def full(path, mode="r", *args, **options):
        return Full(path, mode) if mode == "wb" else opened(path, mode, *args, **options)

    settings = [*SMALL, "checkpoint_every=10", "steps=30"]
    with monkeypatch.context() as patch:
        at_row(patch, 20, lambda: patch.setattr(Path, "open", full))
        status, printed = cli("train", *settings, "out=run")
    assert (status, f"last.ckpt: {os.strerror(number)}" in printed) == (1, True)
    assert "checkpoint is from step 10" in printed
    assert driftwork.load("run").summary["status"] != "finished"
    assert_same_run(train(*settings, out="run"), train(*settings))


def test_a_damaged_checkpoint_is_refused_and_the_one_before_it_is_offered(train, cli):
    settings = [*SMALL, "checkpoint_every=10"]
    weight = train(*settings, steps=20, out="run").model.network.first.weight
    whole = LAST.read_bytes()
    place = whole.index(weight.detach().cpu().numpy().tobytes())
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for damaged in (b"", whole[: len(whole) // 2], flipped):
        LAST.write_bytes(damaged)
        for command in (["resume", "run=run"], ["train", *settings, "steps=30", "out=run"]):
            status, printed = cli(*command)
            assert (status, "is damaged" in printed, "from step 10" in printed) == (2, True, True)
        assert LAST.read_bytes() == damaged
    LAST.unlink()
    assert cli("resume", "run=run", "steps=5")[0] == 2
    assert_same_run(train(*settings, steps=30, out="run"), train(*settings, steps=30))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_each_signal_saves_the_very_step(stop, cli, monkeypatch):
    at_row(monkeypatch, 13, lambda: signal.raise_signal(stop))
    assert cli("train", *SMALL, "log_every=1", "out=run")[0] == 128 + stop
    assert load_checkpoint(LAST)["global_step"] == 13
    assert [driftwork.load("run").summary[key] for key in ("status", "steps")] == [
        "interrupted",
        13,
    ]


def test_saves_come_by_the_clock(train, monkeypatch):
    assert callbacks._SECONDS_BETWEEN_SAVES < 60
    monkeypatch.setattr(callbacks, "_SECONDS_BETWEEN_SAVES", 0)
    train(*SMALL, steps=5, out="run")
    assert load_checkpoint(LAST.with_name("previous.ckpt"))["global_step"] == 4


def test_what_others_left_in_the_folder_is_not_loaded(train, monkeypatch):
    for name, value in {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "7", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    whole = train(*SMALL, steps=5, out="run")
    expected = whole.summary["log_z"]
    for stale in ("hpc_ckpt_1.ckpt", "run/hpc_ckpt_1.ckpt", "run/checkpoints/hpc_ckpt_1.ckpt"):
        Path(stale).write_text("stale")
    LAST.rename(partial := LAST.with_name(".last.ckpt.1.partial"))
    assert train(*SMALL, steps=5, out="run").summary["log_z"] == expected
    assert not partial.exists()


class Noisy(nn.Module):
    def __init__(self, shape, context):
        super().__init__()
        layers = nn.Linear(2, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 2)
        self.layers = nn.Sequential(*layers)

    def forward(self, t, x, context):
        return self.layers(x) * t


def test_a_users_dropout_and_batch_norm_resume_exactly(train):
    settings = ["data=moons", "data.rows=300", "model.components=1", "eval_draws=50"]
    before = torch.get_rng_state()
    whole = train(*settings, module=Noisy, steps=40)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    train(*settings, module=Noisy, steps=20, checkpoint_every=3, out="run")
    assert_same_run(whole, train(*settings, module=Noisy, steps=40, out="run"))
