"""Where a run's curves go: always `metrics.csv`, and optionally a dashboard."""

import csv
import netrc
import os
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.core.files import write_text
from driftwork.runs.folder import Folder


class Tracker(Protocol):
    def open(self, folder: Folder, config: Config, step: int) -> None:
        """Start, or go on after `step`."""

    def record(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None: ...


class CsvFile:
    """A row has an empty cell for each curve that it has no value of."""

    def open(self, folder: Folder, config: Config, step: int) -> None:
        self.path = folder.metrics
        # Rows past the checkpoint are about to be computed again, and the last may be cut short.
        lines = self.path.read_text().splitlines() if step and self.path.exists() else []
        whole = bool(lines) and self.path.read_text().endswith("\n")
        reader = csv.DictReader(lines if whole else lines[:-1])
        self._rewrite(
            [row for row in reader if int(row["step"]) <= step], [*(reader.fieldnames or [])]
        )

    def record(self, step: int, values: Mapping[str, float]) -> None:
        row = {"step": str(step), **{name: f"{value:.9g}" for name, value in values.items()}}
        if new := [name for name in row if name not in self.columns]:
            self._rewrite([*csv.DictReader(self.path.read_text().splitlines())], self.columns + new)
        with self.path.open("a", newline="") as file:
            file.write(self._line(row))

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        pass

    def _rewrite(self, rows: list[dict[str, str]], columns: list[str]) -> None:
        self.columns = columns or ["step"]
        write_text(self.path, ",".join(self.columns) + "\n" + "".join(map(self._line, rows)))

    def _line(self, row: dict[str, str]) -> str:
        return ",".join(row.get(name, "") for name in self.columns) + "\n"


class TensorBoard:
    def __init__(self) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError("logger=tensorboard needs `pip install tensorboard`.") from error
        self.make_writer = SummaryWriter

    def open(self, folder: Folder, config: Config, step: int) -> None:
        self.writer = self.make_writer(folder.path / "tensorboard", purge_step=step + 1)

    def record(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        from matplotlib.image import imread

        numbers = {f"summary/{k}": v for k, v in summary.items() if isinstance(v, int | float)}
        self.record(summary["steps"], numbers)
        for plot in plots:
            self.writer.add_image(plot.stem, imread(plot), summary["steps"], dataformats="HWC")
        self.writer.close()


class Wandb:
    def __init__(self, *, project: str = "driftwork", entity: str | None = None) -> None:
        self.project, self.entity = project, entity
        self.may_upload = True

    def open(self, folder: Folder, config: Config, step: int) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        id_file = folder.path / "wandb-id.txt"
        if not id_file.exists():
            write_text(id_file, uuid.uuid4().hex[:12])
        mode: Any = os.environ.get("WANDB_MODE", "online") if _logged_in() else "offline"
        if mode == "online" and not self.may_upload:
            warnings.warn(
                "Logging offline: add trust=true to upload where the run says.", stacklevel=2
            )
            mode = "offline"
        self.run = wandb.init(
            project=self.project,
            entity=self.entity,
            name=folder.path.name,
            id=id_file.read_text(),
            resume="allow" if mode == "online" else None,
            dir=folder.path,
            config=config,
            mode=mode,
            # Beyond the run's own results, nothing about the machine is collected.
            settings=wandb.Settings(
                silent=True,
                console="off",
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
            ),
        )
        # wandb's own step restarts when an offline run resumes.
        self.run.define_metric("*", step_metric="step")

    def record(self, step: int, values: Mapping[str, float]) -> None:
        self.run.log({"step": step, **values})

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        import wandb

        try:
            if plots:
                self.run.log({f"plots/{plot.stem}": wandb.Image(str(plot)) for plot in plots})
            self.run.summary.update(dict(summary))
        finally:
            self.run.finish(exit_code=int(summary["status"] == "failed"))


def _logged_in() -> bool:
    """Whether wandb will find a key. Without one it would prompt."""
    if os.environ.get("WANDB_API_KEY"):
        return True
    host = os.environ.get("WANDB_BASE_URL", "api.wandb.ai").split("//")[-1].rstrip("/")
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
