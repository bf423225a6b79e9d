"""BlackJAX on the density, jitted, in float32. Its time includes its compilation."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import blackjax
import inputs
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.smc import extend_params, resampling


def _density(dim: int) -> Callable[[jax.Array], jax.Array]:
    centre, matrix = map(jnp.asarray, inputs.gumbel_parts(dim))

    def log_density(x: jax.Array) -> jax.Array:
        y = (x - centre) @ matrix
        return -(y + jnp.exp(jnp.minimum(-y, 60))).sum(-1)

    return log_density


def blackjax_smc(dim: int) -> Iterator[Any]:
    """BlackJAX SMC: repeats of 4,096 particles from N(0, 3²), with HMC on their covariance."""
    density, hmc = _density(dim), blackjax.hmc.build_kernel()

    def prior(x: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(x, 0, 3).sum()

    def sampler(covariance: jax.Array) -> Any:
        return blackjax.adaptive_tempered_smc(
            prior, lambda x: density(x) - prior(x),
            lambda key, state, f, **tuned: hmc(key, state, f, num_integration_steps=4, **tuned),
            blackjax.hmc.init, extend_params({"step_size": 0.3, "inverse_mass_matrix": covariance}),
            resampling.systematic, 0.7, num_mcmc_steps=4,
        )  # fmt: skip

    stage = jax.jit(lambda key, state: sampler(jnp.cov(state.particles.T)).step(key, state))
    found: list[float] = []

    def error() -> float:
        spread = np.std(found, ddof=1) / len(found) ** 0.5 if found[2:] else np.inf
        return max(abs(np.mean(found)), spread)

    yield
    for seed in itertools.count():
        key, log_z = jax.random.key(seed), 0.0
        state = sampler(jnp.eye(dim)).init(3 * jax.random.normal(key, (4096, dim)))
        while state.tempering_param < 1:
            key, this = jax.random.split(key)
            state, info = stage(this, state)
            log_z += float(info.log_likelihood_increment)
        found.append(log_z)
        yield error


def blackjax_chains(dim: int) -> Iterator[Any]:
    """BlackJAX NUTS: a dense mass from its window adaptation, and then 64 chains at once."""
    density, kept = _density(dim), []
    yield
    warm_up = blackjax.window_adaptation(blackjax.nuts, density, is_mass_matrix_diagonal=False)
    (state, tuned), _ = warm_up.run(jax.random.key(0), jnp.zeros(dim), 1000)
    step = jax.vmap(blackjax.nuts(density, **tuned).step)

    @jax.jit
    def run(key: jax.Array, states: Any) -> Any:
        def body(states: Any, key: jax.Array) -> Any:
            states = step(jax.random.split(key, 64), states)[0]
            return states, states.position

        return jax.lax.scan(body, states, jax.random.split(key, 100))

    states = jax.tree.map(lambda each: jnp.stack([each] * 64), state)
    for seed in itertools.count(1):
        states, x = run(jax.random.key(seed), states)
        kept.append(np.asarray(x))
        yield lambda: 1 / blackjax.ess(np.concatenate(kept)[20:], 1, 0).min()


def blackjax_vi(dim: int) -> Iterator[Any]:
    """BlackJAX VI: full rank, with Adam on 64 draws a step."""
    density = _density(dim)
    yield
    method = blackjax.fullrank_vi(
        density, optax.adam(optax.cosine_decay_schedule(0.03, 1500, 0.03)), 64
    )

    @jax.jit
    def run(key: jax.Array, state: Any) -> Any:
        return jax.lax.scan(lambda s, k: method.step(k, s), state, jax.random.split(key, 200))

    state = method.init(jnp.zeros(dim))
    for seed in itertools.count():
        state, info = jax.block_until_ready(run(jax.random.key(seed), state))
        # Its field of that name holds the KL.
        yield lambda info=info: info.elbo.mean()


def blackjax_svgd(dim: int) -> Iterator[Any]:
    """BlackJAX SVGD: as many particles and steps, with the median's bandwidth."""
    density = _density(dim)
    yield
    method = blackjax.svgd(jax.grad(density), optax.adam(0.1))
    state, step = (
        method.init(jax.random.normal(jax.random.key(0), (256, dim))),
        jax.jit(method.step),
    )
    for _ in range(500):
        state = step(state)
    jax.block_until_ready(state)
    yield
