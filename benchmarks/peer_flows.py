"""Beside TorchCFM's 2-D examples and a plain zuko loop. It needs `pip install torchcfm`.

A peer trains for its whole length. driftwork then runs with `steps` = 1, 100, 200, ... until it
is as good, and once at its defaults. Making the data is timed for neither.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import zuko
from common import row, spread
from known_data import known
from torch import Tensor
from torchcfm import conditional_flow_matching as cfm
from torchcfm.models import MLP
from torchcfm.utils import sample_8gaussians, sample_moons
from torchdiffeq import odeint

import driftwork
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.problems.data.sources import Checkerboard, Moons

ROWS, BATCH = 100_000, 256
MATCHERS = {
    "CFM": cfm.ConditionalFlowMatcher(sigma=0.1),
    "OT-CFM": cfm.ExactOptimalTransportConditionalFlowMatcher(sigma=0.1),
}


def timed_loop(network: torch.nn.Module, loss: Callable[[], Tensor], steps: int) -> float:
    optimiser, started = torch.optim.Adam(network.parameters()), time.perf_counter()
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    return time.perf_counter() - started


def batch(x: Tensor) -> Tensor:
    return x[torch.randint(len(x), (BATCH,))]


def race(error: Callable[[driftwork.Run], float], aim: float, **options: Any) -> list[float]:
    """Seconds to get the error down to `aim`; then the default run's error and seconds."""

    def attempt(**steps: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            run = driftwork.train(quiet=True, out=folder, **options, **steps)
            return error(run), run.summary["train_seconds"]

    final = attempt()
    for steps in (1, 100, 200, 400, 800, 1600, 3200):
        found, seconds = attempt(steps=steps)
        if found <= aim:
            return [seconds, *final]
    return [final[1] if final[0] <= aim else np.inf, *final]


def torchcfm(matcher: str, target: str, seed: int) -> list[float]:
    """As in its examples: 20,000 steps, and eight Gaussians as the source of the moons."""
    torch.manual_seed(seed)
    if target == "moons":
        start, (end, fresh) = sample_8gaussians(ROWS), (sample_moons(ROWS) for _ in range(2))
    else:
        start, (end, fresh) = torch.randn(ROWS, 2), (sample_8gaussians(ROWS) for _ in range(2))
    network = MLP(dim=2, time_varying=True)

    def loss() -> Tensor:
        t, x, v = MATCHERS[matcher].sample_location_and_conditional_flow(batch(start), batch(end))
        return (network(torch.cat([x, t[:, None]], -1)) - v).square().mean()

    def distance(x: Tensor) -> float:
        return sliced_wasserstein(fresh, x, torch.Generator().manual_seed(0))

    seconds = timed_loop(network, loss, 20_000)
    with torch.no_grad():
        drawn = odeint(
            lambda t, x: network(torch.cat([x, t.expand(len(x), 1)], -1)),
            start, torch.linspace(0, 1, 26), method="rk4",
        )[-1]  # fmt: skip
    options = {
        "data": end,
        "seed": seed,
        "coupling": "independent" if matcher == "CFM" else "transport",
    }
    aim = distance(drawn)
    return [aim, seconds, *race(lambda run: distance(run.sample(ROWS, 0)), aim, **options)]


def plain_zuko(name: str, seed: int) -> list[float]:
    """A spline flow of three transforms, for 5,000 steps on 20,000 standardised rows."""
    made = {"moons": Moons(), "checkerboard": Checkerboard()}
    if name in made:
        x = torch.from_numpy(made[name].make(30_000, np.random.RandomState(seed))).float()
    else:
        x = known(name, 30_000, seed)[0]
    x, test = ((x - x.mean(0)) / x.std(0)).split(20_000)
    torch.manual_seed(seed)
    flow = zuko.flows.NSF(x.shape[1], transforms=3, hidden_features=(64, 64))
    seconds = timed_loop(flow, lambda: -flow().log_prob(batch(x)).mean(), 5000)
    aim = -float(flow().log_prob(test).detach().mean())
    options = {"model": "normalizing_flow", "data": x, "seed": seed}
    return [aim, seconds, *race(lambda run: -float(run.score(test).mean()), aim, **options)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", default=[*MATCHERS, "zuko"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    row("Peer", "Data", "Its error", "Its seconds", "Ours to match", "Default error", "Seconds")
    for peer in arguments.peers:
        spline = ["moons", "checkerboard", "mixture, 8-D", "chain, 8-D"]
        for name in spline if peer == "zuko" else ["moons", "eight Gaussians"]:
            results = [
                plain_zuko(name, seed) if peer == "zuko" else torchcfm(peer, name, seed)
                for seed in range(arguments.seeds)
            ]
            forms = [".3f", ".0f", ".1f", ".3f", ".0f"]
            row(peer, name, *map(spread, zip(*results, strict=True), forms))
