import json
from pathlib import Path

import hydra
import pytest
import torch
from cases import ROOT, TINY_PIS
from hypothesis import given
from hypothesis import strategies as st

from driftwork.config import catalogue
from driftwork.config.build import class_of
from driftwork.config.checks import convert, options_of
from driftwork.config.compose import compose
from driftwork.config.overrides import parse
from driftwork.core.options import Count

SHIPPED = [(group, name) for group in catalogue.groups() for name in catalogue.options(group)]
USERS_FILE = """
import driftwork
from environments import Clock
def f(x): return -(x * x).sum(-1)
s = driftwork.System(start=[0], terminal=f, time_steps=5)
def e(x): return x.var(1).sum(-1)
m = driftwork.Model({"x": driftwork.real(2)}, lambda p: f(p.x))
"""
TEACHER = ["model.teacher=teacher", "model.paths=100"]


OWN = {
    "model=maxent": ["model.names=[body_mass_g]", "model.averages=4300"],
    "model=pairwise": ["data.rows=300"],
    "model=switching": ["model.paths=100", "system.time_steps=10"],
    "model=protocol": ["model.paths=100", "system.time_steps=10", "model.chains=16"],
    "system=trap": ["model.paths=100", "system.time_steps=10"],
    "system=tilted": ["model.paths=100", "system.time_steps=10"],
    "target=ising": ["target.dim=4"],
    "experiment=ising_annealing": ["target.dim=4"],
}


def tiny(group, name):
    """The other settings that make one option run in a moment."""
    if f"{group}={name}" in OWN:
        return OWN[f"{group}={name}"]
    if group == "data":
        own = {"file": [f"data.path={ROOT / 'data/penguins.csv'}"], "teacher": TEACHER}
        return own.get(name, ["data.rows=300"] * ("rows" in catalogue.entry(group, name)))
    if group == "env":
        own = {"gym": ["env.id=CartPole-v1"], "python": ["env.factory=model.py:Clock"]}
        return own.get(name, [])
    if group == "source":
        points = f"source.path={ROOT / 'data/breast_cancer.csv'}"
        same = [points, "data=file", points.replace("source.", "data."), "model=sinkhorn"]
        return same if name == "file" else ["source.rows=60", "data.rows=60"]
    if group == "system":
        own = ["system.factory=model.py:s"] if name == "python" else []
        return [*own, "system.time_steps=60", *["model.cells=16"] * (name == "mountain_car")]
    if group == "objective":
        own = ["function=model.py:f", "dim=2", "lower=0", "upper=1"] * (name == "python")
        return [f"objective.{each}" for each in own]
    if group == "model" and catalogue.works_on(name, "objective"):
        return []
    if group == "model" and catalogue.works_on(name, "system"):
        return ["system.time_steps=40"]
    if group == "functional":
        own = {"python": ["functional.dim=1"], "two_layer": ["functional.horizon=1"]}
        return own.get(name, ["model.cells=16"])
    if group == "model" and catalogue.works_on(name, "source"):
        return ["source.rows=60", "data.rows=60"]
    if group == "model" and catalogue.works_on(name, "functional"):
        return ["functional=ornstein_uhlenbeck"]
    if group == "model" and catalogue.works_on(name, "env"):
        return ["env=warehouse"]
    if group == "model" and not catalogue.works_on(name, "target"):
        if "teacher" in catalogue.entry(group, name):
            return TEACHER
        return ["data=markov" if name == "masked_diffusion" else "data=moons", "data.rows=300"]
    others = {"model": ["target=gaussian"], "target": TINY_PIS, "experiment": []}
    extra = ["target.log_density=model.py:f", "target.dim=3"] if name == "python" else []
    extra = ["target.energy=model.py:e", "target.count=2"] if name == "particles" else extra
    extra = ["target.count=2"] if name in ("dw4", "lj13") else extra
    extra = ["target.source=model.py:m"] if name == "posterior" else extra
    return [*others.get(group, [*TINY_PIS, "target=gaussian"]), *extra]


@pytest.mark.parametrize(("group", "name"), SHIPPED)
def test_every_shipped_config_runs_on_a_tiny_budget(group, name, cli):
    Path("model.py").write_text(USERS_FILE)
    if (others := tiny(group, name)) is TEACHER:
        cli("train", "data=moons", "data.rows=300", "steps=1", "out=teacher")
    status, printed = cli(
        "train", *others, f"{group}={name}", "eval_draws=100", "steps=3", "out=run"
    )
    if name in ("cuda", "multi_gpu") and not torch.cuda.is_available():
        assert (status, "needs a GPU" in printed) == (2, True)
        return
    assert status == 0, printed
    summary = json.loads(Path("run/summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["status"] == "finished"
    assert 1 <= summary["steps"] <= 3
    assert summary["train_seconds"] > 0
    assert isinstance(summary["reliable"], bool)
    assert not any(isinstance(value, dict) for value in summary.values())
    for file in [
        "config.yaml",
        "metrics.csv",
        "checkpoints/last.ckpt",
        "report.html",
    ]:
        assert Path("run", file).stat().st_size
    assert [*Path("run/plots").glob("*.png")]
    if "env" in summary:
        assert cli("export", "run=run", "out=policy.pt")[0] == 0
        return
    assert cli("sample", "run=run", "n=7", "out=x.csv", "trust=true")[0] == 0
    rows = summary["time_steps"] + 2 if {"system", "time_steps"} <= summary.keys() else 1
    assert len(Path("x.csv").read_text().splitlines()) == 1 + 7 * rows


@pytest.mark.parametrize(
    ("group", "name", "beside"),
    [
        (*each, {})
        for each in SHIPPED
        if each[0] in ("model", *catalogue.problem_kinds()) and "teacher" not in each
    ]
    + [("model", name, {"target": "funnel"}) for name in ("normalizing_flow", "maxent")]
    + [("model", "maxent", {"system": "brownian"})],
)
def test_yaml_and_constructor_have_the_same_options_and_defaults(group, name, beside):
    entry = catalogue.entry(group, name)
    needed = {f"{group}.{key}": 1 for key, value in entry.items() if value == "???"}
    # Naming an option of the example sets the example aside.
    needed |= {f"{group}.{key}": entry[key] for key in entry.get("_example_", {}) if not beside}
    config = compose({group: name, **beside, **needed})
    options = {**config[group], **({"steps": config["steps"]} if group == "model" else {})}
    parameters = options_of(class_of(config, group))
    assert options.pop("name") == name
    # A part that only Python can give is no setting.
    parameters = {k: v for k, v in parameters.items() if k in options or v.default is not None}
    assert set(options) - {"steps"} == set(parameters) - {"steps"}
    # These are presets of a more general class.
    if name not in ("importance", "mixture", "soft_q_learning", "crossing"):
        for key, parameter in parameters.items():
            assert parameter.default is parameter.empty or parameter.default == options[key], key


def test_a_lone_model_or_problem_gets_a_partner():
    assert compose({"model": "pis"})["target"]["name"] == "logistic"
    assert compose({"target": "funnel"})["model"]["name"] == "distill"
    assert compose({"data": "moons"})["model"]["name"] == "flow_matching"
    assert compose({"data": "markov"})["model"]["name"] == "masked_diffusion"
    assert compose({"env": "warehouse"})["model"]["name"] == "sac"
    assert "data" in compose({"model": "normalizing_flow"})
    assert compose({"model": "maxent"})["model"]["averages"]
    assert compose({"model": "maxent", "data": "moons"})["model"]["averages"] is None
    assert "replay" in compose({"model": "normalizing_flow", "target": "funnel"})["model"]
    config = compose({"experiment": "pis_yardstick", "target": "funnel"})
    assert (config["target"]["name"], config["model"]["paths"]) == ("funnel", 300)


@given(st.text("aé =,:/007.(){}", min_size=1))
def test_text_stays_text(text):
    assert convert(parse([f"out={text}"])["out"], str | None, "out") == text


def test_values_take_the_type_of_their_option():
    assert convert("1e3", Count, "n") == 1000
    assert convert(parse(["k=[007,null]"])["k"], list[str | None], "k") == ["007", None]
    assert compose(parse(["model=smc", "+seed=3", "out=s${seed}"]))["out"] == "s3"


def test_a_callers_own_hydra_is_left_alone(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose({"model": "smc"})["seed"] == 0
        assert hydra.compose("mine").answer == 42


def test_a_users_own_file_of_settings_is_checked_and_shadows_nothing(cli):
    # It has the name of a shipped experiment.
    file = Path("demo.yaml")
    file.write_text("model: {name: pis, lr: 1e-3}\ntarget: funnel\nsteps: 7\n")
    config = compose({"experiment": "demo.yaml", "steps": 9})
    assert (config["model"]["lr"], config["target"]["name"], config["steps"]) == (
        "1e-3",
        "funnel",
        9,
    )
    assert compose({"experiment": "demo.yaml", "model": "smc"})["model"]["name"] == "smc"
    assert compose({"experiment": "demo"})["target"]["name"] == "logistic"
    assert "experiment=FILE.yaml" in cli("train", "--config-dir=.", "experiment=demo")[1]
    for text, cause in [
        ("model: {name: pis, lrr: 1}", "Did you mean 'model.lr'"),
        ("model: {name: pis, lr: abc}", "model.lr=abc"),
        ("model: {name: pis, _target_: os.system}", "must be a class"),
        ("model: pis\n  steps: 3", "not YAML (line 2)"),
        ("", "should hold settings"),
    ]:
        file.write_text(text)
        status, printed = cli("train", "experiment=demo.yaml")
        assert (status, cause in printed) == (2, True), printed
