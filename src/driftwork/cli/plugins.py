"""Hydra's own launchers and sweepers. They schedule the jobs, and each job composes its config."""

import contextlib
import copy
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from driftwork.cli.exits import exit_status
from driftwork.config import catalogue
from driftwork.config.compose import own_hydra, search_path
from driftwork.config.secrets import given_in, scrubbed
from driftwork.config.sweeps import SweepJob, Train
from driftwork.core.errors import InputError, RunError

_EXTRAS = ("joblib", "submitit", "optuna")
# A job's folder holds the run alone, and its messages are its own.
_QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra.job.name=driftwork"]


def settings_of(settings: list[str], experiment: str | None, folder: str | None) -> DictConfig:
    """Hydra's own node of the config: from the command line, and from a user's experiment."""
    with catalogue.searching(folder):
        if experiment in catalogue.own_options("experiment"):
            search = map(search_path, catalogue.own_folders())
            settings = [f"experiment={experiment}", *search, *settings]
    try:
        with own_hydra():
            config = hydra.compose("config", [*_QUIET, *settings], return_hydra_config=True)
    except InputError as error:
        for extra in _EXTRAS:
            if f"/{extra}" in str(error).partition("\n")[0]:
                error.add_note(f'It comes with `pip install ".[{extra}]"`.')
        raise
    return OmegaConf.masked_copy(config, ["hydra"])


def launch(train: Train, jobs: list[SweepJob], config: DictConfig, out: Path) -> dict[str, int]:
    """The exit status of each job, from the launcher that `config` chooses."""
    arguments = {job.name: job.arguments for job in jobs}

    def run(config: DictConfig) -> int:
        return status_of(train, arguments[config.chosen[0]])

    with _plugged(config, out) as context:
        launcher = Plugins.instance().instantiate_launcher(context, run, config)
        results = launcher.launch([[name] for name in arguments], initial_job_idx=0)
    return {name: each.return_value for name, each in zip(arguments, results, strict=True)}


def status_of(train: Train, arguments: list[str]) -> int:
    """Whatever a job raises, the others go on."""
    try:
        return exit_status(lambda: train(arguments), arguments)
    except Exception:
        print(scrubbed(traceback.format_exc(), given_in(arguments)), file=sys.stderr)
        return 1


def search(
    trial: Callable[[list[str]], float], space: list[str], config: DictConfig, out: Path
) -> None:
    """Let the sweeper that `config` chooses call `trial` with values from `space`."""
    with _plugged(config, out) as context:
        # With a seed it proposes the same trials again, so a repeated command goes on with them.
        if OmegaConf.select(config, "hydra.sweeper.sampler.seed", default=0) is None:
            config.hydra.sweeper.sampler.seed = 0
        Plugins.instance().instantiate_sweeper(
            hydra_context=context, task_function=lambda job: trial([*job.chosen]), config=config
        ).sweep(space)


class _Loader:
    """What a plugin needs of a `ConfigLoader`. A job's config holds only the overrides `chosen`."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: Sequence[str]) -> Any:
        with open_dict(config := copy.deepcopy(master_config)):
            config.chosen = [each.replace("${", r"\${") for each in sweep_overrides]
        return config

    def get_group_options(self, group_name: str, **_: Any) -> list[str]:
        return catalogue.options(group_name)


@contextlib.contextmanager
def _plugged(config: DictConfig, out: Path) -> Iterator[HydraContext]:
    root = logging.getLogger()
    handlers, level = [*root.handlers], root.level
    config.hydra.sweep.dir, config.hydra.sweep.subdir = str(out).replace("${", r"\${"), "."
    loader: Any = _Loader()
    try:
        yield HydraContext(loader, Callbacks(config))
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"Hydra's plugin raised {type(error).__name__}: {error}") from error
    finally:
        # A launcher configures logging for the whole process.
        root.handlers, root.level = handlers, level
