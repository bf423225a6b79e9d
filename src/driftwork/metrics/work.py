"""Free energies from work, in kT. Minus the work is a log-weight, and -ΔF is its log Z.

Each estimate is a mean of terms, one for each row, so its error follows from their autocorrelation.
It is in NumPy, because importing torch takes longer than a million rows do. The samplers' weight
algebra is brought in only for the hard cases.
"""

import math
from dataclasses import dataclass, field

import numpy as np

Array = np.ndarray
_FEW, _FITTED, _BLOCKS = 30, 20_000, 8192


@dataclass(frozen=True)
class Window:
    """`terms` are each row's share of the error of `delta_f_kt`, forwards and in reverse."""

    metrics: dict[str, float]
    warnings: list[str]
    terms: list[Array] = field(repr=False)


def analyse(forward: Array, reverse: Array | None = None) -> Window:
    """Bennett's estimate or, with no reverse work, Jarzynski's."""
    metrics, terms = _jarzynski(forward, "jarzynski_forward", 1)
    if reverse is None:
        warnings = _warnings_of(terms, forward, "forward")
        if _dominated(forward):
            warnings.append(
                "A few low work values dominate Jarzynski's average, so it is probably too high, "
                "and its error bar too small. Add the reverse work, or switch more slowly."
            )
        ours = {"delta_f_kt": metrics["jarzynski_forward_kt"], "stderr_kt": error_of_sum(terms)}
        return Window(ours | metrics, warnings, [terms])

    metrics |= _jarzynski(reverse, "jarzynski_reverse", -1)[0]
    delta_f, first, second = _bennett(forward, reverse)
    both = [_terms(first, -1), _terms(second, 1)]
    stderr = math.hypot(*map(error_of_sum, both))
    warnings = []
    for name, terms, own, other in zip(
        ("forward", "reverse"), both, (forward, reverse), (reverse, forward), strict=True
    ):
        # Removing a hard core takes no work, ever, and inserting it gives all of the error.
        if own.min() < own.max() or np.isfinite(other).all():
            warnings += _warnings_of(terms, own, name)
    crossing = float(first.sum() + second.sum()) / 2
    overlap = crossing * (1 / len(first) + 1 / len(second))
    if crossing < _FEW / 2 or (stderr > 0.5 and not warnings):
        warnings.append(
            f"The forward and the reverse work hardly overlap ({overlap:.2g}, or about "
            f"{crossing:.0f} rows). Add windows, or switch more slowly. If the reverse work was "
            "negated, give it as it was done."
        )
    else:
        slope, error = crooks_slope(forward, reverse, delta_f)
        error *= max(1.0, stderr / math.hypot(*map(np.linalg.norm, both), 1e-300))
        metrics |= {"crooks_slope": slope, "crooks_slope_stderr": error}
        if abs(slope - 1) > 4 * error + 0.03:
            warnings.append(
                f"The slope of the Crooks plot is {slope:.2f} ± {error:.2f}, not 1. Check the "
                "units, the temperature, the sign of the reverse work, and that each run began at "
                "equilibrium."
            )
    ours = {"delta_f_kt": delta_f, "stderr_kt": stderr, "overlap": overlap}
    return Window(ours | metrics, warnings, both)


def summed_error(windows: list[Window]) -> float:
    """One simulation often gives a window's reverse work and, row for row, the next one's forward.

    Their terms are added before the error is taken, which is also right if they are independent.
    """
    series: list[Array] = []
    for before, window in zip([None, *windows], windows, strict=False):
        first, *rest = window.terms
        if before and len(before.terms) == 2 and len(series[-1]) == len(first):
            first = first + series.pop()
        series += [first, *rest]
    return math.hypot(*map(error_of_sum, series))


def error_of_sum(terms: Array) -> float:
    """Of a series, by Geyer's rule on its blocks; never below that of independent ones."""
    size = len(terms) // _BLOCKS + 1
    blocks = terms[: len(terms) // size * size].reshape(-1, size).sum(1)
    power = abs(np.fft.rfft(blocks - blocks.mean(), 2 * len(blocks))) ** 2
    covariance = np.fft.irfft(power)[: len(blocks) // 2 * 2] / (len(blocks) - 1)
    pairs = np.minimum.accumulate(covariance.reshape(-1, 2).sum(1).clip(0))
    return float(max(2 * pairs.sum() - covariance[0], covariance[0]) * len(terms) / size) ** 0.5


def crooks_slope(forward: Array, reverse: Array, delta_f: float) -> tuple[float, float]:
    """Of log p(W) / p_reverse(-W) against W, by logistic regression, and its error."""
    first, second = (each[:: len(each) // _FITTED + 1] for each in (forward, reverse))
    w = np.concatenate([first, -second]) - delta_f
    # A cut on W alone leaves the odds at each W as they are.
    near = np.flatnonzero(abs(w) < 30)
    rows, label = np.stack([w[near], np.ones(len(near))]), near < len(first)
    fit = np.array([0.0, math.log(len(first) / len(second))])
    for _ in range(25):
        chance = _sigmoid(fit @ rows)
        spread = np.linalg.inv((rows * (chance * (1 - chance))) @ rows.T + 1e-9 * np.eye(2))
        fit += (step := spread @ (rows @ (label - chance)))
        if abs(step).max() < 1e-4:
            break
    return float(fit[0]), float(abs(spread[0, 0]) ** 0.5)


def _jarzynski(work: Array, name: str, sign: int) -> tuple[dict[str, float], Array]:
    least = float(work.min())
    weight = np.exp((least - work).clip(-700))
    value, terms = least - math.log(weight.mean()), _terms(weight, -1)
    return {f"{name}_kt": sign * value, f"{name}_stderr_kt": error_of_sum(terms)}, terms


def _bennett(forward: Array, reverse: Array) -> tuple[float, Array, Array]:
    """ΔF, and each row's chance of having come from the other direction."""
    odds = math.log(len(forward) / len(reverse))
    low, high = (float(np.median(each[:: len(each) // 999 + 1])) for each in (reverse, forward))
    delta_f = (high - low) / 2 if math.isfinite(high - low) else float(forward.min())
    for attempt in range(16):
        first, second = _sigmoid(delta_f - odds - forward), _sigmoid(odds - delta_f - reverse)
        sums = float(first.sum()), float(second.sum())
        slope = 2 - float(first @ first) / sums[0] - float(second @ second) / sums[1]
        step = math.log(sums[1] / sums[0]) / max(slope, 1e-3)
        if abs(step) < 1e-4 or attempt == 15:
            break
        # Where Newton's steps do not settle, bisection does.
        delta_f = _bisected(forward, reverse) if attempt in (10, 14) else delta_f + step
    return delta_f + step * (abs(step) < 1e-4), first, second


def _bisected(forward: Array, reverse: Array) -> float:
    import torch

    from driftwork.numerics.weights import bridge

    return -float(bridge(torch.tensor(-forward), torch.tensor(reverse)))


def _dominated(work: Array) -> bool:
    import torch

    from driftwork.metrics.evidence import weight_warnings

    return bool(weight_warnings(torch.tensor(-work)))


def _sigmoid(x: Array) -> Array:
    """In place."""
    np.exp(np.minimum(np.negative(x, out=x), 700, out=x), out=x)
    return np.reciprocal(np.add(x, 1, out=x), out=x)


def _terms(weight: Array, sign: int) -> Array:
    return weight * (sign / weight.sum()) - sign / len(weight)


def _warnings_of(terms: Array, work: Array, name: str) -> list[str]:
    if work.min() == work.max():
        return [f"All the {name} work values are the same, so they give no error bar."]
    count = len(terms) * float(np.linalg.norm(terms) / (error_of_sum(terms) or 1)) ** 2
    return [f"The {name} work holds only about {count:.0f} independent values."] * (count < _FEW)
