"""A small transformer that guesses masked tokens."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

_HEADS = 4


class Transformer(nn.Module):
    """Tokens `(n, length)`, where `vocabulary` is the mask, to logits `(n, length, vocabulary)`.

    An encoder (Vaswani et al., 2017) of `depth` blocks of `width`, given `context` more features.
    """

    def __init__(self, length: int, vocabulary: int, context: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary + 1, width)
        self.place = nn.Parameter(torch.randn(length, width) / 4)
        self.setting = nn.Parameter(torch.randn(context, width) / 4)
        self.blocks = nn.ModuleList(_Block(length, width) for _ in range(depth))
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor, context: Tensor, places: Tensor | None = None) -> Tensor:
        """With `places (n, k)`, only the logits there, which spares the largest layer."""
        h = self.embed(tokens) + self.place + (context @ self.setting).unsqueeze(1)
        for block in self.blocks:
            h = block(h)
        return self.last(h if places is None else h.take_along_dim(places.unsqueeze(-1), 1))


class _Block(nn.Module):
    """Attention with a learned bias for each offset. At first each head looks nearby, one way."""

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        inner = -(-width // _HEADS) * _HEADS
        offset = torch.arange(1 - length, length)
        side = torch.tensor([[1], [-1], [1], [-1]])
        reach = torch.tensor([[1.0], [1.0], [8.0], [8.0]])
        self.bias = nn.Parameter(-(offset - side).abs() / reach - 3 * (offset * side <= 0))
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.merge = nn.Linear(inner, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, h: Tensor) -> Tensor:
        query, key, value = rearrange(self.mix(h), "n l (k h e) -> k n h l e", k=3, h=_HEADS)
        bias = self.bias.clamp_min(-20).unfold(1, h.shape[1], 1).flip(1).unsqueeze(0)
        seen = functional.scaled_dot_product_attention(query, key, value, bias)
        h = h + self.merge(rearrange(seen, "n h l e -> n l (h e)"))
        return h + self.think(h)
