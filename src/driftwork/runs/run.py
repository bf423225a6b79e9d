"""A run, as Python users see it."""

import secrets
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from hydra.utils import get_class
from torch import Tensor

from driftwork.config import catalogue
from driftwork.config.checks import convert
from driftwork.config.compose import Config
from driftwork.config.hardware import ONE, Place
from driftwork.config.settings import EvalDraws
from driftwork.core.errors import AmbiguousDecimal, InputError
from driftwork.core.method import Method
from driftwork.core.options import Count, Seed, held
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.devices.gpu import memory_advice
from driftwork.runs import inputs, provenance
from driftwork.runs.destinations import check_destination
from driftwork.runs.folder import Folder
from driftwork.runs.parts import Parts
from driftwork.runs.results import write_results
from driftwork.tasks.programs import FORMATS
from driftwork.tasks.sample_files import ARRAYS, write_beside, write_points
from driftwork.tasks.task import Task
from driftwork.tasks.wording import ESTIMATES
from driftwork.training.checkpoints import load_checkpoint

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame


class Run:
    """A run folder. Opening one reads plain files only; the model is built when first needed.

    Args:
        path: The folder.
        trust: Allow importing the Python file that the run names.
        replacements: The run's function or data again, or its file's new place, by option.
        parts: The run's objects, if this process has just trained it.
    """

    def __init__(
        self,
        path: str | Path,
        trust: bool = False,
        replacements: Mapping[str, Any] | None = None,
        parts: Parts | None = None,
    ) -> None:
        self.folder = Folder(path)
        if parts is None:
            self.folder.record()
        self.trusted, self._replacements, self._parts = trust, dict(replacements or {}), parts
        self._notes: list[str] = []
        self._reported: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self.folder.path

    @property
    def rank(self) -> int:
        """Of this process, if it trained the run beside others under torchrun or srun."""
        return self._parts.place.rank if self._parts else 0

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`: status, metrics and warnings."""
        return self.folder.summary()

    @property
    def config(self) -> Config:
        """The settings that it was trained with."""
        return self.folder.config()

    @property
    def names(self) -> list[str]:
        """The names of the coordinates."""
        return self._fitted().task.names

    @property
    def model(self) -> Method:
        """The fitted method. It works in coordinates of its own, without bounds or units."""
        return self._fitted().method

    @memory_advice("Lower n")
    def draw(
        self, n: int, seed: int | None = None, resample: bool = False, **options: Any
    ) -> Draws:
        """`n` fresh draws in the user's coordinates; from a learned sampler, with log-weights.

        With `resample` those are resampled to equal weights, from a pool four times as large.
        `refine=N` then moves each by N sweeps of MCMC.
        A model of data takes `condition`, `guidance`, `reward`, `solver` and `solver_steps`.
        """
        n, parts = convert(n, Count, "n"), self._fitted()
        generator = self._generator(seed, "sample")
        options = parts.task.draw_options(options, f" for {parts.title}")
        options |= {"resample": resample} if parts.task.weighted else {}
        with parts.threads():
            return parts.task.draw(parts.method, n, generator, **options)

    def sample(self, n: int, seed: int | None = None, **options: Any) -> Tensor:
        """`n` equally weighted draws, as a tensor `(n, ...)`. Text is given as codes."""
        return self.draw(n, seed, resample=True, **options).x

    def posterior(self, n: int, seed: int | None = None, **options: Any) -> dict[str, "ndarray"]:
        """A sampler's equally weighted draws by name, `(chain, draw, ...)`, as ArviZ takes them."""
        return self._job("posterior")(self.sample(n, seed, **options))

    @property
    def estimates(self) -> "DataFrame":
        """A sampler's means and quantiles, with their Monte Carlo errors."""
        from pandas import read_csv

        if not (file := self.path / ESTIMATES).exists():
            raise InputError(f"{file} is not there. It is written when a sampler is evaluated.")
        return read_csv(file, index_col="name", converters={"name": str})

    def table(self, n: int, seed: int | None = None, **options: Any) -> "DataFrame":
        """`n` draws of a model of data, with the user's column names and text."""
        from pandas import DataFrame

        return DataFrame(dict(self._job("table")(self.draw(n, seed, **options))))

    @memory_advice("Score fewer rows at a time")
    def score(self, data: Any, seed: int = 0, out: Any = None, **options: Any) -> Tensor:
        """The log-density of each row of a file, array or data frame, in the user's units.

        `out` is a file for them, and for the columns that the model does not use, such as ids.
        """
        score, parts, data = self._job("score"), self._fitted(), held(data)
        path = out and self.destination(out, ARRAYS, data)
        with parts.threads():
            values, records = score(parts.method, data, self._generator(seed, "score"), options)
        if path:
            arrays = {"log_prob": values.numpy()}
            write_beside(path, arrays, [*arrays.items()], records.others())
        return values

    @memory_advice("Move fewer points at a time")
    def transport(
        self,
        points: Any,
        time: float | None = None,
        backward: bool = False,
        seed: int | None = None,
        out: Any = None,
        **options: Any,
    ) -> Tensor:
        """Where the rows of a file, array or data frame are at `time`, by default the far end.

        They start at t = 0 or, if `backward`, at t = 1. `out` is as in `score`.
        """
        transport, parts = self._job("transport"), self._fitted()
        generator = self._generator(seed, "transport")
        points, backward = held(points), convert(backward, bool, "backward")
        path = out and self.destination(out, ARRAYS, points)
        with parts.threads():
            x, records = transport(parts.method, points, time, backward, generator, options)
        if path:
            write_points(path, x.numpy(), self.names, records.others())
        return x

    def control(self, t: float, x: Any) -> Tensor:
        """The control of a run on a system, at one point or at a batch `(n, d)`."""
        return self._job("control")(self.model, t, x)

    def value(self, t: float, x: Any) -> Tensor:
        """The most reward that is still to be had from there; for an event, log of its chance."""
        return self._job("value")(self.model, t, x)

    def act(self, observations: Any, checkpoint: str | None = None) -> Any:
        """An agent's deterministic actions, in the environment's units.

        It takes one observation or a batch, and gives a tensor for a tensor and otherwise NumPy.
        `checkpoint` is "last" or "best"; by default, the one that the summary reports.
        """
        return self._job("act")(self.model, observations, self._checkpoint(checkpoint))

    def export(self, out: str | Path, checkpoint: str | None = None) -> Path:
        """Write the model as a `.pt2` or `.pt` file for torch alone; `checkpoint` as in `act`."""
        return self.export_with_usage(out, checkpoint)[0]

    def export_with_usage(self, out: str | Path, checkpoint: str | None = None) -> tuple[Path, str]:
        """As `export`, and also the lines of Python that load and call the file."""
        export, checkpoint = self._job("export"), self._checkpoint(checkpoint)
        if not getattr(self.model, "draw", self.export).__module__.startswith("driftwork."):
            raise InputError("This model has a draw of its own, which the file would not follow.")
        path = self.destination(out, FORMATS)
        return path, export(self.model, path, checkpoint)

    def destination(self, out: Any, formats: tuple[str, ...], read: Any = None) -> Path:
        """A path to write to, once it is known to harm no run, no input and no file `read`."""
        path, stored = Path(convert(out, str, "out")).expanduser(), self.config
        needed = provenance.input_files(stored) + provenance.input_files(self._fitted().config)
        needed += [Path(read).expanduser()] if isinstance(read, str) else []
        check_destination(path, formats, needed)
        provenance.require_no_input(self.folder, stored, path)
        return path

    @property
    def task(self) -> Task:
        """The problem, as the run sees it."""
        return self._fitted().task

    def evaluate(self, n: int | None = None, seed: int | None = None) -> dict[str, Any]:
        """Evaluate again, rewrite the summary, plots and report, and return the summary."""
        parts = self._fitted(whole=True)
        n = parts.settings.eval_draws if n is None else convert(n, EvalDraws, "n")
        seed = parts.settings.seed if seed is None else convert(seed, Seed, "seed")
        with self.folder.locked(), parts.threads():
            provenance.remember(self.folder, parts.config)
            before = self.summary
            causes = before["warnings"][:1] if before["status"] == "failed" else []
            write_results(self.folder, parts, before["status"], causes + self._notes, n, seed)
        self._reported = {}
        return self.summary

    def reconnected(self, whole: bool = True) -> tuple[Config, list[str]]:
        """The stored config as it can be used here, and notes on the inputs that have changed."""
        try:
            config, notes = inputs.reconnect(self.folder, self.trusted, self._replacements, whole)
            # A run opens wherever it is taken.
            if not torch.cuda.is_available():
                config["hardware"] |= {"name": "cpu", "graphs": False}
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / 'config.yaml'} is damaged: {error!r}.") from error
        return config, notes

    def rebuild(
        self, config: Config, notes: list[str], whole: bool = True, place: Place = ONE
    ) -> Parts:
        """Unfitted objects, from what `reconnected` gives."""
        stored = self.folder.fingerprint()
        try:
            parts = Parts.build(config, stored, whole, place)
        except AmbiguousDecimal as error:
            # A run may have taken the mark from other columns. Its fingerprint shows if it did.
            if config.get(error.group, {}).get("decimal", "") is not None:
                raise
            config[error.group]["decimal"] = error.shown
            return self.rebuild(config, notes, whole, place)
        if not parts.task.matches(stored):
            advice = "The problem's values have changed since training. Restore it, or train again."
            raise InputError(" ".join([*notes, advice]))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return parts

    def _job(self, name: str) -> Callable[..., Any]:
        """The task's method of that name. A run that has none is refused before it is built."""
        task = self._parts.task if self._parts else get_class(catalogue.task_of(self.config))
        if hasattr(task, name):
            return getattr(self.task, name)
        kinds, own = catalogue.problem_kinds(), catalogue.problem_kind(self.config)
        able = [kind for kind in kinds if hasattr(get_class(kinds[kind]["_target_"]), name)]
        if own in able:
            raise InputError(f"model={self.config['model']['name']} has no {name}.")
        wanted, what = " or ".join(f"{kind}=" for kind in able), kinds[own]["what"]
        raise InputError(f"{name} is for a run on {wanted}, and this one is on {what}.")

    def _generator(self, seed: int | None, purpose: str) -> torch.Generator:
        seed = secrets.randbits(63) if seed is None else convert(seed, Seed, "seed")
        return stream(seed, purpose, device=self._fitted().device)

    def _checkpoint(self, wanted: str | None) -> str | None:
        if wanted not in (None, "last", "best"):
            raise InputError(f"checkpoint={wanted}: it should be last or best.")
        # `act` is called in loops, so the summary is read once.
        self._reported = self._reported or self.summary
        return wanted or self._reported.get("checkpoint")

    def _fitted(self, whole: bool = False) -> Parts:
        if self._parts is None or (whole and not self._parts.task.whole):
            if not self.folder.checkpoint.exists():
                raise InputError(f"{self.path} has no checkpoint. Resume the run first.")
            config, self._notes = self.reconnected(whole)
            parts = self.rebuild(config, self._notes, whole)
            parts.restore(load_checkpoint(self.folder.checkpoint))
            self._parts = parts
        return self._parts
