"""The settings that belong to a run rather than to its model or its problem."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from driftwork.config.checks import checked
from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.core.options import Count, Seed

EvalDraws = Annotated[int, Interval(ge=2, le=10_000_000)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Seed
    steps: Count | None
    out: str | None
    checkpoint_every: Count | None
    log_every: Count
    eval_draws: EvalDraws


@dataclass(frozen=True, kw_only=True)
class Hardware:
    name: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", 32, 64]
    threads: Annotated[int, Interval(ge=1, le=1024)] | None
    devices: Count
    nodes: Count
    compile: bool

    def __post_init__(self) -> None:
        if (self.devices, self.nodes, self.compile) != (1, 1, False):
            raise InputError(
                "This version runs on one device and does not compile: hardware.devices and "
                "hardware.nodes must be 1, and hardware.compile must be false."
            )


def read_settings(config: Config) -> tuple[Settings, Hardware]:
    """Check these settings, and write their converted values back into `config`."""
    plain: dict[str, Any] = {k: v for k, v in config.items() if not isinstance(v, dict)}
    config |= (plain := checked(Settings, plain))
    config["hardware"] = checked(Hardware, config["hardware"], "hardware.")
    return Settings(**plain), Hardware(**config["hardware"])
