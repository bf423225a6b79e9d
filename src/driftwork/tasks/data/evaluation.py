"""Judging a model of data on rows that neither trained nor stopped it."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from driftwork.core.dataset import Context
from driftwork.core.errors import RunError
from driftwork.core.random import stream
from driftwork.methods.generative.base import Generative, Scoring
from driftwork.metrics.distances import mmd, rank_gap, sliced_wasserstein
from driftwork.metrics.memorisation import memorised, nearness
from driftwork.problems.data.prepared import Prepared
from driftwork.tasks.data import outputs
from driftwork.tasks.data.baselines import fit_baseline
from driftwork.tasks.data.drawing import shaped
from driftwork.tasks.data.groups import group_warnings
from driftwork.tasks.data.scoring import density_notes, in_user_units
from driftwork.tasks.task import Figures, Findings

_COMPARED, _ROUNDS, _SEARCHED = 1000, 8, 200_000
_FEW_ROWS, _MOST_LOST, _MOST_MMD, _MOST_KS = 30, 0.3, 0.08, 0.04


def evaluate(method: Generative, data: Prepared, n: int, seed: int) -> Findings:
    codec, generator = data.codec, stream(seed, "evaluation", device=method.like.device)
    n = min(n, 2 * method.chunk if method.chunk > 256 else max(4 * method.chunk, 256))
    drawn = codec.decode(method.draw(n, generator))
    if not np.isfinite(drawn).all():
        raise RunError("Some of the model's draws are not finite: it has diverged.")
    test = data.values(data.test[: max(4 * method.chunk, 256)])
    points, record = codec.features(drawn), method.selection.record
    train = codec.features(data.values(data.train[: max(n, 500)]))
    held_out = np.concatenate([test, data.values(data.validation[: len(test)])])
    unseen = codec.features(held_out)

    found = Findings({"best_step": record.best_step})
    if method.exact is not None:
        _likelihoods(found, method, data, test, generator)
    _distances(found, points, unseen[: len(test)], train, stream(seed, "slices"))
    if codec.numbers:
        # A draw that shares a training row's very conditions lies near it, without being a copy.
        own = codec.encode(held_out, method.like).context
        fresh = Context(own.labels[:, : codec.given], own.numbers)
        points = codec.features(codec.decode(method.draw(min(n, _COMPARED), generator, fresh)))
    _copies(found, points[:_COMPARED], unseen[:_COMPARED], data)
    _sizes(found, method, data)
    if codec.tokens:
        shown = outputs.lines(codec, shaped(codec, drawn[:20]).x.numpy())
        found.tables["Draws"] = [["sequence"], *([line] for line in shown)]
    elif codec.channels is None:
        real = data.values(data.train[:5000])
        _marginals(found, data, drawn, real)
        found.warnings.extend(group_warnings(codec, drawn, real))
        found.tables["Columns"] = _columns(data, drawn, real)

    def pictures() -> Figures:
        from driftwork.tasks.data.plots import data_figures

        return data_figures(method, codec, drawn, test, generator)

    return replace(found, pictures=pictures)


def _likelihoods(
    found: Findings,
    method: Generative,
    data: Prepared,
    test: np.ndarray,
    generator: torch.Generator,
) -> None:
    codec, baseline = data.codec, fit_baseline(method.data, generator)
    rows, state = codec.encode(test, method.like), generator.get_state()
    plain = in_user_units(baseline, codec, rows, generator)
    generator.set_state(state)
    ours = in_user_units(lambda batch: method.log_density(batch, generator), codec, rows, generator)
    name = "independent" if codec.tokens else "gaussian"
    for key, values in [("test_log_prob", ours), ("log_prob_gain", ours - plain)]:
        stderr = float(values.std()) / math.sqrt(len(values)) if len(values) > 1 else math.nan
        found.metrics.update({key: float(values.mean()), f"{key}_stderr": stderr})
    found.metrics[f"{name}_log_prob"] = float(plain.mean())
    if float(ours.median() - ours.min()) > max(len(ours), 10 * method.data.dim):
        where = data.records.where(data.test[[int(ours.argmin())]])
        found.notes.append(
            f"One test row ({where}) has a log-density of {ours.min():.3g}, which pulls the mean "
            f"down; the median is {ours.median():.4g}. Check that row for a mistake."
        )
    found.notes.extend(density_notes(method, codec, Scoring()))
    gain = found.metrics["log_prob_gain"]
    # One wild row makes the error as large as the mean, and must not excuse itself by that.
    if not math.isfinite(gain) or gain < -0.05 - min(1 + method.data.dim / 20, 3 * stderr):
        found.warnings.append(
            f"On held-out rows the log-density is {-gain:.3g} nats below that of "
            f"{'independent tokens' if codec.tokens else 'a fitted Gaussian'}."
        )


def _distances(
    found: Findings, drawn: Tensor, test: Tensor, train: Tensor, generator: torch.Generator
) -> None:
    """From test rows to as many draws and, as the floor, to as many training rows."""
    size = min(len(drawn), len(test), len(train), _COMPARED)
    bandwidth = float(torch.pdist(train[:500]).square().mean().sqrt().clamp_min(1e-6)) / 2
    tests, state = test[: len(test) // size * size].split(size), generator.get_state()
    for suffix, points in [("", drawn), ("_floor", train)]:
        generator.set_state(state)
        parts = points[: min(len(points) // size, len(drawn) // size, _ROUNDS) * size].split(size)
        pairs = [(part, tests[i % len(tests)]) for i, part in enumerate(parts)]
        sliced = [sliced_wasserstein(x, y, generator) for x, y in pairs]
        found.metrics[f"sliced_w2{suffix}"] = float(np.mean(sliced))
        found.metrics[f"mmd{suffix}"] = float(np.mean([mmd(x, y, bandwidth) for x, y in pairs]))
    ours, floor = found.metrics["mmd"], found.metrics["mmd_floor"]
    if ours > math.hypot(2 * floor, _MOST_MMD):
        found.warnings.append(
            f"The draws are plainly unlike the held-out rows: their MMD is {ours:.3f}, where that "
            f"of training rows is {floor:.3f}."
        )


def _marginals(found: Findings, data: Prepared, drawn: np.ndarray, real: np.ndarray) -> None:
    """Ranks show a fault that is too narrow for a distance to see."""
    gaps = {
        each.column: rank_gap(drawn[:, each.column], real[:, each.column])
        for each in data.codec.numeric
    }
    worst = max(gaps, key=lambda column: gaps[column])
    found.metrics["ks"] = gaps[worst]
    if gaps[worst] > _MOST_KS + 2 * math.sqrt(1 / len(drawn) + 1 / len(real)):
        found.warnings.append(
            f"The draws of column {data.codec.names[worst]!r} are unlike the data's: their "
            f"distribution functions differ by up to {gaps[worst]:.2f}."
        )


def _copies(found: Findings, drawn: Tensor, unseen: Tensor, data: Prepared) -> None:
    rows = data.distinct[:_SEARCHED]
    pieces = np.array_split(rows, 1 + len(rows) * drawn.shape[1] // 2**22)
    train = (data.codec.features(data.values(piece)) for piece in pieces)
    ours, fresh = nearness([drawn, unseen], train)
    found.metrics.update(
        nearest_distance=ours.distance, nearest_distance_floor=fresh.distance,
        copies=ours.copies, copies_floor=fresh.copies, memorised=memorised(ours, fresh),
    )  # fmt: skip
    if fresh.copies > 0.8:
        found.notes.append(
            "Most held-out rows also occur in training, or nearly so. The held-out figures and the "
            "check for memorisation cannot tell learning from copying."
        )
    if found.metrics["memorised"]:
        found.warnings.append(
            f"The model has memorised its data: {ours.copies:.0%} of its draws are near copies of "
            f"a training row, against {fresh.copies:.0%} of the held-out rows."
        )


def _sizes(found: Findings, method: Generative, data: Prepared) -> None:
    if method.found.start and method.exact:
        found.metrics["components"] = method.start.mixtures.best.size
        if method.trained is None:
            found.notes.append(
                "The network did not improve on its starting point for held-out rows, so it is "
                "not used: the model is the Gaussian mixture that was fitted first."
            )
    if method.selection.patience and not method.converged:
        found.notes.append("Training ended at its step limit, and may gain from `resume steps=N`.")
    if len(data.train) < _FEW_ROWS:
        found.warnings.append(
            f"There are only {len(data.train)} rows to train on and {len(data.test)} to test on: "
            "too few to learn from, or to check."
        )
    if data.lost > _MOST_LOST:
        found.warnings.append(
            f"{data.lost:.0%} of the rows have a missing value, and the others may not be typical. "
            "Fill them in, or leave out gappy columns with data.ignore=[NAME]."
        )


def _columns(data: Prepared, drawn: np.ndarray, real: np.ndarray) -> list[list[str]]:
    shown = data.codec.numeric[:100]
    return [["", "mean of the data", "of the draws", "std of the data", "of the draws"]] + [
        [data.codec.names[each.column]]
        + [f"{f(x[:, each.column]):.{places}f}" for f in (np.mean, np.std) for x in (real, drawn)]
        for each in shown
        for places in [min(max(2 - math.floor(math.log10(real[:, each.column].std() or 1)), 0), 15)]
    ]
