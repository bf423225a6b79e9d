"""The one Lightning trainer, with the defaults that would lose work replaced."""

import contextlib
import logging
import re
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import CheckpointIO

from driftwork.core.errors import RunError
from driftwork.core.launcher import EAGER
from driftwork.core.method import Agent, Learner
from driftwork.training.agent_module import AgentModule
from driftwork.training.base_module import MethodModule
from driftwork.training.callbacks import Checkpointing
from driftwork.training.checkpoints import save_checkpoint
from driftwork.training.graphs import Graphs
from driftwork.training.module import LearnerModule
from driftwork.training.strategy import JoinedDDP

if TYPE_CHECKING:
    from driftwork.training.job import Job

# Below this, one exchange of all gradients takes less time than torch's wrapper adds.
_WEIGHTS_TO_OVERLAP = 1_000_000


def fit(job: "Job") -> None:
    module: MethodModule
    options, overlap = job.options, False
    if isinstance(job.method, Agent):
        pauses = [job.log_every, job.checkpoint_every or job.log_every]
        module = AgentModule(job.method, job.seed, job.monitor, pauses)
    else:
        assert isinstance(job.method, Learner)
        module = LearnerModule(
            job.method, job.seed, job.monitor, job.optimiser, job.scheduler, options.ema_decay
        )
        weights = sum(each.numel() for each in module.parameters() if each.requires_grad)
        overlap = weights >= _WEIGHTS_TO_OVERLAP if options.overlap is None else options.overlap
    module.managed, module.watched, module.initial = True, bool(job.callbacks), job.initial
    if job.compile:
        _compile(job)
    team = job.method.team
    job.method.launcher = Graphs() if job.graphs else EAGER
    with _hushed(), contextlib.ExitStack() as stack:
        stack.callback(delattr, job.method, "launcher")
        stack.callback(module.teardown, "fit")
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        trainer = Trainer(
            accelerator=job.device.type,
            devices=[job.device.index] if job.device.type == "cuda" else 1,
            num_nodes=team.size,
            strategy=JoinedDDP(team, job.device, overlap) if team.size > 1 else "auto",
            precision="bf16-mixed" if job.mixed else None,
            max_steps=job.steps or 1,
            max_epochs=-1,
            accumulate_grad_batches=options.accumulate_grad_batches,
            gradient_clip_val=options.gradient_clip_val,
            gradient_clip_algorithm=None
            if isinstance(job.method, Agent)
            else options.gradient_clip_algorithm,
            callbacks=[*job.callbacks, Checkpointing(job, module)],
            # A plain environment: under SLURM, Lightning would requeue by itself.
            plugins=[_Files(job), *[LightningEnvironment()] * (team.size == 1)],
            # Not the working folder: under SLURM, Lightning would resume from any hpc_ckpt in it.
            default_root_dir=job.checkpoint.parents[1] / "lightning",
            logger=job.logger or False,
            log_every_n_steps=job.log_every,
            enable_checkpointing=any(isinstance(each, Checkpoint) for each in job.callbacks),
            enable_progress_bar=any(isinstance(each, ProgressBar) for each in job.callbacks),
            enable_model_summary=False,
            inference_mode=False,
        )
        # Lightning's handler of SIGTERM saves nothing and deadlocks the ranks, and its poll for
        # that signal waits for the GPU at every step. It has no option to leave either out.
        vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
        vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None
        try:
            trainer.fit(module, ckpt_path=job.checkpoint if job.saved else None)
        except (RuntimeError, TypeError, ValueError) as error:
            files = [each.filename for each in traceback.extract_tb(error.__traceback__)]
            if not any(re.search("pytorch.callbacks|optim.lr_scheduler", each) for each in files):
                raise
            raise RunError(f"A callback or the scheduler has failed: {error}") from error


def _compile(job: "Job") -> None:
    from driftwork.nn.precision import networks

    for network in networks(job.method):
        # In place: torch.compile would wrap it, and so rename its weights in the checkpoint.
        network.compile()


class _Files(CheckpointIO):
    """Lightning's own writer can leave an empty file, and swallows a PermissionError."""

    def __init__(self, job: "Job") -> None:
        self.job = job

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_checkpoint(checkpoint, Path(path), keep_previous=Path(path) == self.job.checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return self.job.saved

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Silence Lightning's banners and its advice on data loaders, which a learner has none of."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
