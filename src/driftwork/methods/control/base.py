"""What the methods of control share: a feedback, and judging it by the paths that it steers."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.core.method import Method
from driftwork.core.random import stream
from driftwork.core.system import Dynamics, Outcome, Trajectories
from driftwork.devices.memory import require_memory
from driftwork.methods.control.paths import Feedback, log_weights, roll_out
from driftwork.methods.control.probing import probe
from driftwork.methods.control.search import Route, best_route
from driftwork.metrics.estimates import mean_figures
from driftwork.metrics.evidence import pareto_k, weight_doubts
from driftwork.numerics import weights

_MAX_BIAS, _LEAST_PATHS, _ASSESSED_BYTES = 0.05, 2000, 2e9
# Of what a route gains over no control. A control's mean reward is always a little under its value.
_MAX_SHORTFALL = 0.25


class Steering(Method):
    """With `conditions`, its goal is the system's event, and its value is a log-probability.

    Attributes:
        steers: Whether its paths have a control.
        weighted: Whether they have weights, if the control has no limit.
        noiseless: Whether it solves the problem with the noise left out.
        stores_feedback: Whether `feedback` is cheap, and is no new search at each point.
    """

    conditions = noiseless = False
    steers = weighted = stores_feedback = True

    def __init__(self, system: Dynamics) -> None:
        super().__init__()
        if self.conditions and not system.event:
            raise InputError("This model needs a system with an event, such as system=crossing.")
        if not (self.conditions or system.running or system.terminal):
            raise InputError("This system has no reward. For its event, use model=rare_event.")
        require_memory(_size(system, _LEAST_PATHS), "system.time_steps")
        idle = roll_out(system, None, 1000, stream(0, "stability", device=system.start.device))
        if not (idle.states.abs().max() < 1e15 and idle.reward.isfinite().any()):
            raise InputError(
                "With no control, some paths blow up or earn NaN. If the system itself is sound, "
                "its time step is too long: raise system.time_steps."
            )
        self._idle_reward = float(
            weights.finite_mean(idle.reward.nan_to_num(-torch.inf, neginf=-torch.inf))
        )
        self.system = system.conditioned() if self.conditions else system

    @abstractmethod
    def feedback(self, t: float, x: Tensor) -> Tensor:
        """The control `(n, m)` at the points `(n, d)`."""

    def value(self, t: float, x: Tensor) -> Tensor:
        raise InputError("This model has no value function. Use hjb, riccati or feynman_kac.")

    def tables(self, names: list[str]) -> dict[str, dict[str, list[float]]]:
        """The columns of any CSV files of its own, by file name."""
        return {}

    def paths(self, n: int, generator: torch.Generator) -> Trajectories:
        require_memory(_size(self.system, n), f"{n:,} paths")
        paths = roll_out(self.system, self._steering, n, generator)
        if not paths.states[:, -1].isfinite().all():
            raise RunError("Some paths blew up. Raise system.time_steps.")
        return paths

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        n = min(n, max(int(_ASSESSED_BYTES / _size(self.system, 1)), _LEAST_PATHS))
        system, paths = self.system, self.paths(n, generator)
        figures, doubts = {} if self.conditions else mean_figures("reward", paths.reward), []
        if paths.log_weight is None:
            doubts = self.idle_doubts(figures, generator) + self.route_doubts(figures, "reward")
            return Outcome(paths, figures, doubts)
        found, doubts = weights.evidence(paths.log_weight), weight_doubts(paths.log_weight)
        doubts += (missed := self._missed(found.log_z, n, generator))
        finer = replace(system, time_steps=2 * system.time_steps)
        other = weights.evidence(log_weights(finer, self._steering, n, generator))
        # The scheme is of second order, so halving the step takes off three quarters of the bias.
        bias, noise = (
            4 / 3 * (found.log_z - other.log_z),
            4 / 3 * math.hypot(found.stderr, other.stderr),
        )
        unit = 1.0 if self.conditions else abs(found.log_z) / 5
        if abs(bias) > 3 * noise + _MAX_BIAS * unit:
            doubts.append(
                "The result changes when the time step is halved. Raise system.time_steps."
            )
        figures |= {
            "ess": float(weights.ess(paths.log_weight)),
            "pareto_k": pareto_k(paths.log_weight),
        }
        if self.conditions:
            chance = math.exp(found.log_z)
            figures |= {"probability": chance, "probability_stderr": chance * found.stderr}
            figures |= {"log_probability": found.log_z, "log_probability_stderr": found.stderr}
        else:
            figures |= {"value": system.temperature * found.log_z}
            figures |= {"value_stderr": system.temperature * found.stderr}
            doubts += self._short_of(figures, generator) if self.steers else []
            doubts += [] if missed else self.route_doubts(figures, "value")
        figures["time_step_bias"] = system.temperature * bias
        figures["time_step_bias_stderr"] = system.temperature * noise
        return Outcome(paths, figures, doubts)

    def _missed(self, log_z: float, n: int, generator: torch.Generator) -> list[str]:
        """Weigh the routes on which one of these `n` paths would have outweighed all the others."""
        probes = probe(self.system, n, generator)
        own = probes.log_weight_under(self.system, self._steering)
        unseen = probes.log_weight.where(own > log_z + math.log(n), -torch.inf)
        if (
            not len(unseen)
            or not (share := float((weights.log_mean(unseen) - log_z).sigmoid())) > 0.03
        ):
            return []
        return [f"Pushed paths find a route that these never take, with {share:.0%} of the weight."]

    @cached_property
    def route(self) -> Route:
        """The best plan that a global search finds."""
        return best_route(self.system, stream(0, "route", device=self.system.start.device))

    def falls_short(self, figures: dict[str, float], key: str, goal: float) -> bool:
        """Whether the figure `key` is below `goal` by more than its error and the method's own."""
        gap = goal - figures[key] - 3 * figures[f"{key}_stderr"]
        return gap > _MAX_SHORTFALL * abs(goal - self._idle_reward) + 0.1 * self.system.temperature

    def route_doubts(self, figures: dict[str, float], key: str) -> list[str]:
        if not self.falls_short(figures, key, self.route.value):
            return []
        return [
            f"A search finds a route that these paths never take. It is worth at least "
            f"{self.route.value:.4g}, and their {key} is {figures[key]:.4g}."
        ]

    def _short_of(self, figures: dict[str, float], generator: torch.Generator) -> list[str]:
        """The weights can make the value right while the control itself is poor."""
        idle = float(roll_out(self.system, None, 1000, generator).reward.nanmean())
        allowed = 0.15 * (figures["value"] - idle) + 0.1 * self.system.temperature
        if figures["value"] - figures["reward"] <= allowed + 3 * figures["reward_stderr"]:
            return []
        return [
            f"The control earns {figures['reward']:.4g}, well short of the value "
            f"({figures['value']:.4g}); doing nothing earns {idle:.4g}. Raise steps, or "
            "system.time_steps."
        ]

    def idle_doubts(self, figures: dict[str, float], generator: torch.Generator) -> list[str]:
        idle = mean_figures("reward", roll_out(self.system, None, 256, generator).reward)
        noise = math.hypot(figures["reward_stderr"], idle["reward_stderr"])
        if figures["reward"] > idle["reward"] + 2 * noise + 1e-3 * abs(idle["reward"]):
            return []
        return [f"Within the noise, the control earns no more than none ({idle['reward']:.4g})."]

    @property
    def _steering(self) -> Feedback | None:
        return self.feedback if self.steers else None


def _size(system: Dynamics, n: int) -> int:
    """The bytes that `n` paths take while they are made."""
    return 16 * n * system.time_steps * sum(system.control.shape)
