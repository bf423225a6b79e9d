"""Scoring an agent on episodes that it has never seen, and against exact values where known."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from driftwork.core.environment import Spaces, episode_seed
from driftwork.core.errors import InputError
from driftwork.core.method import Controller
from driftwork.core.random import stream
from driftwork.methods.agents.base import Explorer
from driftwork.methods.agents.exploration import uniform_actions
from driftwork.metrics.returns import SIMULATORS, Episodes, play
from driftwork.nn.policy import Policy
from driftwork.tasks.task import Figures, Findings

if TYPE_CHECKING:
    from driftwork.problems.environments.base import GymEnvironment

_ERRORS = 2.0
_LEAST_RANDOM = 30
_NUDGE = 0.25


def policy_of(method: Any, checkpoint: str | None) -> Policy:
    if checkpoint == "best" and not (isinstance(method, Explorer) and method.best_step):
        raise InputError("This run has no best checkpoint: it scored no policy as it trained.")
    return method.best if checkpoint == "best" else method.policy


def random_actions(spaces: Spaces, generator: torch.Generator) -> Callable[[Tensor], Tensor]:
    return lambda observations: spaces.actions(uniform_actions(spaces, observations, generator))


@torch.no_grad()
def evaluate(method: Controller, env: "GymEnvironment", n: int, seed: int) -> Findings:
    simulators = [env.simulator() for _ in range(min(n, SIMULATORS))]
    seeds = [episode_seed("test", seed, index) for index in range(n)]
    played = {"last": play(simulators, policy_of(method, "last").act, seeds)}
    metrics: dict[str, Any] = {}
    kept = "last"
    if isinstance(method, Explorer) and method.best_step:
        same = method.best_step == method.steps
        played["best"] = played["last"] if same else play(simulators, method.best.act, seeds)
        # Only a clear gain counts, so that the choice does not flatter the reported return.
        gain = played["best"].returns - played["last"].returns
        kept = "best" if gain.mean() > _ERRORS * gain.std(ddof=1) / n**0.5 else "last"
        metrics = {f"{name}_return": each.mean for name, each in played.items()}
        metrics["best_return_step"] = method.best_step
    episodes = played[kept]
    aimless = random_actions(env.spaces, stream(seed, "random policy"))
    chance = play(simulators, aimless, seeds[: max(n // 4, _LEAST_RANDOM)])
    exact, values = _against_exact(method, policy_of(method, kept), env, played["last"])
    metrics = {
        "return_mean": episodes.mean,
        "return_std": episodes.std,
        "return_mean_stderr": episodes.stderr,
        "episodes": n,
        "episode_length": float(episodes.lengths.mean()),
        "random_return": chance.mean,
        "checkpoint": kept,
        **metrics,
        "temperature": method.temperature,
        **exact,
    }

    def pictures() -> Figures:
        from driftwork.tasks.agents.plots import agent_figures

        history = (method.scores, method.steps) if isinstance(method, Explorer) else None
        return agent_figures(history, played["last"], episodes, chance, values)

    warnings = method.warnings()
    if episodes.mean - chance.mean <= _ERRORS * math.hypot(episodes.stderr, chance.stderr):
        hot = method.temperature and not method.baseline
        warnings.append(
            f"The policy's return, {episodes.mean:.4g}, is not clearly above that of random "
            f"actions, {chance.mean:.4g}. It may need more steps"
            + (", or a lower model.temperature, since lingering earns entropy." if hot else ".")
        )
    return Findings(metrics, warnings, pictures=pictures, notes=_notes(env, played, kept))


def _against_exact(
    method: Controller, policy: Policy, env: "GymEnvironment", episodes: Episodes
) -> tuple[dict[str, float], tuple[Tensor, Tensor] | None]:
    """Relative L2 errors in the states that the policy meets, and the exact and learned values."""
    if not isinstance(method, Explorer):
        return {}, None
    x, like, choices = episodes.observations, method.policy.like, env.spaces.choices
    if choices:
        x = x.unique(dim=0).repeat_interleave(choices, 0)
        u = (torch.arange(len(x)) % choices).unsqueeze(1).to(x)
    else:
        nudge = _NUDGE * uniform_actions(env.spaces, x, stream(0, "nudge"))
        u = (method.policy(x.to(like)).to(x) + nudge).clamp(-1, 1)
    exact = env.exact_q(x, u, method.temperature, method.discount, method.baseline)
    if exact is None:
        return {}, None
    learned = method.values(x.to(like), u.to(like)).to(x)
    miss = learned - exact
    # Q is mostly a constant, so the first error can be small while the rest is wrong.
    errors = {
        "value_error": float(miss.norm() / exact.norm()),
        "value_shape_error": float(miss.std() / exact.std()),
    }
    if (optimal := env.exact_actions(x, method.discount)) is not None:
        errors["action_error"] = float((policy.act(x) - optimal).norm() / optimal.norm())
    return errors, (exact, learned)


def _notes(env: "GymEnvironment", played: dict[str, Episodes], kept: str) -> list[str]:
    notes, episodes = [], played[kept]
    if kept == "best":
        notes.append(
            f"The last policy's return is only {played['last'].mean:.4g}, so the results, act and "
            "export are those of the best checkpoint."
        )
    if env.threshold is not None and episodes.mean < env.threshold:
        notes.append(f"The environment's makers call it solved at a return of {env.threshold:g}.")
    if env.imposed and (cut := int((episodes.lengths >= env.time_limit).sum())):
        notes.append(
            f"{cut} episodes had not ended after {env.time_limit:,} steps, and were cut there. "
            "Set env.time_limit to the length that you mean."
        )
    return notes
