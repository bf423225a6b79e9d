"""Tilting an ensemble to measured averages."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.ensemble import Ensemble, Reward
from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count, Function, NonNegative, TableFile
from driftwork.core.state import Stored
from driftwork.io.names import find_column
from driftwork.methods.thermodynamics.reweighting import Infeasible, Tilt, maxent
from driftwork.numerics import weights

_ENOUGH, _FEW = 0.3, 50
_ESCAPES = (
    "The tilt outgrows the density's tails, so no law of maximum entropy has these averages, and "
    "the multipliers depend on the farthest draws. Bound the density, or measure a higher moment."
)


@dataclass(frozen=True)
class TiltedEnsemble:
    """`before` has the quantities' averages under the base."""

    x: Tensor
    tilt: Tilt
    before: Tensor
    warnings: list[str]
    stages: int


class MaxEnt(Solver):
    """Maximum entropy (Jaynes, 1957): the law ∝ ρ exp(-λ · a) under which a has given averages.

    Args:
        steps: The most stages, where a tilt too strong for its draws can be drawn from again.
        names, averages, errors: The measured quantities. With no error an average is met exactly.
        measurements: Instead, a table with the columns name, average and, optionally, error.
        observables: From draws to a dict of quantities. By default they are the coordinates.
    """

    found: Stored[TiltedEnsemble]

    def __init__(
        self,
        ensemble: Ensemble,
        *,
        steps: Count = 12,
        names: list[str] | None = None,
        averages: list[float] | float | None = None,
        errors: list[NonNegative] | NonNegative | None = None,
        measurements: TableFile = None,
        observables: Function = None,
    ) -> None:
        super().__init__()
        self.ensemble, self.steps, self.observe = ensemble, steps, (observables,)
        if (measurements is None) == (averages is None):
            raise InputError("Give model.names with model.averages, or else model.measurements.")
        if measurements is not None:
            names, averages, errors = _from_table(measurements)
        self.names = names or [*self._quantities(ensemble.example)]
        self.goal = ensemble.example.new_tensor(averages, dtype=torch.float64).reshape(-1)
        self.errors = self.goal.new_tensor(errors or 0.0).reshape(-1)
        if len(self.goal) != len(self.names) or len(self.errors) not in (1, len(self.goal)):
            raise InputError(
                f"It needs one average, and no error or one, for each of {', '.join(self.names)}."
            )
        self.errors = self.errors.expand_as(self.goal)
        if not ensemble.steerable and ensemble.example.ndim == 2:
            # The example is then all the samples, so what cannot be met is refused before the run.
            self.prepare(torch.Generator(self.goal.device))
        self.values(ensemble.example)

    def values(self, x: Tensor) -> Tensor:
        """`(n, k)`, of the quantities that were measured."""
        found, columns = self._quantities(x), []
        for name in self.names:
            column = [*found.values()][find_column([*found], name, "model.names: the ensemble")]
            if column.shape != (len(x),):
                raise InputError(f"The observable {name} must have one value for each draw.")
            columns.append(column.double())
        return torch.stack(columns, 1)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        reward = None
        for stage in range(1, self.steps + 1):
            monitor.show("tilting", (stage - 1) / self.steps)
            draws, warnings = self.ensemble.draw(reward, generator)
            values, prior = self.values(draws.x).detach(), draws.log_weight_or_zeros()
            tilted = prior if reward is None else prior + reward(draws.x)
            here = weights.weighted_mean(values, tilted)
            if stage == 1:
                before = here
            final = not self.ensemble.steerable or stage == self.steps
            tilt, share = self._towards(values, prior, here, final)
            monitor.record(stage, {"ess": tilt.ess, "share": share})
            done = share == 1 and (final or tilt.ess > 0.8 or reward)
            reward = self._reward(tilt.multipliers.nan_to_num(0.0, 0.0, 0.0))
            if self.ensemble.escapes(reward):
                tilt, warnings = self._towards(values, prior, here, True)[0], [*warnings, _ESCAPES]
                break
            if done:
                break
        warnings = [*warnings]
        if not tilt.converged:
            warnings.append(f"An average is missed by {tilt.residual:.2g} standard deviations.")
        if (count := tilt.ess * len(values)) < min(_FEW, len(values) / 10):
            warnings.append(f"The weights rest on about {count:.0f} of the {len(values):,} draws.")
        self.found = TiltedEnsemble(draws.x, tilt, before, warnings, stage)

    @property
    def steps_taken(self) -> int:
        return self.found.stages

    def _towards(
        self, values: Tensor, prior: Tensor, here: Tensor, final: bool
    ) -> tuple[Tilt, float]:
        """The tilt to the goal or, unless `final`, as far towards it as these draws can bear."""
        share, weight = 1.0, weights.normalise(prior)
        while True:
            last = final or share < 1e-3
            try:
                tilt = maxent(values, here.lerp(self.goal, share), self.errors, weight, self.names)
            except Infeasible:
                if last:
                    raise
            else:
                if last or tilt.ess > _ENOUGH * float(tilt.log_weight.isfinite().double().mean()):
                    return tilt, share
            share *= 0.7

    def _reward(self, multipliers: Tensor) -> Reward:
        return lambda x: (self.goal - self.values(x)) @ multipliers

    def _quantities(self, x: Tensor) -> dict[str, Tensor]:
        observe: Any = self.observe[0]
        if observe is None:
            return dict(zip(self.ensemble.names, (x[:, -1] if x.ndim == 3 else x).T, strict=True))
        try:
            return {str(k): torch.as_tensor(v, device=x.device) for k, v in observe(x).items()}
        except Exception as error:
            raise InputError(
                f"model.observables must take {tuple(x.shape)} to a dict of tensors: {error!r}."
            ) from error


def _from_table(columns: Any) -> tuple[list[str], list[float], list[float] | None]:
    keys = [*columns]

    def column(name: str) -> list[Any]:
        return columns[keys[find_column(keys, name, "model.measurements")]]

    numbers = [column("average"), *([column("error")] if len(keys) > 2 else [])]
    if not all(isinstance(value, float) for each in numbers for value in each):
        raise InputError("The averages and errors in model.measurements must be numbers.")
    return [str(each) for each in column("name")], numbers[0], numbers[1] if numbers[1:] else None
