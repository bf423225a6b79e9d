"""POT, GeomLoss and Pyro at their best. It runs where they are installed, without driftwork."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

TOLERANCE = 1e-4
SIZES, DIMENSIONS, SHARES = (500, 2000, 10_000), (2, 50), (0.1, 0.003)


def cases(sizes: tuple[int, ...]) -> Iterator[tuple[str, Tensor, Tensor, float]]:
    """A normal against five clusters, with ε as a share of the mean cost between them."""
    for n in sizes:
        for dim in DIMENSIONS:
            torch.manual_seed(n + dim + 1)
            centres, widths = 1.2 * torch.randn(5, dim), 0.4 + 0.5 * torch.rand(dim)
            x, y = (
                torch.randn(n, dim),
                centres[torch.randint(5, (n,))] + widths * torch.randn(n, dim),
            )
            mean = float(torch.cdist(x[:500], y[:500]).square().mean() / 2)
            for share in SHARES:
                yield f"{n} | {dim} | {share}", x, y, share * mean


def error_of(plan: Tensor) -> float:
    plan = torch.as_tensor(plan)
    sums = (plan.sum(axis, dtype=torch.float64) for axis in (0, 1))
    return sum(float((each - 1 / len(each)).abs().sum()) for each in sums)


def fastest(work: Callable[[], object]) -> float:
    """The least time of as many tries as fit in half a second."""
    times = []
    while sum(times) < 0.5:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def pot(x: Tensor, y: Tensor, epsilon: float) -> tuple[float, str]:
    """Each method is given exactly the iterations that it needs, found beforehand.

    On the largest sets it is stopped early, and the time is then less than it would need.
    """
    import ot

    even = torch.full((len(x),), 1 / len(x), dtype=torch.float64)
    kernel = (torch.cdist(x, y).double().square_() / (-2 * epsilon)).exp_()
    u, needed, most = even, 0, 20_000 if len(x) < 5000 else 150
    while needed < most:
        sums = u @ kernel
        if needed and float((v * sums - even).abs().sum()) < 0.97 * TOLERANCE:  # noqa: F821
            break
        v = even / sums
        u, needed = even / (kernel @ v), needed + 1
    underflows = kernel.min() < 1e-60
    del kernel
    tries = [
        ("sinkhorn", dtype, kind)
        for dtype in (torch.float32, torch.float64)
        for kind in ("torch", "numpy")
    ]
    # In float32 a kernel that underflows is full of denormals, and many times slower still.
    tries = tries[2:] if underflows else tries
    tries += [(name, torch.float64, "numpy") for name in ("sinkhorn_stabilized", "sinkhorn_log")]
    best = (float("inf"), "none")
    for method, dtype, kind in tries:
        # A later way does the same iterations with more work. Long solves are timed once.
        if best[0] < float("inf") and (
            method != "sinkhorn" or str(dtype)[6:] not in best[1] or best[0] > 30
        ):
            break
        given = [
            each.to(dtype) if kind == "torch" else each.to(dtype).numpy() for each in (x, y, even)
        ]
        plans = []

        def solve(method: str = method, given: list = given, plans: list = plans) -> None:
            cost = ot.dist(given[0], given[1])
            plans[:] = [
                ot.sinkhorn(given[2], given[2], cost, 2 * epsilon, method, needed, 0, warn=False)
            ]

        seconds = fastest(solve)
        if needed == most:
            return seconds, f"stopped at an error of {error_of(plans.pop()):.0e}"
        if error_of(plans.pop()) <= TOLERANCE:
            best = min(best, (seconds, f"{method}, {kind} {str(dtype)[6:]}"))
    return best


def geomloss(x: Tensor, y: Tensor, epsilon: float) -> tuple[float, float]:
    """It has no tolerance: this gives the time and the error at its accurate setting."""
    from geomloss import SamplesLoss

    loss = SamplesLoss(
        blur=epsilon**0.5, scaling=0.9, debias=False, potentials=True, backend="tensorized"
    )
    found = []
    seconds = fastest(lambda: found.append(loss(x, y)))
    f, g = (each.flatten() for each in found[0])
    plan = torch.cdist(x, y).square_().mul_(-0.5).add_(f[:, None]).add_(g).div_(epsilon).exp_()
    return seconds, error_of(plan / len(x) ** 2)


def pyro_step(particles: int, dim: int) -> float:
    import pyro
    from pyro.infer import SVGD, RBFSteinKernel

    def model() -> None:
        pyro.sample("x", pyro.distributions.Normal(torch.zeros(dim), 1).to_event(1))

    pyro.clear_param_store()
    svgd = SVGD(model, RBFSteinKernel(), pyro.optim.Adam({"lr": 0.1}), particles, 0, "multivariate")
    svgd.step()
    return fastest(svgd.step)


def main() -> None:
    warnings.simplefilter("ignore")
    found = {f"svgd {n} {d}": pyro_step(n, d) for n, d in [(50, 2), (256, 10), (1000, 50)]}
    for name, x, y, epsilon in cases(tuple(map(int, sys.argv[1:]))):
        found[name] = [*pot(x, y, epsilon), *geomloss(x, y, epsilon)]
    print(json.dumps(found))


if __name__ == "__main__":
    main()
