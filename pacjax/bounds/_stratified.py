"""Bounds that read a region's mass from an unlabelled pool, and spend the labels where it pays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._domains import AMOUNT, LARGEST_SAMPLE, PROBABILITY, SAMPLE_SIZE, Domain
from pacjax._formulas import bound, reduction
from pacjax._numerics import binomial, buehler, ordering, series
from pacjax._numerics.binomial_tables import Rates
from pacjax._numerics.elementary import epsilon, round_up, with_value

# The time grows with the square root of the labels. The sums run over whole counts, all of which
# float32 holds only up to 2**24.
_LABELS = Domain("in [0, 1e7]", lambda n: (n >= 0) & (n <= 1e7), 2, rounding=-1)
_POOL = Domain(
    "in [1, 1e12] (at most 1.6e7 in float32; turn on jax_enable_x64 for more)",
    lambda n: (n >= 1) & (n <= (LARGEST_SAMPLE if n.dtype == np.float64 else 1.6e7)),
    2,
    rounding=-1,
)
# Small shares of delta must still be normal numbers.
_DELTA = Domain(
    "in (0, 1), and at least 1e-290 (1e-30 in float32)",
    lambda x: (x >= (1e-290 if x.dtype == np.float64 else 1e-30)) & (x < 1),
    0.5,
    rounding=-1,
)
# Whole counts in these ranges are exact in both precisions, so neither direction narrows them.
_SIDES = {
    "errors_inside": AMOUNT.capped_by("n_inside"),
    "n_inside": _LABELS,
    "errors_outside": AMOUNT.capped_by("n_outside"),
    "n_outside": _LABELS,
    "delta": _DELTA,
    "lower": PROBABILITY,
}


def _stepped(limit: Callable[..., Array], trend: Callable[..., Array]) -> Callable[..., Array]:
    """One of Buehler's limits for arrays of one shape, with the derivatives of its statistic.

    The limit jumps as outcomes enter its set, so its own slope would mislead. Cases run one after
    another, under `vmap` too. So each loops only as long as it needs, in the memory of one.
    """

    @jax.custom_jvp
    def upper(*arguments: Any) -> Array:
        one = jax.custom_batching.sequential_vmap(lambda case: limit(*case))
        return lax.map(one, jax.tree.map(jnp.ravel, arguments)).reshape(arguments[0].shape)

    @upper.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value = upper(*primals)
        return value, jnp.where(value < 1, jax.jvp(trend, primals, tangents)[1], 0)

    return upper


def _trend(
    e1: Array, n1: Array, e2: Array, n2: Array, share: Array, n_pool: Array | None, delta: Array
) -> Array:
    mass = share if n_pool is None else share / n_pool
    sizes = ordering.Sizes(n1, n2, jnp.full_like(delta, jnp.inf) if n_pool is None else n_pool)
    rates = ordering.error_rate(e1, n1), ordering.error_rate(e2, n2)
    return ordering.smooth_statistic(*rates, Rates(mass, 1 - mass), sizes, delta)


def _robust_trend(
    errors: Array, n: Array, hits: Array, n_pool: Array, delta: Array, _: Array
) -> Array:
    return series.statistic(errors, jnp.where(n >= 1, n, errors + 1), n_pool - hits, n_pool, delta)


_upper, _robust = _stepped(buehler.upper_limit, _trend), _stepped(series.upper_limit, _robust_trend)


def _either(lower: Array, e1: Array, n1: Array, e2: Array, n2: Array, *rest: Array | None) -> Array:
    """The upper limit, or where `lower` is 1, 1 less that on the correct answers, rounded down.

    The direction is data, so that both share one program, which is slow to compile.
    """
    e1, e2 = jnp.where(lower > 0, n1 - e1, e1), jnp.where(lower > 0, n2 - e2, e2)
    upper = _upper(e1, n1, e2, n2, *rest)
    return jnp.where(
        lower > 0, with_value(1 - upper, (1 - upper) * (1 - 2 * epsilon(upper))), upper
    )


@bound(**_SIDES, hits=AMOUNT.capped_by("n_pool"), n_pool=_POOL)
def _estimated_mass(
    errors_inside: Array,
    n_inside: Array,
    errors_outside: Array,
    n_outside: Array,
    hits: Array,
    n_pool: Array,
    delta: Array,
    lower: Array,
) -> Array:
    return _either(lower, errors_inside, n_inside, errors_outside, n_outside, hits, n_pool, delta)


@bound(**_SIDES, mass=PROBABILITY)
def _known_mass(
    errors_inside: Array,
    n_inside: Array,
    errors_outside: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    lower: Array,
) -> Array:
    return _either(lower, errors_inside, n_inside, errors_outside, n_outside, mass, None, delta)


def stratified(
    errors_inside: Any,
    n_inside: Any,
    errors_outside: Any,
    n_outside: Any,
    hits: Any,
    n_pool: Any,
    delta: Any,
) -> Array:
    r"""The exact bound for 0-1 loss from labels on each side of a region, and an unlabelled pool.

    The region may hold errors. With mass $p$ and error rates $q_1$ inside and $q_2$ outside, the
    risk is $R = p q_1 + (1 - p) q_2$. A fixed statistic $T$ of the three counts orders the
    outcomes, and has the observed value $t$. The bound is

    $$\sup \{R : p^- \le p \le p^+,\ P(T \le t \mid p, q_1, q_2) > 0.99 \delta\},$$

    where $p^-$ and $p^+$ are Clopper-Pearson's limits on $p$ at $\delta / 200$ each. So the lower
    one comes free: with probability $1 - \delta$, **both** $R$ is at most this bound and $p$ is at
    least `mass_lower(hits, n_pool, delta / 200)`.

    The region and the three sizes must be fixed before the pool is counted. The result is never
    under the supremum. It is a step function, so its derivatives are those of the smooth $T$.

    Args:
        errors_inside: $e_1$, the errors among the labelled points inside the region.
        n_inside: $n_1$, the number of those points. With none, all of that side counts as wrong.
        errors_outside: $e_2$, the errors among the labelled points outside it.
        n_outside: $n_2$, the number of those points.
        hits: $m$, the points of the pool that are inside the region.
        n_pool: $N$, the number of independent points in the pool.
        delta: The probability that the bound fails.

    References:
        Buehler (1957), JASA 52(280). Berger and Boos (1994), JASA 89(427).

    Examples:
        >>> print(f"{stratified(2, 500, 150, 500, hits=8000, n_pool=10_000, delta=0.05):.3f}")
        0.073
    """
    counts = errors_inside, n_inside, errors_outside, n_outside, hits, n_pool
    return _estimated_mass(*counts, delta, lower=0)


def stratified_lower(
    errors_inside: Any,
    n_inside: Any,
    errors_outside: Any,
    n_outside: Any,
    hits: Any,
    n_pool: Any,
    delta: Any,
) -> Array:
    r"""The **lower** bound to match `stratified`: 1 less its bound on the correct answers.

    For a two-sided interval, give each side half of `delta`.

    Examples:
        >>> print(f"{stratified_lower(2, 500, 150, 500, hits=8000, n_pool=10_000, delta=0.05):.3f}")
        0.055
    """
    counts = errors_inside, n_inside, errors_outside, n_outside, hits, n_pool
    return _estimated_mass(*counts, delta, lower=1)


def verified_stratified(
    errors_inside: Any,
    n_inside: Any,
    errors_outside: Any,
    n_outside: Any,
    mass: Any,
    delta: Any,
) -> Array:
    r"""`stratified` for a region of known mass: $\sup \{R : P(T \le t \mid q_1, q_2) > \delta\}$.

    `mass` must be the **exact** $p$. A lower bound on it will not do, since either side may have
    the higher error rate. The value has small jumps in the mass; the gradient is that of the smooth
    $T$, which follows the trend across them.

    Examples:
        >>> print(f"{verified_stratified(2, 500, 150, 500, mass=0.8, delta=0.05):.3f}")
        0.072
    """
    return _known_mass(errors_inside, n_inside, errors_outside, n_outside, mass, delta, lower=0)


def verified_stratified_lower(
    errors_inside: Any,
    n_inside: Any,
    errors_outside: Any,
    n_outside: Any,
    mass: Any,
    delta: Any,
) -> Array:
    r"""The **lower** bound to match `verified_stratified`.

    Examples:
        >>> print(f"{verified_stratified_lower(2, 500, 150, 500, mass=0.8, delta=0.05):.3f}")
        0.056
    """
    return _known_mass(errors_inside, n_inside, errors_outside, n_outside, mass, delta, lower=1)


@bound(
    errors_inside=_SIDES["errors_inside"],
    n_inside=_LABELS,
    hits=replace(AMOUNT, rounding=-1, at_most="n_pool"),
    n_pool=_POOL,
    delta=_DELTA,
    mass_share=Domain(
        "0, or in [1e-6, 0.5]", lambda x: (x == 0) | ((x >= 1e-6) & (x <= 0.5)), 0, 1
    ),
)
def robust_risk(
    errors_inside: Array,
    n_inside: Array,
    hits: Array,
    n_pool: Array,
    delta: Array,
    *,
    mass_share: Array | float = 0.0,
) -> Array:
    r"""The exact bound on a robust error rate, from an unlabelled pool and a few labels.

    A region of mass $p$ holds the inputs whose class is proved stable, and its error rate is $q$.
    All other inputs count as lost, so the risk is $R = 1 - p (1 - q)$. With the observed rates, and
    Clopper-Pearson's limits at $\delta$, the statistic

    $$T = 1 - \hat p (1 - \hat q)
        + \sqrt{\hat p^2 (q^+ - \hat q)_+^2 + (1 - \hat q)^2 (\hat p - p^-)_+^2}$$

    orders the outcomes, and the bound is $\sup \{R : P(T \le t \mid p, q) > \delta\}$. The region
    and both sizes must be fixed before the pool is counted. The result is never under the supremum.
    It is a step function, so its derivatives are those of the smooth $T$.

    Args:
        errors_inside: $e$, the errors among the labelled points, which are all in the region.
        n_inside: $n$, the number of those points.
        hits: $m$, the points of the pool that are in the region.
        n_pool: $N$, the number of independent points in the pool.
        delta: The probability that the bound fails.
        mass_share: The share of delta to spend on Clopper-Pearson's two limits on $p$, which then
            hold too. The supremum keeps between them, so 0.01 is mostly tighter and faster than 0.

    References:
        Buehler (1957), Confidence Intervals for the Product of Two Binomial Parameters. Berger and
        Boos (1994), JASA 89(427).

    Examples:
        >>> print(f"{robust_risk(0, 300, hits=7650, n_pool=10_000, delta=0.05):.3f}")
        0.245
    """
    return _robust(errors_inside, n_inside, hits, n_pool, delta, mass_share)


@reduction(
    {},
    {"worse + better must not exceed n": lambda x: x["worse"] + x["better"] <= x["n"]},
    worse=AMOUNT.capped_by("n"),
    better=replace(AMOUNT, rounding=-1, at_most="n"),
    n=replace(SAMPLE_SIZE, at_most="disagreements"),
    disagreements=replace(SAMPLE_SIZE, at_most="n_pool"),
    n_pool=SAMPLE_SIZE,
    delta=_DELTA,
)
def risk_difference(
    worse: Array, better: Array, n: Array, disagreements: Array, n_pool: Array, delta: Array
) -> Array:
    r"""An upper bound on $R_\text{new} - R_\text{old}$, from labels where the two models disagree.

    The difference is $u s (2 \theta - 1)$: they disagree with probability $u$, exactly one is then
    right with probability $s$, and that is the old one with probability $\theta$. With
    $h = 2\,\mathrm{CP}(a, a + b, 0.9 \delta) - 1$, the bound is $h$ times Clopper-Pearson's limits
    on $u$ and $s$ at $\delta / 20$ each: the upper ones if $h > 0$, and otherwise the lower ones.

    A negative bound shows that the new model is better. For a lower bound, swap `worse` and
    `better` and change the result's sign.

    Args:
        worse: $a$, the labelled points on which only the old model is right.
        better: $b$, those on which only the new one is.
        n: The number labelled, drawn at random from the disagreements. It may be 0, and may depend
            on `disagreements`, as `min(budget, disagreements)` does, but not on any label.
        disagreements: $d$, the points of the pool to which the models give different classes.
        n_pool: $N$, the number of independent points in the pool.
        delta: The probability that the bound fails.

    Examples:
        >>> print(f"{risk_difference(20, 70, 100, disagreements=700, n_pool=1e4, delta=0.05):.4f}")
        -0.0190
    """
    decided, agreements = worse + better, n_pool - disagreements
    upper, lower = binomial.rate_limits(
        jnp.stack([worse, disagreements, decided, agreements, n - decided]),
        jnp.stack([better, agreements, n - decided, disagreements, decided]),
        delta * np.array([0.9, 0.05, 0.05, 0.05, 0.05], delta.dtype) * (1 - 2 * epsilon(delta)),
    )
    # The two limits on theta and 1 - theta are each rounded outward, which covers this difference.
    h = upper[0] - lower[0]
    rising, falling = h * upper[1] * upper[2], h * lower[3] * lower[4]
    falling = with_value(falling, falling * (1 - 12 * epsilon(h)))
    return jnp.where(h > 0, round_up(rising, 1), falling)
