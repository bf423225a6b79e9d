"""The samplers that reverse a noising of the target: `PIS` on other reference processes."""

from typing import Any

from driftwork.core.options import Count, Positive
from driftwork.core.target import Target
from driftwork.methods.sampling.controlled import Score
from driftwork.methods.sampling.pis import PIS
from driftwork.methods.sampling.processes import OrnsteinUhlenbeck, VariancePreserving


class DDS(PIS):
    """The denoising diffusion sampler (Vargas et al., 2023): z' = √(1 − α) z + α u + √α ξ.

    Args:
        total_noise: Σ α, on the paper's cosine schedule; see `OrnsteinUhlenbeck`.
        time_steps, score, shared: As for `PIS`.
    """

    def __init__(
        self,
        target: Target,
        *,
        total_noise: Positive | None = None,
        time_steps: Count = 48,
        score: Score = True,
        **shared: Any,
    ) -> None:
        process = OrnsteinUhlenbeck(total_noise)
        super().__init__(target, time_steps=time_steps, score=score, process=process, **shared)


class DIS(PIS):
    """The time-reversed diffusion sampler (Berner et al., 2024): dz = β (z / 2 + u) dt + √β dW.

    Args:
        beta_min, beta_max: β at the target and at the start; see `VariancePreserving`.
        time_steps, score, shared: As for `PIS`.
    """

    def __init__(
        self,
        target: Target,
        *,
        beta_min: Positive = 0.05,
        beta_max: Positive = 10.0,
        time_steps: Count = 48,
        score: Score = True,
        **shared: Any,
    ) -> None:
        process = VariancePreserving(beta_min, beta_max)
        super().__init__(target, time_steps=time_steps, score=score, process=process, **shared)
