"""Where a run's curves go: always `metrics.csv`, and optionally a dashboard."""

import csv
import netrc
import os
import uuid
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
    def open(self, folder: Folder, config: Config, step: int) -> None:
        # Rows past the checkpoint are about to be computed again, and the last may be cut short.
        lines = (
            folder.metrics.read_text().splitlines(True) if step and folder.metrics.exists() else []
        )
        rows = [row for row in lines[1:] if row.endswith("\n") and int(row.split(",")[0]) <= step]
        write_text(folder.metrics, "".join(lines[:1] + rows))
        self.file = folder.metrics.open("a", newline="")

    def record(self, step: int, values: Mapping[str, float]) -> None:
        writer = csv.writer(self.file, lineterminator="\n")
        if not self.file.tell():
            writer.writerow(["step", *values])
        writer.writerow([step, *(f"{value:.9g}" for value in values.values())])
        self.file.flush()

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        self.file.close()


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

    def open(self, folder: Folder, config: Config, step: int) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        id_file = folder.path / "wandb-id.txt"
        if not id_file.exists():
            write_text(id_file, uuid.uuid4().hex[:12])
        mode: Any = os.environ.get("WANDB_MODE", "online") if _logged_in() else "offline"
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
