"""`init=RUN`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from cases import TINY_PIS
from torch.nn.utils import parameters_to_vector

import driftwork
from driftwork.core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
STILL = ["optimizer=sgd", "optimizer.lr=1e-12", "steps=1"]


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr("driftwork.tasks.plotting.save_figures", lambda *_: [])


@pytest.mark.parametrize("model", [TINY_PIS, ["model=distill", "model.trial_steps=0"]])
def test_a_sampler_starts_from_the_weights_and_the_warm_up(model, train):
    first = train(*model, "target=gaussian", "eval_draws=500", steps=10)
    second = train(*STILL, "eval_draws=500", init=first, seed=1)
    assert second.config["model"] == first.config["model"]
    assert second.summary["survey_log_z"] == first.summary["survey_log_z"]
    pairs = zip(first.model.named_parameters(), second.model.parameters(), strict=True)
    for (name, before), after in pairs:
        assert "average" in name or torch.allclose(before, after, atol=1e-6)


def test_another_sampler_keeps_the_warm_up_and_prepares_the_rest(train):
    class Centred(driftwork.PIS):
        def prepare(self, *arguments):
            super().prepare(*arguments)
            self.centre = self.warmup.x.mean(0)

    first = train(*TINY_PIS, "target=gaussian", "eval_draws=500", steps=2)
    second = train(*TINY_PIS[1:], *STILL, "eval_draws=500", model=Centred, init=first, seed=1)
    assert torch.equal(second.model.centre, first.model.warmup.x.mean(0))


def test_on_another_density_the_warm_up_is_its_own(train):
    first = train(*TINY_PIS, target=lambda x: -x.square().sum(-1) / 2, dim=2, steps=5)
    with pytest.raises(InputError, match="needs it again"):
        train(init=first)
    second = train(init=first, target=lambda x: -(x - 9).square().sum(-1) * 2, steps=5)
    assert second.summary["log_z"] == pytest.approx(np.log(np.pi / 2), abs=0.03)
    assert second.summary["reliable"]


def test_a_model_of_data_moves_to_new_rows(train):
    rows = np.random.default_rng(0).normal(size=(600, 2))
    first = train(data=rows, steps=20, eval_draws=100)
    moved = rows * [0.5, 1] + [1, 0]
    second = train(init=first, data=moved, steps=150, eval_draws=100)
    x = driftwork.load(second.path).sample(2000, seed=0)
    assert (x[:, 0].mean(), x[:, 0].std()) == pytest.approx((1, 0.5), abs=0.15)
    with pytest.raises(InputError, match="keeps the other model's transform"):
        train("model.transform=none", init=first, data=rows, steps=1)
    with pytest.raises(InputError, match="needs the 2 columns"):
        train(init=first, data=rows[:, [0, 1, 1]], steps=1)


def test_new_rows_keep_their_categories_or_are_refused(train):
    x = np.random.default_rng(0).normal(size=600)
    kinds = np.array(["b", "c", "d"])[np.arange(600) % 3]
    first = train(data={"x": x + 5 * (kinds == "d"), "kind": kinds}, steps=5, eval_draws=100)
    some = train(init=first, data={"x": x + 5, "kind": np.full(600, "d")}, steps=5, eval_draws=100)
    assert (some.table(200, seed=0).kind == "d").mean() > 0.95
    with pytest.raises(InputError, match="'kind' has values"):
        train(init=first, data={"x": x, "kind": np.where(x > 2, "a", kinds)}, steps=1)


def test_an_agent_keeps_its_policy(train):
    first = train("model=sac", "env=pendulum", "eval_draws=2", steps=600)
    second = train("eval_draws=2", init=first, steps=8, seed=1)
    before, after = (
        parameters_to_vector(each.model.policy.parameters()) for each in (first, second)
    )
    assert torch.equal(before, after)
    seen = torch.randn(5, 3)
    assert torch.equal(first.act(seen, "last"), second.act(seen, "last"))


def test_another_network_is_refused_before_a_folder_is_made(cli):
    cli("train", *TINY_PIS, "model.whiten=false", "target=gaussian", "steps=1", "out=first")
    for wrong, cause in (("model.width=8", "another network"), ("model=smc", "takes no init")):
        status, printed = cli("train", "init=first", wrong, "out=second")
        assert (status, cause in printed, Path("second").exists()) == (2, True, False)
