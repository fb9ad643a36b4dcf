"""Bounds from a count of errors or a mean loss: for one fixed model, or for every posterior."""

import math
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from pacjax._domains import (
    AMOUNT,
    CONFIDENCE,
    DIVERGENCE,
    LOSS_RANGE,
    PROBABILITY,
    RATE,
    RISK,
    SAMPLE_SIZE,
    Domain,
)
from pacjax._formulas import bound
from pacjax._numerics import binomial, pac_bayes
from pacjax._numerics import kl as bernoulli
from pacjax._numerics.elementary import log1p, negligible, round_up

_HITS = replace(AMOUNT, rounding=-1, at_most="n")
_TRIALS = replace(SAMPLE_SIZE, rounding=+1)
_HYPOTHESES = Domain("finite and at least 1", lambda m: (m >= 1) & (m < math.inf), 1, rounding=+1)
_REGION = {"n_outside": SAMPLE_SIZE, "mass": PROBABILITY, "delta": CONFIDENCE}
_BOUNDED_LOSS = {"empirical_risk_outside": RISK, "loss_range": LOSS_RANGE, "risk_inside": RISK}


def over_region(
    limit: Array, mass: Array | float, risk_inside: Array | float, loss_range: Array | float
) -> Array:
    """The bound on the whole risk, from an upper `limit` on that outside a verified region."""
    above = jnp.where(limit > risk_inside, limit - risk_inside, 0)
    return round_up(risk_inside + (1 - mass) * above, loss_range)


def _per_point(log_odds: Array, n: Array) -> tuple[Array, Array]:
    """log_odds / n, and where there are no points to divide by."""
    empty = n < negligible(n)
    return log_odds / jnp.where(empty, 1, n), empty


def _hoeffding(risk: Array, n: Array, log_odds: Array, loss_range: Array | float) -> Array:
    budget, empty = _per_point(log_odds, n)
    limit = risk + loss_range * jnp.sqrt(budget / 2)
    return jnp.where(empty | (limit >= loss_range), loss_range, round_up(limit, loss_range))


def _kl(risk: Array, n: Array, delta: Array, loss_range: Array | float) -> Array:
    budget, empty = _per_point(-jnp.log(delta), n)
    limit = round_up(loss_range * bernoulli.kl_inverse(risk / loss_range, budget), loss_range)
    return jnp.where(empty, loss_range, limit)


@bound(
    empirical_risk=RISK,
    n=SAMPLE_SIZE,
    delta=CONFIDENCE,
    loss_range=LOSS_RANGE,
    hypotheses=_HYPOTHESES,
)
def hoeffding(
    empirical_risk: Array,
    n: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
    hypotheses: Array | float = 1,
) -> Array:
    r"""Hoeffding's bound, $\min(C, r + C \sqrt{\ln(M / \delta) / 2n})$.

    Args:
        empirical_risk: $r$, the mean loss on the test points.
        n: Their number. With none, the bound is $C$.
        delta: The probability that the bound fails.
        loss_range: $C$, such that the loss lies in $[0, C]$.
        hypotheses: $M$, the number of models that the bound must hold for at once.

    References:
        Hoeffding (1963), JASA 58(301), Theorem 1. It is Walker and Lomuscio's Theorem 1.

    Examples:
        >>> print(f"{hoeffding(0.05, n=100, delta=0.05):.4f}")
        0.1724
    """
    return _hoeffding(empirical_risk, n, jnp.log(hypotheses) - jnp.log(delta), loss_range)


@bound(empirical_risk=RISK, n=SAMPLE_SIZE, delta=CONFIDENCE, loss_range=LOSS_RANGE)
def kl(empirical_risk: Array, n: Array, delta: Array, *, loss_range: Array | float = 1.0) -> Array:
    r"""The Chernoff bound, $C \, \mathrm{kl}^{-1}(r / C, \ln(1 / \delta) / n)$.

    It takes the arguments of `hoeffding`, and is tighter, most of all at a small risk.

    References:
        Hoeffding (1963), JASA 58(301), Theorem 1.

    Examples:
        >>> print(f"{kl(0.05, n=100, delta=0.05):.4f}")
        0.1215
    """
    return _kl(empirical_risk, n, delta, loss_range)


@bound(errors=AMOUNT.capped_by("n"), n=SAMPLE_SIZE, delta=CONFIDENCE)
def clopper_pearson(errors: Array, n: Array, delta: Array) -> Array:
    r"""The exact bound for 0-1 loss: the $R$ with $P(\mathrm{Binomial}(n, R) \le e) = \delta$.

    Args:
        errors: $e$, the number of test points that the model got wrong.
        n: The number of test points. If all are errors, or there are none, the bound is 1.
        delta: The probability that the bound fails.

    References:
        Clopper and Pearson (1934), Biometrika 26(4).

    Examples:
        >>> print(f"{clopper_pearson(errors=5, n=100, delta=0.05):.4f}")
        0.1023
    """
    return binomial.rate_limits(errors, n - errors, delta)[0]


@bound(errors=_HITS, n=_TRIALS, delta=CONFIDENCE)
def clopper_pearson_lower(errors: Array, n: Array, delta: Array) -> Array:
    r"""The exact **lower** bound: the $R$ with $P(\mathrm{Binomial}(n, R) \ge e) = \delta$.

    It is 0 with no errors. For a two-sided interval, give each side half of `delta`.

    Examples:
        >>> print(f"{clopper_pearson_lower(errors=5, n=100, delta=0.05):.4f}")
        0.0199
    """
    return mass_lower(errors, n, delta)


@bound(errors=AMOUNT.capped_by("n"), n=SAMPLE_SIZE, rate=PROBABILITY)
def binomial_tail(errors: Array, n: Array, rate: Array) -> Array:
    r"""$P(\mathrm{Binomial}(n, \text{rate}) \le e)$, rounded up: `clopper_pearson`'s inverse.

    For real counts it is $1 - I_\text{rate}(e + 1, n - e)$, the regularised incomplete beta.

    Examples:
        >>> print(f"{binomial_tail(errors=5, n=100, rate=0.1):.4f}")
        0.0576
    """
    return jnp.where(errors < n, binomial.cdf_outside(errors, n, rate, jnp.zeros_like(rate)), 1)


@bound(**_REGION, **_BOUNDED_LOSS)
def verified_hoeffding(
    empirical_risk_outside: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    r"""$(1 - p)$ times `hoeffding` on the test points outside a verified region.

    Args:
        empirical_risk_outside: The mean loss on those points; any valid value if there are none.
        n_outside: $k$, their number.
        mass: $p$, the probability of the region, or a lower bound on it.
        delta: The probability that the bound fails. An estimated `mass` or `risk_inside` adds its
            own.
        loss_range: $C$, such that the loss lies in $[0, C]$.
        risk_inside: $\gamma$, an upper bound on the risk within the region.

    Examples:
        >>> print(f"{verified_hoeffding(5 / 66, n_outside=66, mass=0.3423, delta=0.05):.4f}")
        0.1489
    """
    limit = _hoeffding(empirical_risk_outside, n_outside, -jnp.log(delta), loss_range)
    return over_region(limit, mass, risk_inside, loss_range)


@bound(**_REGION, **_BOUNDED_LOSS)
def verified_kl(
    empirical_risk_outside: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    *,
    loss_range: Array | float = 1.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    r"""$(1 - p)$ times `kl` on the test points outside a verified region.

    It takes the arguments of `verified_hoeffding`.

    Examples:
        >>> print(f"{verified_kl(5 / 66, n_outside=66, mass=0.3423, delta=0.05):.4f}")
        0.1187
    """
    limit = _kl(empirical_risk_outside, n_outside, delta, loss_range)
    return over_region(limit, mass, risk_inside, loss_range)


@bound(**_REGION, errors=AMOUNT.capped_by("n_outside"), risk_inside=RATE)
def verified_clopper_pearson(
    errors: Array, n_outside: Array, mass: Array, delta: Array, *, risk_inside: Array | float = 0.0
) -> Array:
    r"""$(1 - p)$ times `clopper_pearson` outside a verified region: the default for 0-1 loss.

    `errors` counts the wrong ones among the `n_outside` points. The other arguments are those of
    `verified_hoeffding`.

    Examples:
        >>> print(f"{verified_clopper_pearson(5, n_outside=66, mass=0.3423, delta=0.05):.4f}")
        0.1004
    """
    limit, _ = binomial.rate_limits(errors, n_outside - errors, delta)
    return over_region(limit, mass, risk_inside, 1.0)


@bound(n=SAMPLE_SIZE, mass=PROBABILITY, delta=CONFIDENCE, loss_range=LOSS_RANGE)
def planning_width(
    n: Array, mass: Array, delta: Array, *, loss_range: Array | float = 1.0
) -> Array:
    r"""The paper's bound (1), repaired: a width $s$ that is known before any data is.

    With $n$ points drawn from everywhere, and $r_\text{out}$ the mean loss on those outside the
    region, $R \le (1 - p) r_\text{out} + s$ with probability $1 - \delta$. The overall mean loss
    may **not** stand in for the first term, and `mass` must be the exact $p$. With
    $x = \delta^{1/n}$,

    $$s = (1 - p) C \min\left(1, \sqrt{-\tfrac12 \ln \frac{x - p}{1 - p}}\right),$$

    or $(1 - p) C$ if $x \le p$.

    Examples:
        >>> print(f"{planning_width(n=100, mass=0.3423, delta=0.05):.4f}")
        0.0996
    """
    log_x, empty = _per_point(jnp.log(delta), n)
    shortfall, outside = -jnp.expm1(log_x), 1 - mass
    full = empty | (shortfall >= -math.expm1(-2) * outside)
    share = shortfall / jnp.where(full, 2, outside)
    width = jnp.where(full, 1, round_up(jnp.sqrt(-log1p(-share) / 2), 1))
    return round_up(outside * loss_range * width, loss_range)


@bound(
    target=PROBABILITY,
    errors=AMOUNT.capped_by("n_outside"),
    n_outside=SAMPLE_SIZE,
    mass=PROBABILITY,
)
def verified_p_value(target: Array, errors: Array, n_outside: Array, mass: Array) -> Array:
    r"""The paper's Theorem 3, repaired: a p-value against the hypothesis $R > t$, for 0-1 loss.

    It is $P(\mathrm{Binomial}(k, t / (1 - p)) \le e)$, and 0 if $t \ge 1 - p$. A value of at most
    $\delta$ certifies $R \le t$, if the `target` $t$ and $\delta$ were fixed first.

    Examples:
        >>> print(f"{verified_p_value(0.15, errors=5, n_outside=66, mass=0.3423):.5f}")
        0.00103
    """
    return binomial.cdf_outside(errors, n_outside, target, mass)


@bound(hits=_HITS, n=_TRIALS, alpha=CONFIDENCE)
def mass_lower(hits: Array, n: Array, alpha: Array) -> Array:
    r"""Clopper-Pearson's **lower** bound on the mass of a region that holds `hits` of `n` points.

    It fails with probability at most `alpha`. Given to a `verified_*` bound, it makes the total
    failure probability $\delta + \alpha (1 - \delta)$, even if both use the same sample.

    References:
        Walker and Lomuscio, Appendix 5.1.

    Examples:
        >>> print(f"{mass_lower(hits=300, n=1000, alpha=0.01):.4f}")
        0.2666
    """
    return binomial.rate_limits(n - hits, hits, alpha)[1]


@bound(q=RATE, budget=DIVERGENCE)
def kl_inverse(q: Array, budget: Array) -> Array:
    r"""The largest $p$ with $q \ln\frac{q}{p} + (1 - q) \ln\frac{1 - q}{1 - p} \le$ `budget`.

    At `q` = 0 or `budget` = 0 the true slope in that argument is infinite. The gradient there is
    large and finite, so that it cannot turn other gradients into NaN.

    Examples:
        >>> print(f"{kl_inverse(0.1, budget=0.05):.4f}")
        0.2201
    """
    return bernoulli.kl_inverse(q, budget)


@bound(empirical_risk=RATE, divergence=DIVERGENCE, n=SAMPLE_SIZE, delta=CONFIDENCE)
def pac_bayes_kl(empirical_risk: Array, divergence: Array, n: Array, delta: Array) -> Array:
    r"""The PAC-Bayes-kl bound, $\mathrm{kl}^{-1}(r, (KL(Q \| P) + \ln(\xi(n) / \delta)) / n)$.

    It bounds the Gibbs risk: the mean risk of a model drawn from the posterior $Q$, for a loss in
    $[0, 1]$. The models and the prior $P$ must be chosen without the sample, and $Q$ need not be.
    $\xi(n) = \sum_k \binom{n}{k} (k/n)^k (1 - k/n)^{n-k}$ is exact, at a cost that does not depend
    on $n$. For a majority vote, see `pacjax.votes`.

    Args:
        empirical_risk: $r$, the mean loss over the sample and over $Q$. An estimate from draws of
            $Q$ will not do; an upper bound will.
        divergence: $KL(Q \| P)$ in nats, or an upper bound on it. It may be infinite.
        n: The number of points. With under one, the bound is 1.
        delta: The probability that the bound fails for any $Q$.

    Examples:
        >>> print(f"{pac_bayes_kl(0.05, divergence=5.0, n=1000, delta=0.05):.4f}")
        0.0904
    """
    return bernoulli.kl_inverse(empirical_risk, pac_bayes.budget(divergence, n, delta))


@bound(
    empirical_risk_outside=RATE,
    divergence=DIVERGENCE,
    n_outside=SAMPLE_SIZE,
    mass=PROBABILITY,
    delta=CONFIDENCE,
    risk_inside=RATE,
)
def verified_pac_bayes_kl(
    empirical_risk_outside: Array,
    divergence: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    *,
    risk_inside: Array | float = 0.0,
) -> Array:
    r"""$(1 - p)$ times `pac_bayes_kl` outside a region that is verified **for every model**.

    The region is chosen without the sample, and each model that the prior can draw has a risk of
    at most `risk_inside` in it. Verifying the posterior's mean or its vote is not enough. The other
    arguments are those of `pac_bayes_kl` and `verified_hoeffding`.

    Examples:
        >>> print(f"{verified_pac_bayes_kl(0.1, 5.0, n_outside=500, mass=0.5, delta=0.05):.4f}")
        0.0878
    """
    limit = bernoulli.kl_inverse(
        empirical_risk_outside, pac_bayes.budget(divergence, n_outside, delta)
    )
    return over_region(limit, mass, risk_inside, 1.0)
