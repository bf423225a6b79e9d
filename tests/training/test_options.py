"""The groups `trainer`, `optimizer`, `scheduler`, `callbacks` and `logger`."""

import math
from pathlib import Path

import pandas as pd
import pytest
import torch
from cases import TINY_PIS
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger

import driftwork
from driftwork.core.errors import InputError
from driftwork.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Unreliable")
SMALL = [*TINY_PIS, "model.whiten=false", "model.time_steps=2", "target=gaussian", "log_every=1"]


def curves(run):
    return pd.read_csv(run.folder.metrics, index_col="step")


def weights(run):
    return torch.nn.utils.parameters_to_vector(run.model.network.parameters())


def test_a_cosine_schedule_is_that_of_torch(train):
    run = train(*SMALL, "scheduler=cosine", "optimizer=adamw", "model.lr=0.01", steps=8)
    expected = [0.01 * (1 + math.cos(math.pi * k / 8)) / 2 for k in range(8)]
    assert [*curves(run).lr] == pytest.approx(expected)
    again = train(
        *SMALL, "scheduler=cosine", "optimizer=adamw", "model.lr=0.01", steps=8, out=run.path
    )
    assert again.summary == run.summary


def test_any_optimiser_and_scheduler_of_torch(train):
    run = train(
        *SMALL, "optimizer=torch.optim.RMSprop", "optimizer.lr=0.04", "optimizer.alpha=0.5",
        "scheduler=torch.optim.lr_scheduler.StepLR", "scheduler.step_size=2", steps=4,
    )  # fmt: skip
    assert [*curves(run).lr] == pytest.approx([0.04, 0.04, 0.004, 0.004])
    saved = load_checkpoint(run.folder.checkpoint)["optimizer_states"][0]
    assert saved["param_groups"][0]["alpha"] == 0.5
    assert len(driftwork.load(run.path).sample(2)) == 2
    with pytest.raises(InputError, match="trust=true"):
        driftwork.resume(run.path, 6)
    with pytest.raises(InputError, match="step_size"):
        train(*SMALL, "scheduler=torch.optim.lr_scheduler.StepLR", out="none")
    assert not Path("none").exists()


def test_a_plateau_is_seen_across_a_resume(train):
    plateau = ["scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau", "scheduler.patience=0"]
    part = train(*SMALL, *plateau, "scheduler.threshold=0.9999", steps=150)
    rates = curves(driftwork.resume(part.path, 201, trust=True, quiet=True)).lr
    assert [rates[200], rates[201]] == pytest.approx([0.003, 0.0003])


def test_one_step_of_sgd_has_the_length_of_the_clipped_gradient(train):
    plain = [*SMALL, "optimizer=sgd", "scheduler=constant", "trainer.gradient_clip_val=1e-3"]
    a, b = (weights(train(*plain, f"optimizer.lr={lr}", steps=1)) for lr in (1, 3))
    assert torch.dist(a, b).item() == pytest.approx(2e-3, rel=0.01)


def test_the_average_follows_its_decay(train):
    runs = [train(*SMALL, "trainer.ema_decay=0.5", steps=steps) for steps in (3, 4)]
    before, after = (
        torch.nn.utils.parameters_to_vector(r.model.average.parameters()) for r in runs
    )
    torch.testing.assert_close(after, (before + weights(runs[1])) / 2)


@pytest.mark.parametrize("more", [[], ["callbacks=early_stopping"]])
def test_accumulated_batches_resume_exactly(more, train):
    settings = [*SMALL, *more, "trainer.accumulate_grad_batches=3", "scheduler=constant"]
    whole, part = train(*settings, steps=6), train(*settings, steps=2)
    part = driftwork.resume(part.path, 6, quiet=True)
    assert torch.equal(weights(whole), weights(part))
    assert [*curves(part).index] == [1, 2, 3, 4, 5, 6]
    single = train(*SMALL, steps=6).summary["target_evaluations"]
    assert whole.summary["target_evaluations"] > 2.5 * single


def test_a_run_that_reaches_its_time_finishes_and_can_be_given_more(cli):
    command = ["train", *SMALL, "steps=50", "trainer.max_time=1e-6", "out=run"]
    status, printed = cli(*command)
    summary = driftwork.load("run").summary
    assert (status, summary["status"], summary["steps"]) == (0, "finished", 1)
    assert "elbo" in summary and "stopped by trainer.max_time at step 1 of 50" in printed
    assert "stays as it is" in cli(*command)[1]
    status, printed = cli("resume", "run=run", "trainer.max_time=600")
    assert (driftwork.load("run").summary["steps"], "stopped" in printed) == (50, False)


def test_callbacks_see_the_curves_and_can_stop_a_run(train):
    run = train(
        *SMALL, "callbacks=[early_stopping,model_checkpoint]", "steps=1000", "log_every=50",
        "callbacks.early_stopping.min_delta=1e6", "callbacks.early_stopping.patience=1",
        "callbacks.model_checkpoint.every_n_train_steps=100",
    )  # fmt: skip
    assert (run.summary["status"], run.summary["steps"]) == ("finished", 200)
    assert "stopped by a callback" in run.summary["warnings"][-1]
    assert len([*run.path.glob("lightning/checkpoints/*.ckpt")]) == 2


def test_a_callback_and_a_logger_from_python(train):
    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            seen.append(float(trainer.callback_metrics["loss"]))

    seen, logger = [], CSVLogger("logs")
    run = train(*SMALL, callbacks=[Watch()], logger=logger, steps=3)
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    assert seen == pytest.approx([*curves(run).loss]) == [*logged.loss.dropna()]
    assert logged["summary/elbo"].max() == pytest.approx(run.summary["elbo"])
    assert driftwork.load(run.path).evaluate()["status"] == "finished"


def test_callbacks_and_a_logger_from_a_config_folder(train):
    for group in ("callbacks", "logger"):
        Path("conf", group).mkdir(parents=True)
    Path("conf/callbacks/two.yaml").write_text(
        "stop: {_target_: lightning.pytorch.callbacks.EarlyStopping, monitor: loss,"
        " stopping_threshold: 1.0e+9}\n"
        "rates: {_target_: lightning.pytorch.callbacks.LearningRateMonitor}"
    )
    Path("conf/logger/table.yaml").write_text("_target_: lightning.pytorch.loggers.CSVLogger")
    more = ["callbacks=two", "logger=table", "callbacks.rates.logging_interval=step"]
    run = train(*SMALL, *more, config_dir="conf", steps=150)
    assert run.summary["steps"] == 100
    assert "lr-Adam" in next(run.path.glob("lightning_logs/*/metrics.csv")).read_text()


@pytest.mark.parametrize(
    "settings",
    [["model=smc", "trainer.max_time=3"], ["model=sac", "scheduler=cosine"],
     ["model=sac", "trainer.ema_decay=0.9"], ["model=smc", "callbacks=early_stopping"]],
)  # fmt: skip
def test_what_would_have_no_effect_is_refused(settings, train):
    with pytest.raises(InputError, match="takes no"):
        train(*settings)


def test_an_agent_stops_at_its_time(train):
    run = train("model=sac", "env=warehouse", "trainer.max_time=1e-6", "eval_draws=2")
    assert (run.summary["status"], run.summary["steps"] <= 100) == ("finished", True)


def test_overlapped_exchange_agrees_with_one_exchange_and_resumes_exactly(train):
    settings = [*SMALL, "hardware=cpu_ddp", "hardware.devices=3"]
    plain = train(*settings, "trainer.overlap=false", steps=5)
    whole, part = (train(*settings, "trainer.overlap=true", steps=steps) for steps in (5, 2))
    assert torch.equal(weights(driftwork.resume(part.path, 5, quiet=True)), weights(whole))
    torch.testing.assert_close(weights(whole), weights(plain))
