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
from driftwork.methods.generative.base import Generative, Sampling, Scoring, Start
from driftwork.numerics import ode
from driftwork.numerics.clusters import Clusters
from driftwork.numerics.denoising import Solver, denoise
from driftwork.numerics.interpolants import QUARTER, Field, Interpolant, Prediction, standing_still
from driftwork.numerics.pairing import pair

EXACT_UP_TO = 32
_WITHHELD, _KNOTS = 0.125, 5
_STEPS = {"midpoint": 16, "rk4": 10, "dopri5": 8, "multistep": 24, "sde": 32}


class FieldModel(Generative):
    """With `paired`, noise is matched to data by transport; there is then no score or mixture."""

    options = ("solver", "solver_steps", "guidance", "likelihood", "probes")

    def __init__(
        self,
        data: Dataset,
        network: nn.Module,
        interpolant: Interpolant,
        paired: bool,
        solver: Solver,
        components: int,
        batch_size: int,
        lr: float,
        patience: int | None,
    ) -> None:
        tolerance = 0.007 * data.dim**0.5
        network.register_buffer("say", torch.ones(_KNOTS))
        super().__init__(data, network, (batch_size + 1) // 2, lr, patience, tolerance)
        self.interpolant, self.paired, self.solver = interpolant, paired, solver
        self.components, self.noise_size = 0 if paired else components, data.dim
        self._check(solver)

    def find_start(self, train: Batch, held_out: Batch, generator: torch.Generator) -> Start:
        vectors = len(self.data.shape) == 1
        return self.fit_start(
            train, held_out, generator, self.components, vectors, self.data.conditional
        )

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.batch(generator)
        n = len(rows)
        q = (torch.arange(n).to(self.like) + uniform((n,), self.like, generator)) / n
        q = q[torch.randperm(n, generator=generator, device=q.device)]
        example, context = self._examples(rows, q.unsqueeze(-1), generator)
        features = self.features(context)
        turn = self._mixture(self.start.mixtures.apart, features)(example.angle, example.u)
        if self.start.marginal:
            untold = self._mixture(self.start.marginal.apart, features)
            withheld = torch.arange(len(turn), device=q.device) % n < _WITHHELD * n
            features = self._tagged(features) * ~withheld.unsqueeze(-1)
            turn[withheld] = untold(example.angle[withheld], example.u[withheld])
        turn = turn + _bounded(self.network(example.angle / QUARTER, example.u, features))
        return (turn - example.turn).square().mean(), self.curves()

    def row_losses(
        self, network: nn.Module | None, rows: Batch, generator: torch.Generator
    ) -> Tensor:
        """Up to a constant, a bound on the negative log-likelihood (Kingma et al., 2021)."""
        repeats = max(2, min(64, 4 * self.chunk // len(rows)))
        rows = rows[torch.arange(len(rows), device=self.like.device).repeat(repeats)]
        stratum = torch.arange(repeats).to(self.like).repeat_interleave(len(rows) // repeats)
        q = ((stratum + uniform(stratum.shape, stratum, generator)) / repeats).unsqueeze(-1)
        q = 0.01 + 0.94 * q
        before, after = (self._angle(q.double() + side).tan().log() for side in (-1e-4, 1e-4))
        weight = ((after - before) / 2e-4 * self._angle(q).sin().square()).squeeze(-1)
        weight = (torch.ones_like(weight) * 10 if self.paired else weight).to(self.like)
        pieces = [
            self._errors(network, rows[start : start + self.chunk], part, generator)
            for start, part in zip(range(0, len(q), self.chunk), q.split(self.chunk), strict=True)
        ]
        error, overlap, size = torch.cat(pieces, 1) * weight
        if network is None:
            return error.view(repeats, -1).mean(0).expand(2, -1)
        hats = self._hats(self._angle(q))
        if self.selection.patience and not self.paired:
            gram = hats.T * size @ hats
            gram += torch.eye(_KNOTS).to(gram) * (1e-3 * gram.diagonal().mean() + 1e-9)
            network.get_buffer("say").copy_(torch.linalg.solve(gram, overlap @ hats).clamp(0, 1))
        say = torch.stack([hats @ network.get_buffer("say"), hats.sum(-1)])
        return (error - 2 * say * overlap + say.square() * size).view(2, repeats, -1).mean(1)

    def field(self, context: Context, guidance: float = 1.0) -> Field:
        """The trained field, in the chart. Classifier-free `guidance` above 1 sharpens it."""
        told = self._blend(context, withheld=False)
        if guidance == 1:
            return told
        untold = self._blend(context, withheld=True)
        return lambda angle, u: torch.lerp(untold(angle, u), told(angle, u), guidance)

    def angles(self, steps: int) -> Tensor:
        angles = self._angle(torch.linspace(0, 1, steps + 1, dtype=torch.float64))
        # A diffusion's schedule stops short of pure noise, but its field does not.
        angles[0] = 0.0
        # The steps of a steep schedule can be too short to tell apart.
        least = torch.arange(steps, -1, -1) * 1e-6
        return angles.minimum(QUARTER - least)

    def paths(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """The grid of angles, and the states `(angles, n, d)` on it in the chart."""
        solver = how.solver or self.solver
        self._check(solver)
        if how.guidance not in (None, 1) and not self.data.conditional:
            raise InputError("guidance= needs a run that was trained with data.condition=COLUMN.")
        field = self.field(context, 1.0 if how.guidance is None else how.guidance)
        angles = self.angles(how.solver_steps or _STEPS.get(solver, 100))
        return angles, denoise(field, noise, angles, solver, generator, self.paired)

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        return self.start.chart.inverse(self.paths(noise, context, how, generator)[1][-1])

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        z, change = self.start.chart.forward(rows.x)
        d, probes = z.shape[1], None
        if not self.paired and self.trained is None:
            return (
                self.start.mixtures.best.given(self.features(rows.context)).log_density(z) + change
            )
        if self.estimates(how):
            count = how.probes or 2
            probes = list(normal((count, *z.shape), z, generator).sign() / math.sqrt(count))
        # Time runs from the data, where float32 must resolve the shortest steps.
        field, times = self.field(rows.context), torch.tensor([0.0, QUARTER])
        noise, gain = ode.solve_with_density(
            lambda t, u: -field(QUARTER - t, u), z, times, "dopri5", 1e-3, probes
        )
        return change - gain - (noise.double().square().sum(-1) + d * math.log(math.tau)) / 2

    def estimates(self, how: Scoring) -> bool:
        if not self.paired and self.trained is None:
            return False
        wide = bool(how.probes) or self.data.dim > EXACT_UP_TO
        return how.likelihood == "hutchinson" if how.likelihood else wide

    def is_random(self, how: Sampling) -> bool:
        return (how.solver or self.solver) == "sde"

    @cached_property
    def _stretch(self) -> float:
        finest = min(max(self.start.mixtures.best.finest, 1e-3), 0.4)
        return self.interpolant.stretch(finest)

    def _time(self, q: Tensor) -> Tensor:
        return 1 - (1 - q) ** self._stretch

    def _angle(self, q: Tensor) -> Tensor:
        return self.interpolant.angle(self._time(q))

    def _examples(
        self, rows: Batch, q: Tensor, generator: torch.Generator
    ) -> tuple[Prediction, Context]:
        """Two for each row. Opposite noises cancel most of the gradient's variance; a pairing,
        which is dear, is used at two times instead."""
        z, twice = self.start.chart.forward(rows.x)[0], torch.arange(len(q)).to(q.device).repeat(2)
        noise, spare = normal((2, *z.shape), z, generator)
        if self.paired:
            noise = pair(noise, z, self.features(rows.context))[twice]
            q = torch.cat([q, (q + 0.5) % 1])
        else:
            noise, q = torch.cat([noise, -noise]), q[twice]
        t, spare = self._time(q), torch.cat([spare, -spare])
        example = self.interpolant.example(t, noise, z[twice], spare)
        return example, rows.context[twice]

    def _errors(
        self, network: nn.Module | None, rows: Batch, q: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The best mixture's squared error at each row, and the terms that a blend adds to it."""
        example, context = self._examples(rows, q, generator)
        plain, learned = self._fields(network, context)(example.angle, example.u)
        error, change = example.turn - plain, learned - plain
        products = torch.stack([error * error, error * change, change * change]).sum(-1)
        return products.view(3, -1, len(rows)).mean(1)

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
        best, apart = self._mixture(fit.best, features), self._mixture(fit.apart, features)
        tags = self._tagged(features) * (not withheld)

        def both(angle: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
            plain = best(angle, u)
            if network is None:
                return plain, plain
            base = apart(angle, u) if fit.differ else plain
            return plain, base + _bounded(network(angle.view(-1, 1) / QUARTER, u, tags))

        return both

    def _blend(self, context: Context, withheld: bool) -> Field:
        both, say = (
            self._fields(self.trained, context, withheld),
            self.selection.kept.get_buffer("say"),
        )
        return lambda angle, u: torch.lerp(*both(angle, u), self._hats(angle) @ say.unsqueeze(-1))

    def _hats(self, angle: Tensor) -> Tensor:
        """Weights `(n, knots)` that interpolate linearly between evenly likely noise levels."""
        knots = self._knots
        passed = ((angle.view(-1, 1) - knots[:-1]) / knots.diff()).clamp(0, 1)
        return nn.functional.pad(passed, (1, 0), value=1.0) - nn.functional.pad(passed, (0, 1))

    @cached_property
    def _knots(self) -> Tensor:
        return self._angle(torch.linspace(0.1, 0.9, _KNOTS).to(self.like))

    def _tagged(self, features: Tensor) -> Tensor:
        return nn.functional.pad(features, (0, int(self.data.conditional)), value=1.0)

    def _check(self, solver: Solver) -> None:
        if solver == "sde" and self.paired:
            raise InputError("solver=sde needs a score, which model.coupling=transport lacks.")


def _bounded(correction: Tensor) -> Tensor:
    """Far from the data a network means nothing, and must not make the ODE blow up."""
    return 10 * (correction / 10).tanh()
