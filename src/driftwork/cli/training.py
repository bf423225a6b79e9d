"""The commands that write a run folder. Each checks its arguments before any slow import."""

from typing import Any

from driftwork.cli.conclusion import conclude
from driftwork.cli.opening import open_run
from driftwork.config.overrides import parse, without_flags
from driftwork.core.errors import InputError


def train(arguments: list[str]) -> None:
    """Train a model, or run a solver, and write a run folder.

    usage: driftwork train [-m] [model=NAME] [target=NAME | data=NAME | env=NAME] [key=value ...]

      driftwork train model=pis target=gmm25
      driftwork train target=logistic target.path=data.csv target.label=outcome
      driftwork train target=python target.log_density=model.py:log_density target.dim=8
      driftwork train target=posterior target.source=model.py:model
      driftwork train data=file data.path=table.csv data.condition=COLUMN
      driftwork train model=consistency model.teacher=runs/first
      driftwork train source=file source.path=day2.csv data=file data.path=day4.csv
      driftwork train env=gym env.id=Pendulum-v1 env.kwargs.g=9.81
      driftwork train env=python env.factory=robot.py:make
      driftwork train model=pis target=funnel hardware=cpu_ddp hardware.devices=4
      driftwork train -m seed=0,1,2 model=pis,smc target=funnel out=runs/sweep

      model= target= data= env= hardware= logger= experiment=   see `driftwork list`
      model.KEY= target.KEY= data.KEY= env.KEY= hardware.KEY=   see `train model=pis --help`
      seed=0
      steps=N              updates, an agent's steps in its environment, or a solver's iterations
      out=DIR              default: a new folder under runs/; the same command again goes on with it
      checkpoint_every=N   steps; one is also saved every minute
      log_every=10         steps between rows of metrics.csv; 100 for an agent
      eval_draws=10000     the most fresh draws on which a learned model is scored; 100 episodes
      experiment=FILE.yaml your own file of settings
      init=RUN             start from that run's weights; trust=true lets it import that run's code
      model=FILE.py:CLASS  your own method; likewise optimizer= scheduler= callbacks= logger=
      trainer.KEY=         such as max_time=SECONDS; see `train trainer=default --help`
      --config-dir DIR     your own config groups, such as DIR/model/NAME.yaml
      --cfg job            print the config, and train nothing

    With -m, every combination of values such as seed=0,1,2 or seed=range(10) is a job:
      out=DIR              holds a folder for each; the same command again goes on with them all
      parallel=1           jobs at a time
      only=I               just the job with that number, from 0, as in a cluster's job array
      hydra/launcher=NAME  joblib or submitit_slurm, with its options hydra.launcher.KEY=
      hydra/sweeper=optuna searches values such as 'model.lr=interval(0.001,0.01)' for metric=KEY
    """
    arguments = [*without_flags(arguments)]
    flags = {"-m", "--multirun", "--resolve"} & set(arguments)
    arguments = [each for each in arguments if each not in flags]
    if flags - {"--resolve"}:
        if "cfg" in parse(each for each in arguments if each.startswith("cfg=")):
            raise InputError("--cfg shows the config of one run: leave out -m.")
        from driftwork.cli.sweep import sweep

        return sweep(arguments, train)
    for key in (overrides := parse(arguments)):
        if key in ("parallel", "only", "metric") or key.startswith(("hydra/", "hydra.")):
            raise InputError(f"{key}= is an option of a sweep: add -m.")
    from driftwork.config.settings import read_settings
    from driftwork.runs.configure import configure

    shown = overrides.pop("cfg", "")
    read_settings(config := configure(overrides))
    if shown != "":
        return _show(config, shown)
    from driftwork.runs.launch import start

    return conclude(start(config, quiet=False))


def _show(config: dict[str, Any], part: str) -> None:
    import yaml

    from driftwork.config.build import factory
    from driftwork.runs.inputs import storable

    if part != "job":
        raise InputError("--cfg takes the value job.")
    for group in config:
        if group != "hardware" and isinstance(config[group], dict):
            factory(config, group)
    print(yaml.safe_dump(storable(config), sort_keys=False, allow_unicode=True), end="")


def resume(arguments: list[str]) -> None:
    """Go on with a run from its checkpoint.

    usage: driftwork resume run=DIR [steps=N] [trust=true]

      steps=N      the new total, for a learned model; default: the planned length
      trust=true   allow importing the Python file that the run was trained on
    """
    run, options = open_run(arguments, optional=["steps"])
    from driftwork.runs import launch

    conclude(launch.resume(run, options.get("steps"), quiet=False))


def evaluate(arguments: list[str]) -> None:
    """Evaluate a run again, and rewrite its summary, plots and report.

    usage: driftwork eval run=DIR [n=N] [seed=S] [trust=true]

      n=N seed=S   fresh draws, or an agent's episodes; a solver's estimate stays as it is
      trust=true   allow importing the Python file that the run was trained on
    """
    run, options = open_run(arguments, optional=["n", "seed"])
    run.evaluate(**options)
    conclude(run)
