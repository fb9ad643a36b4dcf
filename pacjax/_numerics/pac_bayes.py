"""The PAC-Bayes-kl budget, (KL + ln(xi(n) / delta)) / n, and the lower limit from it.

xi(n) is the sum over k of C(n, k) (k / n)^k (1 - k / n)^(n - k), or 1 + e^n n^(1 - n) Gamma(n, n).
With t = n e^s in the incomplete gamma function, that is

    xi(n) = 1 + n * integral over s >= 0 of exp(-n (e^s - 1 - s)),

which has no large terms to cancel, extends to real n, and takes one quadrature rule at any n.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._numerics.elementary import epsilon, exp_excess, log1p, round_up
from pacjax._numerics.kl import kl_inverse

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_DEPTH = 40  # the integrand is dropped where it is under exp(-40)
_VACUOUS = 100  # a budget at which every limit is trivial


def xi(n: Array) -> Array:
    """xi(n) for n >= 1, rounded up."""
    depth = _DEPTH / n
    half = log1p(depth + jnp.sqrt(2 * depth)) / 2
    nodes, weights = (
        jnp.expand_dims(jnp.asarray(x, n.dtype), range(n.ndim)) for x in (1 + _NODES, _WEIGHTS)
    )
    heights = jnp.exp(-n[..., None] * exp_excess(half[..., None] * nodes))
    return (1 + n * half * (weights * heights).sum(-1)) * (1 + max(1e-13, 16 * epsilon(n)))


def budget(divergence: Array, n: Array, delta: Array) -> Array:
    """(divergence + ln(xi(n) / delta)) / n, rounded up. It is vacuous with under one point."""
    vacuous = (n < 1) | (divergence > _VACUOUS * n)
    divergence, n = jnp.where(vacuous, 0, divergence), jnp.where(vacuous, 1, n)
    nats = divergence + jnp.log(xi(n)) - jnp.log(delta)
    return jnp.where(vacuous, _VACUOUS, round_up(nats / n, jnp.inf))


def lower_limit(mean: Array, budget: Array) -> Array:
    """The least p with kl(mean || p) <= budget, rounded down by a few ulps of 1."""
    return 1 - kl_inverse(round_up(1 - mean, 1), budget)
