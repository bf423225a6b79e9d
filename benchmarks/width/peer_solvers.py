"""Peers that solve a problem once. They make no check of their answer, and give no error bar."""

import itertools
from collections.abc import Iterator
from typing import Any

import inputs
import numpy as np
import torch
from scipy import integrate, optimize, special


def scipy_tilt(rows: int) -> Iterator[Any]:
    """SciPy: BFGS on the dual."""
    gaps = inputs.table(rows)[:, [0, 3]] - [0.3, -0.1]

    def dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        total = special.logsumexp(heights := gaps @ multipliers)
        return total, np.exp(heights - total) @ gaps

    yield
    optimize.minimize(dual, np.zeros(2), jac=True, tol=1e-8)
    yield


def sklearn_spins(count: int) -> Iterator[Any]:
    """scikit-learn: a logistic regression for each spin."""
    from sklearn.linear_model import LogisticRegression

    x = inputs.spins(count).astype(float)
    yield
    for i in range(count):
        LogisticRegression().fit(np.delete(x, i, 1), x[:, i])
    yield


def pot_sinkhorn(n: int) -> Iterator[Any]:
    """POT: on torch in float64, as float32 underflows here, to about the same marginal error."""
    import ot

    x, y = torch.from_numpy(inputs.before(n)), torch.from_numpy(inputs.after(n))
    even = torch.full((n,), 1 / n, dtype=torch.float64)
    yield
    ot.sinkhorn(even, even, ot.dist(x, y) / 2, 0.1, numItermax=10**5, stopThr=1e-4 / n**0.5)
    yield


def pot_exact(n: int) -> Iterator[Any]:
    """POT: the network simplex."""
    import ot

    x, y = inputs.before(n), inputs.after(n)
    yield
    ot.emd([], [], ot.dist(x, y), numItermax=10**9)
    yield


def pot_gaussian(n: int) -> Iterator[Any]:
    """POT: Bures's map, each way."""
    import ot

    x, y = inputs.before(n), inputs.after(n)
    yield
    ot.gaussian.empirical_bures_wasserstein_mapping(x, y)
    ot.gaussian.empirical_bures_wasserstein_mapping(y, x)
    yield


def plain_q(steps: int) -> Iterator[Any]:
    """NumPy loop: textbook Q-learning for as many steps, as in Gymnasium's tutorial."""
    env, random, q = inputs.lake(64)(), np.random.default_rng(0), np.zeros((64, 4))
    state = env.reset(seed=0)[0]
    yield
    for _ in range(steps):
        action = int(random.integers(4) if random.random() < 0.1 else q[state].argmax())
        successor, reward, ended, cut, _ = env.step(action)
        q[state, action] += 0.1 * (
            reward + 0.99 * (not ended) * q[successor].max() - q[state, action]
        )
        state = env.reset()[0] if ended or cut else successor
    yield


def torchsde(time_steps: int) -> Iterator[Any]:
    """torchsde: as many paths, by Heun's rule, and the gradient of the value by autograd."""
    import torchsde as library

    class Sde:
        noise_type, sde_type = "diagonal", "stratonovich"

        def f(self, t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            return torch.cat([inputs.drift(x), inputs.running(x[:, :2])[:, None]], 1)

        def g(self, t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            return torch.tensor([0, inputs.NOISE**0.5, 0]).expand_as(x)

    start, times = torch.tensor([*inputs.START, 0], requires_grad=True), [0, inputs.HORIZON]
    yield
    for _ in range(5):
        end = library.sdeint(
            Sde(), start.expand(20_000, 3), times, dt=times[1] / time_steps, method="heun"
        )[1]
        ((end[:, 2] + inputs.running(end[:, :2])) / inputs.NOISE).exp().sum().backward()
    yield


def pytorch_mppi(time_steps: int) -> Iterator[Any]:
    """pytorch-mppi: as many episodes, samples and steps ahead."""
    from pytorch_mppi import MPPI

    # Its plans have one length, and ours grow short towards the end.
    ahead = round(np.minimum(np.arange(1, time_steps + 1), 20).mean())
    dt, push = inputs.HORIZON / time_steps, torch.tensor([0.0, 1.0])

    def step(x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        return x + dt * (inputs.drift(x) + u * push)

    yield
    for _ in range(8):
        planner = MPPI(
            step, lambda x, u: -dt * inputs.running(x), 2, torch.eye(1) * inputs.NOISE / dt,
            num_samples=1000, horizon=ahead, lambda_=inputs.NOISE,
        )  # fmt: skip
        x = torch.tensor([inputs.START])
        with torch.inference_mode():
            for _ in range(time_steps):
                x = step(x, planner.command(x[0]) + (inputs.NOISE / dt) ** 0.5 * torch.randn(1))
    yield


def casadi(time_steps: int) -> Iterator[Any]:
    """CasADi: multiple shooting with IPOPT, from one start, on a symbolic model."""
    import casadi as ca

    def drift(x: Any) -> Any:
        return ca.vertcat(x[1, :], 0.5 * (1 - x[0, :] ** 2) * x[1, :] - x[0, :])

    yield
    problem, dt = ca.Opti(), inputs.HORIZON / time_steps
    x, u = problem.variable(2, time_steps + 1), problem.variable(1, time_steps)
    push = ca.vertcat(0 * u, u)
    middle = x[:, :-1] + dt / 2 * (drift(x[:, :-1]) + push)
    problem.subject_to(
        [x[:, 1:] == x[:, :-1] + dt * (drift(middle) + push), x[:, 0] == inputs.START]
    )
    problem.minimize(dt * (ca.sumsqr(middle) / 4 + ca.sumsqr(u) / 2) + ca.sumsqr(x[:, -1]) / 4)
    problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    problem.solve()
    yield


def scipy_riccati(dim: int) -> Iterator[Any]:
    """SciPy: Riccati's equation by solve_ivp, given its matrices."""
    matrix, weight = inputs.springs_matrix(dim), np.eye(dim) / 2

    def slope(_: float, flat: np.ndarray) -> np.ndarray:
        p = flat.reshape(dim, dim)
        return (matrix.T @ p + p @ matrix - p @ p + weight).ravel()

    yield
    integrate.solve_ivp(slope, (0, 1), weight.ravel(), t_eval=np.linspace(0, 1, 101), rtol=1e-8)
    yield


def dual_annealing(dim: int) -> Iterator[Any]:
    """SciPy dual_annealing: at its defaults, again and again, until one is as low."""
    best = np.inf
    yield
    for seed in itertools.count():
        found = optimize.dual_annealing(inputs.ackley_of, [(-8, 8)] * dim, (np,), rng=seed)
        best = min(best, found.fun)
        yield lambda best=best: best


def pymbar(n: int) -> Iterator[Any]:
    """pymbar: Bennett's estimate, with an error bar that ignores correlation."""
    from pymbar.other_estimators import bar

    forward, reverse = inputs.work(n, 4), inputs.work(n, 0)
    yield
    bar(forward, reverse)
    yield
