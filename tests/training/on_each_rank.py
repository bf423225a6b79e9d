"""Checks that `test_ranks.py` runs on two ranks. They share one start, which takes seconds."""

import os
import warnings

import lightning
import pytest
import torch
from cases import TINY_PIS, assert_identical, assert_same_run, skewed_target
from torch import distributed

import driftwork
from driftwork.core.process_group import ALONE, ProcessGroup
from driftwork.core.random import stream
from driftwork.methods.sampling.pis import PIS
from driftwork.numerics import weights
from driftwork.runs import fitting, ranks
from driftwork.training.module import LearnerModule

RANK = int(os.environ["RANK"])
DATA = ["data=moons", "data.rows=300", "model.components=1", "model.width=16", "eval_draws=20"]
AGENT = ["model.envs=3", "model.eval_every=15", "model.eval_episodes=3", "eval_draws=2"]
MODELS = {
    "pis": [*TINY_PIS, "target=gaussian"],
    "distill": ["target=gaussian", "model.tolerance=0", "model.width=8", "eval_draws=200"],
    "flow_matching": ["model=flow_matching", *DATA],
    "diffusion": ["model=diffusion", *DATA],
    "normalizing_flow": ["model=normalizing_flow", "model.transforms=2", *DATA],
    "sac": ["env=gym", "env.id=Pendulum-v1", "env.time_limit=6", "model.warmup=6", *AGENT],
    "q_learning": ["model=q_learning", "env=warehouse", *AGENT],
}


def train(*settings, **options):
    return driftwork.train(*settings, "hardware=cpu_ddp", "log_every=10", quiet=True, **options)


def twenty_and_twenty_equal_forty_and_ranks_agree():
    fit = ranks.Ranks._fit

    def fit_and_compare(self, job, team):
        fit(self, job, team)
        state = job.method.state_dict()
        for each in state.values():
            # An agent's curves are those of the rank's own batch.
            isinstance(each, dict) and each.pop("latest", None)
        assert_identical(team.from_first(state), state)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks.Ranks, "_fit", fit_and_compare)
        for name, settings in MODELS.items():
            whole = train(*settings, steps=40, out=f"{name}-whole")
            halves = driftwork.resume(train(*settings, steps=20, out=name).path, 40, quiet=True)
            assert (halves.rank, halves.summary["steps"]) == (RANK, 40)
            assert_same_run(whole, halves)
    # Every rank gets the model of a run that had finished before.
    assert_same_run(train(*MODELS["pis"], steps=40, out="pis"), driftwork.load("pis-whole"))


def one_ranks_fault_is_everyones():
    with pytest.raises(driftwork.InputError, match="seed differs"):
        train(*MODELS["pis"], seed=RANK, out="mismatched")
    with pytest.raises(driftwork.InputError, match="no such file"):
        train(*MODELS["pis"][:-1], "target=logistic", *["target.path=absent.csv"] * RANK)
    with pytest.raises(driftwork.InputError, match="seed was 0"):
        train(*MODELS["pis"], seed=1, out="pis")
    with pytest.raises(driftwork.InputError, match="runs on one device"):
        train("model=smc", "target=gaussian")


def a_batch_statistic_is_that_of_all_ranks(team):
    for loss in ("log_variance", "kl"):
        torch.manual_seed(0)
        sampler = PIS(skewed_target(), loss=loss, paths=8, time_steps=4, whiten=False)
        trained = [*sampler.network.parameters()]

        # One process that draws both ranks' paths, and is handed them where it would ask for them.
        class Solver:
            rows = []  # noqa: RUF012

            def join(self, x):
                self.rows.append(x)
                return x

        sampler.team = Solver()
        for rank in range(2):
            sampler.loss(stream(rank))
        half = len(Solver.rows) // 2
        log_weight = torch.cat([sum(Solver.rows[:half]), sum(Solver.rows[half:])])
        expected = log_weight.var() if loss == "log_variance" else -log_weight.mean()

        sampler.team = team
        value, curves = sampler.loss(stream(RANK))
        gradients = torch.autograd.grad(value, trained)
        team.average(gradients)
        assert any(each.any() for each in gradients)
        torch.testing.assert_close(gradients, torch.autograd.grad(expected, trained))
        torch.testing.assert_close(value, expected)
        torch.testing.assert_close(curves["ess"], weights.ess(log_weight))
        torch.testing.assert_close(curves["log_z"], weights.log_mean(log_weight))


def in_a_users_own_trainer():
    """With torch's own wrapper, and with different initial weights on each rank."""
    torch.manual_seed(RANK)
    sampler, noise = PIS(skewed_target(), paths=8, time_steps=4, whiten=False), []
    loss = sampler.loss
    sampler.loss = lambda generator: noise.append(generator.initial_seed()) or loss(generator)
    lightning.Trainer(
        max_steps=3, accelerator="cpu", devices=1, num_nodes=2, strategy="ddp", logger=False,
        enable_checkpointing=False, enable_progress_bar=False,
    ).fit(LearnerModule(sampler))  # fmt: skip
    team = ProcessGroup.of_all_ranks()
    assert sampler.team is ALONE
    assert_identical(team.from_first(sampler.state_dict()), sampler.state_dict())
    assert len(set(team.join(torch.tensor(noise)).tolist())) == 6
    return team


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # Drawing them takes longer than all the rest.
    fitting.write_pictures = driftwork.runs.results.write_pictures = lambda folder, *_: [
        folder.report.touch()
    ]
    twenty_and_twenty_equal_forty_and_ranks_agree()
    one_ranks_fault_is_everyones()
    a_batch_statistic_is_that_of_all_ranks(in_a_users_own_trainer())
    distributed.destroy_process_group()
    print(f"rank {RANK} passed")
