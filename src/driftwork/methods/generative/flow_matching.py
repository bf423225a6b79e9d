"""Flow matching: a learned ODE from noise to data."""

from typing import Any, Literal

from driftwork.core.dataset import Dataset
from driftwork.methods.generative.denoising import SolverName
from driftwork.methods.generative.field import Coupling, FieldModel
from driftwork.methods.generative.pairing import pair
from driftwork.methods.generative.start import InPython, Law
from driftwork.numerics.interpolants import Interpolant, Linear, Noisy, Trigonometric

_Path = Literal["linear", "trigonometric", "noisy"] | InPython[Interpolant]
_PATHS = {"linear": Linear(), "trigonometric": Trigonometric(), "noisy": Noisy()}
_COUPLINGS = {"independent": None, "transport": pair}


class FlowMatching(FieldModel):
    """Minimises E |v(t, x_t) - dx_t/dt|² on x_t = α(t) x₁ + σ(t) x₀, and draws by dx/dt = v(t, x).

    Lipman et al. (2023), Albergo et al. (2023), and Tong et al. (2024) for the coupling. To change
    the objective, pass `loss=`, or override `loss` and call `regression`.

    Args:
        interpolant: A name, or an `Interpolant`.
        coupling: "transport" is minibatch optimal transport. Or `(x0, x1, context)` to new `x0`.
        base: A torch distribution of x₀, in place of the standard normal.
        prediction: "velocity" is the loss as written. "v" rescales input and target to unit
            variance, and has the network correct a Gaussian mixture's field.
        solver: The default for drawing.
        **shared: `transform`, `components`, `stretch`, `network`, `module`, `kwargs`, `loss`,
            `width`, `depth`, `batch_size`, `lr` and `patience`, as in `FieldModel`.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        interpolant: _Path = "linear",
        coupling: Literal["independent", "transport"] | InPython[Coupling] = "independent",
        base: Law = None,
        prediction: Literal["v", "velocity"] = "v",
        solver: SolverName = "midpoint",
        **shared: Any,
    ) -> None:
        path = _PATHS[interpolant] if isinstance(interpolant, str) else interpolant
        pairing = _COUPLINGS[coupling] if isinstance(coupling, str) else coupling
        super().__init__(data, path, prediction, solver, pairing, base, **shared)
