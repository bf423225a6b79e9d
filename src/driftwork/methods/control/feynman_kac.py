"""The value and the control at a point, from paths with no control."""

from dataclasses import replace

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count
from driftwork.core.random import stream
from driftwork.core.state import Stored
from driftwork.core.system import Dynamics, Outcome
from driftwork.devices.memory import require_memory
from driftwork.methods.control import paths as loop
from driftwork.methods.control.base import Steering
from driftwork.metrics.estimates import estimates
from driftwork.metrics.evidence import weight_warnings
from driftwork.numerics import weights
from driftwork.numerics.sde import Control, simulate

_AT_ONCE = 2**22


class FeynmanKac(Steering, Solver):
    """The Feynman-Kac formula, V = λ log E exp(reward / λ) over passive paths (Kappen, 2005).

    The control is the weighted mean of each path's own gradient. Where the reward jumps that is
    wrong, and the weighted mean of the first kick is used, which is much noisier.

    Args:
        paths: Simulated from each point.
    """

    estimate: Stored[tuple[dict[str, float], list[str]]]
    steps_taken, steers, stores_feedback = 1, False, False

    def __init__(self, system: Dynamics, *, paths: Count = 100_000) -> None:
        super().__init__(system)
        if system.limit:
            raise InputError("Feynman-Kac needs a control with no limit. Use model=mppi or hjb.")
        self.count = paths
        require_memory(100 * paths * (system.control.shape[1] + 1), "model.paths")
        self.estimate = {}, []

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self.estimate = self.at(0.0, self.system.start, generator, monitor)

    def at(
        self, t: float, x: Tensor, generator: torch.Generator, monitor: Monitor = SILENT
    ) -> tuple[dict[str, float], list[str]]:
        """The value and each entry of the control at one point, with errors and warnings."""
        system, parts = _from(self.system, t), []
        size = _AT_ONCE // (system.time_steps * len(x)) + 64
        for done in range(0, self.count, size):
            parts.append(_sampled(system, x, min(size, self.count - done), generator))
            monitor.show("simulating", done / self.count)
        log_weight, slope, kick, check = map(torch.cat, zip(*parts, strict=True))
        log_weight = log_weight.nan_to_num(-torch.inf, neginf=-torch.inf)
        found = weights.evidence(log_weight)
        metrics = {"value": system.temperature * found.log_z, "ess": float(weights.ess(log_weight))}
        metrics["value_stderr"] = system.temperature * found.stderr
        monitor.record(1, {"value": metrics["value"]})
        miss = estimates(check, log_weight)
        smooth = not (miss["mean"].abs() > 3.5 * miss["mean_error"]).any()
        control = estimates(slope if smooth else kick, log_weight)
        for i, (mean, error) in enumerate(zip(control["mean"], control["mean_error"], strict=True)):
            metrics |= {f"u{i}": float(mean), f"u{i}_stderr": float(error)}
        return metrics, weight_warnings(log_weight)

    def value(self, t: float, x: Tensor) -> Tensor:
        return self._each(t, x, ["value"])[:, 0]

    def feedback(self, t: float, x: Tensor) -> Tensor:
        return self._each(t, x, [f"u{i}" for i in range(self.system.control.shape[1])])

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        metrics, warnings = self.estimate
        checked = super().assess(n, generator)
        bias = {key: value for key, value in checked.metrics.items() if "bias" in key}
        # Its own paths are many more than these, so it has judged their weights itself.
        few = weight_warnings(checked.paths.log_weight)  # type: ignore[arg-type]
        others = [each for each in checked.warnings if each not in few]
        return Outcome(checked.paths, metrics | bias, warnings + others)

    def _each(self, t: float, x: Tensor, keys: list[str]) -> Tensor:
        found = [self.at(t, row, stream(0, "feynman-kac", device=x.device)) for row in x]
        if warnings := [each for _, warnings in found for each in warnings]:
            raise InputError(f"Passive paths cannot tell the value there. {warnings[0]}")
        return x.new_tensor([[metrics[key] for key in keys] for metrics, _ in found])


def _sampled(system: Dynamics, x: Tensor, n: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """For each path: its log-weight, two estimates of the control, and a check on the first."""
    with torch.enable_grad():
        start = x.expand(n, -1).clone().requires_grad_()
        pushes = x.new_zeros(system.time_steps, n, system.control.shape[1], requires_grad=True)
        control = Control(pushes, lambda row, *_: row)
        paths = simulate(loop.process_of(system), control, loop.entered(system, start), generator)
        reward = paths.end[:, -1]
        slope, effect = torch.autograd.grad(reward.sum(), [start, pushes], retain_graph=True)
        (against,) = torch.autograd.grad(paths.log_ratio.sum(), pushes)
    # A push that is paid for in the weight changes nothing on average, unless the reward jumps.
    check = (effect / system.temperature + against).sum(0).nan_to_num(0.0)
    slope = slope.nan_to_num(0.0) @ system.control / system.control_cost
    return reward.detach().double() / system.temperature, slope, -against[0] / system.dt, check


def _from(system: Dynamics, t: float) -> Dynamics:
    """The rest of the problem, with its clock started again at `t`."""
    drift, running, rest = system.drift, system.running, system.horizon - t
    return replace(
        system, horizon=max(rest, 1e-12), time_steps=max(1, round(rest / system.dt)),
        drift=drift and (lambda s, x: drift(s + t, x)),
        running=running and (lambda s, x: running(s + t, x)),
    )  # fmt: skip
