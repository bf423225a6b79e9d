"""The law of a row's labels: each given those before it, from counts that back off when thin."""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.dataset import Context
from driftwork.numerics.gaussians import choose

_PARENTS, _RANKED_ON = 5, 4096
_BINS = (4, 16)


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
    """

    radix: int
    edges: Tensor
    marginals: list[Tensor]
    tables: list[list[Counts]]

    def log_probability(self, context: Context) -> Tensor:
        columns, total = self._columns(context), context.numbers.new_zeros(len(context)).double()
        for j, label in enumerate(columns[len(columns) - len(self.tables) :]):
            total += self._law(j, columns).gather(1, label.unsqueeze(-1)).squeeze(-1).log()
        return total

    def extend(self, conditions: Context, noise: Tensor) -> Context:
        """The conditions with the other labels, each drawn from a column of standard normals."""
        columns, labels = self._columns(conditions), [conditions.labels]
        for j in range(len(self.tables)):
            columns.append(choose(self._law(j, columns, len(noise)), noise[:, j]))
            labels.append(columns[-1].unsqueeze(-1))
        return Context(torch.cat(labels, 1), conditions.numbers)

    def _columns(self, context: Context) -> list[Tensor]:
        fine = torch.searchsorted(self.edges, context.numbers.T.to(self.edges).contiguous())
        return [*(fine // (_BINS[1] // _BINS[0])), *fine, *context.labels.T]

    def _law(self, j: int, columns: list[Tensor], n: int | None = None) -> Tensor:
        law = self.marginals[j].expand(n or len(columns[0]), -1)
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
    chain = LabelChain(max((*levels, _BINS[1])), edges.contiguous(), [], [])
    columns = chain._columns(context)
    for j in range(given, len(levels)):
        own = len(columns) - len(levels) + j
        label, size = columns[own], levels[j]
        counts = label.bincount(minlength=size).double() + 0.5
        law = (counts[label] - 1) / (counts.sum() - 1)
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
