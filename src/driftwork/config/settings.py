"""The settings that belong to a run rather than to its model or its problem."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from annotated_types import Interval

from driftwork.config.checks import checked
from driftwork.config.compose import Config
from driftwork.config.hardware import Hardware
from driftwork.config.overrides import flatten
from driftwork.core.options import Count, Seed
from driftwork.core.trainer_options import TrainerOptions

EvalDraws = Annotated[int, Interval(ge=2, le=10_000_000)]
# These do not change what a run computes, so they may differ when it goes on.
_FREE = (
    "out",
    "checkpoint_every",
    "log_every",
    "logger.",
    "hardware.",
    "callbacks.",
    "trainer.max_time",
    "trainer.overlap",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Seed
    steps: Count | None
    out: str | None
    checkpoint_every: Count | None
    log_every: Count
    eval_draws: EvalDraws
    init: str | None = None


def read_settings(config: Config) -> tuple[Settings, Hardware]:
    """Check these settings, and write their converted values back into `config`."""
    plain: dict[str, Any] = {k: v for k, v in config.items() if not isinstance(v, dict)}
    config |= (plain := checked(Settings, plain))
    config["hardware"] = checked(Hardware, config["hardware"], "hardware.")
    return Settings(**plain), Hardware(**config["hardware"])


def defining(stored: Config) -> dict[str, Any]:
    """The settings that make a run what it is. All its ranks count as its devices."""
    hardware = stored["hardware"]
    # These are absent unless they are chosen, and from a folder of format version 1.
    absent = {"init": None, "trainer": {"name": "default"} | asdict(TrainerOptions())}
    absent |= {group: {"name": None} for group in ("optimizer", "scheduler")}
    return {key: value for key, value in flatten(absent | stored) if not key.startswith(_FREE)} | {
        "hardware.precision": hardware["precision"],
        "hardware.devices": hardware["devices"] * hardware["nodes"],
    }
