"""Free energies from work, in kT. Minus the work is a log-weight, and -ΔF is its log Z.

Each estimate is a mean of terms, one for each row, so its error follows from their autocorrelation.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.metrics.chains import error_of_sum
from driftwork.metrics.evidence import weight_doubts
from driftwork.numerics import weights

_FEW, _ROUGH, _FITTED = 30, 2048, 20_000


@dataclass(frozen=True)
class Window:
    """`terms` are each row's share of the error of `delta_f_kt`, forwards and in reverse."""

    figures: dict[str, float]
    doubts: list[str]
    terms: list[Tensor] = field(repr=False)


def analyse(forward: Tensor, reverse: Tensor | None = None) -> Window:
    """Bennett's estimate or, with no reverse work, Jarzynski's."""
    figures, terms = _jarzynski(forward, "jarzynski_forward", 1)
    if reverse is None:
        doubts = _doubts_of([terms], [forward])
        if weight_doubts(-forward):
            doubts.append(
                "A few low work values dominate Jarzynski's average, so it is probably too high, "
                "and its error bar too small. Add the reverse work, or switch more slowly."
            )
        ours = {"delta_f_kt": figures["jarzynski_forward_kt"], "stderr_kt": error_of_sum(terms)}
        return Window(ours | figures, doubts, [terms])

    figures |= _jarzynski(reverse, "jarzynski_reverse", -1)[0]
    delta_f, first, second = _bennett(forward, reverse)
    both = [_terms(first, -1), _terms(second, 1)]
    stderr = math.hypot(*map(error_of_sum, both))
    doubts = _doubts_of(both, [forward, reverse])
    crossing = float(first.sum() + second.sum()) / 2
    overlap = crossing * (1 / len(first) + 1 / len(second))
    if crossing < _FEW / 2 or stderr > 0.5:
        doubts.append(
            f"The forward and the reverse work hardly overlap ({overlap:.2g}, or about "
            f"{crossing:.0f} rows). Add windows, or switch more slowly. If the reverse work was "
            "negated, give it as it was done."
        )
    else:
        slope, error = crooks_slope(forward, reverse, delta_f)
        error *= max(1.0, stderr / math.hypot(*(float(each.norm()) for each in both), 1e-300))
        figures |= {"crooks_slope": slope, "crooks_slope_stderr": error}
        if abs(slope - 1) > 4 * error + 0.03:
            doubts.append(
                f"The slope of the Crooks plot is {slope:.2f} ± {error:.2f}, not 1. Check the "
                "units, the temperature, the sign of the reverse work, and that each run began at "
                "equilibrium."
            )
    return Window(
        {"delta_f_kt": delta_f, "stderr_kt": stderr, "overlap": overlap} | figures, doubts, both
    )


def summed_error(windows: list[Window]) -> float:
    """One simulation often gives a window's reverse work and, row for row, the next one's forward.

    Their terms are added before the error is taken, which is also right if they are independent.
    """
    series: list[Tensor] = []
    for before, window in zip([None, *windows], windows, strict=False):
        first, *rest = window.terms
        if before and len(before.terms) == 2 and len(series[-1]) == len(first):
            first = first + series.pop()
        series += [first, *rest]
    return math.hypot(*map(error_of_sum, series))


def crooks_slope(forward: Tensor, reverse: Tensor, delta_f: float) -> tuple[float, float]:
    """Of log p(W) / p_reverse(-W) against W, by logistic regression, and its error."""
    first, second = (each[:: len(each) // _FITTED + 1] for each in (forward, reverse))
    w = torch.cat([first, -second]) - delta_f
    label = (torch.arange(len(w), device=w.device) < len(first)).double()
    # A cut on W alone leaves the odds at each W as they are.
    near = w.abs() < 30
    rows, label = functional.pad(w[near, None], (0, 1), value=1.0), label[near]
    fit = w.new_tensor([0.0, math.log(len(first) / len(second))])
    for _ in range(25):
        chance = (rows @ fit).sigmoid()
        spread = torch.linalg.inv(
            (rows.T * chance * (1 - chance)) @ rows + 1e-9 * torch.eye(2).to(w)
        )
        fit += (step := spread @ (rows.T @ (label - chance)))
        if step.abs().max() < 1e-5:
            break
    return float(fit[0]), float(spread[0, 0].sqrt())


def _jarzynski(work: Tensor, name: str, sign: int) -> tuple[dict[str, float], Tensor]:
    least = float(work.min())
    weight = (least - work).clamp_min_(-700).exp_()
    value, terms = least - math.log(float(weight.mean())), _terms(weight, -1)
    return {f"{name}_kt": sign * value, f"{name}_stderr_kt": error_of_sum(terms)}, terms


def _bennett(forward: Tensor, reverse: Tensor) -> tuple[float, Tensor, Tensor]:
    """ΔF, and each row's chance of having come from the other direction."""
    odds = math.log(len(forward) / len(reverse))
    # Newton's steps finish what bisection on a few rows began. If those mislead, it takes all.
    for most in (_ROUGH, len(forward) + len(reverse)):
        some = (each[:: len(each) // most + 1] for each in (-forward, reverse))
        delta_f = -float(weights.bridge(*some))
        for _ in range(6):
            first = (delta_f - odds - forward).clamp_min_(-700).sigmoid_()
            second = (odds - delta_f - reverse).clamp_min_(-700).sigmoid_()
            sums = float(first.sum()), float(second.sum())
            slope = 2 - float(first @ first) / sums[0] - float(second @ second) / sums[1]
            step = math.log(sums[1] / sums[0]) / max(slope, 1e-3)
            if abs(step) < 1e-4:
                return delta_f + step, first, second
            delta_f += step
    return delta_f, first, second


def _terms(weight: Tensor, sign: int) -> Tensor:
    return (weight * (sign / float(weight.sum()))).sub_(sign / len(weight))


def _doubts_of(terms: list[Tensor], works: list[Tensor]) -> list[str]:
    doubts = []
    for name, each, work in zip(["forward", "reverse"], terms, works, strict=False):
        if work.min() == work.max():
            doubts.append(f"All the {name} work values are the same, so they give no error bar.")
        elif (count := len(each) * float(each.norm() / (error_of_sum(each) or 1)) ** 2) < _FEW:
            doubts.append(f"The {name} work holds only about {count:.0f} independent values.")
    return doubts
