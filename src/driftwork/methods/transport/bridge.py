"""The default Schrödinger bridge: a mixture potential each way, sized on held-out points."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from driftwork.core.memory import require_memory
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.methods.transport.base import Coupler
from driftwork.numerics.transport.margins import Margins, fit_margins
from driftwork.numerics.transport.potentials import (
    TOLERANCE,
    Potential,
    clustered,
    fit_potential,
    paired,
)
from driftwork.numerics.weights import equalise

_TRIED, _FITTED = 10_000, 50_000


@dataclass(frozen=True)
class Potentials:
    """About the two sets' means `(2, d)`: a shift of either does not change the coupling."""

    forward: Potential
    backward: Potential
    means: Tensor
    trials: int
    margins: list[Margins] = field(default_factory=list)


class Bridge(Coupler):
    """The options are described in `conf/model/bridge.yaml`."""

    kind, noisy = Potentials, True

    def __init__(
        self,
        snapshots: Snapshots,
        *,
        epsilon: Positive | None = None,
        components: Count | None = None,
    ) -> None:
        super().__init__(snapshots, epsilon)
        dim = snapshots.x.shape[1]
        require_memory(80 * (components or 4) * (dim**2 + _FITTED), "model.components")
        self.components = components

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        given = self.snapshots
        means = torch.stack([given.a @ given.x.double(), given.b @ given.y.double()])
        sets = Snapshots(given.x - means[0], given.y - means[1], given.a, given.b)
        (count, tied), trials = (self.components or 1, False), 1
        if not self.components:
            (count, tied), trials = self._sized(sets, generator, monitor)
        monitor.show("fitting", 0.0)
        sets = _split(sets, _FITTED, 0.0, generator)[0] if count > 1 else sets
        centres = clustered(*paired(sets, self.epsilon, generator), count, generator)
        forward = fit_potential(sets, self.epsilon, centres, tied)
        backward = fit_potential(sets.reversed(), self.epsilon, centres.flip(1), tied)
        self.found = Potentials(forward, backward, means, trials)
        if not self.components:
            ways = enumerate([given, given.reversed()])
            self.found.margins.extend([self._margins(way, bool(i), generator) for i, way in ways])

    @property
    def steps_taken(self) -> int:
        return self.found.trials

    def assess(self) -> Verdict:
        error = max(self.found.forward.error, self.found.backward.error)
        figures = {"epsilon": self.epsilon, "components": len(self.found.forward.offset)}
        figures |= {"marginal_error": error, "converged": (converged := error <= TOLERANCE)}
        doubt = f"The components' weights have not converged: they are off by {error:.2g}."
        return figures, [f"{doubt} Raise model.epsilon."] * (not converged) + self.noise_doubts()

    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        found = self.found
        start, end = found.means.flip(0) if backward else found.means
        y = end + (found.backward if backward else found.forward).draw(x - start, generator)
        return found.margins[backward](y) if found.margins else y

    def _margins(self, sets: Snapshots, backward: bool, generator: torch.Generator) -> Margins:
        rows = 1 / float(sets.a @ sets.a + sets.b @ sets.b)
        n = min(max(8 * round(rows), 4000), 20_000)
        x, y = (equalise(z, w.log(), n, generator) for z, w in [(sets.x, sets.a), (sets.y, sets.b)])
        return fit_margins(self.end(x, backward, generator), y.double(), rows)

    def _sized(
        self, sets: Snapshots, generator: torch.Generator, monitor: Monitor
    ) -> tuple[tuple[int, bool], int]:
        """The number of components that held-out points prefer, if tied, and the trials made."""
        train, held = _split(sets, _TRIED, 0.2, generator)
        rows, dim = min(len(train.x), len(train.y)), sets.x.shape[1]
        # In many dimensions a covariance for each branch costs more than the branches are worth.
        sizes = [
            (size, True) for size in (1, 2, 4, 10) if size == 1 or 20 * size <= rows < 20 * dim**2
        ]
        sizes += [(size, False) for size in (3, 8, 20, 50, 128) if size <= rows // (dim + 6)]
        if len(sizes) < 2:
            return sizes[0], 1
        pairs, best, kept = paired(train, self.epsilon, generator), sizes[0], None
        for trial, (size, tied) in enumerate(sizes, 1):
            monitor.show("choosing the number of components", (trial - 1) / len(sizes))
            found = fit_potential(train, self.epsilon, clustered(*pairs, size, generator), tied)
            terms = found.misfit(held.x, held.y)
            both = [*zip((held.a, held.b), terms, kept or terms, strict=True)]
            gain = sum(float(w @ (old - new)) for w, new, old in both)
            noise = sum(
                float(w.square() @ (old - new - w @ (old - new)).square()) for w, new, old in both
            )
            monitor.record(trial, {"components": size, "held_out_gain": gain})
            if kept is None or gain > noise**0.5:
                best, kept = (size, tied), terms
            elif size > 6 * best[0] and not tied:
                break
        return best, trial


def _split(
    sets: Snapshots, most: int, share: float, generator: torch.Generator
) -> tuple[Snapshots, Snapshots]:
    """Up to `most` random points of each side, with `share` of them set apart."""
    sides = []
    for x, weight in [(sets.x, sets.a), (sets.y, sets.b)]:
        rows = weight.nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=generator, device=x.device)[:most]]
        parts = rows.tensor_split([len(rows) - int(share * len(rows))])
        sides.append([(x[part], weight[part] / weight[part].sum()) for part in parts])
    first, second = (Snapshots(x, y, a, b) for (x, a), (y, b) in zip(*sides, strict=True))
    return first, second
