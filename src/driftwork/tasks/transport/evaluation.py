"""Judging a transport: whether it has converged, and whether its ends land on the two sets."""

from warnings import catch_warnings

import torch
from torch import Tensor

from driftwork.core.random import stream
from driftwork.core.snapshots import Mover, Snapshots
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.metrics.estimates import mean_metrics
from driftwork.numerics.transport.divergence import sinkhorn_divergence
from driftwork.numerics.weights import equalise
from driftwork.tasks.task import Figures, Findings

_COMPARED, _LEAST, _SHOWN = 2000, 20, 1000
# Where a set has clusters, W2 between two samples of it swings fivefold with their chance shares.
# So each distance is a root mean square over several splits, which share out the directions.
_SPLITS, _SLICES = 16, 8


def evaluate(mover: Mover, scale: Tensor, names: list[str], n: int, seed: int) -> Findings:
    sets, (metrics, warnings) = mover.snapshots, mover.assess()
    generator = stream(seed, "evaluation", device=sets.x.device)
    if "cost" not in metrics:
        x = equalise(sets.x, sets.a.log(), max(min(n, 2**24 // len(names)), 100), generator)
        each = (mover.move(x, 1.0, False, generator) - x).double().square().sum(-1) / 2
        metrics |= mean_metrics("cost", each)
    notes: list[str] = []
    for backward, way in enumerate([sets, sets.reversed()]):
        found = _landing(mover, way, bool(backward), generator)
        metrics |= {"backward_" * backward + key: value for key, value in found.items()}
        if not (found or mover.plans or backward):
            warnings.append(
                "There are too few points to check this fit. Use model=exact_transport."
            )
        if found and found["sliced_w2"] > 1.5 * found["sliced_w2_floor"] + 0.1:
            side = "source" if backward else "data"
            miss = (
                f"Moved points miss the {side}: their sliced W2 from it is "
                f"{found['sliced_w2']:.2f} standard deviations, where its own halves differ by "
                f"{found['sliced_w2_floor']:.2f}."
            )
            if mover.plans:
                # A plan is right on its marginals even where the map made from its means is not.
                notes.append(
                    f"{miss} The map takes the mean of the places to which the plan sends a "
                    "point; model=bridge keeps their spread."
                )
            else:
                warnings.append(miss)

    def pictures() -> Figures:
        from driftwork.tasks.transport.plots import transport_figures

        x = equalise(sets.x, sets.a.log(), _SHOWN, generator)
        y = equalise(sets.y, sets.b.log(), _SHOWN, generator)
        end = mover.move(x, 1.0, False, generator) if mover.plans else None

        def frame(t: float) -> Tensor:
            if end is not None or not t:
                return x if end is None else x.lerp(end, t)
            # The same noise at each time, so that a point keeps its end.
            return mover.move(x, t, False, stream(seed, "plot", device=x.device))

        frames = {t: frame(t).cpu() * scale for t in (0.0, 0.25, 0.5, 0.75, 1.0)}
        return transport_figures(frames, y.cpu() * scale, names)

    return Findings(metrics, warnings, pictures=pictures, notes=notes)


def _landing(
    mover: Mover, sets: Snapshots, backward: bool, generator: torch.Generator
) -> dict[str, float]:
    """Distances from the far set, each column in its spread there, beside those within that set."""
    size = min(round(1 / float(sets.a @ sets.a)), round(1 / float(sets.b @ sets.b)) // 2, _COMPARED)
    if size < _LEAST:
        return {}
    x = equalise(sets.x, sets.a.log(), size, generator)
    y = equalise(sets.y, sets.b.log(), 2 * size, generator)
    spread = y.std(0).maximum(0.01 * x.std(0))
    spread = spread.where(spread > 1e-9 * y.abs().amax(0), sets.variance() ** 0.5)
    moved = (mover.move(x, float(not backward), backward, generator) - y.mean(0)) / spread
    squares = torch.zeros(2, dtype=torch.float64)
    for split in range(_SPLITS):
        drawn = equalise(sets.y, sets.b.log(), 2 * size, generator)
        first, second = ((drawn - y.mean(0)) / spread).chunk(2)
        for i, other in enumerate([moved, second]):
            directions = stream(split, device=y.device)
            squares[i] += sliced_wasserstein(first, other, directions, _SLICES) ** 2 / _SPLITS
    found = {}
    for suffix, other, square in zip(["", "_floor"], [moved, second], squares, strict=True):
        found[f"sliced_w2{suffix}"] = float(square.sqrt())
        if not backward and other.isfinite().all():
            options = {"epsilon": 0.05 * y.shape[1] ** 0.5, "tolerance": 1e-3, "iterations": 500}
            with catch_warnings(action="ignore"):
                divergence = sinkhorn_divergence(first[:500], other[:500], **options)
            found[f"divergence{suffix}"] = float(divergence)
    return found
