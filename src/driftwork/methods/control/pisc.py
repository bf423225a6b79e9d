"""Path-integral stochastic control: a feedback network, trained on the paths that it steers."""

import copy
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Count, Function, Keywords, Positive
from driftwork.core.system import Dynamics
from driftwork.devices.memory import require_memory
from driftwork.methods.control import paths as loop
from driftwork.methods.control.base import Steering
from driftwork.methods.control.probing import Probes, probe
from driftwork.nn.average import update_average
from driftwork.nn.feedback import FeedbackNetwork, OwnField
from driftwork.nn.soap import Soap
from driftwork.numerics import weights
from driftwork.numerics.derivatives import gradient
from driftwork.numerics.sde import Control, Paths, differentiable_log_ratio, simulate

_PROBES, _IMITATED = 8000, 100
Loss = Literal["log_variance", "kl", "cross_entropy", "adjoint"]


class PISC(Steering, Learner):
    """Path-integral stochastic control (Kappen, 2005; Nüsken and Richter, 2021).

    With ℓ = reward / λ + log dP⁰/dPᵘ, the optimal control makes ℓ the same on every path. For
    another loss, override `path_loss`.

    Args:
        loss: Var ℓ, the default; -E ℓ, which a limit on u needs; the KL from the reweighted paths;
            or a regression on the reward's gradient in each kick.
        paths, width, lr: The batch size, the default network's width, and SOAP's learning rate.
        module, kwargs: Your network, made as `module(d, m, **kwargs)`, from `t (n, 1)` and
            `x (n, d)` to `u (n, m)`. Under a limit, u is the limit times tanh of its output.
    """

    capturable = True
    network: FeedbackNetwork | OwnField

    def __init__(
        self,
        system: Dynamics,
        *,
        loss: Loss | None = None,
        paths: Count = 192,
        width: Count = 48,
        lr: Positive = 0.01,
        module: Function = None,
        kwargs: Keywords = None,
    ) -> None:
        super().__init__(system)
        system, (dim, controls) = self.system, system.control.shape
        self.objective = loss or ("kl" if system.limit else "log_variance")
        if system.limit and self.objective != "kl":
            raise InputError("With a limit on the control, only model.loss=kl is valid.")
        size = 32 * paths * system.time_steps * (width + dim)
        require_memory(size + 64 * width * dim * controls, "model.paths × width")
        self.batch, self.lr, self.process = paths, lr, loop.process_of(system)
        # `unit` turns the network's output into the loop's control, u / noise.
        if module or kwargs:
            self.network = OwnField(module, kwargs, dim, controls, system.horizon)
            self.unit = 1 / system.noise
        else:
            self.network = FeedbackNetwork(system.period, controls, width)
            self.unit = (system.noise * system.horizon) ** -0.5
        self.average = copy.deepcopy(self.network).requires_grad_(False)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        if isinstance(self.network, FeedbackNetwork):
            # Controlled paths go farther than passive ones.
            states = loop.roll_out(self.system, None, 256, generator).states.flatten(0, 1)
            spread = 2 * states.std(0).nan_to_num(1.0, 1.0)
            spread = spread.where(spread > 0, 1.0)
            if (box := self.system.box) is not None:
                spread = spread.maximum((box[1] - box[0]) / 6)
            self.network.centre.copy_(states.median(0).values)
            self.network.spread.copy_(spread)
        self.process.variances  # noqa: B018
        if not self.system.limit:
            self._imitate(probe(self.system, _PROBES, generator), generator)
        self.average.load_state_dict(self.network.state_dict())

    def optimiser(self) -> torch.optim.Optimizer:
        return Soap(self.network.parameters(), self.lr)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        system, control = self.system, self.control()
        start = loop.entered(system, system.start.expand(self.batch, -1))
        paths = simulate(self.process, control, start, generator, keep=self.objective != "kl")
        log_weight = loop.log_weight_of(system, paths)
        if paths.states is not None and paths.kicks is not None:
            # A rare path that blows up has no weight, and must not spoil the others' gradient.
            finite = (paths.states[..., :-1].abs().amax((0, 2)) < 1e15)[:, None]
            states, kicks = paths.states.where(finite, start), paths.kicks.where(finite, 0.0)
            log_ratio = paths.log_ratio.where(finite[:, 0], 0.0)
            paths = replace(paths, states=states, kicks=kicks, log_ratio=log_ratio)
            log_weight = log_weight.where(finite[:, 0], -torch.inf)
        return self.path_loss(control, paths, log_weight), self.curves(paths, log_weight.detach())

    def path_loss(self, control: Control, paths: Paths, log_weight: Tensor) -> Tensor:
        """From ℓ `(n,)`, which has a gradient only for "kl": see `differentiable_log_ratio`."""
        if self.objective == "kl":
            return -weights.finite_mean(log_weight)
        if self.objective == "adjoint":
            return self._adjoint(control, paths)
        log_ratio = differentiable_log_ratio(self.process, control, paths)
        if self.objective == "log_variance":
            residual = log_weight - weights.finite_mean(self.team.join(log_weight))
            squares = (residual + log_ratio - log_ratio.detach()).square()
            return weights.finite_mean(squares.where(residual.isfinite(), -torch.inf))
        return self.cross_entropy(log_ratio, log_weight)

    def cross_entropy(self, log_ratio: Tensor, log_weight: Tensor) -> Tensor:
        """Sample, reweight, improve. Weights are flattened until a tenth of the paths count."""
        powers = torch.logspace(0, -4, 17, device=log_ratio.device).unsqueeze(-1)
        live = log_weight.isfinite()
        enough = weights.ess(powers * log_weight) > 0.1 * live.double().mean()
        weight = weights.normalise((powers * enough[:, None]).amax().clamp_min(1e-4) * log_weight)
        # Less their mean, which changes nothing but the noise. The value is the weights' entropy.
        pull = (weight - 1 / len(weight)) @ (log_ratio - log_ratio.detach()).double()
        return pull + torch.xlogy(weight, weight * len(weight)).sum()

    def curves(self, paths: Paths, log_weight: Tensor) -> dict[str, Tensor]:
        reward = self.system.temperature * weights.finite_mean(log_weight)
        return {"reward": reward} | ({} if self.system.limit else {"ess": weights.ess(log_weight)})

    def on_step(self, step: int) -> None:
        update_average(self.average, self.network, step)

    @torch.no_grad()
    def feedback(self, t: float, x: Tensor) -> Tensor:
        like = next(self.parameters())
        row = self.average.table(like.new_full((1,), t / self.system.horizon))[0]
        return self.system.noise * self._steer(self.average, row, x.to(like)).to(x)

    def control(self) -> Control:
        """The network in training, at the middle of each step."""
        network, steps, like = self.network, self.system.time_steps, next(self.parameters())
        shares = (torch.arange(steps, device=like.device) + 0.5) / steps
        return Control(
            network.table(shares.to(like)),
            lambda row, state, _: self._steer(network, row, state[..., :-1]),
            network.field_weights(),
        )

    def _imitate(self, probes: Probes, generator: torch.Generator) -> None:
        """Start on every route that steady pushes find, if their weights are even enough."""
        if not len(probes.gain) or weights.ess(probes.log_weight) * len(probes.gain) < 20:
            return
        optimiser, variance = self.optimiser(), self.system.noise * self.system.dt
        for _ in range(_IMITATED):
            (states, kicks), control = probes.likely(64, generator), self.control()
            with torch.enable_grad():
                u = control.field(control.table[:, None], states[:-1], None)
                (u * (variance * u / 2 - kicks)).sum(0).mean().backward()
            with self.manual():
                optimiser.step()
            optimiser.zero_grad()

    def _steer(self, network: nn.Module, row: Tensor, x: Tensor) -> Tensor:
        if limit := self.system.limit:
            return limit / self.system.noise * network(row, x).tanh()
        return self.unit * network(row, x)

    def _adjoint(self, control: Control, paths: Paths) -> Tensor:
        """Regress on the reward's gradient in each kick, with the later kicks held fixed."""
        system, states = self.system, paths.states
        assert states is not None and paths.kicks is not None

        def reward(kicks: Tensor) -> Tensor:
            state = states[0]
            for k, kick in enumerate(kicks):
                state = loop.advance(system, k, state, kick)
            return state[:, -1]

        u = control.field(control.table[:, None], states[:-1], None)
        wanted = gradient(reward, paths.kicks) / system.temperature
        return ((u - wanted) / self.unit).square().mean()
