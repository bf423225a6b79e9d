"""Where a run's curves go: always `metrics.csv`, and optionally a dashboard."""

import functools
import inspect
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import yaml

from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.io.atomic import write_text, writing
from driftwork.io.curves import read_rows
from driftwork.runs.folder import Folder


class Tracker(Protocol):
    def open(self, folder: Folder, config: Config, step: int) -> None:
        """Start, or go on after `step`."""

    def record(self, step: int, values: Mapping[str, float]) -> None: ...

    def flush(self) -> None:
        """Make the rows so far outlast the process."""

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None: ...


class CsvFile:
    """A row has an empty cell for each curve that it has no value of."""

    def open(self, folder: Folder, config: Config, step: int) -> None:
        self.path = folder.metrics
        columns, rows = read_rows(self.path) if step else (["step"], [])
        # Rows past the checkpoint are about to be computed again.
        self._rewrite([row for row in rows if int(row["step"]) <= step], columns)

    def record(self, step: int, values: Mapping[str, float]) -> None:
        row = {"step": str(step), **{name: f"{value:.9g}" for name, value in values.items()}}
        if new := [name for name in row if name not in self.columns]:
            self._rewrite(read_rows(self.path)[1], self.columns + new)
        with writing(self.path, "ab") as file:
            file.write(self._line(row).encode())

    def flush(self) -> None:
        with writing(self.path, "ab") as file:
            os.fsync(file.fileno())

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        pass

    def _rewrite(self, rows: list[dict[str, str]], columns: list[str]) -> None:
        self.columns = columns
        write_text(self.path, ",".join(self.columns) + "\n" + "".join(map(self._line, rows)))

    def _line(self, row: dict[str, str]) -> str:
        return ",".join(row.get(name) or "" for name in self.columns) + "\n"


class TensorBoard:
    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError("logger=tensorboard needs `pip install tensorboard`.") from error
        self.make_writer = SummaryWriter

    def open(self, folder: Folder, config: Config, step: int) -> None:
        self.writer = self.make_writer(folder.path / "tensorboard", purge_step=step + 1)
        lines = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self.writer.add_text("config", textwrap.indent(lines, "    "), step)

    def record(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)

    def flush(self) -> None:
        self.writer.flush()

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        from matplotlib.image import imread

        self.record(summary["steps"], _numbers(summary))
        for plot in plots:
            self.writer.add_image(plot.stem, imread(plot), summary["steps"], dataformats="HWC")
        self.writer.close()


class LightningTracker:
    """Any Lightning logger. Unless it has been given a `save_dir`, it gets the run's folder."""

    def __init__(self, make: "functools.partial[Any]") -> None:
        self.make = make
        self.takes_folder = "save_dir" in inspect.signature(make).parameters.keys() - make.keywords
        try:
            inspect.signature(make).bind(**{"save_dir": ""} if self.takes_folder else {})
        except TypeError as error:
            raise InputError(f"The options of logger do not fit it: {error}.") from error

    def open(self, folder: Folder, config: Config, step: int) -> None:
        from lightning.pytorch.loggers import Logger

        try:
            self.logger = self.make(save_dir=str(folder.path)) if self.takes_folder else self.make()
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"The logger cannot be made: {error}") from error
        if not isinstance(self.logger, Logger):
            raise InputError("logger= takes a subclass of lightning.pytorch.loggers.Logger.")
        self.logger.log_hyperparams(config)

    def record(self, step: int, values: Mapping[str, float]) -> None:
        self.logger.log_metrics(dict(values), step)

    def flush(self) -> None:
        self.logger.save()

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        self.record(summary["steps"], _numbers(summary))
        self.logger.finalize("success" if summary["status"] == "finished" else "failed")


def _numbers(summary: Mapping[str, Any]) -> dict[str, float]:
    return {f"summary/{k}": v for k, v in summary.items() if isinstance(v, int | float)}
