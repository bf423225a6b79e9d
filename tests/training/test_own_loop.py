"""A user's own torch loop and own Lightning trainer, each against another route."""

import copy

import lightning
import pandas as pd
import pytest
import torch
from cases import assert_identical, skewed_target
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.optim.lr_scheduler import ExponentialLR, ReduceLROnPlateau
from torch.utils.data import DataLoader, TensorDataset

from driftwork import InputError
from driftwork.core.dataset import Dataset
from driftwork.core.random import stream
from driftwork.core.target import Target
from driftwork.methods.agents.sac import SAC
from driftwork.methods.generative.flow_matching import FlowMatching
from driftwork.methods.generative.normalizing_flow import NormalizingFlow
from driftwork.methods.sampling.pis import PIS
from driftwork.problems.environments.sources import Registered
from driftwork.training.agent_module import AgentModule
from driftwork.training.module import LearnerModule

pytestmark = pytest.mark.filterwarnings("ignore")


def trainer(**options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    saves = any(isinstance(each, ModelCheckpoint) for each in options.get("callbacks", []))
    return lightning.Trainer(accelerator="cpu", enable_checkpointing=saves, **quiet | options)


def sampler(target=None, paths=8):
    torch.manual_seed(0)
    return PIS(target or skewed_target(), paths=paths, time_steps=4, width=8, whiten=False)


def rows(n, mean, seed):
    return torch.randn(n, 2, generator=stream(seed)) * torch.tensor([0.5, 2.0]) + mean


def flow(mean=0.0):
    torch.manual_seed(0)
    data = Dataset.of(rows(200, mean, 1), rows(64, mean, 2))
    return NormalizingFlow(data, transforms=1, components=1, width=8)


def agent():
    torch.manual_seed(0)
    env = Registered(id="CartPole-v1").environment()
    return SAC(env, warmup=8, width=8, batch_size=8, eval_every=40, eval_episodes=1)


def trained(method):
    return [each for each in method.parameters() if each.requires_grad]


def two_groups(method):
    first, *rest = trained(method)
    return torch.optim.SGD([{"params": [first], "lr": 0.02}, {"params": rest}], 0.05)


def with_optimisers(base, make):
    return type("Own", (base,), {"configure_optimizers": make})


def test_a_plain_loop_moves_the_draws(generator):
    method = copy.deepcopy(sampler(Target(lambda x: -(x - 2).square().sum(-1) / 2, 2), 64))
    optimiser = torch.optim.Adam(method.parameters(), 0.03)
    for _ in range(150):
        optimiser.zero_grad()
        method.loss(generator)[0].backward()
        optimiser.step()
    assert method.draw(2000, generator).x.mean(0).tolist() == pytest.approx([2, 2], abs=0.15)


@pytest.mark.parametrize("make", [sampler, flow])
@pytest.mark.parametrize("announced", [False, True])
def test_each_optimiser_step_is_followed_once(make, announced):
    method, bystander = make(), make()
    method.prepare(stream(0))
    by_hand, optimiser = copy.deepcopy(method), torch.optim.SGD(method.parameters(), 0.01)
    for step in range(1, 13):
        for each in (method, by_hand):
            each.zero_grad()
            each.loss(stream(step))[0].backward()
        optimiser.step()
        if announced:
            method.after_step(step)
        for each in trained(by_hand):
            each.data.add_(each.grad, alpha=-0.01)
        by_hand.on_step(step)
    assert_identical(method.state_dict(), by_hand.state_dict())
    assert (method.updates, bystander.updates) == (12, 0)


@pytest.mark.parametrize(
    ("most", "by"), [(None, "norm"), (0, "norm"), (0.1, "norm"), (0.01, "value")]
)
def test_accumulation_groups_a_scheduler_and_clipping_equal_a_plain_loop(most, by):
    def make(self):
        optimiser = two_groups(self.method)
        return [optimiser], [{"scheduler": ExponentialLR(optimiser, 0.5), "interval": "step"}]

    method, plain, seeds = sampler(), sampler(), []
    method.loss = lambda noise: seeds.append(noise.initial_seed()) or PIS.loss(method, noise)
    options = {"gradient_clip_val": most, "gradient_clip_algorithm": by}
    used = trainer(max_steps=3, accumulate_grad_batches=4, **options)
    used.fit(with_optimisers(LearnerModule, make)(method))
    assert len(set(seeds)) == 12

    scheduler = ExponentialLR(optimiser := two_groups(plain), 0.5)
    for step in range(3):
        optimiser.zero_grad()
        noises = [torch.Generator().manual_seed(each) for each in seeds[4 * step :][:4]]
        (loss := sum(plain.loss(noise)[0] for noise in noises) / 4).backward()
        if by == "value":
            torch.nn.utils.clip_grad_value_(trained(plain), most)
        elif most != 0:
            torch.nn.utils.clip_grad_norm_(trained(plain), most or 1)
        optimiser.step()
        scheduler.step()
    torch.testing.assert_close([*method.parameters()], [*plain.parameters()])
    torch.testing.assert_close(used.callback_metrics["loss"], loss.detach())


def test_only_a_rate_that_the_user_has_left_alone_is_warmed_up():
    def rates(module, *callbacks):
        seen = []
        note = LambdaCallback(
            on_before_optimizer_step=lambda _, __, o: seen.append(o.param_groups[-1]["lr"])
        )
        trainer(max_steps=3, callbacks=[*callbacks, note]).fit(module)
        return seen

    warming = [0.05 * step / 20 / (1 + step / 1000) ** 0.5 for step in (1, 2, 3)]
    grouped = sampler()
    grouped.optimiser = lambda: two_groups(grouped)
    assert rates(LearnerModule(grouped)) == pytest.approx(warming)
    own = with_optimisers(LearnerModule, lambda self: two_groups(self.method))
    assert rates(own(sampler())) == [0.05] * 3
    fix = LambdaCallback(on_train_start=lambda t, _: t.optimizers[0].param_groups[0].update(lr=0.1))
    assert rates(LearnerModule(sampler()), fix) == [0.1] * 3


def test_loggers_and_callbacks_see_the_curves_and_a_checkpoint_resumes_exactly():
    losses = []
    note = LambdaCallback(on_train_batch_end=lambda _, __, out, *a: losses.append(out["loss"]))
    best = ModelCheckpoint("best", monitor="loss", every_n_train_steps=7)
    middle = ModelCheckpoint("all", "{step}", every_n_train_steps=30, save_top_k=-1)
    stop = EarlyStopping("loss", min_delta=1e9, patience=1)
    logger = CSVLogger("logs", version=0)
    used = trainer(max_steps=1000, logger=logger, callbacks=[note, best, middle, stop])
    used.fit(LearnerModule(method := sampler()))
    assert used.global_step == 200
    assert best.best_model_score == min(losses[6::7])
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged["step"].tolist() == [49, 99, 149, 199]
    assert logged["loss"].tolist() == pytest.approx([*map(float, losses[49::50])])

    trainer(max_epochs=2).fit(LearnerModule(again := sampler()), ckpt_path="all/step=180.ckpt")
    assert_identical(method.state_dict(), again.state_dict())


def test_a_data_loader_a_scheduler_and_callbacks_equal_a_plain_loop():
    def make(self):
        optimiser = two_groups(self.method)
        scheduler = ReduceLROnPlateau(optimiser, factor=0.5, patience=0, threshold=0.9)
        return {"optimizer": optimiser, "lr_scheduler": scheduler, "monitor": "val_loss"}

    train, held_out = rows(96, 5.0, 3), rows(32, 5.0, 4)
    loaders = [DataLoader(TensorDataset(each), 32) for each in (train, held_out)]
    copies = []
    start = LambdaCallback(on_train_start=lambda _, m: copies.append(copy.deepcopy(m.method)))
    stop = EarlyStopping("val_loss", min_delta=1e9, patience=3)
    used = trainer(max_epochs=50, callbacks=[start, stop])
    used.fit(with_optimisers(LearnerModule, make)(method := flow(mean=-5.0)), *loaders)
    assert used.global_step == 12
    # The loaders' rows, and not those that the model was made with.
    assert method.draw(2000, stream(0)).x.mean(0).tolist() == pytest.approx([5, 5], abs=0.6)

    def loss(x):
        """The negative log-likelihood, by a change of variables."""
        z, change = plain.start.data_transform.forward(x, none := x[:, :0])
        base, more = plain.network().call_and_ladj(z)
        return (
            -(plain.start.mixtures.apart.given(none).log_density(base) + change + more).mean() / 2
        )

    optimiser = two_groups(plain := copies[0])
    for epoch in range(4):
        for x in train.split(32):
            optimiser.zero_grad()
            loss(x).backward()
            torch.nn.utils.clip_grad_norm_(trained(plain), 1)
            optimiser.step()
        for group in optimiser.param_groups:
            group["lr"] *= 0.5 if epoch else 1
    torch.testing.assert_close([*method.parameters()], [*plain.parameters()])
    torch.testing.assert_close(used.callback_metrics["val_loss"], loss(held_out), check_dtype=False)


@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (sampler, torch.zeros(8, 2), "no use for a DataLoader"),
        (agent, torch.zeros(8, 2), "no use for a DataLoader"),
        (flow, torch.zeros(8, 3), r"rows of shape \(2,\)"),
        (flow, TensorDataset(torch.zeros(8, 2), torch.zeros(8)), "one tensor"),
        (lambda: FlowMatching(Dataset((2,))), torch.zeros(8, 2), "held-out rows"),
    ],
)
def test_a_data_loader_that_cannot_be_used_is_refused(make, data, message):
    module = (AgentModule if make is agent else LearnerModule)(make())
    with pytest.raises(InputError, match=message):
        trainer(max_steps=2).fit(module, DataLoader(data, 4))


def test_an_agents_callbacks_see_its_scores_and_change_nothing():
    best = ModelCheckpoint("best", monitor="return", mode="max")
    some = ModelCheckpoint("all", "{step}", every_n_train_steps=35, save_top_k=-1)
    stop, logger = EarlyStopping("return", min_delta=1e9, patience=2), CSVLogger("logs", version=0)
    trainer(max_steps=1000, logger=logger, callbacks=[best, some, stop]).fit(
        AgentModule(method := agent())
    )
    scores = {step: mean for step, mean, _ in method.scores}
    assert ([*scores], method.steps) == ([40, 80, 120], 120)
    assert best.best_model_score == max(scores.values())
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv", index_col="step")
    assert logged.index.tolist() == [40, 50, 80, 100, 120]
    assert logged["return"].dropna().to_dict() == scores

    for saved in (None, "all/step=70.ckpt", best.best_model_path):
        trainer(max_steps=120).fit(AgentModule(again := agent()), ckpt_path=saved)
        assert_identical([*method.parameters()], [*again.parameters()])


def test_an_agent_takes_a_scheduler_and_other_optimisers():
    def make(self):
        critics, actor = self.method.optimisers
        return [critics, actor], [ExponentialLR(critics, 0.99)]

    trainer(max_steps=160).fit(with_optimisers(AgentModule, make)(method := agent()))
    assert method.optimisers[0].param_groups[0]["lr"] == pytest.approx(0.002 * 0.99**method.updated)

    method = agent()
    before = copy.deepcopy(method.critics)
    method.optimisers = [two_groups(method.critics), two_groups(method.actor)]
    trainer(max_steps=40).fit(AgentModule(method))
    assert [group["lr"] for group in method.optimisers[0].param_groups] == [0.02, 0.05]
    assert not any(map(torch.equal, before.parameters(), method.critics.parameters()))

    unused = with_optimisers(AgentModule, lambda self: two_groups(self.method))
    with pytest.raises(InputError, match="its own optimisers"):
        trainer(max_steps=40).fit(unused(agent()))
