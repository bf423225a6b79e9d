"""A method from the user's own file or config folder is a run like any other."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from cases import TINY_PIS

import driftwork
from driftwork.config.compose import compose
from driftwork.core.errors import InputError
from driftwork.methods.sampling.pis import PIS

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS[1:], "model.whiten=false", "target=gaussian", "steps=4"]
MINE = """
from pathlib import Path
from driftwork.methods.sampling.pis import PIS
Path("imported").touch()

class Mine(PIS):
    def loss(self, generator):
        loss, curves = super().loss(generator)
        return 2 * loss, curves | {"mine": loss.detach()}

class Scaled(Mine):
    def __init__(self, target, factor=3, *, depth=2, **shared):
        super().__init__(target, depth=depth, activation="gelu", **shared)
        self.factor = factor
"""


@pytest.fixture(autouse=True)
def _users_file():
    Path("mine.py").write_text(MINE)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_a_subclass_has_the_problem_the_options_and_the_defaults_of_its_base():
    own, base = compose({"model": "mine.py:Mine"}), compose({"model": "pis"})
    marks = {"name": "Mine", "class": "mine.py:Mine", "from": "pis"}
    assert own == base | {"model": base["model"] | marks}
    scaled = compose({"model": "mine.Scaled", "model.factor": "0.5"})["model"]
    assert (scaled["factor"], scaled["depth"], "paths" in scaled) == ("0.5", 2, False)
    with pytest.raises(InputError, match="works on a density"):
        compose({"model": "mine.py:Mine", "data": "moons"})
    with pytest.raises(InputError, match="must be a class that extends"):
        compose({"model": "mine.py:Path"})


def test_it_is_stored_resumed_and_run_only_when_trusted(cli):
    assert cli("train", "model=mine.py:Scaled", "model.factor=0.5", *SMALL, "out=run")[0] == 0
    assert "mine" in Path("run/metrics.csv").read_text().splitlines()[0].split(",")
    assert json.loads(Path("run/summary.json").read_text())["model"] == "Scaled"
    Path("imported").unlink()
    for command in (["sample", "n=3", "out=x.csv"], ["eval"], ["resume", "steps=6"]):
        status, printed = cli(*command, "run=run")
        assert (status, "trust=true" in printed) == (2, True)
    assert cli("train", "init=run")[0] == 2
    assert cli("train", "experiment=run/config.yaml", "out=again")[0] == 2
    assert cli("compare", "run")[0] == 0
    assert not Path("imported").exists()
    assert cli("resume", "run=run", "steps=6", "trust=true")[0] == 0
    cli("train", "model=mine.py:Scaled", "model.factor=0.5", *SMALL, "steps=6", "out=whole")
    a, b = (driftwork.load(each, trust=True) for each in ("run", "whole"))
    assert a.model.factor == 0.5
    assert torch.equal(a.draw(5, seed=0).x, b.draw(5, seed=0).x)


def test_a_stored_problem_cannot_name_a_class(train, cli):
    train("data=moons", "data.rows=100", steps=1, out="run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["data"]["class"] = config["trainer"]["class"] = "mine.py:Mine"
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    cli("sample", "run=run", "n=3", "out=x.csv"), cli("resume", "run=run", "steps=2")
    cli("train", "init=run", "steps=1")
    assert not Path("imported").exists()


def test_a_class_from_python_is_given_again(train):
    class Local(PIS):
        pass

    then = train(*SMALL, model=Local, out="run").draw(4, seed=0).x
    with pytest.raises(InputError, match="model="):
        driftwork.load("run", trust=True).draw(4)
    assert torch.equal(driftwork.load("run", model=Local).draw(4, seed=0).x, then)


def test_it_trains_on_two_ranks(cli):
    ranks = ["hardware=cpu_ddp", "hardware.devices=2"]
    status, printed = cli("train", "model=mine.py:Mine", *SMALL, *ranks)
    assert status == 0, printed


@pytest.mark.parametrize(
    "text",
    [
        "# @package _global_\ndefaults: [pis, _self_]\nmodel: {_target_: mine.Scaled, factor: 7}",
        "# Mine.\n_target_: mine.py:Scaled\nfactor: 7",
    ],
)
def test_a_config_folder_adds_a_model(text, cli):
    write("é conf/model/wide.yaml", text)
    status, printed = cli("train", "--config-dir", "é conf", "model=wide", *SMALL, "--cfg", "job")
    model = yaml.safe_load(printed)["model"]
    assert (status, model["name"], model["factor"], model["paths"]) == (0, "wide", 7, 32)
    assert model["class"] == f"{Path('mine.py').resolve()}:Scaled"
    assert not Path("runs").exists()
    assert "wide" in cli("list", "model", "--config-dir=é conf")[1]


def test_a_config_folder_adds_presets_of_any_group():
    write("conf/model/wide.yaml", "# @package _global_\ndefaults: [pis, _self_]\nmodel: {width: 9}")
    write("conf/target/small.yaml", "defaults: [funnel, _self_]\ndim: 3")
    write(
        "conf/experiment/all.yaml",
        "# @package _global_\ndefaults: [{override /model: wide}, {override /target: small}]\n"
        "steps: 7\ntrainer: {max_time: 5}",
    )
    config = compose({"config_dir": "conf", "experiment": "all"})
    expected = {"model.width": 9, "target.dim": 3, "steps": 7, "trainer.max_time": 5}
    assert config == compose({"model": "pis", "target": "funnel", **expected})
    other = compose({"config_dir": "conf", "experiment": "all", "model": "smc"})
    assert other["model"] == compose({"model": "smc"})["model"]


def test_mistakes_in_a_config_folder_are_named(cli):
    assert "no file such as" in cli("train", "--config-dir", "conf", "model=pis")[1]
    write("conf/model/bad.yaml", "defaults: [nothing]")
    status, printed = cli("train", "--config-dir", "conf", "model=bad")
    assert (status, "nothing" in printed) == (2, True)
    write("conf/model/pis.yaml", "width: 3")
    assert "is shipped. Rename" in cli("train", "--config-dir", "conf", "model=pis")[1]


def test_an_option_that_is_asked_for_reaches_the_class_or_is_refused(train):
    class Fast(PIS):
        def __init__(self, target, **shared):
            super().__init__(target, **{"lr": 0.01} | shared)

    assert train(*SMALL, model=Fast).model.lr == 0.01
    assert train(*SMALL, model=Fast, lr=0.003).model.lr == 0.003
    with pytest.raises(InputError, match="multiple values"):
        train(*SMALL, "model.activation=silu", model="mine.py:Scaled")


def test_a_class_in_a_package_fine_tunes_the_model_that_it_extends(train):
    write("own_package/__init__.py", "")
    write("own_package/sizes.py", "FACTOR = 2")
    write("own_package/methods.py", "from .sizes import FACTOR\n" + MINE)
    run = train(model="own_package.methods.Mine", init=train("model=pis", *SMALL), steps=1)
    assert (run.summary["model"], run.config["model"]["width"]) == ("Mine", 16)


def test_what_a_class_lacks_is_named(train):
    class Bare(PIS):
        def loss(self, generator):
            return super().loss(generator)[0]

    class Scratch(driftwork.Learner):
        prepare = loss = draw = print

    class Shifted(PIS):
        def draw(self, n, generator):
            return super().draw(n, generator)

    with pytest.raises(InputError, match="a scalar and a dict"):
        train(*SMALL, model=Bare)
    with pytest.raises(InputError, match="no assess"):
        train(model=Scratch, target="gaussian")
    with pytest.raises(InputError, match="a draw of its own"):
        train(*SMALL, model=Shifted).export("sampler.pt")


def test_callbacks_compose_and_keywords_refer_to_settings():
    write("conf/callbacks/both.yaml", "defaults: [early_stopping, model_checkpoint, _self_]\n"
          "early_stopping: {patience: 9}")  # fmt: skip
    write("conf/logger/mine.yaml", "csv: {_target_: a.CSVLogger, name: 'run-${seed}'}")
    config = compose(
        {"config_dir": "conf", "model": "pis", "callbacks": "both", "logger": "mine", "steps": "7"}
        | {"scheduler": "torch.optim.lr_scheduler.CosineAnnealingLR", "scheduler.T_max": "${steps}"}
    )
    assert config["callbacks.early_stopping"]["patience"] == 9
    assert "callbacks.model_checkpoint" in config
    assert config["scheduler"]["kwargs"] == {"T_max": 7}
    assert config["logger"]["kwargs"] == {"name": "run-0"}


def test_a_state_that_could_not_be_read_back_is_refused_at_once(train):
    class Mixin:
        note: str

    class Odd(Mixin, PIS):
        kept: driftwork.Stored[object]

        def on_step(self, step):
            self.kept = np.float64(step) if step < 3 else Path()

    with pytest.raises(driftwork.RunError, match="holds a pathlib"):
        train(*SMALL, "model.lr=0.01", model=Odd, checkpoint_every=2, out="run")
    assert driftwork.load("run", model=Odd).model.kept == 2
