"""Denoising diffusion: flow matching whose path is a Gaussian noising process."""

from typing import Any, Literal

from driftwork.core.dataset import Dataset
from driftwork.methods.generative.denoising import SolverName
from driftwork.methods.generative.field import FieldModel
from driftwork.methods.generative.start import InPython
from driftwork.numerics.interpolants import Interpolant, VarianceExploding, VariancePreserving

_PATHS = {"vp": VariancePreserving(), "ddpm": VariancePreserving(0.1), "ve": VarianceExploding()}


class Diffusion(FieldModel):
    """Minimises E |ε(t, x_t) - x₀|² on x_t = α(t) x₁ + σ(t) x₀; the score is then -ε / σ.

    Ho et al. (2020) and Song et al. (2021), by default preconditioned as in Karras et al. (2022).

    Args:
        schedule: A name, or an `Interpolant`: the noise levels for training and for stepping.
        prediction: "noise" is the loss as written. "v" predicts σ x₁ - α x₀, at unit variance
            (Salimans and Ho, 2022), and has the network correct a Gaussian mixture's field.
        solver: The default for drawing.
        **shared: `transform`, `components`, `stretch`, `network`, `module`, `kwargs`, `loss`,
            `width`, `depth`, `batch_size`, `lr` and `patience`, as in `FieldModel`.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        schedule: Literal["vp", "ddpm", "ve"] | InPython[Interpolant] = "vp",
        prediction: Literal["v", "noise"] = "v",
        solver: SolverName = "multistep",
        **shared: Any,
    ) -> None:
        path = _PATHS[schedule] if isinstance(schedule, str) else schedule
        super().__init__(data, path, prediction, solver, **shared)
