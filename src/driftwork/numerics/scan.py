"""Points at which to look first for a density of unknown location and scale."""

import torch
from torch import Tensor

from driftwork.core.random import normal, uniform


def scan_points(like: Tensor, generator: torch.Generator, n: int = 2048) -> Tensor:
    """Points around the origin at scales from 0.01 to 1,000, in the dimension of `like`.

    A quarter are positive and uniform: many supports are an orthant or a unit cube, which in
    many dimensions a symmetric draw never hits.
    """
    d = like.shape[-1]
    x = normal((n, d), like, generator)
    x[1::4] = uniform(x[1::4].shape, like, generator)
    # Most problems are posed at scales from 1 to 100, so those get the most points.
    exponent = torch.tensor([-2.0, -1, 0, 0, 0.5, 1, 1, 1.5, 1.5, 2, 2.5, 3]).to(like)
    pick = torch.randint(len(exponent), (n, 1), generator=generator, device=like.device)
    x = x * 10 ** exponent[pick]
    # Exchangeable coordinates put modes on the diagonal, which random points miss just as surely.
    line = torch.logspace(-0.5, 2.5, 32).to(like)
    x[:64] = torch.cat([line, -line]).unsqueeze(-1) + 0.05 * normal((64, d), like, generator)
    return x
