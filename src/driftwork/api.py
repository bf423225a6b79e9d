"""`driftwork.train`, `driftwork.load` and `driftwork.resume`."""

import contextlib
import signal
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.utils import get_class

from driftwork.config import catalogue
from driftwork.config.overrides import parse
from driftwork.core.errors import Interrupted
from driftwork.core.options import Input, held
from driftwork.runs import inputs, launch
from driftwork.runs.configure import configure
from driftwork.runs.folder import Folder
from driftwork.runs.run import Run
from driftwork.tasks.wording import UNRELIABLE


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
            `model`, `optimizer`, `scheduler`, `callbacks` and `logger` are names or your classes.
            `init` is a run to fine-tune, and `config_dir` a folder of your own config groups.
    """
    settings = parse(overrides) | options
    for kind, facts in catalogue.problem_kinds().items():
        with catalogue.searching(settings.get("config_dir")):
            given, names = (
                settings.get(kind),
                [*catalogue.options(kind), *catalogue.own_options(kind)],
            )
        if given is not None and not (isinstance(given, str) and given in names):
            found = get_class(facts["_target_"]).settings_for(given)  # type: ignore[attr-defined]
            settings = found | settings | {kind: found.get(kind, given)}
        for keyword, name in facts.get("implied_by", {}).items():
            if keyword in settings:
                settings.setdefault(kind, name)
    with _signals_pass_on():
        return _announced(launch.start(configure(settings, short_keys=True), quiet))


def load(
    run: str | Path, *, trust: bool = False, kwargs: dict[str, Any] | None = None, **again: Any
) -> Run:
    """Open a run folder. Nothing in it is executed.

    Args:
        run: The folder.
        trust: Allow importing the Python file that the run names, once a method needs it.
        kwargs: Those of the problem's keywords that are secrets, which a run does not keep.
        again: The run's functions and data, which it does not keep either, by their keywords in
            `train`: `target`, `data`, `source`, `env`, `module`, `observables` and so on. A
            function may be FILE.py:NAME, and data a path. Data and environments are needed only
            for `evaluate` and `resume`.
    """
    folder = Folder(run)
    folder.record()
    config = folder.config()
    kind = catalogue.problem_kind(config)
    given = {f"{kind}.kwargs.{key}": value for key, value in (kwargs or {}).items()}
    for name, value in again.items():
        # A group's name stands for the first of its inputs.
        marks = {key: mark for key, (mark, _) in inputs.inputs_of(config).items()}
        key = next((key for key in marks if name in key.split(".")), name)
        given[key] = held(value) if value is not None and marks.get(key) is Input.DATA else value
    return Run(run, trust, {key: value for key, value in given.items() if value is not None})


def resume(run: str | Path, steps: int | None = None, *, quiet: bool = False, **again: Any) -> Run:
    """Go on with a run, to its planned length or to `steps` in all. It takes what `load` takes."""
    with _signals_pass_on():
        return _announced(launch.resume(load(run, **again), steps, quiet))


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
