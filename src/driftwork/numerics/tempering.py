"""The geometric path q^(1-β) ρ^β from a reference q to the target ρ, and moves along it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.target import Target
from driftwork.numerics.mcmc import Kernel, State, metropolis
from driftwork.numerics.mixture import Mixture

_TUNING_POINTS, _TUNING_MOVES = 512, 10


def log_ratio(state: State) -> Tensor:
    """log ρ - log q at each point: the log-weight gained for each unit of β."""
    return state.extras[0]


@dataclass(frozen=True)
class Tempered:
    """One density on the path. Its states carry log ρ - log q and the gradient of that."""

    target: Target
    reference: Mixture
    beta: float = 0.0

    def __call__(self, x: Tensor) -> State:
        log_q, score_q = self.reference.with_score(x)
        log_p, score_p = self.target.with_score(x)
        ratio, ratio_score = (
            (log_p - log_q).nan_to_num(-torch.inf, neginf=-torch.inf),
            score_p - score_q,
        )
        state = State(x, log_q, score_q, (ratio, ratio_score))
        return _heat(state, self.beta) if self.beta else state

    def from_reference(self, n: int, generator: torch.Generator) -> State:
        return self(self.reference.sample(n, self.target.origin(), generator))

    def advance(self, state: State, beta: float) -> tuple["Tempered", State, Tensor]:
        """Go on to `beta` with no new evaluation: the density, the state and the log-weights."""
        change = beta - self.beta
        return replace(self, beta=beta), _heat(state, change), change * log_ratio(state).double()

    def jump(self, state: State, generator: torch.Generator) -> tuple[State, Tensor]:
        """An independence move that proposes from the reference, and so can change mode."""
        proposal = self.from_reference(len(state.x), generator)
        log_odds = self.beta * (log_ratio(proposal) - log_ratio(state))
        state, chance = metropolis(state, proposal, log_odds, generator)
        return state, chance.mean()

    def sweep(
        self, kernel: Kernel, state: State, generator: torch.Generator
    ) -> tuple[State, Tensor]:
        """A jump and then a gradient move; gives the acceptance of the latter."""
        return kernel.move(self, self.jump(state, generator)[0], generator)


def _heat(state: State, change: float) -> State:
    ratio, ratio_score = state.extras
    log_density = state.log_density.add(ratio, alpha=change)
    return State(state.x, log_density, state.score.add(ratio_score, alpha=change), state.extras)


def refine(
    target: Target,
    reference: Mixture,
    x: Tensor,
    moves: int,
    generator: torch.Generator,
    kernel: Kernel | None = None,
) -> Tensor:
    """Move `x` in place by `moves` sweeps: of `kernel`, or of HMC that is first tuned on copies."""
    density = Tempered(target, reference, 1.0)
    if kernel is None:
        kernel = Kernel.shaped_like(reference, "hmc", x)
        state = density(x[torch.arange(_TUNING_POINTS, device=x.device) % len(x)])
        for _ in range(_TUNING_MOVES):
            state, acceptance = density.sweep(kernel, state, generator)
            kernel = kernel.tuned(acceptance)
    for part in x.split(8192):
        state = density(part)
        for _ in range(moves):
            state, _ = density.sweep(kernel, state, generator)
        part.copy_(state.x)
    return x
