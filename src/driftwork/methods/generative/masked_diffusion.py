"""Masked diffusion on sequences of tokens."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.options import Count, Function, Keywords, Positive
from driftwork.core.random import uniform
from driftwork.devices.memory import require_memory
from driftwork.devices.portable import Portable
from driftwork.methods.generative.base import Generative, Sampling, Scoring
from driftwork.nn.own import own_network
from driftwork.nn.transformer import Transformer
from driftwork.numerics.gaussians import choose

_MOST_STEPS = 128


class MaskedDiffusion(Generative):
    """Minimises E [L/k Σ -log p(xᵢ | the rest)], over k masked tokens of L, with k uniform.

    That bounds -log p(x): it is the mean, over all orders, of the cost of revealing the tokens one
    by one (Sahoo et al., 2024; Shi et al., 2024).

    Args:
        module, kwargs: Your own network, or `module(length, vocabulary, features, **kwargs)` to
            make it. It maps `(tokens, context)` to logits; the token `vocabulary` is the mask.
        width, depth: Of the default transformer.
        batch_size, lr: Of each step.
        patience: Steps without a held-out gain before stopping; None never stops.
    """

    takes_tokens = True
    options = ("solver_steps",)
    exact = False

    def __init__(
        self,
        data: Dataset,
        *,
        module: Function = None,
        kwargs: Keywords = None,
        width: Count = 64,
        depth: Count = 2,
        batch_size: Count | None = None,
        lr: Positive = 0.005,
        patience: Count | None = 300,
    ) -> None:
        length, vocabulary = data.dim, data.vocabulary
        batch_size = batch_size or max(16, 2048 // length)
        size = depth * (12 * width + 8 * length) + 3 * vocabulary
        require_memory(4 * (batch_size * length + 6 * width) * size, "model.batch_size × width")
        if module is None and not kwargs:
            network: nn.Module = Transformer(length, vocabulary, data.features, width, depth)
        else:
            example = torch.zeros(2, length, dtype=torch.long), torch.zeros(2, data.features)
            sizes = length, vocabulary, data.features
            network = _AtPlaces(own_network(module, kwargs, sizes, example, (2, *sizes[:2])))
        super().__init__(data, network, batch_size, lr, patience, 0.003 * length)
        self.noise_size = 2 * length
        self.chunk = max(8, min(2**13, 2**25 // vocabulary) // length)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        bound = self._bound(self.network, self.batch(generator), generator)
        return bound.mean() / self.data.dim, self.curves()

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        rows = self.held_out(generator)
        repeats = max(2, 1024 // len(rows))
        rows = rows[torch.arange(len(rows), device=rows.x.device).repeat_interleave(repeats)]
        network = network or self.selection.kept
        bounds = [self._bound(network, part, generator) for part in rows.split(self.chunk)]
        return torch.cat(bounds).view(-1, repeats).mean(-1).expand(2, -1)

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        order, luck = noise.chunk(2, -1)

        def pick(places: Tensor, law: Tensor) -> Tensor:
            return choose(law.flatten(0, 1).exp(), luck.gather(1, places).flatten()).view_as(places)

        return self._reveal(order, context, how.solver_steps or _MOST_STEPS, pick)[0]

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        order = uniform(rows.x.shape, self.like, generator)
        return self._reveal(order, rows.context, _MOST_STEPS, lambda at, _: rows.x.gather(1, at))[1]

    def _bound(self, network: nn.Module, rows: Batch, generator: torch.Generator) -> Tensor:
        """An unbiased estimate of the bound on each row's -log p, from one evaluation."""
        n, length = rows.x.shape
        # The golden ratio spreads the counts evenly over any run of neighbouring rows.
        first = uniform((1,), self.like, generator)
        spread = torch.arange(n, device=rows.x.device) * 0.618034 + first
        count = (spread.frac() * length).long() + 1
        masked = uniform((n, length), self.like, generator).argsort(-1) < count.unsqueeze(-1)
        tokens = rows.x.masked_fill(masked, self.data.vocabulary)
        logits = network(tokens, self.features(rows.context)).flatten(0, 1)
        surprise = functional.cross_entropy(logits, rows.x.flatten(), reduction="none")
        return (surprise.view_as(masked) * masked).sum(-1) * length / count

    def _reveal(
        self, order: Tensor, context: Context, steps: int, pick: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Tokens and their log-probability. Those of one step are guessed independently."""
        tokens = torch.full_like(order, self.data.vocabulary, dtype=torch.long)
        total, features = order.new_zeros(len(order)), self.features(context)
        for places in order.argsort(-1).tensor_split(min(steps, self.data.dim), -1):
            law = self.selection.kept(tokens, features, places).log_softmax(-1)
            chosen = pick(places, law)
            tokens.scatter_(1, places, chosen)
            total += law.gather(2, chosen.unsqueeze(-1)).sum((1, 2))
        return tokens, total


class _AtPlaces(nn.Module):
    """The user's module, called as the transformer is."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner, self.portable = inner, Portable(inner)

    def forward(self, tokens: Tensor, context: Tensor, places: Tensor | None = None) -> Tensor:
        logits = self.portable(tokens, context)
        return logits if places is None else logits.take_along_dim(places.unsqueeze(-1), 1)
