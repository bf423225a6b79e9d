"""The records that samplers return."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """Points `(n, ...)`, equally weighted unless they come with log-weights `(n,)`.

    Attributes:
        beside: `(n, k)`: the conditions of points that are no rows of a table, such as images.
    """

    x: Tensor
    log_weight: Tensor | None = None
    beside: Tensor | None = None

    def log_weight_or_zeros(self) -> Tensor:
        return self.x.new_zeros(len(self.x)) if self.log_weight is None else self.log_weight


@dataclass(frozen=True)
class Evidence:
    """An estimate of log Z and its Monte Carlo standard error."""

    log_z: float
    stderr: float


@dataclass(frozen=True)
class Assessment:
    """What a sampler says of itself: draws, `metrics`, and `warnings` not to trust them.

    Attributes:
        figures, doubts: The metrics and the warnings, under the names that runs store.
        groups: The island or chain of each draw, if the draws within one are not independent.
    """

    draws: Draws
    figures: dict[str, float]
    doubts: list[str] = field(default_factory=list)
    groups: Tensor | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return self.figures

    @property
    def warnings(self) -> list[str]:
        return self.doubts

    @property
    def reliable(self) -> bool:
        return not self.doubts
