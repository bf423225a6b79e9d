"""The law of a row's labels, each given those before it.

Counts hold rules and interactions. Where they are thin, they back off to a logistic regression.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from driftwork.core.dataset import Context
from driftwork.numerics.gaussians import choose
from driftwork.numerics.logistic import fit_logistic

_PARENTS, _RANKED_ON = 5, 4096
_BINS = (4, 16)
# The multiplications in one pass of all the regressions, and the fewest rows that are worth one.
_BUDGET, _FEWEST_ROWS = 2**25, 40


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
        weights: Of the regressions, by the label's place among those generated.
    """

    radix: int
    edges: Tensor
    marginals: list[Tensor]
    tables: list[list[Counts]]
    levels: list[int] = field(default_factory=list)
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

    def _design(self, context: Context) -> Tensor:
        """A constant, the features, and for each number a bend at each of its quartiles."""
        features = context.features(self.levels[: context.labels.shape[1]]).clamp(-10, 10)
        bends = features[:, : len(self.edges), None] - self.edges[:, 3::4].to(features)
        return torch.cat(
            [features.new_ones(len(context), 1), features, bends.relu().flatten(1) / 3], 1
        )

    def _columns(self, context: Context) -> list[Tensor]:
        fine = torch.searchsorted(self.edges, context.numbers.T.to(self.edges).contiguous())
        return [*(fine // (_BINS[1] // _BINS[0])), *fine, *context.labels.T]

    def _law(self, j: int, before: Context) -> Tensor:
        law, columns = self.marginals[j].expand(len(before), -1), self._columns(before)
        if j in self.weights:
            logit = law.log() + self._design(before).double() @ self.weights[j]
            law = logit.softmax(-1).clamp_min(1e-12)
        key = law.new_zeros(len(law), dtype=torch.long)
        for table in self.tables[j]:
            key = key * self.radix + columns[table.parent]
            place = torch.searchsorted(table.keys, key).clamp_max(len(table.keys) - 1)
            counts = table.counts[place] * (table.keys[place] == key).unsqueeze(-1)
            law = (counts + table.prior * law) / (counts.sum(-1, keepdim=True) + table.prior)
        return law


def fit_labels(context: Context, levels: tuple[int, ...], given: int) -> LabelChain:
    """Parents are ranked, and priors chosen, by the likelihood of each row left out in turn."""
    numbers = context.numbers.double()
    edges = numbers.T.sort().values[:, torch.arange(1, _BINS[1]) * len(numbers) // _BINS[1]]
    chain = LabelChain(max((*levels, _BINS[1])), edges.contiguous(), [], [], [*levels])
    columns = chain._columns(context)
    for j in range(given, len(levels)):
        own = len(columns) - len(levels) + j
        label, size = columns[own], levels[j]
        counts = label.bincount(minlength=size).double() + 0.5
        law = (counts[label] - 1) / (counts.sum() - 1)
        terms = 1 + 4 * len(edges) + sum(levels[:j])
        rows = _BUDGET // ((len(levels) - given) * size * (terms + 20))
        if terms > 1 and min(rows, len(label)) >= max(_FEWEST_ROWS, terms):
            before = Context(context.labels[:, :j], context.numbers)
            marginal = counts / counts.sum()
            if found := fit_logistic(chain._design(before[:rows]), label[:rows], marginal):
                chain.weights[j - given], law[:rows] = found
                for start in range(rows, len(label), rows):
                    part = slice(start, start + rows)
                    logit = marginal.log() + chain._design(before[part]).double() @ found[0]
                    law[part] = logit.softmax(-1).gather(1, label[part, None])[:, 0]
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
        chain.marginals.append(counts / counts.sum())
        chain.tables.append(tables)
    return chain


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
