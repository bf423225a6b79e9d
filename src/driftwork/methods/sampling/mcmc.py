"""Many Markov chains side by side: HMC, MALA or unadjusted Langevin."""

from collections.abc import Iterator
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.method import Monitor
from driftwork.core.options import Count, Natural
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import WarmStart
from driftwork.metrics.chains import bulk_ess, r_hat, tail_ess
from driftwork.numerics.mcmc import Kernel, KernelName, State, metropolis, states_of
from driftwork.numerics.mixture import Mixture

_MAX_R_HAT = 1.01
_MIN_EFFECTIVE = 400
_MAX_KEPT, _AT_ONCE = 500, 4096
_MAX_BIAS = 0.05


class MCMC(ParticleSolver):
    """Many Markov chains, judged by rank-normalised R-hat and ESS (Vehtari et al., 2021).

    Args:
        steps, warmup: The moves of each of the `chains`, and those before that tune the step size.
        kernel: "langevin" has no Metropolis step, and so is slightly biased.
        jumps: Before each move, propose a draw of the reference. Not for Langevin or for spins.
        warm_start: What to use in place of `warm_up`; see `warmed_up`.
    """

    def __init__(
        self,
        target: Target,
        *,
        steps: Count = 500,
        chains: Annotated[int, Ge(2)] = 128,
        warmup: Natural = 100,
        kernel: KernelName = "hmc",
        jumps: bool = True,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__(target, chains * min(steps, _MAX_KEPT) // 8, "model.chains", warm_start)
        self.steps, self.chains, self.warmup, self.kind = steps, chains, warmup, kernel
        self.jumps = jumps and kernel != "langevin" and target.colours is None

    def groups(self, rows: Tensor) -> Tensor:
        return rows % self.chains

    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        evaluate = states_of(self.target)
        # Each mode gets a chain, however light, so that R-hat notices if they cannot cross.
        peaks = found.x[found.reference.log_shares(found.x).argmax(-1)][: self.chains // 2 + 1]
        rest = found.x[torch.arange(self.chains - len(peaks)) % len(found.x)]
        state = evaluate(torch.cat([peaks, rest]))
        kernel = Kernel.shaped_like(found.reference, self.kind, state.x)
        for step in range(self.warmup):
            state, acceptance = kernel.move(evaluate, state, generator)
            kernel = kernel.tuned(acceptance, rate=(1 + step) ** -0.6)
            monitor.show("warming up", step / self.warmup)

        thinning, every = -(-self.steps // _MAX_KEPT), -(-self.steps // 100)
        kept, accepted = [], state.x.new_zeros(())
        proposals = self._proposals(found.reference, generator)
        for step in range(1, self.steps + 1):
            if self.jumps:
                proposal, gain = next(proposals)
                loss = state.log_density - found.reference.log_density(state.x)
                state = metropolis(state, proposal, gain - loss, generator)[0]
            state, acceptance = kernel.move(evaluate, state, generator)
            accepted += acceptance.nanmean()
            if step % thinning == 0:
                kept.append(state.x)
            if step % every == 0:
                row = {
                    "log_density": float(state.log_density.mean()),
                    "acceptance": float(accepted) / step,
                }
                monitor.record(step, row)
                monitor.show("sampling", step / self.steps, row)

        draws = torch.stack(kept)
        metrics, warnings = self._diagnose(draws)
        metrics["acceptance"] = float(accepted) / self.steps
        assessment = Assessment(Draws(draws.flatten(0, 1)), metrics, warnings)
        return Solution(assessment, found.reference, self.kind, kernel.step_size, self.steps)

    def _proposals(
        self, reference: Mixture, generator: torch.Generator
    ) -> Iterator[tuple[State, Tensor]]:
        """Draws of the reference, with log ρ - log q. Many steps' are evaluated in one call."""
        n = self.chains * max(1, min(self.steps, _AT_ONCE // self.chains))
        while True:
            x = reference.sample(n, self.target.origin(), generator)
            value, score = self.target.with_score(x)
            parts = (x, value, score, value - reference.log_density(x))
            for *state, gain in zip(*(each.split(self.chains) for each in parts), strict=True):
                yield State(state[0], state[1], state[2]), gain

    def _diagnose(self, draws: Tensor) -> tuple[dict[str, float], list[str]]:
        if len(draws) < 8:
            return {}, [f"steps={self.steps} is too few to judge the chains."]
        if self.target.colours is not None:
            # Single spins flip often enough even while their sum is stuck.
            log_probs = self.target(draws.flatten(0, 1)).view(*draws.shape[:2])
            draws = torch.stack([draws.mean(-1), log_probs], -1)
        # A few coordinates at a time, which bounds the memory.
        blocks = draws.split(16, -1)
        worst = float(torch.cat([r_hat(block) for block in blocks]).max())
        bulk, tail = (float(torch.cat([f(b) for b in blocks]).min()) for f in (bulk_ess, tail_ess))
        made = self.steps * self.chains
        metrics = {"r_hat": worst, "ess": bulk / made, "ess_bulk": bulk, "ess_tail": tail}
        warnings = []
        if not worst <= _MAX_R_HAT:
            warnings.append(
                f"The chains disagree (R-hat = {worst:.3f}, above {_MAX_R_HAT}). Raise steps; "
                "if the target has separate modes, use model=smc."
            )
        if not min(bulk, tail) >= _MIN_EFFECTIVE:
            warnings.append(
                f"The chains hold only {min(bulk, tail):.0f} effective draws. Raise steps."
            )
        if self.kind == "langevin" and self.target.colours is None:
            # Integration by parts gives E[(x - μ) · score] = -d, which exact draws satisfy.
            x = draws.flatten(0, 1)
            virial = ((x - x.mean(0)) * self.target.with_score(x)[1]).double().mean()
            metrics["step_bias"] = bias = -float(virial) - 1
            if not abs(bias) <= _MAX_BIAS:
                warnings.append(
                    f"Unadjusted Langevin steps distort the variance by about {bias:.0%}. "
                    "Use model.kernel=mala."
                )
        return metrics, warnings
