"""Bounds on a vote, from numbers. `docs/proofs/bounds.md` has the proofs."""

import math

import jax.numpy as jnp
from jax import Array

from pacjax._domains import CONFIDENCE, DIVERGENCE, PROBABILITY, RATE, SAMPLE_SIZE, Domain
from pacjax._formulas import bound
from pacjax._numerics.elementary import round_up
from pacjax._numerics.kl import kl_inverse
from pacjax._numerics.pac_bayes import budget, lower_limit
from pacjax.bounds.internal import over_region

_DISAGREEMENT = Domain("in [0, 0.5]", lambda d: (d >= 0) & (d <= 0.5), 0.25, rounding=-1)
_SAMPLE = {"divergence": DIVERGENCE, "n": SAMPLE_SIZE, "delta": CONFIDENCE}


def _at_most_one(limit: Array) -> Array:
    return jnp.where(limit >= 1, 1, limit)


@bound(gibbs_risk=RATE, **_SAMPLE, mass=PROBABILITY)
def gibbs_bound(
    gibbs_risk: Array, divergence: Array, n: Array, delta: Array, *, mass: Array | float = 0.0
) -> Array:
    r"""The vote's risk is at most twice the Gibbs risk, which `bounds.pac_bayes_kl` limits.

    Args:
        gibbs_risk: From `statistics`.
        divergence: $KL(Q \| P)$.
        n: The number of points.
        delta: The probability that the bound fails for any posterior.
        mass: A lower bound on the probability of a region, chosen without the sample, where **every
            voter** is verified to give its whole ballot to the right class. With it, the statistics
            and `n` must be those of the points outside the region.

    Examples:
        >>> print(f"{gibbs_bound(0.05, divergence=5.0, n=1000, delta=0.05):.4f}")
        0.1809
    """
    limit = 2 * kl_inverse(gibbs_risk, budget(divergence, n, delta))
    return over_region(_at_most_one(limit), mass, 0.0, 1.0)


@bound(tandem_risk=RATE, **_SAMPLE, mass=PROBABILITY)
def tandem_bound(
    tandem_risk: Array, divergence: Array, n: Array, delta: Array, *, mass: Array | float = 0.0
) -> Array:
    r"""The vote's risk is at most four times the chance that two voters both err.

    It is $4 \, \mathrm{kl}^{-1}(\hat e, (2 KL + \ln(\xi(n) / \delta)) / n)$, and gains from voters
    that err in different places. The arguments are as for `gibbs_bound`: `divergence` is that of
    single voters, and is doubled here.

    Examples:
        >>> print(f"{tandem_bound(0.01, divergence=1.0, n=1000, delta=0.05):.4f}")
        0.1169
    """
    limit = 4 * kl_inverse(tandem_risk, budget(2 * divergence, n, delta))
    return over_region(_at_most_one(limit), mass, 0.0, 1.0)


@bound(gibbs_risk=RATE, disagreement=_DISAGREEMENT, **_SAMPLE, mass=PROBABILITY)
def c_bound(
    gibbs_risk: Array,
    disagreement: Array,
    divergence: Array,
    n: Array,
    delta: Array,
    *,
    mass: Array | float = 0.0,
) -> Array:
    r"""The C-bound on the vote's risk, $1 - (1 - 2G)^2 / (1 - 2d)$.

    $G$ is an upper limit on the Gibbs risk and $d$ a lower one on the disagreement, each at
    $\delta / 2$. It suits many weak voters and a large sample. It is vacuous if $G \ge 1/2$, and
    if $d$ is more than any sample with this `gibbs_risk` could have. The arguments are as for
    `gibbs_bound`, with `disagreement` from `statistics` too.

    Examples:
        >>> print(f"{c_bound(0.3, 0.4, divergence=1.0, n=100_000, delta=0.05):.4f}")
        0.3048
    """
    gibbs = kl_inverse(gibbs_risk, budget(divergence + math.log(2), n, delta))
    apart = lower_limit(disagreement, budget(2 * divergence + math.log(2), n, delta))
    vacuous = (gibbs >= 0.5) | (apart > 2 * gibbs_risk * (1 - gibbs_risk))
    gibbs, apart = jnp.where(vacuous, 0.25, gibbs), jnp.where(vacuous, 0, apart)
    limit = (round_up(4 * gibbs * (1 - gibbs), 1) - 2 * apart) / (1 - 2 * apart)
    return over_region(jnp.where(vacuous, 1, limit), mass, 0.0, 1.0)


@bound(paired_flip_rate=RATE, **_SAMPLE)
def flip_bound(paired_flip_rate: Array, divergence: Array, n: Array, delta: Array) -> Array:
    r"""The chance that noise changes the vote is at most twice the paired flip rate.

    It is $2 \, \mathrm{kl}^{-1}(\hat g, (2 KL + \ln(\xi(n) / \delta)) / n)$, the sound counterpart
    of `published.flip_rate_bound`. $\hat g$ comes from `paired_flip_rate`, and is **not** the
    vote's own flip rate. It includes the voters' disagreement, so it is loose at small noise.

    Examples:
        >>> print(f"{flip_bound(0.05, divergence=2.5, n=1000, delta=0.05):.4f}")
        0.1809
    """
    return _at_most_one(2 * kl_inverse(paired_flip_rate, budget(2 * divergence, n, delta)))
