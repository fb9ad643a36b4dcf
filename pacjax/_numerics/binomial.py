"""The binomial tail and its inverse, for real-valued counts, through the beta distribution.

P(Binomial(n, p) <= e) is the probability that Beta(e + 1, n - e) exceeds p.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pacjax._numerics import beta
from pacjax._numerics.batching import in_chunks
from pacjax._numerics.beta import largest_logit, point_at, upper_logit
from pacjax._numerics.elementary import (
    epsilon,
    log,
    negligible,
    nudge_into,
    round_up,
    slope,
    smallest,
    subtract_products,
    total_tangent,
    with_value,
)

_CHUNK = 1 << 16


def rate_limits(events: Array, others: Array, delta: Array) -> tuple[Array, Array]:
    """Clopper-Pearson's upper limit on the rate of `events`, and its lower one on the `others`'.

    The two sum to 1, but each has its own relative accuracy and is rounded outward.
    """
    vacuous = others < negligible(others)
    logit = upper_logit(events + 1, jnp.where(vacuous, 1, others), delta)
    at = point_at(events + 1, others, logit)
    lower = with_value(at.q, at.q * (1 - 4 * epsilon(logit)))
    vacuous |= logit >= largest_logit(logit)
    return jnp.where(vacuous, 1, round_up(at.p, 1)), jnp.where(vacuous, 0, lower)


def _room(risk: Array, mass: Array) -> Array:
    """1 - mass - risk, in an order that rounds only once when it is small."""
    big, small = jnp.where(risk > mass, risk, mass), jnp.where(risk > mass, mass, risk)
    return jnp.where(big >= 0.5, (1 - big) - small, (0.5 - big) + (0.5 - small))


def _locate(errors: Array, n: Array, risk: Array, mass: Array) -> tuple[beta.Point, Array]:
    """The rate risk / (1 - mass) as a point of the beta distribution, and the log density there.

    At large n one rounding of the rate would move the tail by more than its margin, so the
    quotient never enters the distance from the mean.
    """
    outside = 1 - mass
    p, q = (nudge_into(x / outside, negligible(x), 1) for x in (risk, _room(risk, mass)))
    surplus = subtract_products(errors, (errors, mass), (n, risk)) / outside
    at = beta.Point(errors + 1, n - errors, p, q, slope=surplus + q)
    return at, beta.log_peak(at.a, at.b) - beta.deviance(at)


def _raw_tail(*arguments: Array) -> Array:
    return jnp.exp(beta.log_upper_tail(*_locate(*arguments)))


@jax.custom_jvp
def _tail(errors: Array, n: Array, risk: Array, mass: Array) -> Array:
    return in_chunks(_raw_tail, _CHUNK)(errors, n, risk, mass)


def _tail_jvp(primals: tuple[Array, ...], tangents: tuple) -> tuple[Array, Array]:
    errors, n, risk, mass = primals
    at, log_density = _locate(*primals)
    by_risk = -jnp.exp(log_density - log(at.p * at.q)) / (1 - mass)
    slopes = (
        lambda: slope(lambda errors: _raw_tail(errors, n, risk, mass), errors),
        lambda: slope(lambda n: _raw_tail(errors, n, risk, mass), n),
        lambda: by_risk,
        lambda: by_risk * at.p,
    )
    return _tail(*primals), total_tangent(slopes, tangents)


_tail.defjvp(_tail_jvp, symbolic_zeros=True)


def cdf_outside(errors: Array, n: Array, risk: Array, mass: Array) -> Array:
    """P(Binomial(n, risk / (1 - mass)) <= errors), rounded up; 0 once the rate reaches 1."""
    impossible, certain = _room(risk, mass) <= 0, n - errors < negligible(n)
    pairs = zip((0, 1, 0.5, 0), (errors, n, risk, mass), strict=True)
    tail = _tail(*(jnp.where(impossible | certain, stand_in, x) for stand_in, x in pairs))
    # A tail that underflows is still not 0, and a rate that was nudged up must not lower it.
    least = jnp.where(risk < negligible(risk) * (1 - mass), 1, smallest(tail))
    tail = with_value(tail, jnp.maximum(round_up(tail, 1), least))
    return jnp.where(impossible, 0, jnp.where(certain, 1, tail))
