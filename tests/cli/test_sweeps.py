import json
import math
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from cases import TINY_PIS, wandb_records
from hypothesis import given
from hypothesis import strategies as st

import driftwork
from driftwork.config.overrides import parse
from driftwork.config.sweeps import expand

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
TRAIN = [sys.executable, "-m", "driftwork", "train"]
SMALL = [*TINY_PIS, "model.whiten=false"]
QUICK = ["model=importance", "target=gaussian"]
SECOND_FAILS = """
import multiprocessing, os, pathlib
name, calls = multiprocessing.current_process().name, []
pathlib.Path(f"{name}.pid").write_text(str(os.getpid()))
def f(x):
    calls.append(len(x) == 32)
    return -(x * x).sum(-1) * (1e30 if name == "seed-1" and sum(calls) > 3 else 1)
"""


def test_values_are_split_only_where_they_are_a_list_of_choices():
    jobs = expand(["seed=range(1,5,2)", "m.a=[1,2],[3]", "m.b='x,y'", "m.c=007", "m.d=choice(a)"])
    assert [[*parse(job.arguments).values()] for job in jobs] == [
        [seed, a, "x,y", "007", "a"] for seed in "13" for a in (["1", "2"], ["3"])
    ]
    names = [
        {job.name for job in expand(each)} for each in (["a=1,2", "b=x,y"], ["b=y,x", "a=2,1"])
    ]
    assert names[0] == names[1] == {"a-1_b-x", "a-1_b-y", "a-2_b-x", "a-2_b-y"}


@given(
    st.lists(st.text("aé/=.-_:$", min_size=1, max_size=200), min_size=2, max_size=5, unique=True)
)
def test_every_job_has_its_own_plain_name(values):
    names = [job.name for job in expand([f"data.path={','.join(values)}"])]
    assert len(set(names)) == len(values)
    assert all(name.isascii() and Path(name).name == name and len(name) < 200 for name in names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("seed=0,1", "use `driftwork train -m`"),
        ("-m seed=0,1 sed=3", "Did you mean 'seed'"),
        ("-m seed=0,,1", "empty value"),
        ("-m seed=range(0.5)", "whole numbers"),
        ("-m seed=range(1000000000)", "up to 10,000 jobs"),
        ("-m seed=0,1 parallel=0", "parallel=0"),
        ("-m seed=0,1 only=2", "0 to 1"),
        ("-m seed=0,1 only=1", "needs out="),
    ],
)
def test_a_bad_sweep_is_refused_before_any_job(arguments, cause, cli):
    status, printed = cli("train", *QUICK, *arguments.split())
    assert (status, cause in printed, [*Path().iterdir()]) == (2, True, [])


def test_a_sweep_goes_on_past_a_failure():
    Path("model.py").write_text(SECOND_FAILS)
    settings = [*SMALL, "target=python", "target.log_density=model.py:f", "target.dim=2"]
    command = [*TRAIN, "-m", "seed=0,1,2,-1", *settings, "steps=20", "logger=wandb", "out=a $b"]
    done = subprocess.run([*command, "parallel=2"], capture_output=True, text=True, check=False)
    assert (done.returncode, "2 of 4 jobs: seed--1, seed-1" in done.stderr) == (1, True), (
        done.stderr
    )
    assert "2 of 3" in done.stdout
    assert len({Path(f"seed-{seed}.pid").read_text() for seed in range(3)}) == 3
    identities = set()
    for seed, status in enumerate(["finished", "failed", "finished"]):
        run = driftwork.load(f"a $b/seed-{seed}")
        assert (run.summary["seed"], run.summary["status"]) == (seed, status)
        (records,) = wandb_records(run)
        assert records["run"][0]["run_group"] == "a $b"
        assert [each.get("exit_code", 0) for each in records["exit"]] == [status == "failed"]
        identities.add(records["run"][0]["run_id"])
    assert len(identities) == 3


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_stops_a_sweep_saved_and_its_jobs_go_on(stop, status, cli):
    arguments = ["-m", "seed=0,1", *SMALL, "target=gaussian", "out=sweep"]
    with subprocess.Popen([*TRAIN, *arguments, "steps=1000000"], stdout=subprocess.PIPE) as sweep:
        metrics = Path("sweep/seed-0/metrics.csv")
        while sweep.poll() is None and not (metrics.exists() and "\n20," in metrics.read_text()):
            time.sleep(0.02)
        sweep.send_signal(stop)
        # Its job holds the pipe open until it has stopped too.
        sweep.communicate(timeout=60)
    assert (sweep.returncode, [each.name for each in Path("sweep").iterdir()]) == (
        status,
        ["seed-0"],
    )
    stopped = driftwork.load("sweep/seed-0").summary
    assert (stopped["status"], stopped["steps"] >= 20) == ("interrupted", True)
    assert cli("train", *arguments, f"steps={stopped['steps'] + 1}", "only=0")[0] == 0
    assert driftwork.load("sweep/seed-0").summary["train_seconds"] > stopped["train_seconds"]


def test_compare_gives_the_spread_over_seeds_and_nothing_else(train, cli):
    runs = [train(*QUICK, seed=seed, out=f"runs/s={seed}") for seed in range(3)]
    train(*QUICK, "model.particles=100", out="runs/deeper/few")
    for scale in (1, 2):
        train(QUICK[0], target=lambda x, k=scale: -k * x[:, 0] ** 2, dim=1, seed=scale)
    broken = runs[2].summary | {"status": "interrupted", "log_z": 1e6}
    (runs[2].path / "summary.json").write_text(json.dumps(broken))
    Path("runs/notes.txt").touch()
    shutil.copytree("runs/s=1", "runs/the copy")
    (Path(shutil.copytree("runs/s=1", "runs/torn")) / "summary.json").write_text("{")

    status, printed = cli("compare", *sorted(Path("runs").iterdir()), "runs/s=0", "out=result")
    assert (status, "s=2 is marked interrupted" in printed) == (0, True)
    assert ("the copy repeats seed 1" in printed, "torn/summary.json" in printed) == (True, True)
    table = pd.read_csv("result/comparison.csv", index_col="label")
    # Two functions from Python have the same settings, but are not two seeds of one problem.
    assert sorted(table["runs"]) == [1, 1, 1, 3]
    row = table[table["runs"] == 3].iloc[0]
    values = [run.summary["log_z"] for run in runs[:2]]
    assert (row["finished"], row["log_z"]) == (2, pytest.approx(statistics.mean(values)))
    assert row["log_z_spread"] == pytest.approx(statistics.stdev(values))
    assert "importance on gaussian model.particles=100" in table.index
    assert Path("result/comparison.png").read_bytes().startswith(b"\x89PNG")
    for arguments in (["absent"], ["result"], []):
        assert cli("compare", *arguments)[0] == 2


def test_a_densitys_keywords_are_compared_with_errors_and_the_best_seed_is_named(cli, train):
    Path("model.py").write_text("def energy(x, k): return k * x[:, 0] ** 2 / 2")
    well = ["model=importance", "target=python", "target.energy=model.py:energy", "target.dim=1"]
    for k, seed in [(1, 0), (4, 0), (4, 1)]:
        run = train(
            *well, "target.temperature=2", f"target.kwargs.k={k}", seed=seed, out=f"{k}/{seed}"
        )
        found, error = run.summary["free_energy"], run.summary["free_energy_stderr"]
        assert abs(found + math.log(2 * math.tau / k)) < 4 * error < 0.05
    printed = cli("compare", "1", "4/0")[1]
    assert (printed.count("±") > 4, "Highest" in printed) == (True, False)
    best = max("01", key=lambda seed: driftwork.load(f"4/{seed}").summary["elbo"])
    assert f"Highest elbo: 4/{best}," in cli("compare", "4")[1]
