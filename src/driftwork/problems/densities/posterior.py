"""The posterior of a `Model`, sampled in unconstrained coordinates."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Function
from driftwork.core.target import Target
from driftwork.problems.densities.base import entry_names
from driftwork.problems.densities.parameters import Model
from driftwork.problems.densities.python import PythonDensity
from driftwork.problems.user_code import describe, load_callable

# A sigmoid of this is within a few hundred roundings of 1, in float64.
_SATURATED = 30


class Posterior(PythonDensity):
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

        super().__init__(dim=model.dim, log_density=unconstrained)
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
        return self.model.constrain(super().to_user(x))[0]

    def log_jacobian(self, x: Tensor) -> Tensor:
        return super().log_jacobian(x) + self.model.constrain(super().to_user(x))[1]

    def observe(self, x: Tensor) -> Mapping[str, Any]:
        return self.model.observables(self.model.unpack(x)) if self.model.observables else {}

    def log_likelihood(self, x: Tensor) -> Tensor | None:
        likelihood = self.model.log_likelihood
        return torch.as_tensor(likelihood(self.model.unpack(x))) if likelihood else None

    def doubts(self, x: Tensor) -> list[str]:
        z, doubts, first = self._boxed(x), super().doubts(x), 0
        for name, each in self.model.parameters.items():
            own = z[:, first : (first := first + math.prod(each.free_shape))]
            # A number may come as near to zero as it likes, but not to any other bound.
            from_zero = each.sums_to_one or (isinstance(each.lower, int | float) and not each.lower)
            least = -700 if from_zero else -_SATURATED
            most = 700 if each.sums_to_one else 60 if each.upper is None else _SATURATED
            pressed = ((own < least) | (own > most)).any(-1).double().mean()
            if pressed > 0.002 and not each.unbounded:
                doubts.append(
                    f"In {pressed:.1%} of the draws {name} is closer to a bound, or farther from "
                    "it, than floats can express. The posterior may be improper there."
                )
        return doubts

    def target(
        self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
    ) -> Target:
        try:
            self.model.constrain(
                torch.zeros(self.dim + 2, self.dim, dtype=torch.float64, device=device)
            )
        except Exception as error:
            raise InputError(f"A bound failed: {describe(error)}. {self.advice}") from error
        return super().target(device, dtype)
