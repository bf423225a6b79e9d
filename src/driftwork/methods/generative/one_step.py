"""Students that do in one evaluation what a trained field does in many.

They learn from the teacher's ODE paths, which are solved once and kept, and never from the data.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.method import Monitor
from driftwork.core.options import Count, Function, Input, Keywords, Positive
from driftwork.core.random import normal, stream, uniform
from driftwork.devices.memory import require_memory
from driftwork.methods.generative.base import Generative, Preparation, Sampling
from driftwork.methods.generative.denoising import denoise, noise_like
from driftwork.methods.generative.field import FieldModel
from driftwork.methods.generative.networks import Network, field_network, tagged
from driftwork.methods.generative.start import Start
from driftwork.numerics.interpolants import QUARTER, Field, Linear, Prediction, standing_still

_HELD_OUT = 1024
_STEPS, _KEPT_EVERY = 16, 2


class Student(Generative):
    """What `Reflow` and `Consistency` share.

    Args:
        teacher: A trained `FlowMatching` or `Diffusion`.
        paths: How many solutions of its ODE to learn from.
        network, module, kwargs, width, depth, batch_size, lr, patience: As in `FieldModel`.
    """

    options = ("solver_steps",)
    exact = None
    every: int

    def __init__(
        self,
        data: Dataset,
        *,
        teacher: Annotated[Any, Input.RUN],
        paths: Count | None = None,
        network: Network = "auto",
        module: Function = None,
        kwargs: Keywords = None,
        width: Count | None = None,
        depth: Count = 4,
        batch_size: Count | None = None,
        lr: Positive = 0.004,
        patience: Count | None = 300,
    ) -> None:
        if not isinstance(teacher, FieldModel):
            raise InputError("model.teacher must be a run of flow_matching or diffusion.")
        if teacher.base:
            raise InputError("A student starts from the standard normal, and so must its teacher.")
        made, suits = field_network(data, network, module, kwargs, width, depth)
        super().__init__(data, made, batch_size or suits, lr, patience, 0.1)
        # In a list, so that its weights are neither trained nor saved again.
        self._teacher, self.data_transform = [teacher], teacher.data_transform
        self.noise_size, self.paths = data.dim, paths or max(4096, min(2**16, 2**21 // data.dim))
        require_memory(4 * self.paths * data.dim * (_STEPS // self.every + 1), "model.paths")

    @abstractmethod
    def errors(self, states: Tensor, features: Tensor, generator: torch.Generator) -> Tensor:
        """What should be zero, `(n, d)`, given states `(angles, n, d)` on the teacher's paths."""

    def start_from(self, state: dict[str, Any], same_problem: bool, *arguments: Any) -> None:
        """The same rows may have another teacher, whose coordinates the student must take."""
        super().start_from(state, False, *arguments)

    def _preparation(
        self, generator: torch.Generator, monitor: Monitor, start: Start | None = None
    ) -> Preparation:
        monitor.show("solving the teacher's ODE", 0.0)
        return self._teacher[0].found

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        states, features = self._teacher_pairs
        index = torch.randint(
            _HELD_OUT, len(features), (self.batch_size,), generator=generator, device=states.device
        )
        error = self.errors(states[:, index], features[index], generator).square().mean(-1)
        # Nearly the distance itself: its square would blur the map's jumps between modes.
        return (error + 1e-4).sqrt().mean(), self.curves()

    def loss_on(self, batch: Any, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        raise InputError(f"{type(self).__name__} learns from its teacher, not from a DataLoader.")

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        """The distance from the teacher's end point: on a log scale, while it can be seen."""
        states, features = (each[..., :_HELD_OUT, :] for each in self._teacher_pairs)
        end = self.field(network or self.selection.kept, features)(self.like, states[0])
        distance = (end - states[-1]).square().mean(-1).sqrt() + 0.03
        return (distance.mean().log() + distance / distance.mean() - 1).expand(2, -1)

    def field(self, network: nn.Module, features: Tensor) -> Field:
        tags = tagged(self.data, features)
        return lambda angle, u: (
            standing_still(angle, u) + network(angle.view(-1, 1) / QUARTER, u, tags)
        )

    @cached_property
    def angles(self) -> Tensor:
        return self._teacher[0].angles(_STEPS)[:: self.every].to(self.like)

    @cached_property
    @torch.no_grad()
    def _teacher_pairs(self) -> tuple[Tensor, Tensor]:
        """Paths and their features. They are not saved: the same noise gives them again."""
        teacher, generator = self._teacher[0], stream(0, "lessons", device=self.like.device)
        latent = normal((self.paths + _HELD_OUT, self.latent_size), self.like, generator)
        finer = -(-teacher.steps("multistep") // _STEPS)
        how = Sampling(solver="multistep", solver_steps=finer * _STEPS)
        rows = Batch(latent[:, -self.noise_size :], teacher.contexts(latent))
        states = [
            teacher.paths(part.x, part.context, how, generator)[1][:: finer * self.every].clone()
            for part in rows.split(teacher.chunk)
        ]
        return torch.cat(states, 1), self.features(rows.context)


class Reflow(Student):
    """Minimises E |v(t, x_t) - (x₁ - x₀)|, on the teacher's pairs (x₀, x₁) (Liu et al., 2023).

    Their straight paths seldom cross, so one Euler step goes all the way, and half of a batch is at
    t = 0. The arguments are those of `Student`.
    """

    every = _STEPS

    def errors(self, states: Tensor, features: Tensor, generator: torch.Generator) -> Tensor:
        t = (2 * uniform((len(features), 1), states, generator) - 1).clamp_min(0)
        example = Linear().example(t, states[0], states[-1], states[0])
        return self.field(self.network, features)(example.angle, example.u) - example.v

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        t = torch.linspace(0, 1, (how.solver_steps or 1) + 1, dtype=torch.float64)
        field = self.field(self.selection.kept, self.features(context))
        end = denoise(field, noise, Linear().angle(t), "ddim", generator)[-1]
        return self.start.data_transform.inverse(end, self.features(context))


class Consistency(Student):
    """Minimises E |f(s, x_s) - f̄(t, x_t)|, for s < t on a teacher's path (Song et al., 2023).

    f is the denoiser, which at t = 1 is the identity by its form, and f̄ has averaged weights. The
    arguments are those of `Student`.
    """

    every = _KEPT_EVERY

    def errors(self, states: Tensor, features: Tensor, generator: torch.Generator) -> Tensor:
        n, last = len(features), len(states) - 1
        first, gap = uniform((2, n), states, generator)
        early = ((2 * first - 1).clamp_min(0) * last).long()
        late = (early + 1 + 2 * gap * last).long().clamp_max(last)
        rows, field = torch.arange(n, device=states.device), self.field(self.network, features)
        with torch.no_grad():
            teacher = self.field(self.selection.average, features)
            aim = _end(teacher, self.angles[late, None], states[late, rows])
        return _end(field, self.angles[early, None], states[early, rows]) - aim

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        field, last = self.field(self.selection.kept, self.features(context)), len(self.angles) - 1
        steps, end = min(how.solver_steps or 1, last), _end(field, self.like, noise)
        # Each further step noises the draw again, less than before, and denoises it.
        for k in range(1, steps):
            angle, fresh = self.angles[k * last // steps].to(end), noise_like(end, generator)
            end = _end(field, angle, angle.sin() * end + angle.cos() * fresh)
        return self.start.data_transform.inverse(end, self.features(context))

    def is_random(self, how: Sampling) -> bool:
        return (how.solver_steps or 1) > 1


def _end(field: Field, angle: Tensor, u: Tensor) -> Tensor:
    return Prediction(angle, u, field(angle, u)).denoiser
