"""Every model, with its problem, what grows tenfold, and its peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import inputs


class Own(NamedTuple):
    """A function of `inputs` and its size. It stands for a user's own function or object."""

    maker: str
    size: int


@dataclass(frozen=True)
class Case:
    """`miss` takes the run to what its peer must get down to; without it the work is the same."""

    model: str
    grows: str
    size: int
    settings: Callable[[int], dict[str, Any]]
    peer: str | None = None
    miss: Callable[[Any], float] | None = None


def _density(model: str, peer: str | None, miss: Any = None, **more: Any) -> Case:
    return Case(
        model, "dimensions", 4,
        lambda n: {"target": Own("density", n), "target.dim": n, **more}, peer, miss,
    )  # fmt: skip


def _table(model: str, peer: str | None, **more: Any) -> Case:
    miss = peer and (lambda run: 0.02 - float(run.score(inputs.table(1000, 9)).mean()))
    return Case(model, "rows", 5000, lambda n: {"data": inputs.table(n), **more}, peer, miss)


def _points(model: str, size: int, peer: str | None, dim: int = 5, **more: Any) -> Case:
    def settings(n: int) -> dict[str, Any]:
        return {"source": inputs.before(n, dim), "data": inputs.after(n, dim), **more}

    return Case(model, "points", size, settings, peer)


def _system(model: str, peer: str | None = None, size: int = 20, **more: Any) -> Case:
    maker = "quartic" if model in ("switching", "protocol") else "oscillator"
    return Case(model, "time steps", size, lambda n: {"system": Own(maker, n), **more}, peer)


def _agent(model: str, maker: str, peer: str) -> Case:
    def miss(run: Any) -> float:
        return -1.05 * run.summary["return_mean"]

    def settings(n: int) -> dict[str, Any]:
        # 2,000 steps past the warm-up, which grows with the sensors.
        return {"env": Own(maker, n), "steps": 2400 + 200 * n}

    return Case(model, "sensors", 4, settings, peer, miss)


def _table_agent(model: str) -> Case:
    return Case(model, "steps", 20_000, lambda n: {"env": Own("lake", 64), "steps": n}, "plain_q")


def _flow(model: str, grows: str, size: int, key: str, **more: Any) -> Case:
    fixed = {"functional": "python", "functional.dim": 2, "functional.potential": Own("ridge", 0)}
    return Case(model, grows, size, lambda n: {**fixed, key: n, **more})


def _minimum(model: str) -> Case:
    def settings(n: int) -> dict[str, Any]:
        box = {"objective.dim": n, "objective.lower": -8, "objective.upper": 8}
        return {"objective": Own("ackley", n), **box}

    return Case(
        model,
        "dimensions",
        4,
        settings,
        "dual_annealing",
        lambda run: run.summary["minimum"] + 0.01,
    )


def _log_z_error(run: Any) -> float:
    return max(abs(run.summary["log_z"]), run.summary["log_z_stderr"])


def _gap(run: Any) -> float:
    return 0.01 - 1.1 * run.summary["elbo"]


_FAMILY = ["pis", "dds", "dis", "cmcd", "off_policy", "trust_region", "adjoint_sampling"]
_TILT = {"model.names": ["x0", "x3"], "model.averages": [0.3, -0.1]}
CASES = [
    *(_density(name, "blackjax_smc", _log_z_error) for name in ("smc", "ais", "importance")),
    _density("mcmc", "blackjax_chains", lambda run: 1 / run.summary["ess_bulk"]),
    _density("gaussian_vi", "blackjax_vi", _gap),
    _density("svgd", "blackjax_svgd"),
    _density("kernel_flow", None),
    _density("distill", "zuko_sampler", _gap, steps=200),
    _density("normalizing_flow", "zuko_sampler", _gap, steps=40),
    _density("fab", "zuko_sampler", _gap, steps=20),
    *(_density(name, "textbook_pis", _gap, steps=40) for name in _FAMILY),
    _table("flow_matching", "torchcfm", steps=500),
    _table("diffusion", "torchcfm", steps=500),
    _table("normalizing_flow", "zuko_flow", steps=200),
    *(
        _table(name, None, steps=300, **{"model.teacher": "teacher"})
        for name in ("reflow", "consistency")
    ),
    Case("masked_diffusion", "tokens", 8, lambda n: {"data": inputs.words(n), "steps": 100}),
    Case("maxent", "rows", 50_000, lambda n: {"data": inputs.table(n), **_TILT}, "scipy_tilt"),
    Case("pairwise", "spins", 12, lambda n: {"data": inputs.spins(n)}, "sklearn_spins"),
    _points("sinkhorn", 500, "pot_sinkhorn", **{"model.epsilon": 0.1}),
    _points("exact_transport", 500, "pot_exact"),
    _points("gaussian_transport", 20_000, "pot_gaussian"),
    _points("bridge", 2000, None),
    _points("bridge_matching", 2000, None, steps=500),
    _points("grid_bridge", 2000, None, dim=2),
    _agent("sac", "puck", "sb3_sac"),
    _agent("soft_q", "switched_puck", "sb3_dqn"),
    _table_agent("q_learning"),
    _table_agent("soft_q_learning"),
    Case("soft_value_iteration", "states", 256, lambda n: {"env": Own("lake", n)}),
    _flow("jko", "time steps", 20, "steps"),
    _flow("mean_field", "particles", 2000, "model.particles"),
    _system("pisc", steps=40),
    _system("rare_event", steps=40),
    _system("feynman_kac", "torchsde"),
    _system("mppi", "pytorch_mppi", **{"model.lookahead": 20}),
    _system("pontryagin", "casadi"),
    _system("hjb"),
    _system("doob"),
    Case("riccati", "dimensions", 4, lambda n: {"system": Own("springs", n)}, "scipy_riccati"),
    _system("switching", size=100),
    _system("protocol", size=50, **{"model.paths": 5000}),
    _minimum("simulated_annealing"),
    _minimum("smoothing"),
]
