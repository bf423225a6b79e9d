"""Control at its defaults, MPPI beside pytorch-mppi, and Entropy-SGD beside SGD."""

import json
import math
import subprocess
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import peer_mppi
import torch
from common import arguments, row, run_command, spread, yardstick_step
from peer_transport import fastest

import driftwork
from driftwork.core.random import stream
from driftwork.io.shipped import shipped
from driftwork.methods.control.mppi import MPPI

RUNS = [
    ("pisc", "linear_quadratic", "control_error"),
    *((model, "double_well", "value") for model in ("hjb", "feynman_kac", "pisc")),
    *((m, s, "probability") for s in ("brownian", "crossing") for m in ("doob", "rare_event")),
    *((model, "pendulum", "reward") for model in ("mppi", "hjb")),
]


def defaults(seeds: int, unit: float) -> None:
    row(
        "Model",
        "System",
        "Figure",
        "Its value",
        "Its error",
        "Time-step bias",
        "Units to fit",
        "Reliable",
    )
    for model, system, key in RUNS:
        runs = [
            run_command(f"model={model}", f"system={system}", f"seed={s}") for s in range(seeds)
        ]
        bias = [run.get("time_step_bias", math.nan) for run in runs]
        row(
            model, system, key, spread((run[key] for run in runs), ".4g"),
            f"{runs[0].get(f'{key}_stderr', math.nan):.2g}", spread(bias, ".3f"),
            spread((run["train_seconds"] / unit for run in runs), ".3f"),
            f"{sum(run['reliable'] for run in runs)} of {seeds}",
        )  # fmt: skip
    grids = [run_command("model=doob", f"system.time_steps={k}")["probability"] for k in (100, 800)]
    print(f"\nThe crossing on the grid, with 100 and 800 steps: {grids[0]:.4g}, {grids[1]:.4g}\n")


def planning(peer_python: str) -> None:
    theirs = json.loads(
        subprocess.run(
            [peer_python, Path(peer_mppi.__file__)], capture_output=True, check=True
        ).stdout
    )
    system = driftwork.System(
        drift=peer_mppi.drift, running=lambda x: -peer_mppi.cost(x), control=[[0], [3]], limit=2,
        control_cost=0.04, noise=0.01, start=[math.pi, 0], horizon=5,
    ).dynamics(torch.zeros(()))  # fmt: skip
    row("Samples", "Steps ahead", "Our plan, ms", "pytorch-mppi's", "Ratio")
    for (samples, steps), other in zip(peer_mppi.SIZES, theirs, strict=True):
        given = MPPI(system, paths=samples, lookahead=steps), system.start[None], stream(0)
        own = fastest(lambda given=given: given[0].plan(0.0, given[1], None, given[2]))
        row(samples, steps, f"{1e3 * own:.2f}", f"{1e3 * other:.2f}", f"{other / own:.1f}")


def mountain_car() -> None:
    """The grid's control, in Gymnasium's own environment."""
    with tempfile.TemporaryDirectory() as folder:
        run, returns = driftwork.train(system="mountain_car", out=folder, quiet=True), []
    env = gymnasium.make("MountainCarContinuous-v0")
    for seed in range(30):
        state, total, done, t = env.reset(seed=seed)[0], 0.0, False, 0
        while not done:
            state, reward, *ends, _ = env.step(run.control(t, state).numpy())
            total, done, t = total + reward, any(ends), t + 1
        returns.append(total)
    print(f"\nMountain car, 30 episodes: mean {np.mean(returns):.2f}, {spread(returns)}\n")


def digits(seeds: int) -> None:
    """4,000 gradients each. The learning rate is chosen on rows of its own."""
    content = np.load(shipped("data") / "digits.npz")
    x, label = torch.tensor(content["x"]).flatten(1) / 16, torch.tensor(content["label"]).long()
    fit, choose, test = torch.randperm(len(x), generator=stream(0)).split([1000, 297, 500])

    def scores(make: object, seed: int) -> list[tuple[float, float]]:
        torch.manual_seed(seed)
        net = torch.nn.Sequential(
            torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
        )
        optimiser, loss = make(net.parameters()), torch.nn.functional.cross_entropy
        for rows in fit[torch.randint(1000, (4000, 32))]:
            optimiser.zero_grad()
            loss(net(x[rows]), label[rows]).backward()
            optimiser.step()
        outputs = [(net(x[rows]).detach(), label[rows]) for rows in (choose, test)]
        return [
            (float(loss(*each)), float((each[0].argmax(1) != each[1]).float().mean()))
            for each in outputs
        ]

    row("Optimiser", "Learning rate", "Test loss", "Test errors")
    for name, kind, options in [
        ("SGD, momentum 0.9", torch.optim.SGD, {"momentum": 0.9}),
        ("Entropy-SGD", driftwork.EntropySGD, {}),
    ]:
        makers = {
            lr: lambda p, lr=lr, k=kind, o=options: k(p, lr=lr, **o)
            for lr in (0.01, 0.03, 0.1, 0.3)
        }
        lr = min(makers, key=lambda lr, makers=makers: scores(makers[lr], 99)[0][0])
        losses, errors = zip(*(scores(makers[lr], seed)[1] for seed in range(seeds)), strict=True)
        row(name, lr, spread(losses, ".3f"), spread(errors, ".1%"))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--peer-python", help="has pytorch-mppi")
    options = parser.parse_args()
    if options.peer_python:
        planning(options.peer_python)
    unit = 1000 * yardstick_step(options)
    print(f"\nOne unit is {unit:.0f} s.\n")
    defaults(options.seeds, unit)
    mountain_car()
    digits(options.seeds)


if __name__ == "__main__":
    main()
