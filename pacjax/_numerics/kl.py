"""The upper inverse of kl(q || p), the divergence between two Bernoulli distributions.

The unknown is v = ln((1 - q) / (1 - p)). The divergence is convex and increasing in it, almost
linear for large v, and the sum of two non-negative terms, so it never cancels.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax._numerics.batching import in_chunks
from pacjax._numerics.elementary import (
    epsilon,
    exp_excess,
    is_double,
    log,
    log_excess,
    negligible,
    nudge_into,
    round_up,
    with_value,
)

_CHUNK = 1 << 16


def _share(v: Array) -> Array:
    """(p - q) / (1 - q)."""
    return jnp.where(v < 0.5, v - exp_excess(-v), 1 - jnp.exp(-v))


def _solve(q: Array, budget: Array) -> Array:
    rest = 1 - q
    ratio = budget / rest

    def halley(_: int, v: Array) -> Array:
        gap = rest * _share(v)
        p, y = q + gap, gap / q
        excess = rest * exp_excess(-v) + q * log_excess(y, 1 + y) - budget
        newton = excess * (p / gap)
        bend = q / p * ((rest - gap) / gap)
        return v - newton / (1 - newton * bend / 2)

    # Exact in the limits of a small and a large budget.
    guess = jnp.minimum(jnp.sqrt(2 * q * ratio) + ratio, ratio - q * log(q) / rest)
    v = lax.fori_loop(0, 3 if is_double(q) else 2, halley, guess)
    return v * (1 + 32 * epsilon(v))


@jax.custom_jvp
def _log_ratio(q: Array, budget: Array) -> Array:
    return in_chunks(_solve, _CHUNK)(q, budget)


@_log_ratio.defjvp
def _log_ratio_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (q, _), (dq, d_budget) = primals, tangents
    v = _log_ratio(*primals)
    share = _share(v)
    gap = (1 - q) * share
    p = q + gap
    growth = jnp.log1p(gap / q)  # noqa: TID251 (accurate above 0, and one logarithm fewer)
    return v, (d_budget + dq * (v + growth - share / p)) * (p / gap)


def kl_inverse(q: Array, budget: Array) -> Array:
    """The largest p with kl(q || p) <= budget, rounded up. The shapes are equal."""
    # Past this budget, 1 - p is under exp(-50).
    saturated = budget >= 50 * (1 - q)
    inner_q, inner_budget = (
        nudge_into(jnp.where(saturated, 0.5, x), negligible(x), jnp.inf) for x in (q, budget)
    )
    p = inner_q + (1 - inner_q) * _share(_log_ratio(inner_q, inner_budget))
    return jnp.where(saturated, 1, with_value(p, jnp.where(budget == 0, q, round_up(p, 1))))
