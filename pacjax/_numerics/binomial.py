"""The binomial tail and its inverse, for real-valued counts, through the beta distribution.

P(Binomial(n, p) <= e) is the probability that Beta(e + 1, n - e) exceeds p.
"""

import jax.numpy as jnp
from jax import Array

from pacjax._numerics import beta
from pacjax._numerics.beta_quantile import largest_logit, point_at, upper_logit
from pacjax._numerics.compensated import subtract_products
from pacjax._numerics.elementary import (
    epsilon,
    negligible,
    nudge_into,
    round_up,
    smallest,
    with_value,
)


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


def cdf_outside(errors: Array, n: Array, risk: Array, mass: Array) -> Array:
    """P(Binomial(n, risk / (1 - mass)) <= errors), rounded up; 0 once the rate reaches 1.

    At large n one rounding of the rate would move the tail by more than its margin, so the
    quotient never enters the distance from the mean.
    """
    big, small = jnp.where(risk > mass, risk, mass), jnp.where(risk > mass, mass, risk)
    room = jnp.where(big >= 0.5, (1 - big) - small, (0.5 - big) + (0.5 - small))
    impossible, certain = room <= 0, n - errors < negligible(n)
    unused = impossible | certain
    errors, n, risk, mass, room = (
        jnp.where(unused, stand_in, x)
        for stand_in, x in zip((0, 1, 0.5, 0, 0.5), (errors, n, risk, mass, room), strict=True)
    )
    outside = 1 - mass
    p, q = (nudge_into(x / outside, negligible(x), 1) for x in (risk, room))
    surplus = subtract_products(errors, (errors, mass), (n, risk)) / outside
    a, b = errors + 1, n - errors
    at = beta.Point(a, b, p, q, slope=surplus + q)
    tail = jnp.exp(beta.log_upper_tail(at, beta.log_peak(a, b) - beta.deviance(at)))
    # A tail that underflows is still not 0.
    tail = with_value(tail, jnp.maximum(round_up(tail, 1), smallest(tail)))
    return jnp.where(impossible, 0, jnp.where(certain, 1, tail))
