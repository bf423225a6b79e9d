"""Peers that train, each in the plain loop of its own documentation."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import inputs
import numpy as np
import torch
import zuko
from torch import Tensor, nn


def _descent(network: nn.Module, loss: Callable[[], Tensor], score: Any) -> Iterator[Any]:
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    yield
    while True:
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        yield torch.no_grad()(score)


def zuko_sampler(dim: int) -> Iterator[Any]:
    """zuko: a spline flow that draws in one pass, by reverse KL."""
    flow, density = zuko.flows.NSF(dim, transforms=3), inputs.density(dim)
    flow = zuko.flows.Flow(flow.transform.inv, flow.base)

    def gap(n: int) -> Tensor:
        x, log_q = flow().rsample_and_log_prob((n,))
        return (log_q - density(x)).mean()

    return _descent(flow, lambda: gap(256), lambda: gap(4000))


def textbook_pis(dim: int) -> Iterator[Any]:
    """Textbook loop: log-variance on 256 paths of 50 steps. No package offers it."""
    network, density = zuko.nn.MLP(dim + 1, dim, [64] * 3, activation=nn.SiLU), inputs.density(dim)

    def log_weights(n: int, dt: float = 0.02) -> Tensor:
        x, total = torch.zeros(n, dim), torch.zeros(n)
        for k in range(50):
            u = network(torch.cat([x, torch.full((n, 1), k * dt)], 1))
            move = u.detach() * dt + torch.randn_like(x) * dt**0.5
            x, total = x + move, total - (u * (move - u * dt / 2)).sum(-1)
        return total + density(x) + (x.square() + math.log(math.tau)).sum(-1) / 2

    return _descent(network, lambda: log_weights(256).var(), lambda: -log_weights(2000).mean())


def _rows(count: int) -> tuple[Callable[[], Tensor], Tensor, Tensor]:
    """Standardised batches, the rows that both sides are scored on, and the log of the scale."""
    x, test = (
        torch.from_numpy(each).float() for each in (inputs.table(count), inputs.table(1000, 9))
    )
    spread, mean = torch.std_mean(x, 0)
    x = (x - mean) / spread
    return lambda: x[torch.randint(count, (256,))], (test - mean) / spread, spread.log().sum()


def zuko_flow(rows: int) -> Iterator[Any]:
    """zuko: a spline flow by maximum likelihood."""
    flow, (batch, test, scale) = zuko.flows.NSF(6, transforms=3), _rows(rows)
    return _descent(
        flow, lambda: -flow().log_prob(batch()).mean(), lambda: scale - flow().log_prob(test).mean()
    )


def torchcfm(rows: int) -> Iterator[Any]:
    """TorchCFM: its conditional matcher and its network, with the exact divergence to score it."""
    from torchcfm.conditional_flow_matching import ConditionalFlowMatcher
    from torchcfm.models import MLP

    network, matcher = MLP(dim=6, w=128, time_varying=True), ConditionalFlowMatcher()
    batch, test, scale = _rows(rows)

    def loss() -> Tensor:
        t, x, v = matcher.sample_location_and_conditional_flow(torch.randn(256, 6), batch())
        return (network(torch.cat([x, t[:, None]], -1)) - v).square().mean()

    def score() -> Tensor:
        backwards = zuko.transforms.FreeFormJacobianTransform(
            lambda t, x: -network(torch.cat([x, (1 - t).expand(len(x), 1)], -1)),
            atol=1e-3,
            rtol=1e-3,
        )
        z, log_det = backwards.call_and_ladj(test)
        return scale + ((z.square() + math.log(math.tau)).sum(-1) / 2 - log_det).mean()

    return _descent(network, loss, score)


def _agent(model: Any, make: Callable[[], Any]) -> Iterator[Any]:
    def loss() -> float:
        envs, total = [make() for _ in range(100)], 0.0
        seen = [env.reset(seed=i)[0] for i, env in enumerate(envs)]
        for _ in range(50):
            actions = model.predict(np.stack(seen), deterministic=True)[0]
            seen, rewards, *_ = zip(
                *(e.step(a) for e, a in zip(envs, actions, strict=True)), strict=True
            )
            total += np.mean(rewards)
        return -total

    yield
    for _ in itertools.count():
        model.learn(100, reset_num_timesteps=False)
        yield loss


def sb3_sac(sensors: int) -> Iterator[Any]:
    """Stable-Baselines3 SAC: its defaults, with a learning rate of 1e-3."""
    from stable_baselines3 import SAC

    make = inputs.puck(sensors)
    return _agent(SAC("MlpPolicy", make(), 1e-3, seed=0, device="cpu"), make)


def sb3_dqn(sensors: int) -> Iterator[Any]:
    """Stable-Baselines3 DQN: with quick target updates, which suit so short a run."""
    from stable_baselines3 import DQN

    make = inputs.switched_puck(sensors)
    quick = {"batch_size": 128, "target_update_interval": 250, "exploration_final_eps": 0.2}
    return _agent(DQN("MlpPolicy", make(), 1e-3, seed=0, device="cpu", **quick), make)
