"""BlackJAX's adaptive tempered SMC on a logistic regression, for comparison with model=smc.

Run it in an environment of its own: pip install blackjax
It starts from the prior, with HMC moves whose mass matrix comes from the particles at each stage.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.smc import extend_params, resampling


def make_stage(
    path: str, moves: int, ess: float
) -> tuple[Callable[..., Any], Callable[..., Any], int]:
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    x = table[:, :-1] - table[:, :-1].mean(0)
    x = np.c_[np.ones(len(x)), x / np.where(x.std(0) > 0, x.std(0), 1)]
    signed = jnp.asarray(x * (2 * table[:, -1:] - 1))

    def sampler(covariance: jax.Array) -> Any:
        settings = {"step_size": 0.4, "inverse_mass_matrix": covariance}
        hmc = blackjax.hmc.build_kernel()
        return blackjax.adaptive_tempered_smc(
            lambda w: jax.scipy.stats.norm.logpdf(w).sum(),
            lambda w: jax.nn.log_sigmoid(signed @ w).sum(),
            lambda key, state, density, **tuned: hmc(
                key, state, density, num_integration_steps=4, **tuned
            ),
            blackjax.hmc.init,
            extend_params(settings),
            resampling.systematic,
            ess,
            num_mcmc_steps=moves,
        )

    @jax.jit
    def stage(key: jax.Array, state: Any) -> tuple[Any, jax.Array]:
        state, info = sampler(jnp.cov(state.particles.T)).step(key, state)
        return state, info.log_likelihood_increment

    return sampler(jnp.eye(x.shape[1])).init, stage, x.shape[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a CSV file with the label last")
    parser.add_argument("--particles", type=int, default=8192)
    parser.add_argument("--moves", type=int, default=4)
    parser.add_argument("--ess", type=float, default=0.7)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    start, stage, dim = make_stage(options.table, options.moves, options.ess)
    estimates = []
    for seed in range(options.seeds):
        started, key, log_z = time.perf_counter(), jax.random.key(seed), 0.0
        key, first = jax.random.split(key)
        state = start(jax.random.normal(first, (options.particles, dim)))
        while state.tempering_param < 1:
            key, this = jax.random.split(key)
            state, increment = stage(this, state)
            log_z += float(increment)
        note = " (with compilation)" if seed == 0 else ""
        print(f"log Z {log_z:.3f} in {time.perf_counter() - started:.1f} s{note}")
        estimates.append(log_z)
    print(f"mean {np.mean(estimates):.3f}, standard deviation {np.std(estimates, ddof=1):.3f}")


if __name__ == "__main__":
    main()
