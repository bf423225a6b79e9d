"""The default Schrödinger bridge: a mixture potential each way, sized on held-out points."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.methods.transport.base import Coupler
from driftwork.methods.transport.margins import Margins, fit_margins
from driftwork.methods.transport.potentials import (
    TOLERANCE,
    MixturePotential,
    clustered,
    fit_potential,
    paired,
)
from driftwork.numerics.weights import equalise

_TRIED, _FITTED, _PLENTY = 10_000, 50_000, 20


@dataclass(frozen=True)
class Potentials:
    """About the two sets' means `(2, d)`: a shift of either does not change the coupling."""

    forward: MixturePotential
    backward: MixturePotential
    means: Tensor
    trials: int
    margins: list[Margins] = field(default_factory=list)


class Bridge(Coupler):
    """A Schrödinger bridge with Gaussian mixtures as potentials (Korotin et al., 2024).

    It minimises KL(P‖W) over path laws with the two marginals, for Brownian motion W.

    Args:
        epsilon: W's variance over the whole time. By default a tenth of a column's variance.
        components: Of each mixture. By default held-out points choose up to 128.
    """

    found: Stored[Potentials]
    noisy = True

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
            (count, tied), trials = self._select_size(sets, generator, monitor)
            if count < _PLENTY:
                # Branches show far more clearly where the points end than where they start.
                other, _ = self._select_size(sets.reversed(), generator, SILENT)
                count, tied = max((count, tied), other)
        monitor.show("fitting", 0.0)
        sets = _split(sets, _FITTED, 0.0, generator)[0] if count > 1 else sets
        centres = clustered(*paired(sets, self.epsilon, generator), count, tied, generator)
        forward = fit_potential(sets, self.epsilon, centres, tied)
        backward = fit_potential(sets.reversed(), self.epsilon, centres.flip(1), tied)
        self.found = Potentials(forward, backward, means, trials)
        if not self.components:
            ways = enumerate([given, given.reversed()])
            self.found.margins.extend([self._margins(way, bool(i), generator) for i, way in ways])

    @property
    def steps_taken(self) -> int:  # type: ignore[override]
        return self.found.trials

    def assess(self) -> Verdict:
        error = max(self.found.forward.error, self.found.backward.error)
        metrics = {"epsilon": self.epsilon, "components": len(self.found.forward.offset)}
        metrics |= {"marginal_error": error, "converged": (converged := error <= TOLERANCE)}
        warning = f"The components' weights have not converged: they are off by {error:.2g}."
        warnings = [] if converged else [f"{warning} Raise model.epsilon."]
        return metrics, warnings + self.noise_warnings()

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

    def _select_size(
        self, sets: Snapshots, generator: torch.Generator, monitor: Monitor
    ) -> tuple[tuple[int, bool], int]:
        """The number of components that held-out points prefer, if tied, and the trials made."""
        train, held = _split(sets, _TRIED, 0.2, generator)
        rows, dim = min(len(train.x), len(train.y)), sets.x.shape[1]
        # In many dimensions a covariance for each branch costs more than the branches are worth.
        few = dim > 4 and rows < 20 * dim**2
        families = {
            True: [size for size in (2, 8, 24, 60) if few and 12 * size <= rows],
            False: [size for size in (3, 8, 20, 50, 128) if size <= rows // (dim + 6)],
        }
        best, trial = (1, True), 1
        if not any(families.values()):
            return best, trial
        pairs = paired(train, self.epsilon, generator)

        def loss(size: int, tied: bool) -> tuple[Tensor, Tensor]:
            centres = clustered(*pairs, size, tied, generator)
            return fit_potential(train, self.epsilon, centres, tied).loss(held.x, held.y)

        kept = loss(*best)
        monitor.record(trial, {"components": 1, "held_out_gain": 0.0})
        for tied, sizes in families.items():
            last = -math.inf
            for size in sizes:
                monitor.show("choosing the number of components", trial / 10)
                terms, trial = loss(size, tied), trial + 1
                gains = [*zip((held.a, held.b), map(torch.sub, kept, terms), strict=True)]
                gain = sum(float(w @ each) for w, each in gains)
                noise = sum(float(w.square() @ (each - w @ each).square()) for w, each in gains)
                monitor.record(trial, {"components": size, "held_out_gain": gain})
                if gain > noise**0.5:
                    best, kept, gain = (size, tied), terms, -math.inf
                elif size > (2 if tied else 6 * best[0]) or (gain < last and best[1]):
                    break
                last = gain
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
