"""Learning a posterior by gradient descent on its own bound."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_float, float_type, is_traced
from pacjax._domains import AMOUNT
from pacjax._numerics.elementary import nudge_into
from pacjax.votes._certify import Method, VoteCertificate, certify, limits
from pacjax.votes._divergences import categorical_divergence
from pacjax.votes._statistics import paired_flip_rate, statistics

_ADAM = optax.adam(0.1)


def _objective(posterior: Array, invariance: Array, method: Method, problem: dict) -> Array:
    """The bounds. One that is vacuous is flat, so there its empirical part leads the way down."""
    # The vote stands in as a single voter, so that no step has to check every ballot again.
    clean, noisy = (
        nudge_into(jnp.einsum("v,nvc->nc", posterior, problem[name])[:, None], 0, 1)
        if name in problem
        else None
        for name in ("ballots", "noisy_ballots")
    )
    one, n, mass = jnp.ones(1, posterior.dtype), len(problem["ballots"]), problem.get("mass", 0.0)
    found = statistics(one, clean, problem["labels"])
    rate = None if noisy is None else paired_flip_rate(one, clean, noisy)
    divergence = categorical_divergence(posterior, problem["prior"])
    risk, flips = limits(method, found, rate, divergence, n, problem["delta"], mass)
    total = risk + jnp.where(risk >= 1 - mass, found.gibbs_risk, 0)
    if flips is None or rate is None:
        return total
    return total + invariance * (flips + jnp.where(flips >= 1, rate, 0))


@functools.partial(jax.jit, static_argnames=("method", "optimizer", "steps"))
def _descend(
    problem: dict,
    invariance: Array,
    method: Method,
    optimizer: optax.GradientTransformation,
    steps: int,
) -> Array:
    """The best posterior on a path that starts at the prior."""
    prior = jnp.broadcast_to(problem["prior"], problem["ballots"].shape[1:2])

    def weights(tilt: Array) -> Array:
        return jax.nn.softmax(jnp.log(prior) + tilt)

    def objective(tilt: Array) -> Array:
        return _objective(weights(tilt), invariance, method, problem)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        tilt, state, best, least = carry
        value, slope = jax.value_and_grad(objective)(tilt)
        best, least = jnp.where(value < least, tilt, best), jnp.fmin(value, least)
        updates, state = optimizer.update(slope, state, tilt)
        return (optax.apply_updates(tilt, updates), state, best, least), None

    start = jnp.zeros_like(prior)
    first = start, optimizer.init(start), start, jnp.asarray(jnp.inf, start.dtype)
    (_, _, best, _), _ = lax.scan(step, first, length=steps + 1)
    return weights(best)


def learn(
    ballots: ArrayLike,
    labels: ArrayLike,
    delta: ArrayLike,
    *,
    method: Method = "tandem",
    prior: ArrayLike = 1.0,
    noisy_ballots: ArrayLike | None = None,
    invariance: ArrayLike = 0.0,
    mass: ArrayLike | None = None,
    steps: int = 300,
    optimizer: optax.GradientTransformation = _ADAM,
) -> VoteCertificate:
    """Learn a vote's weights by minimising its bound, and certify it on the same sample.

    The objective is `risk_upper + invariance * flip_rate_upper`. The bounds hold for every
    posterior, so `invariance`, `steps` and `optimizer` may be tuned on the sample at no cost. The
    voters, `prior` and `method` may not. The other arguments are those of `certify`, without
    leading axes: batch with `vmap`. Gradients of the result hold the learned posterior fixed.

    Args:
        invariance: The weight of the flip rate's bound. It needs `noisy_ballots`.
        steps: The number of updates. The best posterior on the way is kept.
        optimizer: It moves the logarithms of the weights. Adam at a rate of 0.1 by default.
    """
    if steps < 0:
        raise ValueError(f"steps must be at least 0, but is {steps}")
    if np.ndim(ballots) != 3:
        raise ValueError(f"ballots must have shape (n, voters, classes), not {np.shape(ballots)}")
    if not is_traced(invariance):
        AMOUNT.check("invariance", invariance)
    if noisy_ballots is None and (is_traced(invariance) or np.any(invariance)):
        raise ValueError("invariance needs noisy_ballots")
    given: dict[str, Any] = {"ballots": ballots, "labels": labels, "delta": delta, "prior": prior}
    given |= {k: v for k, v in (("noisy_ballots", noisy_ballots), ("mass", mass)) if v is not None}
    dtype = float_type(*given.values())
    # Inside the loop a mistake could only be NaN, so it is looked for first.
    start = certify(jnp.ones(np.shape(ballots)[1], dtype), method=method, **given)
    if start.risk_upper.ndim or np.ndim(invariance):
        raise ValueError("learn takes one problem at a time; batch it with jax.vmap")
    problem = {name: as_float(value, dtype) for name, value in given.items()}
    problem, invariance = lax.stop_gradient((problem, as_float(invariance, dtype)))
    posterior = _descend(problem, invariance, method, optimizer, steps)
    posterior = jnp.where(AMOUNT.contains(invariance), posterior, jnp.nan)
    return certify(posterior, method=method, **given)
