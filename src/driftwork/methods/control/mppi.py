"""Model-predictive path-integral control."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count, Positive
from driftwork.core.random import normal, stream
from driftwork.core.state import Stored
from driftwork.core.system import Dynamics, Outcome, Trajectories
from driftwork.devices.memory import require_memory
from driftwork.methods.control import ddp
from driftwork.methods.control.base import Steering
from driftwork.methods.control.paths import roll_out
from driftwork.metrics.estimates import mean_metrics

_FROM_SCRATCH, _TOGETHER, _AT_ONCE = 10, 8, 2**17


@dataclass(frozen=True, kw_only=True)
class Guided(Trajectories):
    """Episodes whose first plan was `guide (steps, m)`."""

    guide: Tensor


class MPPI(Steering, Solver):
    """Model-predictive path-integral control (Williams et al., 2017).

    Each step sets the plan u ← Σ wᵢ uᵢ over perturbed plans, with wᵢ ∝ exp(rewardᵢ / λ), and takes
    its first control. Episodes that fall short of a global search's route are run again from it.

    Args:
        paths: The perturbations of each plan.
        lookahead: In time steps. By default the horizon, less if unstable, or 24 under a limit.
        exploration: The perturbations' spread. By default that of the noise, or the limit.
        episodes: Closed-loop paths to score.
    """

    weighted = stores_feedback = False
    found: Stored[Trajectories]
    steps_taken = 1

    def __init__(
        self,
        system: Dynamics,
        *,
        paths: Count = 1000,
        lookahead: Count | None = None,
        exploration: Positive | None = None,
        episodes: Count = 8,
    ) -> None:
        super().__init__(system)
        if episodes < 2:
            raise InputError("model.episodes must be at least 2, to give the reward an error bar.")
        self.tried, self.count = paths, episodes
        self._chosen = lookahead, exploration
        self._start_from(None)
        size = 32 * episodes * system.time_steps * sum(system.control.shape)
        require_memory(size, "model.episodes")
        self._calls = 0

    def _start_from(self, guide: Tensor | None) -> None:
        """Along a `guide` it must see the end of the route, and needs no wide exploration."""
        system, (lookahead, exploration) = self.system, self._chosen
        if guide is not None:
            lookahead = lookahead or system.time_steps
        elif system.limit:
            lookahead, exploration = lookahead or 24, exploration or system.limit
        self.guide, self.lookahead = guide, lookahead or _default_lookahead(system)
        # Perturbations of the system's own size make the weights those of Feynman and Kac.
        self.natural = not exploration
        # Otherwise they are held for some steps, since a jitter has little effect on the state.
        self.hold = 1 if self.natural else -(-self.lookahead // 4)
        self.spread = exploration or (system.noise / system.dt) ** 0.5
        size = 32 * _TOGETHER * self.tried * self.lookahead * sum(system.control.shape)
        require_memory(size, "model.paths × lookahead")

    def restored(self) -> None:
        if hasattr(self, "found"):
            self._start_from(self.found.guide if isinstance(self.found, Guided) else None)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self.found = self._closed_loop(self.count, generator, monitor)
        system = self.system
        # Under a limit the route's `value` is that of following it blindly, which a feedback beats.
        goal = self.route.reward if system.limit else self.route.value
        if self.falls_short(mean_metrics("reward", self.found.reward), "reward", goal):
            self._start_from(guide := ddp.polished(system, self.route.controls))
            again = self._closed_loop(self.count, generator, monitor)
            if again.reward.mean() > self.found.reward.mean():
                self.found = Guided(**vars(again), guide=guide)
            else:
                self._start_from(None)
        monitor.record(1, {"reward": float(self.found.reward.mean())})

    @torch.inference_mode()
    def plan(self, t: float, x: Tensor, plan: Tensor | None, generator: torch.Generator) -> Tensor:
        """A better plan `(steps, e, m)` for each of the states `x (e, d)`, from an earlier one."""
        system, (episodes, dim) = self.system, x.shape
        steps = max(1, min(self.lookahead, round((system.horizon - t) / system.dt + 0.25)))
        if plan is None and self.guide is not None:
            step = min(int(t / system.dt), system.time_steps - 1)
            plan = self.guide[step:, None].to(x).expand(-1, episodes, -1)
        elif plan is None:
            plan = x.new_zeros(1, episodes, system.control.shape[1])
        if len(plan) != steps:
            plan = torch.cat([plan, plan[-1:].expand(max(0, steps - len(plan)), -1, -1)])[:steps]
        # Samples come last in memory, so that a user's x[:, i] is contiguous.
        mean = plan.mT.unsqueeze(-1)
        shape = -(-steps // self.hold), *mean.shape[1:3], (self.tried + 1) // 2
        half = normal(shape, x, generator).mul_(self.spread)
        tried = torch.cat([half, -half], -1).repeat_interleave(self.hold, 0)[:steps].add_(mean)
        # Those of the noise's size are averaged as drawn: clipped, they would shrink the plan.
        applied = system.limited(tried)
        tried = tried if self.natural else applied
        count = tried.shape[-1]
        now, before = x.T.repeat_interleave(count, 1).T, None
        reward, push = now.new_zeros(len(now)), system.control * system.dt
        # A few steps at a time: enough for one call of the reward, and few enough for the cache.
        length = max(1, _AT_ONCE // now.numel()) if system.autonomous else 1
        for first in range(0, steps, length):
            u, centre = tried[first : first + length], mean[first : first + length]
            states = push @ applied[first : first + length].flatten(2)
            for k, state in enumerate(states.mT, first):
                now = state.add_(now)
                if system.drift:
                    # Adams and Bashforth's rule is of second order with one call in each step.
                    slope = system.drift(t + k * system.dt, now)
                    now.add_(slope if before is None else slope.lerp(before, -0.5), alpha=system.dt)
                    before = slope
            effort = centre * (2 * u - centre) if self.natural else u.square()
            reward.sub_(effort.sum((0, 1)).flatten(), alpha=system.control_cost * system.dt / 2)
            if system.running:
                points = states.transpose(0, 1).reshape(dim, -1).T
                earned = system.running(t + (k + 1) * system.dt, points)
                reward.add_(earned.view(len(u), -1).sum(0), alpha=system.dt)
        if system.terminal:
            reward += system.terminal(now)
        weight = self.path_weights(reward.nan_to_num_(-1e30, -1e30, -1e30).view(episodes, count))
        plans = tried.flatten(0, 1).transpose(0, 1) @ weight.unsqueeze(-1)
        return system.limited(plans.view(episodes, steps, -1).transpose(0, 1))

    def path_weights(self, reward: Tensor) -> Tensor:
        """softmax(reward / λ) along each row, with λ raised where one path would have them all."""
        top = reward.topk(reward.shape[1] // 20 + 1, sorted=False).values
        best = top.amax(1, keepdim=True)
        level = ((best - top.amin(1, keepdim=True)) / 2).clamp_min(self.system.temperature)
        return ((reward - best) / level).clamp_min_(-60).softmax(1)

    def feedback(self, t: float, x: Tensor) -> Tensor:
        """With no earlier plan to improve, it plans several times."""
        self._calls += 1
        plan, generator = None, stream(self._calls, "mppi", device=x.device)
        for _ in range(_FROM_SCRATCH):
            plan = self.plan(t, x, plan, generator)
        assert plan is not None
        return plan[0].clone()

    def paths(self, n: int, generator: torch.Generator) -> Trajectories:
        return self._closed_loop(n, generator)

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        metrics = mean_metrics("reward", self.found.reward)
        return Outcome(self.found, metrics, self.reward_warnings(metrics, generator))

    def _closed_loop(
        self, n: int, generator: torch.Generator, monitor: Monitor = SILENT
    ) -> Trajectories:
        plans: list[Tensor | None] = [None] * -(-n // _TOGETHER)

        def feedback(t: float, x: Tensor) -> Tensor:
            monitor.show("planning", t / self.system.horizon)
            controls = []
            for i, part in enumerate(x.split(_TOGETHER)):
                for _ in range(_FROM_SCRATCH if plans[i] is None else 1):
                    plans[i] = plan = self.plan(t, part, plans[i], generator)
                controls.append(plan[0])
                plans[i] = plan[1:] if len(plan) > 1 else plan
            return torch.cat(controls)

        return replace(roll_out(self.system, feedback, n, generator), log_weight=None)


def _default_lookahead(system: Dynamics) -> int:
    """All the steps or, if paths part exponentially, as many as a blind plan can hold."""
    idle = roll_out(system, None, 256, stream(0, "lookahead", device=system.start.device))
    spread = idle.states[:, 2:].std(0).norm(dim=-1)
    steps = torch.arange(len(spread) // 2, device=spread.device)[4:]
    # Even three integrators in a row spread by less than this when the time doubles.
    parting = steps[spread[2 * steps] > 6 * spread[steps]]
    return int(parting[0]) if len(parting) else system.time_steps
