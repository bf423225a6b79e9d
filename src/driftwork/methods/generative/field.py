"""A field learned along an interpolant: the engine of flow matching and of diffusion.

A network corrects the exact field of the data's clusters, each taken as a Gaussian. At each noise
level the result is blended with the field of the best Gaussian mixture, in the proportion that
held-out rows prefer. So the model is never much worse than that mixture, however few the rows.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.options import Count, Function, Keywords, Natural, Positive
from driftwork.core.random import normal, uniform
from driftwork.methods.generative import blend
from driftwork.methods.generative.base import Generative, Sampling, Scoring
from driftwork.methods.generative.clusters import Clusters
from driftwork.methods.generative.denoising import SolverName, denoise
from driftwork.methods.generative.networks import Network, field_network, tagged
from driftwork.methods.generative.start import DataTransform, Law, Start, fit_start, of_rows
from driftwork.numerics import ode
from driftwork.numerics.gaussians import log_normal
from driftwork.numerics.interpolants import QUARTER, Field, Interpolant, Prediction, standing_still
from driftwork.numerics.interpolation import hats

EXACT_UP_TO = 32
_WITHHELD = 0.125
_STEPS = {"midpoint": 16, "rk4": 10, "dopri5": 8, "multistep": 24, "sde": 32}
# Features this wide, in units of the data's spread, need no more steps or precision than usual.
_WIDE = 0.1
# Predicted noise is divided by the signal, which a DDPM's schedule never lets fall below this.
_LEAST_SIGNAL = 0.005

Coupling = Callable[[Tensor, Tensor, Tensor], Tensor]


class FieldModel(Generative):
    """What `FlowMatching` and `Diffusion` share. Its keywords are options of both.

    Args:
        transform: Of the data: "auto" is fitted; or "none"; or a `torch.distributions.Transform`.
        components: The most Gaussians in the mixture. With 0 there is no mixture and no blend.
        stretch: Training times are 1 - U^stretch, for uniform U. None suits the finest scale.
        network, width, depth: An "mlp" or a "unet", and its size.
        module, kwargs: Your own network, or `module(shape, features, **kwargs)` to make it. It maps
            `(t, x, context)` to a tensor like x.
        loss: `(prediction, target)` to a scalar; by default the mean squared error.
        batch_size, lr: Of each step.
        patience: Steps without a held-out gain before stopping. None uses the network alone.
    """

    options = ("solver", "solver_steps", "guidance", "likelihood", "probes")

    def __init__(
        self,
        data: Dataset,
        interpolant: Interpolant,
        prediction: Literal["v", "velocity", "noise"],
        solver: SolverName,
        coupling: Coupling | None = None,
        base: Law = None,
        *,
        transform: DataTransform = "auto",
        components: Natural = 64,
        stretch: Positive | None = None,
        network: Network = "auto",
        module: Function = None,
        kwargs: Keywords = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        width: Count | None = None,
        depth: Count = 3,
        batch_size: Count | None = None,
        lr: Positive = 0.004,
        patience: Count | None = 300,
    ) -> None:
        made, suits = field_network(data, network, module, kwargs, width, depth)
        # In the network, so that it is kept with the weights for which it was fitted.
        made.register_buffer("blend_weight", torch.ones(blend.KNOTS))
        copies = 2 if prediction == "v" else 1
        super().__init__(data, made, math.ceil((batch_size or suits) / copies), lr, patience)
        self.interpolant, self.prediction, self.solver = interpolant, prediction, solver
        self.coupling, self.base = coupling, of_rows(base, data.dim)
        self.data_transform, self.stretch, self._copies = transform, stretch, copies
        self.criterion = loss or nn.functional.mse_loss
        # Unless x₀ is an independent standard normal, there is no score and no mixture's field.
        self.paired = coupling is not None or base is not None
        self.components, self.noise_size = 0 if self.paired else components, data.dim + 1
        self._check(solver)

    def find_start(self, both: list[Batch], generator: torch.Generator) -> Start:
        data, choice, vectors = self.data, self.data_transform, len(self.data.shape) == 1
        return fit_start(data, both, generator, self.components, choice, vectors, data.conditional)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        prediction, target, _ = self.regression(self.batch(generator), generator)
        return self.criterion(prediction, target), self.curves()

    def regression(self, rows: Batch, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """At random points between noise and `rows`: the model's prediction `(m, d)`, with its
        gradient; the regression target `(m, d)`; and the times `(m, 1)`."""
        n, device = len(rows), self.like.device
        q = (torch.arange(n, device=device) + uniform((n,), self.like, generator)) / n
        q = q[torch.randperm(n, generator=generator, device=device)]
        marginal = self.start.marginal
        withheld = math.ceil(_WITHHELD * n) if marginal else 0
        t, example, context = self._examples(rows, q.unsqueeze(-1), generator, withheld)
        features, angle, u = self.features(context), example.angle, example.u
        tags = tagged(self.data, features)
        if marginal:
            some = torch.arange(len(u), device=device).view(-1, n)[:, :withheld].flatten()
            tags[some] = tagged(self.data, features[some], withheld=True)
        if self.prediction != "v":
            found = self.network(t, u * self.interpolant.radius(t), tags)
            if self.prediction == "noise":
                return found, example.noise, t
            return found, self.interpolant.to_velocity(t, example), t
        v = self._mixture(self.start.mixtures.apart, features)(angle, u)
        if marginal:
            labels = features[some, self.data.condition_dim :]
            v[some] = self._mixture(marginal.apart, labels)(angle[some], u[some])
        return v + _bounded(self.network(angle / QUARTER, u, tags)), example.v, t

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        """The losses are, up to a constant, a bound on -log p (Kingma et al., 2021)."""
        rows = self.held_out(generator)
        n, repeats = len(rows), max(2, min(64, 4 * self.chunk // len(rows)))
        rows = rows[torch.arange(n, device=self.like.device).repeat(repeats)]
        stratum = torch.arange(repeats).to(self.like).repeat_interleave(n).unsqueeze(-1)
        q = 0.01 + 0.94 * (stratum + uniform(stratum.shape, stratum, generator)) / repeats
        pieces = []
        for part, times in zip(rows.split(self.chunk), q.split(self.chunk), strict=True):
            _, example, context = self._examples(part, times, generator)
            both = self._fields(network, context)(example.angle, example.u)
            pieces.append(blend.products(example.v, *both).view(3, self._copies, -1).mean(1))
        # The bound sums the error in the noise over log(signal / noise). Pairs have no such bound.
        before, after = (self._angle(q.double() + side).tan().log() for side in (-1e-4, 1e-4))
        weight = ((after - before) / 2e-4 * self._angle(q).sin().square()).squeeze(-1).to(q)
        sums = torch.cat(pieces, 1) * (10 if self.paired else weight)
        weights = self._hats(self._angle(q))
        blended = (network or self.network).get_buffer("blend_weight")
        if self._refits_blend(network):
            blended.copy_(blend.best_weight(sums, weights))
        errors = torch.stack([blend.squared_error(sums, each) for each in (weights @ blended, 1.0)])
        return errors.view(2, repeats, n).mean(1)

    def field(self, context: Context, guidance: float = 1.0) -> Field:
        """The trained field of the transformed data. `guidance` is classifier-free."""
        blend_weight = self.selection.kept.get_buffer("blend_weight").unsqueeze(-1)

        def blended(withheld: bool) -> Field:
            both = self._fields(self.trained, context, withheld)
            return lambda angle, u: torch.lerp(*both(angle, u), self._hats(angle) @ blend_weight)

        if guidance == 1:
            return blended(False)
        conditional, marginal = blended(False), blended(True)
        return lambda angle, u: torch.lerp(marginal(angle, u), conditional(angle, u), guidance)

    def angles(self, steps: int) -> Tensor:
        """A grid that reaches below the narrowest feature that the mixture has seen."""
        left = torch.linspace(1, 0, steps + 1, dtype=torch.float64)
        angles = self.interpolant.angle(1 - left**self._grid_stretch)
        # A diffusion's schedule stops short of pure noise, but its field does not.
        angles[0] = 0.0
        # The steps of a steep schedule can be too short to tell apart.
        return angles.minimum(QUARTER - torch.arange(steps, -1, -1) * 1e-6)

    def steps(self, solver: SolverName) -> int:
        """Each tenfold narrowing of the data needs its own share of steps."""
        return round(_STEPS.get(solver, 100) * (1 + 0.75 * math.log10(_WIDE / self._narrowest)))

    def paths(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """From `noise (n, d)`: the grid of angles, and the states on it, still transformed."""
        self._check(solver := how.solver or self.solver)
        if how.guidance not in (None, 1) and not self.data.conditional:
            raise InputError("guidance= needs a run that was trained with data.condition=COLUMN.")
        field = self.field(context, 1.0 if how.guidance is None else how.guidance)
        angles = self.angles(how.solver_steps or self.steps(solver))
        noise = self.base_draws(noise, generator)
        straight, tolerance = self.paired or self.prediction == "velocity", self._tolerance / 5
        return angles, denoise(field, noise, angles, solver, generator, straight, tolerance)

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        features = self.features(context)
        if self._is_mixture and how == Sampling():
            z = self.start.mixtures.best.given(features).transform(noise)
        else:
            z = self.paths(noise[:, 1:], context, how, generator)[1][-1]
        return self.start.data_transform.inverse(z, features, how.guidance)

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        features, probes = self.features(rows.context), None
        z, change = self.start.data_transform.forward(rows.x, features)
        if self._is_mixture:
            return self.start.mixtures.best.given(features).log_density(z) + change
        if self.estimates(how):
            count = how.probes or 2
            probes = list(normal((count, *z.shape), z, generator).sign() / math.sqrt(count))
        # Time runs from the data, where float32 must resolve the shortest steps.
        field, times = self.field(rows.context), QUARTER - self.angles(4).flip(0)
        noise, gain = ode.solve_with_density(
            lambda t, u: -field(QUARTER - t, u), z, times, "dopri5", self._tolerance, probes
        )
        return (self.base.log_prob if self.base else log_normal)(noise) - gain + change

    def estimates(self, how: Scoring) -> bool:
        wide = bool(how.probes) or self.data.dim > EXACT_UP_TO
        return not self._is_mixture and (how.likelihood == "hutchinson" if how.likelihood else wide)

    def is_random(self, how: Sampling) -> bool:
        return (how.solver or self.solver) == "sde" or super().is_random(how)

    @property
    def _is_mixture(self) -> bool:
        return self.trained is None and not self.paired

    @cached_property
    def _finest(self) -> float:
        return min(max(self.start.mixtures.best.width(0.25), 1e-3), 0.4)

    @cached_property
    def _narrowest(self) -> float:
        return min(max(self.start.mixtures.best.width(0.0), 3e-5), _WIDE)

    @property
    def _tolerance(self) -> float:
        return max(1e-3 * self._narrowest / _WIDE, 1e-5)

    @cached_property
    def _stretch(self) -> float:
        return self.stretch or self.interpolant.stretch(self._finest)

    @cached_property
    def _grid_stretch(self) -> float:
        return self.interpolant.stretch(min(self._finest, 3 * self._narrowest))

    @cached_property
    def _knots(self) -> Tensor:
        return self._angle(torch.linspace(0.1, 0.9, blend.KNOTS).to(self.like))

    def _time(self, q: Tensor) -> Tensor:
        """Training draws q evenly from 0 to 1."""
        return 1 - (1 - q) ** self._stretch

    def _angle(self, q: Tensor) -> Tensor:
        return self.interpolant.angle(self._time(q))

    def _hats(self, angle: Tensor) -> Tensor:
        return hats(angle, self._knots.to(angle.device))

    def _examples(
        self, rows: Batch, q: Tensor, generator: torch.Generator, withheld: int = 0
    ) -> tuple[Tensor, Prediction, Context]:
        """Times, points and their contexts. The first `withheld` rows have no conditions."""
        transform, context = self.start.data_transform, rows.context
        z = transform.forward(rows.x, features := self.features(context))[0]
        if transform.trend and withheld:
            z[:withheld] = transform.forward(rows.x[:withheld], None)[0]
        noise, spare = normal((2, *z.shape), z, generator)
        noise = self.base_draws(noise, generator)
        noise = self.coupling(noise, z, features) if self.coupling else noise
        if self._copies == 2:
            # Opposite noises cancel most of the gradient's variance. A pairing, which is dear, is
            # used at two times instead.
            noise = torch.cat([noise, noise if self.paired else -noise])
            q = torch.cat([q, (q + 0.5) % 1 if self.paired else q])
            twice = torch.arange(len(z), device=z.device).repeat(2)
            z, context, spare = z[twice], context[twice], torch.cat([spare, -spare])
        return (t := self._time(q)), self.interpolant.example(t, noise, z, spare), context

    def _mixture(self, clusters: Clusters, features: Tensor) -> Field:
        return standing_still if self.paired else clusters.given(features).field

    def _fields(
        self, network: nn.Module | None, context: Context, withheld: bool = False
    ) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The best mixture's field and the network's, from one call."""
        fit = self.start.marginal if withheld else self.start.mixtures
        assert fit
        tags = tagged(self.data, features := self.features(context), withheld)
        known = features[:, self.data.condition_dim * withheld :]
        best, apart = self._mixture(fit.best, known), self._mixture(fit.apart, known)

        def both(angle: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            plain = best(angle, u)
            if network is None:
                return plain, plain
            if self.prediction != "v":
                return plain, self._converted(network, angle.view(-1, 1), u, tags)
            offset = apart(angle, u) if fit.differ else plain
            return plain, offset + _bounded(network(angle.view(-1, 1) / QUARTER, u, tags))

        return both

    def _converted(self, network: nn.Module, angle: Tensor, u: Tensor, tags: Tensor) -> Tensor:
        """The field, from a network that predicts the velocity or the noise at (t, x)."""
        t = self.interpolant.time(angle)
        found = network(t, u * self.interpolant.radius(t), tags)
        if self.prediction == "velocity":
            return self.interpolant.from_velocity(t, u, found)
        return (angle.cos() * u - found) / angle.sin().clamp_min(_LEAST_SIGNAL)

    def _check(self, solver: SolverName) -> None:
        if solver == "sde" and self.paired:
            raise InputError(
                "solver=sde needs a score, which model.coupling=transport lacks, as does any "
                "coupling or base of your own."
            )


def _bounded(correction: Tensor) -> Tensor:
    """Far from the data a network means nothing, and must not make the ODE blow up."""
    return 10 * (correction / 10).tanh()
