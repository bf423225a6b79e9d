"""Weights & Biases: it never prompts, and no fault of the network stops a run."""

import contextlib
import os
import re
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.io.atomic import write_text
from driftwork.runs.folder import Folder

# wandb's own limits are 90 s to connect, and none to finish.
_SECONDS_TO_CONNECT, _SECONDS_TO_FINISH = 30, 60
_LOCAL_MODES = ("disabled", "offline", "dryrun")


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

        mode, self.limits = _users_settings()
        try:
            if mode not in _LOCAL_MODES and (obstacle := self._obstacle()):
                warnings.warn(f"Logging offline: {obstacle}", stacklevel=2)
                mode = "offline"
            self._start(folder, config, mode)
        except wandb.Error as error:
            if mode in _LOCAL_MODES:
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
            try:
                self.run.finish(exit_code=int(summary["status"] != "finished"))
            except TimeoutError:
                warnings.warn(
                    f"wandb had not uploaded everything after {self.limits['finish_timeout']:g} s. "
                    f"`wandb sync {self.run.settings.sync_dir}` sends the rest.",
                    stacklevel=2,
                )

    def _obstacle(self) -> str | None:
        """Why this run cannot upload, if that is known without a connection."""
        from wandb.sdk import wandb_setup
        from wandb.sdk.lib import wbauth

        if not self.may_upload:
            return "add trust=true to upload where the run says."
        # The search that `wandb.init` makes. `wandb.login` would also call the server.
        host = wandb_setup.singleton().settings.base_url
        if not wbauth.authenticate_session(host=host, source="driftwork", prompt=False):
            return f"not logged in to {host}. Run `wandb login`, or `wandb offline` to stay so."
        return None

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
                **self.limits,
                finish_timeout_raises=True,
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


def _users_settings() -> tuple[str, dict[str, Any]]:
    """The mode and time limits, from wandb's settings files, its variables and `wandb.setup`."""
    import wandb
    from wandb.sdk import wandb_setup

    session = wandb_setup.singleton().settings
    # wandb reads them once in a process, and would miss a `wandb offline` between two runs.
    now = wandb.Settings(
        settings_system=session.settings_system,
        silent=True,
        init_timeout=_SECONDS_TO_CONNECT,
        finish_timeout=session.finish_timeout or _SECONDS_TO_FINISH,
    )
    now.update_from_system_settings()
    now.update_from_env_vars(dict(os.environ))
    limits = {"init_timeout": now.init_timeout, "finish_timeout": now.finish_timeout}
    return now.mode if now.mode in _LOCAL_MODES else session.mode, limits
