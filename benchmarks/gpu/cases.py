"""The main models on problems with closed forms, and how far each may miss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import stats

from driftwork import Model, Run, real


@dataclass(frozen=True)
class Case:
    """`settings` takes the device. `error` takes the run to its distance from the closed form."""

    name: str
    settings: Callable[[str], dict[str, Any]]
    measure: str
    error: Callable[[Run], float]
    allowed: float
    variant: str = ""

    def under(self, variant: str) -> "Case":
        return replace(self, variant=variant)


VARIANTS = {
    "": {},
    "bf16": {"hardware.precision": "bf16-mixed"},
    "graphs": {"hardware.graphs": True},
}
_RANDOM = np.random.default_rng(0)
_FEATURES = _RANDOM.normal(size=(500, 8))
_RESPONSE = _FEATURES @ _RANDOM.normal(size=8) + _RANDOM.normal(size=500)
_EVIDENCE = stats.multivariate_normal(cov=_FEATURES @ _FEATURES.T + np.eye(500)).logpdf(_RESPONSE)


def _regression(device: str) -> dict[str, Any]:
    """A user's Bayesian linear regression, with its data on `device`."""
    features, response = (torch.tensor(each, device=device) for each in (_FEATURES, _RESPONSE))

    def normal(residual: torch.Tensor) -> torch.Tensor:
        return -(residual.square() + math.log(math.tau)).sum(-1) / 2

    model = Model(
        {"w": real(8)}, lambda p: normal(p.w), lambda p: normal(response - p.w @ features.T)
    )
    return {"model": "smc", "target": model}


def _bent(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows along a sine wave, and their exact log-density."""
    z = np.random.default_rng(n).normal(size=(n, 2))
    rows = np.stack([z[:, 0], np.sin(2 * z[:, 0]) + 0.3 * z[:, 1]], 1)
    return rows, stats.norm.logpdf(z).sum(1) - math.log(0.3)


def _divergence(run: Run) -> float:
    rows, exact = _bent(1000)
    return float(exact.mean() - run.score(rows).mean())


def _normals(n: int, mean: float) -> np.ndarray:
    """Evenly spread quantiles, which have next to no sampling error."""
    return stats.norm.ppf((np.arange(n) + 0.5) / n, mean)[:, None]


# At ε = 1, the entropic coupling of two unit normals has this covariance.
_COVARIANCE = (math.sqrt(5) - 1) / 2


def _covariance_error(run: Run) -> float:
    start = _normals(4000, 0)
    return np.cov(start[:, 0], run.transport(start, seed=0)[:, 0])[0, 1] - _COVARIANCE


def _fixed(model: str, **more: Any) -> Callable[[str], dict[str, Any]]:
    return lambda _: {"model": model, **more}


def _exact(model: str, key: str, allowed: float, **more: Any) -> Case:
    def error(run: Run) -> float:
        return run.summary[key] - run.summary[f"{key}_exact"]

    return Case(model, _fixed(model, **more), key, error, allowed)


def _reported(model: str, key: str, allowed: float, **more: Any) -> Case:
    return Case(model, _fixed(model, **more), key, lambda run: run.summary[key], allowed)


def _table(model: str, steps: int) -> Case:
    # A mixture of one leaves the wave to the network.
    settings = _fixed(model, data=_bent(10_000)[0], steps=steps, components=1)
    return Case(model, settings, "KL from the data", _divergence, 0.1)


def _evidence(name: str, settings: Callable[[str], dict[str, Any]]) -> Case:
    return Case(name, settings, "log_z", lambda run: run.summary["log_z"] - _EVIDENCE, 0.05)


def _coupling(model: str, **more: Any) -> Case:
    sets = {"source": _normals(2000, 0), "data": _normals(2000, 3), "epsilon": 1.0}
    return Case(model, _fixed(model, **sets, **more), "covariance", _covariance_error, 0.08)


# With no whitening, it is the network that has to close the gap.
_PIS = Case(
    "pis", _fixed("pis", target="gaussian", whiten=False, steps=300), "log Z - ELBO",
    lambda run: run.summary["log_z_exact"] - run.summary["elbo"], 0.5,
)  # fmt: skip
_FLOW = _table("flow_matching", 1000)
_PISC = _reported(
    "pisc", "control_error", 0.15, system="linear_quadratic", time_steps=20, steps=100
)
_SAC = _reported("sac", "action_error", 0.4, env="linear_quadratic", steps=16_000)
CASES = [
    _evidence("smc, your data on the device", _regression),
    _evidence("smc, your data on the CPU", lambda _: _regression("cpu")),
    _exact("smc", "log_z", 0.05, target="gmm25"),
    _exact("distill", "log_z", 0.05, target="gmm25", steps=200),
    _PIS,
    _FLOW,
    _table("diffusion", 1000),
    _table("normalizing_flow", 300),
    _coupling("sinkhorn"),
    _coupling("bridge"),
    _PISC,
    _SAC,
    _exact("switching", "delta_f", 0.1, system="trap", stiffness=3.0),
    _reported(
        "mean_field", "moment_error", 0.05, functional="ornstein_uhlenbeck", particles=16_384
    ),
    *(each.under("bf16") for each in (_PIS, _FLOW, _SAC)),
    # Last, because a capture that fails can leave CUDA unusable.
    *(each.under("graphs") for each in (_PIS, _PISC, _SAC)),
]
