"""The time of one plan of pytorch-mppi on a pendulum. Both sides use these two functions."""

import json
import math

import torch
from peer_transport import fastest
from torch import Tensor

SIZES = [(100, 15), (1000, 30), (10_000, 50)]


def drift(x: Tensor) -> Tensor:
    return torch.stack([x[:, 1], 15 * x[:, 0].sin()], 1)


def cost(x: Tensor) -> Tensor:
    return 20 * ((x[:, 0] + math.pi) % math.tau - math.pi) ** 2 + 2 * x[:, 1] ** 2


def seconds(samples: int, steps: int) -> float:
    from pytorch_mppi import MPPI

    push, limit = torch.tensor([0.0, 3.0]), torch.tensor([2.0])
    planner = MPPI(
        lambda x, u: x + 0.05 * (drift(x) + u * push), lambda x, u: cost(x) + 0.02 * u[:, 0] ** 2,
        2, torch.eye(1) * 4, num_samples=samples, horizon=steps, u_min=-limit, u_max=limit,
    )  # fmt: skip
    with torch.inference_mode():
        return fastest(lambda: planner.command(torch.tensor([math.pi, 0.0])))


if __name__ == "__main__":
    print(json.dumps([seconds(*each) for each in SIZES]))
