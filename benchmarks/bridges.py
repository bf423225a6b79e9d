"""The bridges against the closed form between Gaussians, and on cells against a day not shown."""

import tempfile

import numpy as np
import torch
from common import arguments, row, spread, yardstick_step
from scipy.linalg import sqrtm
from torch import Tensor

import driftwork

MODELS = {
    "bridge": ["model=bridge"],
    "bridge_matching": ["model=bridge_matching"],
    "the same, with no Gaussian part": ["model=bridge_matching", "model.gaussian=false"],
}


def fitted(overrides: list[str], x: Tensor, y: Tensor, **options: object) -> driftwork.Run:
    with tempfile.TemporaryDirectory() as folder:
        run = driftwork.train(*overrides, source=x, data=y, out=folder, quiet=True, **options)
        run.seconds = run.summary["train_seconds"]
    return run


def gaussians(overrides: list[str], dim: int, epsilon: float) -> tuple[float, float]:
    """The relative error of the covariance between start and end, from 100,000 points a side."""
    torch.manual_seed(100 + dim)
    first, second = (
        torch.linalg.qr(torch.randn(dim, dim)).Q * torch.linspace(0.5, 2, dim) for _ in "xy"
    )
    x, y = torch.randn(100_000, dim) @ first.T, torch.randn(100_000, dim) @ second.T + 1
    run = fitted(overrides, x, y, epsilon=epsilon)
    product = (first @ first.T @ second @ second.T).double() + epsilon**2 / 4 * torch.eye(dim)
    exact = torch.from_numpy(sqrtm(product.numpy()).real) - epsilon / 2 * torch.eye(dim)
    x = torch.randn(200_000, dim) @ first.T
    found = torch.cat([x, run.transport(x, seed=0)], 1).T.cov()[:dim, dim:]
    return float((found - exact).norm() / exact.norm()), run.seconds


def energy_score(x: Tensor, y: Tensor) -> float:
    """On 3,000 cells a side, averaged over 20 choices of them, since one is off by about 0.1."""
    total = 0.0
    for _ in range(20):
        a, b = (each[torch.randperm(len(each))[:3000]].float() for each in (x, y))
        total += torch.cdist(a, b).mean() - (torch.cdist(a, a) + torch.cdist(b, b)).mean() / 2
    return float(total) / 20


def main() -> None:
    options = arguments(__doc__).parse_args()
    unit = 1000 * yardstick_step(options)
    print(f"One unit is {unit:.0f} s.\n")
    days = [torch.from_numpy(np.load(options.data_dir / f"cells/day{k}.npy")) for k in (2, 3, 4)]
    row("Model", "Score of the midpoint", "Units to fit")
    for model in ("bridge", "bridge_matching", "sinkhorn"):
        runs = [fitted([f"model={model}"], days[0], days[2], seed=s) for s in range(options.seeds)]
        scores = [energy_score(run.transport(days[0], 0.5, seed=0), days[1]) for run in runs]
        row(model, spread(scores), spread((run.seconds / unit for run in runs), ".3f"))
    settings = [(dim, epsilon) for dim in (2, 16) for epsilon in (0.1, 1.0)]
    row("Model", *(f"{dim}-D, ε = {epsilon}" for dim, epsilon in settings))
    for name, overrides in MODELS.items():
        found = (gaussians(overrides, *each) for each in settings)
        row(name, *(f"{error:.1%} in {seconds:.0f} s" for error, seconds in found))


if __name__ == "__main__":
    main()
