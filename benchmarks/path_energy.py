"""flow_matching_textbook against Tong et al. (2024): from a normal to eight Gaussians.

The normalised path energy is |E ∫|v|² dt - W₂²| / W₂², with W₂ between the normal and the data.
The settings are those of TorchCFM's runner: radius 5 and unit deviation, unscaled; 10,000 rows;
three hidden layers of 64 SELU units; AdamW at 0.001; batches of 512. That runner differs in taking
up to 19,000 steps, adding noise of 0.1 to the paths, and pairing 512 rows at a time, not 256.
"""

import argparse
import math
import time

import torch
from common import row, spread
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from driftwork.config.build import factory
from driftwork.config.compose import compose
from driftwork.core.dataset import Context, Dataset
from driftwork.methods.generative.base import Sampling
from driftwork.methods.generative.pairing import pair

PUBLISHED = {"independent": 0.222, "transport": 0.018}


class Velocity(nn.Module):
    def __init__(self, shape: tuple[int], features: int) -> None:
        super().__init__()
        hidden = [each for size in (3, 64, 64) for each in (nn.Linear(size, 64), nn.SELU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(64, 2))

    def forward(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        return self.layers(torch.cat([t, x], 1))


def ring(n: int) -> Tensor:
    angle = torch.randperm(n) % 8 * math.tau / 8
    return 5 * torch.stack([angle.cos(), angle.sin()], 1) + torch.randn(n, 2)


def squared_w2(x: Tensor, y: Tensor) -> float:
    cost = torch.cdist(x, y).square()
    return float(cost[linear_sum_assignment(cost.numpy())].mean())


def measure(coupling: str, steps: int, seed: int) -> tuple[float, ...]:
    """The path energy, W₂², the normalised energy, W₂ to the data, its floor, and CPU seconds."""
    generator, started = torch.manual_seed(seed), time.process_time()
    config = compose({"experiment": "flow_matching_textbook", "model.coupling": coupling})
    model = factory(config, "model")(Dataset.of(ring(10_000), ring(1000)), module=Velocity)
    if model.coupling:
        # Scaling one side leaves the optimal pairs as they are, and they are found sooner.
        model.coupling = lambda x0, x1, context: pair(4 * x0, x1, context) / 4
    model.prepare(generator)
    optimiser = torch.optim.AdamW(model.network.parameters(), model.lr, weight_decay=1e-5)
    for _ in range(steps):
        optimiser.zero_grad()
        model.loss(generator)[0].backward()
        optimiser.step()
    seconds, noise = time.process_time() - started, torch.randn(10_000, 2)
    with torch.no_grad():
        how = Sampling(solver_steps=100)
        angles, states = model.paths(noise, Context.empty(noise), how, generator)
    t = model.interpolant.time(angles).float()[:, None, None]
    x = states * model.interpolant.radius(t)
    energy = float((x.diff(dim=0).square() / t.diff(dim=0)).sum((0, 2)).mean())
    # The same starting points are in both, and 1,000 at a time, as in the runner's test set.
    least = sum(squared_w2(part, ring(1000)) for part in noise.split(1000)) / 10
    fit, floor = (squared_w2(each, ring(1000)) ** 0.5 for each in (x[-1, :1000], ring(1000)))
    return energy, least, abs(energy - least) / least, fit, floor, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    row("Coupling", "Published", "Energy", "W₂²", "Normalised", "W₂ to data", "Floor", "Seconds")
    for coupling, published in PUBLISHED.items():
        found = [measure(coupling, options.steps, seed) for seed in range(options.seeds)]
        row(coupling, published, *(spread(each, ".3f") for each in zip(*found, strict=True)))
