"""The pairwise spin model of binary data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.ensemble import Ensemble
from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Positive
from driftwork.core.state import Stored
from driftwork.methods.thermodynamics.reweighting import maxent
from driftwork.numerics import weights
from driftwork.numerics.derivatives import minimise
from driftwork.numerics.spins import all_states, annealed_spins

_ENUMERATED, _MOST, _CHECKED = 15, 256, 16_384


@dataclass(frozen=True)
class Couplings:
    """`levels (2, d)` stand for -1 and +1 in the data. `miss` is about one by chance."""

    fields: Tensor
    couplings: Tensor
    levels: Tensor
    miss: float


class Pairwise(Solver):
    """p(σ) ∝ exp(h · σ + Σ J σσ over pairs): maximum entropy, given the means and correlations.

    Up to 15 spins it maximises the likelihood, and above that the pseudo-likelihood (Besag, 1975).

    Args:
        prior_std: Of each field and coupling, which keeps them finite.
    """

    found: Stored[Couplings]
    steps_taken = 1

    def __init__(self, ensemble: Ensemble, *, prior_std: Positive = 2.0) -> None:
        super().__init__()
        self.ensemble, self.prior_std, x = ensemble, prior_std, ensemble.example
        low, high = x.aminmax(dim=0)
        if (many := ((x != low) & (x != high)).any(0) | (low == high)).any():
            name = ensemble.names[int(many.int().argmax())]
            raise InputError(f"Column {name!r} must have two values.")
        if not 2 <= x.shape[1] <= _MOST:
            raise InputError(f"The pairwise model takes 2 to {_MOST} columns.")

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        monitor.show("fitting", 0.0)
        data = self.ensemble.draw(None, generator)[0]
        levels = torch.stack(data.x.aminmax(dim=0))
        weight = weights.normalise(data.log_weight_or_zeros())
        spins, rows = 2.0 * (data.x == levels[1]).double() - 1, 1 / float(weight @ weight)
        dim, seen = spins.shape[1], _moments(spins, weight)
        if dim <= _ENUMERATED:
            # A Gaussian prior on the couplings is the same as an error on the averages.
            errors = torch.full_like(seen, 1 / self.prior_std / rows**0.5)
            fitted = -maxent(_terms(all_states(dim, spins.device)), seen, errors).multipliers
        else:
            fitted = torch.zeros_like(seen, requires_grad=True)

            def loss() -> Tensor:
                fields, couplings = _unpacked(fitted, dim)
                losses = torch.nn.functional.softplus(-2 * spins * (fields + spins @ couplings))
                penalty = fitted.square().sum() / (2 * rows * self.prior_std**2)
                return weight @ losses.sum(1) + penalty

            minimise(loss, [fitted], 500)
        self.found = Couplings(*_unpacked(fitted.detach(), dim), levels, 0.0)
        own = self.spins(_CHECKED, generator)
        ours = _moments(own, torch.full_like(own[:, 0], 1 / len(own)))
        noise = ((1 - seen.square() + 4 / rows) * (1 / rows + 1 / _CHECKED)).sqrt()
        # The worst, against the worst that chance would give among so many.
        miss = float(((ours - seen) / noise).abs().max()) / (2 * math.log(2 * len(seen))) ** 0.5
        self.found = Couplings(self.found.fields, self.found.couplings, levels, miss)
        monitor.record(1, {"miss": miss})

    def spins(self, n: int, generator: torch.Generator) -> Tensor:
        fields, couplings = self.found.fields, self.found.couplings
        if len(fields) > _ENUMERATED:
            # Each piece is a population that is large enough to weigh its modes.
            sizes = [min(max(n - done, 4096), _CHECKED) for done in range(0, n, _CHECKED)]
            return torch.cat([annealed_spins(fields, couplings, k, generator) for k in sizes])[:n]
        states = all_states(len(fields), fields.device)
        log_probs = (states * (fields + states @ couplings / 2)).sum(-1)
        return states[torch.multinomial(log_probs.softmax(0), n, True, generator=generator)]


def _terms(spins: Tensor) -> Tensor:
    first, second = torch.triu_indices(spins.shape[1], spins.shape[1], 1)
    return torch.cat([spins, spins[:, first] * spins[:, second]], 1)


def _moments(spins: Tensor, weight: Tensor) -> Tensor:
    first, second = torch.triu_indices(spins.shape[1], spins.shape[1], 1)
    return torch.cat([weight @ spins, ((spins.T * weight) @ spins)[first, second]])


def _unpacked(flat: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    upper = flat.new_zeros(dim, dim).index_put(tuple(torch.triu_indices(dim, dim, 1)), flat[dim:])
    return flat[:dim], upper + upper.T
