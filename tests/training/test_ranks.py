import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from cases import ROOT, TINY_PIS, skewed
from lightning.fabric.plugins.environments.lightning import find_free_network_port

import driftwork
from driftwork.config.compose import compose
from driftwork.config.hardware import Place
from driftwork.config.overrides import parse
from driftwork.config.settings import read_settings
from driftwork.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "target=gaussian", "model.whiten=false"]
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4"
BATCH = "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_NNODES=2"
SRUN = f"{BATCH} SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_LOCALID=1"


@pytest.mark.parametrize(
    ("variables", "settings", "gpus", "expected"),
    [
        ("", "hardware=auto", 4, Place(1)),
        ("", "hardware=cpu_ddp", 0, Place(2)),
        ("", "hardware=multi_gpu", 4, Place(4)),
        ("", "hardware.devices=3", 0, Place(3)),
        ("", "hardware=multi_gpu hardware.devices=3", 2, "sees 2 GPUs"),
        ("", "hardware.nodes=2", 0, "needs torchrun or srun"),
        (TORCHRUN, "hardware=auto", 4, Place(4, 2, 5, 1, "torchrun")),
        (TORCHRUN, "hardware=cpu", 0, Place(1)),
        (TORCHRUN, "hardware.nodes=3", 0, "on each of 2 nodes"),
        (SRUN, "hardware=multi_gpu", 1, Place(4, 2, 5, 1, "srun")),
        (SRUN, "hardware=auto", 1, Place(1)),
        (f"{SRUN} SLURM_STEP_NUM_TASKS=1", "hardware=multi_gpu", 4, Place(4)),
        (BATCH, "hardware=cpu_ddp", 0, Place(2)),
    ],
)
def test_where_a_process_stands(variables, settings, gpus, expected, monkeypatch):
    for name, value in parse(variables.split()).items():
        monkeypatch.setenv(name, value)
    hardware = read_settings(compose(parse(["model=pis", *settings.split()])))[1]
    if isinstance(expected, Place):
        assert hardware.place(gpus) == expected
    else:
        with pytest.raises(driftwork.InputError, match=expected):
            hardware.place(gpus)


def test_a_solver_says_that_it_runs_on_one_device(cli):
    status, printed = cli("train", "model=smc", "target=gaussian", "hardware=cpu_ddp", "out=run")
    assert (status, "one device" in printed, Path("run").exists()) == (2, True, False)


def test_two_nodes_under_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    logs = [Path(f"node-{node}.log") for node in range(2)]
    nodes = []
    for node, log in enumerate(logs):
        with log.open("w") as file:
            nodes.append(
                subprocess.Popen(
                    [*command, f"--node-rank={node}", ROOT / "tests/training/on_each_rank.py"],
                    env=os.environ
                    | {"PYTHONPATH": str(ROOT / "tests"), "CUDA_VISIBLE_DEVICES": ""},
                    stdout=file,
                    stderr=file,
                )
            )
    try:
        statuses = [each.wait(240) for each in nodes]
    finally:
        for each in nodes:
            each.terminate()
    printed = "".join(log.read_text() for log in logs)
    assert (statuses, printed.count(" passed")) == ([0, 0], 2), printed
    # Each rank's evaluations count: the warm-up's once, and every step's twice.
    alone = [driftwork.train(*TINY_PIS, target="gaussian", steps=n, quiet=True) for n in (40, 80)]
    both = driftwork.load("pis").summary
    assert both["target_evaluations"] == alone[1].summary["target_evaluations"]
    assert both["log_z"] != alone[0].summary["log_z"]


def test_sigterm_to_one_rank_stops_the_job_saved(cli):
    command = [sys.executable, "-m", "driftwork", "train", *SMALL, "steps=1000000", "out=run"]
    with subprocess.Popen([*command, "hardware=cpu_ddp"], stderr=subprocess.PIPE) as first:
        metrics = Path("run/metrics.csv")
        while first.poll() is None and not (metrics.exists() and "\n20," in metrics.read_text()):
            time.sleep(0.02)
        (second,) = psutil.Process(first.pid).children()
        second.send_signal(signal.SIGTERM)
        printed = first.communicate(timeout=60)[1]
    assert (first.returncode, b"Traceback" in printed, second.is_running()) == (143, False, False)
    summary = driftwork.load("run").summary
    step = load_checkpoint(Path("run/checkpoints/last.ckpt"))["global_step"]
    assert (summary["status"], summary["steps"]) == ("interrupted", step)
    assert step - 10 < int(metrics.read_text().splitlines()[-1].split(",")[0]) <= step
    status, printed = cli(*command[3:])
    assert (status, "hardware.devices was 2 and is now 1" in printed) == (2, True)
    assert cli("sample", "run=run", "n=3", "out=x.npy")[0] == 0


def test_a_function_from_python_reaches_the_other_rank_and_its_failure_comes_back(train):
    first = os.getpid()

    def density(x):
        if os.getpid() != first and len(x) == 32:
            os.kill(os.getpid(), signal.SIGKILL)
        return skewed(x)

    settings = [*TINY_PIS, "model.whiten=false", "hardware=cpu_ddp"]
    with pytest.raises(driftwork.RunError, match="has died"):
        train(*settings, target=density, dim=2, out="run")
    assert driftwork.load("run").summary["status"] == "failed"
    assert load_checkpoint(Path("run/checkpoints/last.ckpt"))["global_step"] == 0
