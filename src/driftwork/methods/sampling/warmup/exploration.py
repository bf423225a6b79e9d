"""Find where an unknown target lies, how wide it is and which modes it has.

Samplers start here by default. Two searches make up for each other's blind spots: climbing finds
narrow and distant modes, and tempering finds mass that lies far from any peak.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import SILENT, Monitor
from driftwork.core.random import normal, stream
from driftwork.core.results import Evidence
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.methods.sampling.warmup.fitting import extended, fit_one, improve, span
from driftwork.methods.sampling.warmup.grid_search import NODES, add_spikes, grid_maxima
from driftwork.methods.sampling.warmup.modes import NEGLIGIBLE, Mode, find_modes
from driftwork.methods.sampling.warmup.screening import screen_for_modes
from driftwork.metrics.evidence import evidence_metrics
from driftwork.numerics import weights
from driftwork.numerics.annealing import Plan, Population, anneal
from driftwork.numerics.mcmc import Kernel
from driftwork.numerics.mixture import Bernoulli, Mixture, floored
from driftwork.numerics.scan import scan_points
from driftwork.numerics.tempering import Tempered, log_ratio

_PILOT = Plan(particles=512, islands=2, keep=0.5, max_moves=3, memory=0.4, reshape=True)
_ROUND = Plan(
    particles=4096, islands=32, keep=0.7, max_moves=5, memory=0.25, max_stages=200, rest=3
)
_MAX_ROUNDS, _FEW_MODES = 8, 2


@dataclass(frozen=True)
class WarmupResult:
    """A reference density fitted to the target, equally weighted draws, and a first log Z.

    Attributes:
        close: Plain importance sampling from the reference is already nearly ideal.
    """

    reference: Mixture
    x: Tensor
    evidence: Evidence
    close: bool
    warnings: list[str]

    def metrics(self, prefix: str = "survey_") -> dict[str, float]:
        return evidence_metrics(self.evidence, prefix) if self.evidence.stderr < math.inf else {}


def warm_up(
    target: Target,
    generator: torch.Generator,
    monitor: Monitor = SILENT,
    persistence: int = 0,
    earlier: WarmupResult | None = None,
) -> WarmupResult:
    """Fit a reference mixture to the target. Any sampler takes the result as `warm_start`.

    Args:
        persistence: How many more times to screen for a mode, while it has found few.
        earlier: A warm-up of the same target, whose grid search is then not repeated.
    """

    def run(reference: Mixture, plan: Plan, phase: str) -> Population:
        return anneal(
            target, reference, plan, generator, lambda _, stage: monitor.show(phase, stage["beta"])
        )

    if target.colours is not None:
        # Spins have no place or scale to be found.
        last = run(bernoulli := Bernoulli.like(target), _ROUND, "annealing")
        x = weights.equalise(last.x, last.log_weight, len(last.x), generator)
        return WarmupResult(bernoulli, x, last.evidence, _is_close(last), [])

    monitor.show("locating the target", 0.0)
    starts = scan_points(target.origin(), generator)
    starts = starts[target(starts).isfinite()]
    if not len(starts):
        raise RunError("The target has zero density at every point tried.")
    identity = torch.eye(target.dim).to(starts)
    peaks, log_probs = climb(target, starts[: max(192, 8192 // target.dim)], identity)
    pilot = run(_wide(target, starts, peaks, log_probs, generator), _PILOT, "exploring")

    overall = fit_one(pilot.x)
    monitor.show("finding modes", 0.0)
    modes, listed = find_modes(
        target, torch.cat([peaks, pilot.x[::4]]), overall.scale[0], generator
    )
    if listed and target.dim in NODES:
        starts = earlier.reference.mean if earlier else grid_maxima(target, overall)
        listed = add_spikes(target, modes, starts, overall, pilot.x)
    late = 0.0
    if listed and modes:
        listed, late = screen_for_modes(target, modes, overall.scale[0], generator)
    for attempt in range(persistence):
        if listed and 0 < len(modes) <= _FEW_MODES:
            again = stream(generator.initial_seed(), "screen", attempt, device=target.device)
            listed, late = screen_for_modes(target, modes, overall.scale[0], again)
    # With too many modes to list, a mixture would favour those that it happens to hold. One
    # Gaussian over them all does not: tempering from it crosses the barriers while they are low.
    crowd = None if listed else torch.stack([mode.mean for mode in modes])
    reference = (_combine(modes, pilot) or overall) if crowd is None else span(pilot.x, crowd)

    rounds: list[Population] = []
    grew, lost = False, pilot.x[:0]
    while (grew or not _settled(rounds)) and len(rounds) < _MAX_ROUNDS:
        components = len(reference.mean)
        last = run(reference, _ROUND, f"fitting the reference, round {len(rounds) + 1}")
        rounds.append(last)
        lost = _out_of_reach(target, reference, last.x, pilot.x)
        if crowd is not None:
            reference = span(last.x, crowd)
        else:
            reference = _refitted(target, reference, last, generator)
            if len(lost):
                reference = extended(reference, lost, min(len(lost) / len(pilot.x), 0.5))
        grew = len(reference.mean) > components
    x = weights.equalise(last.x, last.log_weight, len(last.x), generator)
    return WarmupResult(
        reference, x, last.evidence, _is_close(last), _warnings(pilot, rounds, len(lost), late)
    )


def _out_of_reach(target: Target, reference: Mixture, x: Tensor, explored: Tensor) -> Tensor:
    """The explored points where ρ/q is far above anything that the particles `x` have seen."""
    now, before = (target(each) - reference.log_density(each.double()) for each in (x, explored))
    lost = explored[before > now.quantile(0.999) + 3]
    return lost if len(lost) >= 0.02 * len(explored) else lost[:0]


def _wide(
    target: Target, starts: Tensor, peaks: Tensor, log_probs: Tensor, generator: torch.Generator
) -> Mixture:
    """A reference that spans the origin and the peaks, narrowed only if it misses the support."""
    high = peaks[log_probs >= log_probs.median()]
    # A peak that few starts reach counts too, unless it is too low to hold any mass.
    plausible = peaks[log_probs >= log_probs.max() - 10 - 2 * target.dim]
    std = high.abs().quantile(0.9, dim=0).maximum(plausible.abs().amax(0)).clamp_min(3)
    tried = []
    # The median of the starts may itself be ruled out, as where particles would overlap.
    for centre in (starts.double().median(0).values, starts[0].double()):
        for halvings in range(40):
            mean, width = centre * bool(halvings), std / 2**halvings
            trial = mean + width * normal((256, target.dim), std, generator)
            tried.append((float(target(trial).isfinite().float().mean()), mean, width))
            if tried[-1][0] > 0.15:
                return Mixture.diagonal(mean, width)
        if max(share for share, _, _ in tried) > 0.02:
            break
    return Mixture.diagonal(*max(tried, key=lambda each: each[0])[1:])


def _combine(modes: list[Mode], pilot: Population) -> Mixture | None:
    """The modes that hold mass, and one more component for particles that none of them explains."""
    most = max([pilot.evidence.log_z, *(mode.log_mass for mode in modes)])
    modes = [mode for mode in modes if mode.log_mass > most + NEGLIGIBLE]
    if not modes:
        return None
    log_mass = pilot.log_weight.new_tensor([mode.log_mass for mode in modes])
    mean = torch.stack([mode.mean for mode in modes])
    scale = torch.stack([mode.scale for mode in modes])
    d = mean.shape[1]
    peaked = Mixture(floored(log_mass), mean, scale)
    r2 = peaked.squared_distance(pilot.x.double()).amin(0)
    strays = pilot.x[r2 > 2 * (d + 3 * math.sqrt(2 * d))]
    if len(strays) < 40:
        return peaked
    rest = pilot.evidence.log_z + math.log(len(strays) / len(pilot.x))
    return extended(
        peaked, strays, float((rest - log_mass.logsumexp(0)).sigmoid().clamp(0.01, 0.99))
    )


def _refitted(
    target: Target, reference: Mixture, population: Population, generator: torch.Generator
) -> Mixture:
    """The reference fitted again, to particles pushed towards the places where it is too thin.

    Going on past β = 1 favours large ρ/q, which carries the fit out into necks and tails that
    the particles have barely reached. Islands count equally, so a lucky one does not decide.
    """
    density = Tempered(target, reference, 1.0)
    state = density(population.x)
    mismatch = max(float(log_ratio(state).mean()) - population.evidence.log_z, 0.0)
    close = _is_close(population)
    if not close:
        capped = log_ratio(state).clamp_max(log_ratio(state).quantile(0.99)).double()
        beyond = weights.next_increment(capped, 1.0, 0.7)
        density, state, _ = density.advance(state, 1 + beyond)
        state = state.take(weights.resample(beyond * capped, len(capped), generator))
        kernel = Kernel.shaped_like(reference, "hmc", state.x, population.step_sizes[-1])
        for _ in range(8):
            state, _ = density.sweep(kernel, state, generator)
    log_prob = log_ratio(state) + reference.log_density(state.x)
    weight = weights.normalise(torch.zeros_like(log_prob))
    return improve(
        reference, state.x, weight, log_prob, math.inf if close else 0.03 + 0.2 * mismatch
    )


def _is_close(population: Population) -> bool:
    return len(population.stages) == 1 and population.stages[0]["ess"] > 0.85


def _settled(rounds: list[Population]) -> bool:
    """Whether refitting has stopped changing the answer."""
    if not rounds:
        return False
    last = rounds[-1]
    if _is_close(last):
        return True
    if len(rounds) == 1:
        return False
    before = rounds[-2]
    shorter = len(last.stages) < 0.7 * len(before.stages) and len(last.stages) > 2
    allowed = 3 * math.hypot(last.evidence.stderr, before.evidence.stderr) + 0.02
    return (
        not shorter
        and last.drift < 3
        and abs(last.evidence.log_z - before.evidence.log_z) < min(allowed, 0.5)
    )


def _warnings(pilot: Population, rounds: list[Population], lost: int, late: float) -> list[str]:
    warnings = []
    if late:
        warnings.append(
            f"New modes, with {late:.0%} of the mass, were still turning up when the search "
            "ended: there are probably more, and log Z is probably low."
        )
    if lost:
        warnings.append(
            f"{lost / len(pilot.x):.0%} of the particles of the first exploration lie where later "
            "ones never went: a mode may have been lost."
        )
    if not _settled(rounds):
        seen = ", ".join(f"{each.evidence.log_z:.2f}" for each in rounds)
        warnings.append(
            f"The warm-up of the target did not settle (log Z by round: {seen}). "
            "The density may be too hard for it, or improper, as an angle with no bounds is."
        )
    # An unbiased estimate of Z exceeds 20 Z less than one time in 20.
    best = max(each.evidence.log_z for each in [pilot, *rounds])
    if best > rounds[-1].evidence.log_z + math.log(20):
        warnings.append(
            f"Exploration saw more mass (log Z about {best:.1f}) than the warm-up kept "
            f"({rounds[-1].evidence.log_z:.1f}): a mode may have been lost."
        )
    return warnings
