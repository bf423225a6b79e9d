"""The law of a row's labels, each given those before it.

Counts hold rules and interactions. Where they are thin, they back off to a logistic regression.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from driftwork.core.dataset import Context
from driftwork.methods.generative.logistic import fit_logistic
from driftwork.numerics.gaussians import choose
from driftwork.numerics.interpolation import hats

_PARENTS, _RANKED_ON = 5, 4096
_BINS = (4, 16)
# The multiplications in one pass of all the regressions, and the fewest rows that are worth one.
_BUDGET, _FEWEST_ROWS = 2**25, 40
# The nats, over all rows, that a regression must gain to be kept.
_WORTH = 2.0


@dataclass(frozen=True)
class Counts:
    """A label's counts for each set of values of its first few parents, which `keys` encode.

    They are mixed with the law under one parent fewer, which counts as `prior` rows.
    """

    parent: int
    keys: Tensor
    counts: Tensor
    prior: float


@dataclass(frozen=True)
class LabelChain:
    """Numeric conditions are parents too, through their quantile bins.

    Attributes:
        edges: `(m, 15)`, the bins of the numbers.
        marginals: For each label that is generated.
        tables: For each of those, its counts under more and more parents.
        knots: `(m, k)`: finer quantiles, for the regressions that need them.
        weights: Of the regressions, by the label's place among those generated.
    """

    radix: int
    edges: Tensor
    marginals: list[Tensor]
    tables: list[list[Counts]]
    levels: list[int] = field(default_factory=list)
    knots: Tensor | None = None
    weights: dict[int, Tensor] = field(default_factory=dict)

    def log_probability(self, context: Context) -> Tensor:
        total = context.numbers.new_zeros(len(context)).double()
        for j in range(len(self.tables)):
            own = context.labels.shape[1] - len(self.tables) + j
            law = self._law(j, Context(context.labels[:, :own], context.numbers))
            total += law.gather(1, context.labels[:, [own]]).squeeze(-1).log()
        return total

    def extend(self, context: Context, noise: Tensor) -> Context:
        """The conditions with the other labels, each drawn from a column of standard normals."""
        for j in range(len(self.tables)):
            label = choose(self._law(j, context), noise[:, j]).unsqueeze(-1)
            context = Context(torch.cat([context.labels, label], 1), context.numbers)
        return context

    def _design(self, context: Context, fine: bool) -> Tensor:
        """A constant, the features, a bend at each number's quartiles, and a hat at each knot."""
        features = context.features(self.levels[: context.labels.shape[1]]).clamp(-10, 10)
        numbers = features[:, : len(self.edges)]
        bends = (numbers.unsqueeze(-1) - self.edges[:, 3::4].to(features)).relu().flatten(1) / 3
        parts = [features.new_ones(features.shape[0], 1), features, bends]
        if fine and self.knots is not None:
            knots = self.knots.to(features)
            parts += [hats(x, own) / 2 for x, own in zip(numbers.T, knots, strict=True)]
        return torch.cat(parts, 1)

    def _regressed(self, j: int, before: Context) -> Tensor:
        """The law that the counts back off to."""
        if j not in self.weights:
            return self.marginals[j].expand(before.labels.shape[0], -1)
        design = self._design(before, len(self.weights[j]) > self._terms(before)).double()
        return (self.marginals[j].log() + design @ self.weights[j]).softmax(-1).clamp_min(1e-12)

    def _terms(self, before: Context) -> int:
        return 1 + 4 * len(self.edges) + sum(self.levels[: before.labels.shape[1]])

    def _columns(self, context: Context) -> list[Tensor]:
        fine = torch.searchsorted(self.edges, context.numbers.T.to(self.edges).contiguous())
        return [*(fine // (_BINS[1] // _BINS[0])), *fine, *context.labels.T]

    def _law(self, j: int, before: Context) -> Tensor:
        law, columns = self._regressed(j, before), self._columns(before)
        key = torch.zeros_like(law[:, 0], dtype=torch.long)
        for table in self.tables[j]:
            key = key * self.radix + columns[table.parent]
            place = torch.searchsorted(table.keys, key).clamp_max(len(table.keys) - 1)
            counts = table.counts[place] * (table.keys[place] == key).unsqueeze(-1)
            law = (counts + table.prior * law) / (counts.sum(-1, keepdim=True) + table.prior)
        return law


def fit_labels(context: Context, levels: tuple[int, ...], given: int) -> LabelChain:
    """Parents are ranked, and priors chosen, by the likelihood of each row left out in turn."""
    n, m = context.numbers.shape
    ordered, count = context.numbers.double().T.sort().values, min(n // 50, 192) // max(m, 1)
    edges = ordered[:, torch.arange(1, _BINS[1]) * n // _BINS[1]].contiguous()
    knots = ordered[:, torch.linspace(0, n - 1, count).long()] if m and count >= 12 else None
    chain = LabelChain(max((*levels, _BINS[1])), edges, [], [], [*levels], knots)
    columns = chain._columns(context)
    for j in range(given, len(levels)):
        own = len(columns) - len(levels) + j
        label, size = columns[own], levels[j]
        counts = label.bincount(minlength=size).double() + 0.5
        law = (counts[label] - 1) / (counts.sum() - 1)
        chain.marginals.append(counts / counts.sum())
        before = Context(context.labels[:, :j], context.numbers)
        law = _regress(chain, before, label, law, _BUDGET // (len(levels) - given) // size)
        few = slice(_RANKED_ON)
        gains = [
            float(_count(0, parent[few], label[few], size, law[few])[1].log().sum())
            for parent in columns[:own]
        ]
        tables, key = [], torch.zeros_like(label)
        for parent in sorted(range(own), key=lambda each: -gains[each])[:_PARENTS]:
            key = key * chain.radix + columns[parent]
            table, law = _count(parent, key, label, size, law)
            tables.append(table)
        while tables and tables[-1].prior > 1e4:
            tables.pop()
        chain.tables.append(tables)
    return chain


def _regress(chain: LabelChain, before: Context, label: Tensor, law: Tensor, budget: int) -> Tensor:
    """Give the chain's latest label a regression, if one beats `law`: each row's own chance."""
    j, knots = len(chain.marginals) - 1, 0 if chain.knots is None else chain.knots.numel()
    for more in dict.fromkeys([0, knots]):
        terms = chain._terms(before) + more
        rows = budget // (terms + 20)
        if terms == 1 or min(rows, len(label)) < max(_FEWEST_ROWS, terms):
            break
        design = chain._design(before[:rows], bool(more))
        weights, chances = fit_logistic(design, label[:rows], chain.marginals[j])
        if (chances / law[:rows]).log().sum() > _WORTH:
            chain.weights[j], rest = weights, range(rows, len(label), rows)
            laws = (
                chain._regressed(j, before[i : i + rows]).gather(1, label[i : i + rows, None])[:, 0]
                for i in rest
            )
            law = torch.cat([chances, *laws])
    return law


def _count(
    parent: int, key: Tensor, label: Tensor, size: int, law: Tensor
) -> tuple[Counts, Tensor]:
    """The table, and each row's probability under it if that row had not been counted."""
    keys, place = key.unique(return_inverse=True)
    counts = (place * size + label).bincount(minlength=len(keys) * size).view(-1, size).float()
    priors = torch.logspace(-2, 5, 15).to(law).unsqueeze(-1)
    laws = (counts[place, label] - 1 + priors * law) / (counts.sum(-1)[place] - 1 + priors)
    # Ties go to the strongest prior, as when no two rows share a key.
    best = (laws.log().sum(-1) + 0.01 * priors.log().squeeze(-1)).argmax()
    return Counts(parent, keys, counts, float(priors[best])), laws[best]
