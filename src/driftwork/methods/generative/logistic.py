"""Multinomial logistic regression, shrunk as far as rows that it did not see prefer."""

import torch
from torch import Tensor

from driftwork.numerics.derivatives import minimise

_FOLDS, _ITERATIONS, _PRECISION = 4, 30, 0.2
_SHARES = (0.25, 0.5, 0.75, 1.0)


def fit_logistic(design: Tensor, label: Tensor, base: Tensor) -> tuple[Tensor, Tensor]:
    """Weights `(f, k)` of logits beside log `base`, and each row's chance in a fit without it."""
    (n, f), rows = design.shape, torch.arange(len(label), device=label.device)
    # The last fit leaves out no row.
    fold = rows % _FOLDS
    used = (fold != torch.arange(_FOLDS + 1, device=label.device)[:, None]).to(design)
    # In these coordinates the problem is nearly round, and a few iterations solve it.
    gram = design.T @ design / (2 * len(base)) + _PRECISION * torch.eye(f).to(design)
    unround = torch.linalg.cholesky(gram.double()).inverse().to(design)
    points, offset = unround @ design.T, base.log().to(design)[:, None]
    free = design.new_zeros(_FOLDS + 1, len(base), f, requires_grad=True)

    def loss() -> Tensor:
        chances = (free @ points + offset).log_softmax(1).gather(1, label.expand(len(free), 1, n))
        return _PRECISION / 2 * (free @ unround).square().sum() - (chances[:, 0] * used).sum()

    with torch.enable_grad():
        minimise(loss, [free], _ITERATIONS)
    unseen = (free.detach() @ points)[fold, :, rows].double()
    laws = [(share * unseen + base.log()).log_softmax(-1)[rows, label] for share in _SHARES]
    law, share = max(zip(laws, _SHARES, strict=True), key=lambda each: float(each[0].sum()))
    return share * (free.detach()[-1] @ unround).T.double(), law.exp()
