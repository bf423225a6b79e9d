"""Ways to share rows among components, for EM to start from."""

import torch
from torch import Tensor


def k_means(x: Tensor, k: int, generator: torch.Generator, rounds: int = 5) -> Tensor:
    """Memberships `(k, n)`, from greedy k-means++ and a few rounds of Lloyd's iteration."""
    centres, nearest = [x[0]], (x - x[0]).square().sum(-1)
    for _ in range(k - 1):
        tried = x[torch.multinomial(nearest + 1e-12, 4, True, generator=generator)]
        distances = torch.cdist(tried, x).square().minimum(nearest)
        pick = distances.sum(-1).argmin()
        centres.append(tried[pick])
        nearest = distances[pick]
    middle = torch.stack(centres)
    for _ in range(rounds):
        owner = torch.cdist(x, middle).argmin(-1)
        share = x.new_zeros(k, len(x)).scatter_(0, owner.unsqueeze(0), 1.0)
        middle = share @ x / share.sum(-1, keepdim=True).clamp_min(1)
    return share


def divided(share: Tensor, x: Tensor, k: int) -> Tensor:
    """Memberships `(k, n)`, from cutting the longest component across, again and again."""

    def measured(weight: Tensor) -> tuple[float, Tensor, Tensor]:
        total = weight.sum().clamp_min(1e-9)
        centred = x - weight @ x / total
        variance, vectors = torch.linalg.eigh(centred.T * weight @ centred / total)
        return float(variance[-1] * total.sqrt()), weight, centred @ vectors[:, -1] > 0

    parts = [*map(measured, share)]
    while len(parts) < k:
        parts.sort(key=lambda part: part[0])
        _, weight, side = parts.pop()
        parts += [measured(weight * side), measured(weight * ~side)]
    return torch.stack([part[1] for part in parts])


def merged(share: Tensor) -> Tensor:
    """Memberships `(k - 1, n)`, with the two components that share the most rows made one."""
    unit = share / share.norm(dim=-1, keepdim=True)
    first, second = divmod(int((unit @ unit.T).triu(1).argmax()), len(share))
    share[first] += share[second]
    return torch.cat([share[:second], share[second + 1 :]])
