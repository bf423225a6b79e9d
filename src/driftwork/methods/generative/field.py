"""A field learned along an interpolant: the engine of flow matching and of diffusion.

A network corrects the exact field of the data's clusters, each taken as a Gaussian. At each noise
level the result is blended with the field of the best Gaussian mixture, in the proportion that
held-out rows prefer. So the model is never much worse than that mixture, however few the rows.
"""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.random import normal, uniform
from driftwork.methods.generative import blend
from driftwork.methods.generative.base import Generative, Sampling, Scoring
from driftwork.methods.generative.clusters import Clusters
from driftwork.methods.generative.denoising import SolverName, denoise
from driftwork.methods.generative.networks import tagged
from driftwork.methods.generative.pairing import pair
from driftwork.methods.generative.start import Start, fit_start
from driftwork.numerics import ode
from driftwork.numerics.gaussians import log_normal
from driftwork.numerics.interpolants import QUARTER, Field, Interpolant, Prediction, standing_still
from driftwork.numerics.interpolation import hats

EXACT_UP_TO = 32
_WITHHELD = 0.125
_STEPS = {"midpoint": 16, "rk4": 10, "dopri5": 8, "multistep": 24, "sde": 32}
# Features this wide, in units of the data's spread, need no more steps or precision than usual.
_WIDE = 0.1


class FieldModel(Generative):
    """With `paired`, noise is matched to data by transport; there is then no score or mixture."""

    options = ("solver", "solver_steps", "guidance", "likelihood", "probes")

    def __init__(
        self,
        data: Dataset,
        network: nn.Module,
        interpolant: Interpolant,
        paired: bool,
        solver: SolverName,
        components: int,
        batch_size: int,
        lr: float,
        patience: int | None,
    ) -> None:
        # In the network, so that it is kept with the weights for which it was fitted.
        network.register_buffer("blend_weight", torch.ones(blend.KNOTS))
        super().__init__(data, network, (batch_size + 1) // 2, lr, patience)
        self.interpolant, self.paired, self.solver = interpolant, paired, solver
        self.components, self.noise_size = 0 if paired else components, data.dim + 1
        self._check(solver)

    def find_start(self, train: Batch, held_out: Batch, generator: torch.Generator) -> Start:
        data, vectors = self.data, len(self.data.shape) == 1
        return fit_start(
            data, train, held_out, generator, self.components, vectors, data.conditional
        )

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.batch(generator)
        n = len(rows)
        q = (torch.arange(n, device=self.like.device) + uniform((n,), self.like, generator)) / n
        q = q[torch.randperm(n, generator=generator, device=q.device)]
        unaware = math.ceil(_WITHHELD * n) if self.start.marginal else 0
        example, context = self._examples(rows, q.unsqueeze(-1), generator, unaware)
        features, angle, u = self.features(context), example.angle, example.u
        v, tags = (
            self._mixture(self.start.mixtures.apart, features)(angle, u),
            tagged(self.data, features),
        )
        if self.start.marginal:
            first = torch.arange(unaware, device=q.device)
            some = torch.cat([first, first + n])
            marginal = self._mixture(
                self.start.marginal.apart, features[some, self.data.condition_dim :]
            )
            v[some] = marginal(angle[some], u[some])
            tags[some] = tagged(self.data, features[some], withheld=True)
        v = v + _bounded(self.network(angle / QUARTER, u, tags))
        return (v - example.v).square().mean(), self.curves()

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        """The losses are, up to a constant, a bound on -log p (Kingma et al., 2021)."""
        rows = self.held_out(generator)
        n, repeats = len(rows), max(2, min(64, 4 * self.chunk // len(rows)))
        rows = rows[torch.arange(n, device=self.like.device).repeat(repeats)]
        stratum = torch.arange(repeats).to(self.like).repeat_interleave(n).unsqueeze(-1)
        q = 0.01 + 0.94 * (stratum + uniform(stratum.shape, stratum, generator)) / repeats
        pieces = []
        for part, times in zip(rows.split(self.chunk), q.split(self.chunk), strict=True):
            example, context = self._examples(part, times, generator)
            both = self._fields(network, context)(example.angle, example.u)
            pieces.append(blend.products(example.v, *both).view(3, 2, -1).mean(1))
        # The bound sums the error in the noise over log(signal / noise). Pairs have no such bound.
        before, after = (self._angle(q.double() + side).tan().log() for side in (-1e-4, 1e-4))
        weight = ((after - before) / 2e-4 * self._angle(q).sin().square()).squeeze(-1).to(q)
        sums, weights = (
            torch.cat(pieces, 1) * (10 if self.paired else weight),
            self._hats(self._angle(q)),
        )
        blend_weight = (network or self.network).get_buffer("blend_weight")
        if network and self.selection.patience and not self.paired:
            blend_weight.copy_(blend.best_weight(sums, weights))
        errors = torch.stack(
            [blend.squared_error(sums, each) for each in (weights @ blend_weight, 1.0)]
        )
        return errors.view(2, repeats, n).mean(1)

    def field(self, context: Context, guidance: float = 1.0) -> Field:
        """The trained field, in the chart. Classifier-free `guidance` above 1 sharpens it."""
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
        stretch = self.interpolant.stretch(min(self._finest, 3 * self._narrowest))
        left = torch.linspace(1, 0, steps + 1, dtype=torch.float64)
        angles = self.interpolant.angle(1 - left**stretch)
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
        """From `noise (n, d)`: the grid of angles, and the states on it in the chart."""
        self._check(solver := how.solver or self.solver)
        if how.guidance not in (None, 1) and not self.data.conditional:
            raise InputError("guidance= needs a run that was trained with data.condition=COLUMN.")
        field = self.field(context, 1.0 if how.guidance is None else how.guidance)
        angles = self.angles(how.solver_steps or self.steps(solver))
        return angles, denoise(
            field, noise, angles, solver, generator, self.paired, self._tolerance / 5
        )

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
        return log_normal(noise) - gain + change

    def estimates(self, how: Scoring) -> bool:
        wide = bool(how.probes) or self.data.dim > EXACT_UP_TO
        return not self._is_mixture and (how.likelihood == "hutchinson" if how.likelihood else wide)

    def is_random(self, how: Sampling) -> bool:
        return (how.solver or self.solver) == "sde"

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
        return self.interpolant.stretch(self._finest)

    @cached_property
    def _knots(self) -> Tensor:
        return self._angle(torch.linspace(0.1, 0.9, blend.KNOTS).to(self.like))

    def _time(self, q: Tensor) -> Tensor:
        """Training draws q evenly from 0 to 1."""
        return 1 - (1 - q) ** self._stretch

    def _angle(self, q: Tensor) -> Tensor:
        return self.interpolant.angle(self._time(q))

    def _hats(self, angle: Tensor) -> Tensor:
        return hats(angle, self._knots)

    def _examples(
        self, rows: Batch, q: Tensor, generator: torch.Generator, unaware: int = 0
    ) -> tuple[Prediction, Context]:
        """Two for each row. Opposite noises cancel most of the gradient's variance; a pairing,
        which is dear, is used at two times instead. The first `unaware` have no conditions."""
        data_transform, features = self.start.data_transform, self.features(rows.context)
        z, twice = (
            data_transform.forward(rows.x, features)[0],
            torch.arange(len(q), device=q.device).repeat(2),
        )
        if data_transform.trend and unaware:
            z[:unaware] = data_transform.forward(rows.x[:unaware], None)[0]
        noise, spare = normal((2, *z.shape), z, generator)
        if self.paired:
            noise = pair(noise, z, features)[twice]
            q = torch.cat([q, (q + 0.5) % 1])
        else:
            noise, q = torch.cat([noise, -noise]), q[twice]
        t, spare = self._time(q), torch.cat([spare, -spare])
        return self.interpolant.example(t, noise, z[twice], spare), rows.context[twice]

    def _mixture(self, clusters: Clusters, features: Tensor) -> Field:
        return standing_still if self.paired else clusters.given(features).field

    def _fields(
        self, network: nn.Module | None, context: Context, withheld: bool = False
    ) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The best mixture's field and the network's, from one call."""
        fit, features = (
            self.start.marginal if withheld else self.start.mixtures,
            self.features(context),
        )
        assert fit
        known, tags = (
            features[:, self.data.condition_dim * withheld :],
            tagged(self.data, features, withheld),
        )
        best, apart = self._mixture(fit.best, known), self._mixture(fit.apart, known)

        def both(angle: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            plain = best(angle, u)
            if network is None:
                return plain, plain
            base = apart(angle, u) if fit.differ else plain
            return plain, base + _bounded(network(angle.view(-1, 1) / QUARTER, u, tags))

        return both

    def _check(self, solver: SolverName) -> None:
        if solver == "sde" and self.paired:
            raise InputError("solver=sde needs a score, which model.coupling=transport lacks.")


def _bounded(correction: Tensor) -> Tensor:
    """Far from the data a network means nothing, and must not make the ODE blow up."""
    return 10 * (correction / 10).tanh()
