"""The posterior of a `Model`, sampled in unconstrained coordinates."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Function
from driftwork.core.target import Target
from driftwork.devices.portable import Portable
from driftwork.problems.densities.base import entry_names
from driftwork.problems.densities.box import never_ends
from driftwork.problems.densities.parameters import Model, OfParameters
from driftwork.problems.densities.python import PythonDensity
from driftwork.problems.user_code import describe, load_callable


class Posterior(PythonDensity):
    """Prior times likelihood of `source`, a `Model` or its FILE.py:NAME, on all of R^d."""

    def __init__(self, *, source: Function) -> None:
        model = load_callable(source) if isinstance(source, str) else source
        if not isinstance(model, Model):
            raise InputError(
                "target.source must name a driftwork.Model. A plain function goes in "
                "target=python target.log_density=FILE.py:NAME."
            )
        if model.dim > MAX_DIM:
            raise InputError(f"A model may have up to {MAX_DIM:,} numbers; this has {model.dim:,}.")

        def unconstrained(z: Tensor) -> Tensor:
            x, log_jacobian = model.constrain(torch.as_tensor(z))
            # Where two bounds leave no room, the model may well be undefined.
            return (model(x) + log_jacobian).masked_fill(log_jacobian == -torch.inf, -torch.inf)

        def of_rows(function: OfParameters | None) -> Portable | None:
            return None if function is None else Portable(lambda x: function(model.unpack(x)))

        super().__init__(dim=model.dim, log_density=unconstrained)
        self.constrain = Portable(model.constrain)
        self.observables, self.likelihood = map(of_rows, (model.observables, model.log_likelihood))
        self.model, self.label = model, source if isinstance(source, str) else "The model"
        self.advice = (
            "Each p.NAME is a whole batch, of shape (n, *shape), and a bound may use only the "
            "parameters before it."
        )
        items = model.parameters.items()
        self.names = [entry for name, each in items for entry in entry_names(name, each.shape)]
        self.axes = [entry for name, each in items for entry in entry_names(name, each.free_shape)]
        self.plotted = False
        if model.log_prior is None:
            self.notes.append("The prior is flat, so log Z is no evidence to compare models by.")

    def _walls(self, i: int) -> str:
        # The walls are in the unconstrained coordinates, which would mean nothing to the user.
        return f"a part of the range of {self.axes[i]}"

    def to_user(self, x: Tensor) -> Tensor:
        return self.constrain(super().to_user(x))[0]

    def log_jacobian(self, x: Tensor) -> Tensor:
        return super().log_jacobian(x) + self.constrain(super().to_user(x))[1]

    def log_likelihood(self, x: Tensor) -> Tensor | None:
        return torch.as_tensor(self.likelihood(x)) if self.likelihood else None

    def _ranges(self, x: Tensor) -> Iterator[tuple[list[str], Tensor, Tensor, Tensor]]:
        yield from super()._ranges(x)
        values = self.to_user(x)
        lower, upper = Portable(self.model.bounds)(values)
        yield self.names, values, lower, upper

    def _endless(self, x: Tensor) -> list[int]:
        one_sided = [
            (each.lower is None) != (each.upper is None)
            for each in self.model.parameters.values()
            for _ in range(math.prod(each.free_shape))
        ]
        # A wall that was found may itself be the overflow, so this looks past it.
        z = self._boxed(x)
        return [i for i in range(self.dim) if one_sided[i] and never_ends(self.function, z, i)]

    def target(
        self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
    ) -> Target:
        try:
            self.constrain(torch.zeros(self.dim + 2, self.dim, dtype=torch.float64, device=device))
        except Exception as error:
            raise InputError(f"A bound failed: {describe(error)}. {self.advice}") from error
        return super().target(device, dtype)
