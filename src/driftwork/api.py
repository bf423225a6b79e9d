"""`driftwork.train`, `driftwork.load` and `driftwork.resume`."""

import contextlib
import signal
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from driftwork.config import catalogue
from driftwork.config.overrides import parse
from driftwork.core.errors import InputError, Interrupted
from driftwork.core.options import held
from driftwork.problems.densities.parameters import Model, interval, positive, real, simplex
from driftwork.problems.driven import Driven
from driftwork.problems.system import System
from driftwork.runs import inputs, launch
from driftwork.runs.configure import configure
from driftwork.runs.folder import Folder
from driftwork.runs.run import Run
from driftwork.tasks.wording import UNRELIABLE

__all__ = [
    "Driven",
    "Model",
    "Run",
    "System",
    "interval",
    "load",
    "positive",
    "real",
    "resume",
    "simplex",
    "train",
]


def train(*overrides: str, quiet: bool = False, **options: Any) -> Run:
    """Fit a model and write its run folder, as `driftwork train` does.

    Args:
        overrides: As on the command line, such as "model.lr=0.01".
        quiet: Show no progress.
        options: The same as keywords. A group's option may go by its last name (`dim`, `lr`).
            `target` is a name, a `Model`, or a log-density from `(n, d)` to `(n,)`; `energy` may
            replace that.
            `data` is a name, a path, an array, a tensor, a data frame or a dict of arrays.
            `source`, the starting side of a transport, is given as `data` is.
            `system` is a name or a `System`, and `objective` a name or a function.
            `env` is a name, a Gymnasium id, or a function that makes an environment.
    """
    settings = parse(overrides) | options
    if isinstance(settings.get("target"), Model):
        settings |= {"target": "posterior", "target.source": settings["target"]}
    elif callable(settings.get("target")):
        settings |= {"target": "python", "target.log_density": settings["target"]}
    elif "energy" in settings:
        settings.setdefault("target", "python")
    for group in ("source", "data"):
        if (rows := settings.get(group)) is not None and not _is_name(rows, group):
            settings |= {group: "file", f"{group}.path": held(rows)}
    if callable(settings.get("system")):
        if isinstance(settings["system"], Driven):
            settings.setdefault("model", "switching")
        settings |= {"system": "python", "system.factory": settings["system"]}
    if callable(settings.get("objective")):
        settings |= {"objective": "python", "objective.function": settings["objective"]}
    if settings.get("env") is not None:
        settings |= _environment(settings["env"])
    with _signals_pass_on():
        return _announced(launch.start(configure(settings, short_keys=True), quiet))


def load(
    run: str | Path,
    *,
    trust: bool = False,
    target: Callable[..., Any] | str | None = None,
    data: Any = None,
    source: Any = None,
    module: Callable[..., Any] | str | None = None,
    env: Callable[..., Any] | str | None = None,
    kwargs: dict[str, Any] | None = None,
    **functions: Callable[..., Any] | str | None,
) -> Run:
    """Open a run folder. Nothing in it is executed.

    Args:
        trust: Allow importing the Python file that the run names, once a method needs it.
        target: The run's log-density or energy again, as a function or as FILE.py:NAME.
        data, source: The run's data again, or their new place, for `evaluate` and `resume`.
        module: What makes the run's network again, as a function or as FILE.py:NAME.
        env: What makes the run's environment again. Only `evaluate` and `resume` need it.
        kwargs: Those of the problem's keywords that are secrets, which a run does not keep.
        functions: Any other of its functions again, by its name in `train`, such as `observables`.
    """
    folder = Folder(run)
    folder.record()
    named = [key for key in inputs.inputs_of(folder.config()) if not key.endswith(".observables")]
    keys = [] if target is None else named or ["target"]
    again: dict[str, Any] = {
        "data.path": None if data is None else held(data),
        "model.module": module,
    }
    again["source.path"] = None if source is None else held(source)
    kind = catalogue.problem_kind(folder.config())
    again |= {"env.factory": env, **{f"{kind}.kwargs.{k}": v for k, v in (kwargs or {}).items()}}
    for name, function in functions.items():
        keys_named = (key for key in inputs.inputs_of(folder.config()) if name in key.split("."))
        again[next(keys_named, name)] = function
    given = {key: value for key, value in again.items() if value is not None}
    return Run(run, trust, dict.fromkeys(keys, target) | given)


def resume(run: str | Path, steps: int | None = None, *, quiet: bool = False, **again: Any) -> Run:
    """Go on with a run, to its planned length or to `steps` in all. It takes what `load` takes."""
    with _signals_pass_on():
        return _announced(launch.resume(load(run, **again), steps, quiet))


def _environment(env: Any) -> dict[str, Any]:
    if isinstance(env, str):
        return {} if env in catalogue.options("env") else {"env": "gym", "env.id": env}
    if not callable(env):
        raise InputError(
            "env= takes a function that makes an environment, such as its class, because training "
            "and evaluation need several copies."
        )
    return {"env": "python", "env.factory": env}


def _is_name(data: Any, group: str) -> bool:
    """A plain word names a shipped set, unless it is none of them and a folder has that name."""
    return isinstance(data, str) and (
        data in catalogue.options(group) or (data.isidentifier() and not Path(data).exists())
    )


def _announced(run: Run) -> Run:
    for warning in [] if run.rank else run.summary["warnings"]:
        if warning.startswith(UNRELIABLE):
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
    return run


@contextlib.contextmanager
def _signals_pass_on() -> Iterator[None]:
    """Once the run has saved, a signal does to the caller's program what it usually does."""
    try:
        yield
    except Interrupted as stop:
        if stop.signal == signal.SIGINT:
            raise KeyboardInterrupt(*stop.__notes__) from None
        raise SystemExit(128 + stop.signal) from None
