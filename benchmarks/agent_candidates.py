"""What each choice in SAC's defaults is worth: the time to a return of −200 on Pendulum-v1.

The agents run in a plain loop, and the clock stands still while a policy is scored.
"""

import itertools
import time
from typing import Any

import torch
from common import row, spread
from torch import Tensor, nn
from torch.nn import functional

from driftwork.core.environment import Environment
from driftwork.core.random import stream
from driftwork.methods.agents.replay import NStepBatch
from driftwork.methods.agents.sac import SAC, squashed_gaussian
from driftwork.metrics.returns import play
from driftwork.nn.ensemble import MLPEnsemble
from driftwork.problems.environments.sources import Registered

SEEDS, STRIDE, MOST = 5, 250, 8000


class BatchNormalised(MLPEnsemble):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__(2, sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(2 * n, affine=False) for n in sizes[1:-1])

    def forward(self, x: Tensor) -> Tensor:
        x, tensors = x.expand(2, -1, -1), self.tensors()
        for w, b, norm in zip(tensors[::2], tensors[1::2], self.norms, strict=False):
            x = norm(torch.baddbmm(b, x, w).transpose(0, 1).flatten(1)).relu()
            x = x.unflatten(1, (2, -1)).transpose(0, 1)
        return torch.baddbmm(tensors[-1], x, tensors[-2])


class CrossQ(SAC):
    """The idea of Bhatt et al. (2024) at our sizes: batch norm over both ends, and no targets."""

    def __init__(self, env: Environment, **options: Any) -> None:
        super().__init__(env, **options)
        inputs = self.features.features + self.spaces.action_size
        self.build(BatchNormalised([inputs, self.width, self.width, 1]), self.actor)

    def update(self, batch: NStepBatch, alpha: Any, generator: torch.Generator) -> dict[str, Any]:
        with torch.no_grad():
            action, entropy = squashed_gaussian(self.actor(batch.successor)[0], generator)
        both = torch.cat([batch.observation, batch.successor]), torch.cat([batch.action, action])
        q, future = self.q(self.critics.train(), *both).chunk(2, 1)
        value = future.detach().amin(0) + alpha * (entropy - self.baseline)
        target = (batch.reward + batch.discount * value).expand_as(q)
        self.descend(functional.mse_loss(q, target), self.optimisers[0])
        if self.updated % self.actor_every:
            return {}
        q, entropy = self._q_and_entropy(self.critics.eval(), batch.observation, generator)
        self.descend(-(q + alpha * entropy).mean(), self.optimisers[1])
        return {"entropy": entropy.detach().mean()}


def time_to_goal(kind: type[SAC], options: dict[str, Any], seed: int) -> tuple[int, float]:
    task, generator, seconds = Registered(id="Pendulum-v1"), stream(seed), 0.0
    torch.manual_seed(seed)
    agent, judges = kind(task.environment(), eval_every=10**9, **options), [task.sample]
    judges += [task.simulator() for _ in range(29)]
    agent.prepare(generator)
    for steps in itertools.count(STRIDE, STRIDE):
        started = time.perf_counter()
        while agent.steps < steps:
            agent.advance(steps - agent.steps, generator)
        seconds += time.perf_counter() - started
        if steps >= MOST or play(judges, agent.policy.act, range(30)).mean >= -200:
            break
    return steps, seconds


if __name__ == "__main__":
    candidates = {
        "The defaults": (SAC, {}),
        "`n_step=1`": (SAC, {"n_step": 1}),
        "`layer_norm=false`": (SAC, {"layer_norm": False}),
        "`normalise=false`": (SAC, {"normalise": False}),
        "CrossQ's critics": (CrossQ, {}),
    }
    # torch imports much when it makes its first optimiser.
    torch.optim.Adam([torch.zeros(1)])
    row("Candidate", "Steps", "Seconds")
    for name, (kind, options) in candidates.items():
        steps, seconds = zip(*(time_to_goal(kind, options, s) for s in range(SEEDS)), strict=True)
        row(name, spread(steps, ",.0f"), spread(seconds, ".1f"))
