"""What a run does for each kind of problem is said by its task and by `conf/problems.yaml`."""

import shlex
from pathlib import Path

import pytest
import torch
from cases import ROOT
from hydra.utils import get_class

import driftwork
from driftwork import InputError
from driftwork.config import catalogue
from driftwork.config.checks import option_types


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])


@pytest.mark.parametrize("kind", catalogue.problem_kinds())
def test_the_sample_command_knows_every_option_of_a_draw(kind):
    facts = catalogue.problem_kinds()[kind]
    options = option_types(get_class(facts["_target_"]).draw)
    assert {*options} <= {"resample", *facts.get("sample_options", [])}


@pytest.mark.parametrize(
    ("line", "commands"),
    [
        ("model=importance target=gaussian", ["sample"]),
        ("model=riccati system=linear_quadratic system.dim=2", ["sample"]),
        ("model=gaussian_transport data=moons data.rows=50 source.rows=50", ["transport"]),
        ("model=soft_value_iteration env=warehouse", ["export", "eval"]),
    ],
)
def test_the_commands_that_a_run_suggests_work(line, commands, cli):
    Path("FILE").write_text("0.5,1\n0.1,0.2\n")
    printed = cli("train", *line.split(), "eval_draws=100", "out=my run")[1]
    lines = printed.partition("Run folder:")[2].splitlines()
    suggested = [shlex.split(each.partition(" driftwork ")[2]) for each in lines]
    assert [each[0] for each in suggested if each] == commands
    for command in filter(None, suggested):
        status, printed = cli(*command)
        assert status == 0, printed


def test_the_lines_that_export_gives_run_as_they_are(train):
    run = train(model="soft_value_iteration", env="warehouse", eval_draws=100)
    names = {"torch": torch, "observations": torch.tensor([0, 3, 5])}
    exec(run.export_with_usage("policy.pt")[1], names)
    assert names["actions"].tolist() == run.act(names["observations"]).tolist()


def test_a_samplers_lines_give_weights():
    run = driftwork.load(ROOT / "tests/stored/v1/distill")
    names = {"torch": torch, "n": 7, "log_density": run.task.given}
    exec(run.export_with_usage("sampler.pt")[1], names)
    assert names["log_weight"].isfinite().tolist() == [True] * 7


def test_a_job_of_another_kind_is_refused_before_any_function_is_needed(train):
    path = train(model="importance", target=lambda x: -x.square().sum(-1), dim=1).path
    with pytest.raises(InputError, match="act is for a run on env=, and this one is on a density"):
        driftwork.load(path).act([0.0])
    with pytest.raises(InputError, match="'taget'"):
        driftwork.load(path, taget=abs).sample(1)
