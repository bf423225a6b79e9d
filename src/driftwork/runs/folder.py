"""The files of a run folder. Nothing in one depends on where it is."""

import contextlib
import datetime
import itertools
import json
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import yaml

from driftwork.config import catalogue
from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.io.atomic import PARTIALS, write_json, write_text
from driftwork.training.migrations import FORMAT_VERSION

_PACKAGES = ("driftwork", "torch", "lightning", "hydra-core", "numpy")


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.metrics = self.path / "metrics.csv"
        self.plots = self.path / "plots"
        self.report = self.path / "report.html"
        self.lock = self.path / ".driftwork-lock"

    @staticmethod
    def fresh(label: str) -> "Folder":
        """A new folder under `runs/`. Making it is what claims its name."""
        stem = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{label}"
        Folder("runs").make()
        for attempt in itertools.count(1):
            folder = Folder(Path("runs", stem if attempt == 1 else f"{stem}-{attempt}"))
            with contextlib.suppress(FileExistsError):
                folder.path.mkdir()
                break
        return folder

    @property
    def holds_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def require_free(self) -> None:
        """Refuse a path where a new run would mix with the user's own files."""
        # A lock with no run is left by a process that was killed as it began.
        if (
            self.path.exists()
            and not self.lock.exists()
            and (not self.path.is_dir() or any(self.path.iterdir()))
        ):
            raise InputError(f"out={self.path} already holds other files. Choose a new folder.")

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {self.path}: {error.strerror}.") from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            held = filelock.FileLock(self.lock).acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"Another process is writing to {self.path}.") from error
        with held:
            # Left by a process that was killed as it wrote.
            for each in (self.path, self.checkpoint.parent, self.plots):
                for partial in each.glob(PARTIALS):
                    partial.unlink()
            yield

    def create(self, config: Config, files: dict[str, str]) -> None:
        self.write_config(config)
        record = {
            "format_version": FORMAT_VERSION,
            "seed": config["seed"],
            "versions": {
                "python": platform.python_version(),
                **{name: metadata.version(name) for name in _PACKAGES},
            },
            "files": files,
        }
        self.write_record(record)

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(self.path / "run.json", record)

    def record(self) -> dict[str, Any]:
        if not self.holds_run:
            problem = "it has no run.json" if self.path.is_dir() else "there is no such folder"
            if inner := min(self.path.glob("*/run.json"), default=None):
                problem = f"it holds runs. Name one, such as {inner.parent}, or repeat `train -m` "
                problem += "to go on with a sweep"
            raise InputError(f"{self.path} is not a run: {problem}.")
        record = self._read("run.json", json.loads)
        if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.path} has format version {record.get('format_version')}, and this "
                f"driftwork reads versions up to {FORMAT_VERSION}. Upgrade driftwork."
            )
        return record

    def config(self) -> Config:
        # Plain YAML: read through OmegaConf, a stored `${oc.env:...}` would be resolved.
        config = self._read("config.yaml", yaml.safe_load)
        groups = [config.get(group) for group in ("model", "hardware", "logger")]
        groups += map(config.get, catalogue.problem_groups(config))
        if "steps" not in config or not all(isinstance(g, dict) and "name" in g for g in groups):
            raise InputError(f"{self.path / 'config.yaml'} is damaged: some settings are missing.")
        return config

    def write_config(self, config: Config) -> None:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", text)

    def summary(self) -> dict[str, Any]:
        return self._read("summary.json", json.loads)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.path / "summary.json", summary)

    def fingerprint(self) -> dict[str, Any]:
        return self._read("fingerprint.json", json.loads)

    def write_fingerprint(self, fingerprint: dict[str, Any]) -> None:
        write_json(self.path / "fingerprint.json", fingerprint, indent=None)

    def _read(self, name: str, parse: Any) -> dict[str, Any]:
        try:
            content = parse((self.path / name).read_text("utf-8"))
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise InputError(f"{self.path / name} is missing or damaged.") from error
        if not isinstance(content, dict):
            raise InputError(f"{self.path / name} is damaged.")
        return content
