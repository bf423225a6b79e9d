"""Run folders of format version 1, as they were written. Never write them again: migrate them."""

import json
import shutil

import pandas as pd
import pytest
import torch
from cases import ROOT

import driftwork
from driftwork.core.method import Solver

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
STORED = ROOT / "tests/stored/v1"


@pytest.mark.parametrize(
    ("name", "figure", "tolerance"),
    [
        ("pis", "elbo", 0.1),
        ("logistic", "log_z", 1e-9),
        ("smc", "log_z", 1e-9),
        ("flow_matching", "test_log_prob", 1e-3),
        ("sac", "return_mean", 0.1),
        ("distill", "elbo", 0.01),
        ("bridge", "cost", 0.02),
        ("pisc", "value", 0.05),
        ("jko", "free_energy", 1e-9),
        ("switching", "delta_f", 1e-9),
        ("simulated_annealing", "minimum", 1e-9),
        ("pairwise", "moment_miss", 1e-9),
    ],
)
def test_a_stored_run_opens_whole(name, figure, tolerance, cli, monkeypatch):
    if name != "pis":
        monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])
    shutil.copytree(STORED / name, "run")
    run = driftwork.load("run")
    then = run.summary
    assert json.loads((run.path / "run.json").read_text())["format_version"] == 1
    assert run.evaluate()[figure] == pytest.approx(then[figure], abs=tolerance)
    use = ["export", "out=policy.pt"] if name == "sac" else ["sample", "n=5", "out=x.csv"]
    assert cli(*use, "run=run")[0] == cli("compare", "run")[0] == 0
    if not isinstance(run.model, Solver):
        before = [each.detach().cpu().clone() for each in run.model.parameters()]
        rows = pd.read_csv(run.folder.metrics)
        run = driftwork.resume("run", then["steps"] + 8, quiet=True)
        assert (run.summary["status"], run.summary["steps"]) == ("finished", then["steps"] + 8)
        assert pd.read_csv(run.folder.metrics)[rows.columns][: len(rows)].equals(rows)
        # It has gone on from its weights, and has not begun again.
        pairs = zip(before, run.model.parameters(), strict=True)
        assert 0 < max(torch.dist(a, b.cpu(), torch.inf) for a, b in pairs) < 0.1


def test_a_stored_run_reads_its_table_as_it_did_in_training(monkeypatch):
    monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])
    run = driftwork.load(shutil.copytree(STORED / "regions", "run"), data=STORED / "regions.csv")
    then = run.summary["test_log_prob"]
    assert run.evaluate()["test_log_prob"] == pytest.approx(then, abs=1e-3)


def test_a_stored_run_keeps_its_coordinates_beside_a_finite_floor(monkeypatch):
    def density(x):
        return (-x[:, 0].square() / 2).where(x[:, 0] > -1, -1e30)

    monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])
    shutil.copytree(STORED / "floor", "run")
    for _ in range(2):
        assert (run := driftwork.load("run", target=density)).evaluate()["status"] == "finished"
    # The mean of a normal cut off at -1.
    assert run.sample(4000, seed=0).mean() == pytest.approx(0.2876, abs=0.06)


def test_an_option_that_a_stored_run_lacks_had_its_default(cli):
    shutil.copytree(STORED / "flow_matching", "run")
    status, printed = cli("train", "experiment=run/config.yaml", "model.transform=none", "out=run")
    assert (status, "model.transform was" in printed) == (2, True), printed
