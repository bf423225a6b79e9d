"""Weights & Biases: it never prompts, and no fault of the network stops a run."""

import contextlib
import netrc
import os
import re
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.core.files import write_text
from driftwork.runs.folder import Folder

_SECONDS_TO_CONNECT = 30


class Wandb:
    def __init__(
        self, *, project: str = "driftwork", entity: str | None = None, group: str | None = None
    ) -> None:
        if not re.fullmatch(r"[^/\\#?%:]{1,128}", project):
            raise InputError("logger.project has 1 to 128 characters, and none of / \\ # ? % :")
        self.project, self.entity, self.group = project, entity, group
        self.may_upload, self._lost = True, False

    def open(self, folder: Folder, config: Config, step: int) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        mode = os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not _logged_in():
            mode = "offline"
        if mode == "online" and not self.may_upload:
            warnings.warn(
                "Logging offline: add trust=true to upload where the run says.", stacklevel=2
            )
            mode = "offline"
        try:
            self._start(folder, config, mode)
        except wandb.Error as error:
            if mode != "online":
                raise
            # Compute nodes often have the user's key but no way out.
            warnings.warn(f"Logging offline: wandb failed to connect. {error}", stacklevel=2)
            wandb.teardown()
            self._start(folder, config, "offline")
        # wandb's own step restarts when an offline run resumes.
        self.run.define_metric("*", step_metric="step")

    def record(self, step: int, values: Mapping[str, float]) -> None:
        with self._forgiving():
            if not self._lost:
                self.run.log({"step": step, **values})

    def flush(self) -> None:
        """Rows go at once to wandb's own process."""

    def close(self, summary: Mapping[str, Any], plots: list[Path]) -> None:
        import wandb

        with self._forgiving():
            if plots:
                images = {f"plots/{plot.stem}": wandb.Image(str(plot)) for plot in plots}
                self.run.log({"step": summary["steps"], **images})
            self.run.summary.update(dict(summary))
            if summary["status"] == "interrupted":
                # So a wandb sweep hands it out again, rather than counting it as done.
                self.run.mark_preempting()
        with self._forgiving():
            self.run.finish(exit_code=int(summary["status"] != "finished"))

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        """A scheduler's signal also ends wandb's own process, just when the run has to save."""
        try:
            yield
        except Exception as error:
            if not self._lost:
                warnings.warn(f"wandb has stopped, but metrics.csv goes on: {error}", stacklevel=2)
            self._lost = True

    def _start(self, folder: Folder, config: Config, mode: Any) -> None:
        import wandb

        self.run = wandb.init(
            project=self.project,
            entity=self.entity,
            group=self.group,
            name=folder.path.name,
            id=_identity(folder),
            resume="allow" if mode == "online" else None,
            # Beside any run that the user's own program has open.
            reinit="create_new",
            dir=folder.path,
            config=config,
            mode=mode,
            # Beyond the run's own results, nothing about the machine is collected.
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _SECONDS_TO_CONNECT)),
                host="driftwork",
                disable_git=True,
                x_save_requirements=False,
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
            ),
        )


def _identity(folder: Folder) -> str:
    """The id that the run has had since it began. A wandb sweep chooses it for its own runs."""
    file = folder.path / "wandb-id.txt"
    if not file.exists():
        chosen = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
        write_text(file, chosen or uuid.uuid4().hex[:12])
    if not re.fullmatch(r"[\w-]{1,64}", identity := file.read_text(errors="replace").strip()):
        raise InputError(f"{file} is damaged. Delete it, and wandb starts a new run.")
    return identity


def _logged_in() -> bool:
    """Whether wandb will find a key. Without one it would prompt."""
    if os.environ.get("WANDB_API_KEY"):
        return True
    host = os.environ.get("WANDB_BASE_URL", "api.wandb.ai").split("//")[-1].rstrip("/")
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
