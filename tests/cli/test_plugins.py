"""Hydra's own launchers and sweepers."""

import json
import os
from pathlib import Path

import pytest
import yaml

SWEEP = ["train", "-m", "model=gaussian_vi", "target=gaussian", "eval_draws=200", "out=sweep"]


def summaries():
    return {f.parent.name: json.loads(f.read_text()) for f in Path("sweep").glob("*/summary.json")}


def test_a_launcher_shares_its_folders_with_a_plain_sweep_and_outlives_a_refused_job(cli):
    joblib = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    status, printed = cli(*SWEEP, *joblib, "seed=0,1", "target.dim=2,-1", "steps=3")
    assert (status, "2 of 4 jobs" in printed) == (1, True)
    before = summaries()
    assert sorted(before) == ["seed-0_target.dim-2", "seed-1_target.dim-2"]
    cli(*SWEEP, "seed=0,1", "target.dim=2,-1", "steps=3")
    assert summaries() == before


def test_submitit_submits_to_slurm(cli, monkeypatch):
    """The stand-in for sbatch starts the script at once."""
    Path("bin").mkdir()
    scripts = {
        "sbatch": 'cp "$1" submitted; SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_LOCALID=0 '
        'SLURM_NODEID=0 SLURM_JOB_NUM_NODES=1 bash submitted &> log & echo "Submitted batch job 7"',
        "srun": 'while [[ "$1" != *python* ]]; do shift; done; exec "$@"',
        "sacct": "printf 'JobID|State|NodeList\\n7|RUNNING|here\\n'",
    }
    for name, text in scripts.items():
        Path("bin", name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    slurm = ["hydra/launcher=submitit_slurm", "hydra.launcher.partition=short"]
    status, printed = cli(*SWEEP, *slurm, "seed=3", "steps=3")
    assert (status, summaries()["seed-3"]["status"]) == (0, "finished"), printed
    assert "--partition=short" in Path("submitted").read_text()


def test_optuna_finds_the_best_of_its_trials_and_goes_on_with_them(cli):
    search = ["hydra/sweeper=optuna", "steps=int(interval(2,40))", "hydra.sweeper.n_jobs=1"]
    status, printed = cli(*SWEEP, *search, "hydra.sweeper.n_trials=2")
    assert status == 0, printed
    first = summaries()
    cli(*SWEEP, *search, "hydra.sweeper.n_trials=3")
    assert first.items() <= summaries().items() and len(summaries()) == 3
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == max(each["elbo"] for each in summaries().values())


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [{override /hydra/sweeper: optuna}]\n"
        "hydra: {sweeper: {n_trials: 2, params: {steps: 'int(interval(2,40))'}}}",
        "defaults: [{override /hydra/launcher: joblib}]\n"
        "hydra: {launcher: {n_jobs: 1}, sweeper: {params: {steps: '2,3'}}}",
    ],
)
def test_an_experiment_may_hold_the_search(text, cli):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/search.yaml").write_text(f"# @package _global_\n{text}")
    status, printed = cli(*SWEEP, "--config-dir", "conf", "experiment=search")
    assert (status, len(summaries())) == (0, 2), printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hydra/launcher=jobilb"], "joblib"),
        (["hydra/launcher=joblib", "hydra.launcher.jobs=2"], "hydra.launcher.jobs"),
        (["hydra/launcher=joblib", "parallel=2"], "n_jobs"),
        (["hydra/sweeper=optuna", "steps=1,2", "metric=elbow"], "elbo"),
        (["hydra/launcher=submitit_local", "target.kwargs.token=abcdefgh"], "secret"),
    ],
)
def test_mistakes_are_named(arguments, cause, cli):
    status, printed = cli(*SWEEP, *arguments)
    assert (status, cause in printed) == (2, True), printed
