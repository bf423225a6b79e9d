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
from driftwork.metrics.estimates import mean_metrics
from driftwork.metrics.evidence import pareto_k, weight_warnings
from driftwork.numerics import weights

_MAX_BIAS, _LEAST_PATHS, _ASSESSED_BYTES = 0.05, 2000, 2e9
# Of what a route gains over no control. A control's mean reward is always a little under its value.
_MAX_SHORTFALL = 0.25
STEP_TOO_LONG = "The result changes with a shorter time step. Raise system.time_steps."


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
        rewards = idle.reward.nan_to_num(-torch.inf, neginf=-torch.inf)
        self._idle_reward = float(weights.finite_mean(rewards))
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
        metrics = {} if self.conditions else mean_metrics("reward", paths.reward)
        if paths.log_weight is None:
            return Outcome(paths, metrics, self.reward_warnings(metrics, generator))
        found, warnings = weights.evidence(paths.log_weight), weight_warnings(paths.log_weight)
        warnings += (missed := self._missed(found.log_z, n, generator))
        finer = replace(system, time_steps=2 * system.time_steps)
        other = weights.evidence(log_weights(finer, self._steering, n, generator))
        # The scheme is of second order, so halving the step takes off three quarters of the bias.
        bias = 4 / 3 * (found.log_z - other.log_z)
        noise = 4 / 3 * math.hypot(found.stderr, other.stderr)
        unit = 1.0 if self.conditions else abs(found.log_z) / 5
        if abs(bias) > 3 * noise + _MAX_BIAS * unit:
            warnings.append(STEP_TOO_LONG)
        metrics["ess"] = float(weights.ess(paths.log_weight))
        metrics["pareto_k"] = pareto_k(paths.log_weight)
        if self.conditions:
            probability = math.exp(found.log_z)
            metrics |= {
                "probability": probability,
                "probability_stderr": probability * found.stderr,
            }
            metrics |= {"log_probability": found.log_z, "log_probability_stderr": found.stderr}
        else:
            metrics |= {"value": system.temperature * found.log_z}
            metrics |= {"value_stderr": system.temperature * found.stderr}
            warnings += self._short_of(metrics, generator) if self.steers else []
            warnings += [] if missed else self.route_warnings(metrics, "value")
        metrics["time_step_bias"] = system.temperature * bias
        metrics["time_step_bias_stderr"] = system.temperature * noise
        return Outcome(paths, metrics, warnings)

    def _missed(self, log_z: float, n: int, generator: torch.Generator) -> list[str]:
        """Weigh the routes on which one of these `n` paths would have outweighed all the others."""
        probes = probe(self.system, n, generator)
        own = probes.log_weight_under(self.system, self._steering)
        unseen = probes.log_weight.where(own > log_z + math.log(n), -torch.inf)
        share = float((weights.log_mean(unseen) - log_z).sigmoid()) if len(unseen) else 0.0
        if not share > 0.03:
            return []
        return [f"Pushed paths find a route that these never take, with {share:.0%} of the weight."]

    @cached_property
    def route(self) -> Route:
        """The best plan that a global search finds."""
        return best_route(self.system, stream(0, "route", device=self.system.start.device))

    def falls_short(self, metrics: dict[str, float], key: str, goal: float) -> bool:
        """Whether the metric `key` is below `goal` by more than its error and the method's own."""
        gap = goal - metrics[key] - 3 * metrics[f"{key}_stderr"]
        return gap > _MAX_SHORTFALL * abs(goal - self._idle_reward) + 0.1 * self.system.temperature

    def route_warnings(self, metrics: dict[str, float], key: str) -> list[str]:
        if not self.falls_short(metrics, key, self.route.value):
            return []
        return [
            f"A search finds a route that these paths never take. It is worth at least "
            f"{self.route.value:.4g}, and their {key} is {metrics[key]:.4g}."
        ]

    def _short_of(self, metrics: dict[str, float], generator: torch.Generator) -> list[str]:
        """The weights can make the value right while the control itself is poor."""
        idle = float(roll_out(self.system, None, 1000, generator).reward.nanmean())
        allowed = 0.15 * (metrics["value"] - idle) + 0.1 * self.system.temperature
        if metrics["value"] - metrics["reward"] <= allowed + 3 * metrics["reward_stderr"]:
            return []
        return [
            f"The control earns {metrics['reward']:.4g}, well short of the value "
            f"({metrics['value']:.4g}); doing nothing earns {idle:.4g}. Raise steps, or "
            "system.time_steps."
        ]

    def reward_warnings(self, metrics: dict[str, float], generator: torch.Generator) -> list[str]:
        """Paths without weights are compared with no control, and with the best route."""
        idle = mean_metrics("reward", roll_out(self.system, None, 256, generator).reward)
        noise = math.hypot(metrics["reward_stderr"], idle["reward_stderr"])
        if metrics["reward"] > idle["reward"] + 2 * noise + 1e-3 * abs(idle["reward"]):
            return self.route_warnings(metrics, "reward")
        useless = f"Within the noise, the control earns no more than none ({idle['reward']:.4g})."
        return [useless, *self.route_warnings(metrics, "reward")]

    @property
    def _steering(self) -> Feedback | None:
        return self.feedback if self.steers else None


def _size(system: Dynamics, n: int) -> int:
    """The bytes that `n` paths take while they are made."""
    return 16 * n * system.time_steps * sum(system.control.shape)
