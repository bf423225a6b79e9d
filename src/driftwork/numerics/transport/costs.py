"""The cost of moving each point to each other, a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError

Cost = Callable[[Tensor, Tensor], Any]
# A block stays in the cache of a CPU, and is enough to keep a GPU busy.
_BLOCK = {"cpu": 2**19, "cuda": 2**26}


def power_cost(p: float) -> Cost:
    """|x - y|^p / p."""

    def cost(x: Tensor, y: Tensor) -> Tensor:
        # With many columns cdist expands the square, and then short distances cancel.
        mode = "use_mm_for_euclid_dist" if x.shape[1] > 8 else "donot_use_mm_for_euclid_dist"
        centre = _middle(y).double()
        return torch.cdist(x - centre, y - centre, compute_mode=mode).clamp_min(1e-150).pow(p) / p

    return cost


def _middle(x: Tensor) -> Tensor:
    """A rough one, which no outlier moves."""
    return x.detach()[:: len(x) // 15 + 1].median(0).values


def _centre(x: Tensor) -> Tensor:
    """The mean, unless an outlier has dragged it so far that the other points would lose digits."""
    mean, some = x.mean(0), x[:: len(x) // 15 + 1]
    middle = _middle(some)
    return mean if (mean - middle).abs().max() <= 4 * (some - middle).abs().median() else middle


def blocks(n: int, m: int, device: torch.device) -> Iterator[slice]:
    """Slices of the rows of an `(n, m)` matrix, of a size that suits the device."""
    size = max(8, _BLOCK.get(device.type, 2**24) // m)
    return (slice(first, first + size) for first in range(0, n, size))


def gathered(pieces: Iterable[Tensor], into: Tensor) -> Tensor:
    """As `torch.cat`. Small results that are kept between large blocks stop the heap from being
    used again, and memory then grows by a block for each."""
    done = 0
    for piece in pieces:
        into[done : (done := done + len(piece))] = piece
    return into


class Costs:
    """C = `core` + `row_part` + `column_part`. The plan depends on the core alone.

    Attributes:
        spread: The typical size of the core. At an ε above it, the plan is nearly a product.
        largest: About its largest size, which sets the precision that is needed.
        bounded: No entry of it is larger than that.
    """

    bounded = False
    row_part: Tensor | float = 0.0
    column_part: Tensor | float = 0.0

    def __init__(self, x: Tensor, y: Tensor, cost: Cost) -> None:
        self.x, self.y, self.cost = x, y, cost
        some = self.between(x[:: len(x) // 61 + 1], y[:: len(y) // 257 + 1]).double()
        self.largest, some = float(some.abs().max()), some - some.min()
        # A huge cost that forbids a move says nothing of the others.
        some = some.clamp_max(1e4 * (float(some.quantile(0.1)) or torch.inf))
        centred = some - some.mean(0) - some.mean(1, keepdim=True) + some.mean()
        self.spread = float(centred.square().mean().sqrt())

    def blocks(self) -> Iterator[slice]:
        return blocks(len(self.x), len(self.y), self.x.device)

    def between(self, x: Tensor, y: Tensor) -> Tensor:
        cost = torch.as_tensor(self.cost(x, y), device=x.device)
        if cost.shape != (len(x), len(y)):
            raise InputError(
                f"A cost must take (n, d) and (m, d) to (n, m), but for n = {len(x)} and "
                f"m = {len(y)} it gave {tuple(cost.shape)}."
            )
        if not cost.detach().abs().max() < torch.inf:
            raise InputError("The cost gave NaN or infinity. To forbid a move, use a large one.")
        return cost

    def guess(self, epsilon: float) -> Tensor:
        """A first potential on y, for the core."""
        return self.y.new_zeros(len(self.y), dtype=torch.float64)

    def logits(self, column: Tensor, epsilon: float) -> Callable[[slice], Tensor]:
        """From rows to `column` - core / ε, in the dtype of `column`."""
        x, y = self.x, self.y
        return lambda rows: column.sub(self.between(x[rows], y).to(column), alpha=1 / epsilon)


class QuadraticCosts(Costs):
    """|x - y|² / 2, whose core is -x · y about the two means, however far apart those lie."""

    bounded = True

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y, self.cost = x, y, power_cost(2)
        first, second = _centre(x), _centre(y)
        self.left, self.right = x - first, y - second
        self._shift = first.double() - second
        self._squares = [each.square().sum(-1).double() for each in (self.left, self.right)]
        self._variances = [float(each.mean()) / x.shape[1] for each in self._squares]
        self.spread = (self._variances[0] * self._variances[1] * x.shape[1]) ** 0.5
        self.largest = float(self._squares[0].max() * self._squares[1].max()) ** 0.5

    @property
    def row_part(self) -> Tensor:  # type: ignore[override]
        return (self.left.double() + self._shift).square().sum(-1) / 2

    @property
    def column_part(self) -> Tensor:  # type: ignore[override]
        return (self.right * (self.right.double() / 2 - self._shift)).sum(-1)

    def guess(self, epsilon: float) -> Tensor:
        """That between two round Gaussians."""
        first, second = self._variances
        return self._squares[1] * (-first / (epsilon + (epsilon**2 + 4 * first * second) ** 0.5))

    def logits(self, column: Tensor, epsilon: float) -> Callable[[slice], Tensor]:
        left = torch.nn.functional.pad(self.left.to(column) / epsilon, (0, 1), value=1.0)
        right = torch.cat([self.right.T.to(column), column[None]])
        return lambda rows: left[rows] @ right


def costs_of(x: Tensor, y: Tensor, cost: float | Cost) -> Costs:
    """`cost` is a function, or the power p of |x - y|^p / p."""
    if callable(cost):
        return Costs(x, y, cost)
    if not (isinstance(cost, int | float) and 0 < cost < torch.inf):
        raise InputError(f"cost={cost!r}: it should be a power above zero, or a function.")
    return QuadraticCosts(x, y) if cost == 2 else Costs(x, y, power_cost(cost))
