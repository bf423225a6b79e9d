"""The config group `trainer`."""

from dataclasses import dataclass
from typing import Literal

from driftwork.core.options import Count, NonNegative, Positive, Share


@dataclass(frozen=True, kw_only=True)
class TrainerOptions:
    accumulate_grad_batches: Count = 1
    gradient_clip_val: NonNegative | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    max_time: Positive | None = None
    ema_decay: Share | None = None
    overlap: bool | None = None
