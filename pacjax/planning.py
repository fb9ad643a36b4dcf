r"""What it will take to reach a target, worked out before any test point is drawn.

Three plans are for `bounds.stratified` and `bounds.robust_risk`, and say so. The others are for
`bounds.verified_clopper_pearson`; with no mass, that is plain Clopper-Pearson.
`risk` is the error rate that you expect overall. All errors fall outside the region, so $k$ labels
spent there should show $k \cdot \text{risk} / (1 - p)$ of them. A plan assumes exactly that many,
so a real test meets it about half the time: plan with a pessimistic `risk`.

Like the bounds, these are compiled, broadcast their arguments, and are differentiable in all.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from pacjax import bounds
from pacjax._domains import (
    CONFIDENCE,
    LARGEST_SAMPLE,
    POSITIVE,
    PROBABILITY,
    RATE,
    SAMPLE_SIZE,
    Domain,
)
from pacjax._formulas import bound
from pacjax._numerics import series
from pacjax._numerics.elementary import slope
from pacjax._numerics.roots import Bracket, first_root

__all__ = [
    "best_mass_share",
    "best_outside_share",
    "expected_bound",
    "expected_robust",
    "expected_stratified",
    "labels_needed",
    "mass_needed",
]

_PLAN = {"delta": CONFIDENCE, "risk": RATE, "risk_inside": RATE}
# No share of delta is planned under about 1e-6.
_LARGEST_LOG_ODDS = 14.0


def _bracket(lower: float, upper: float, like: Array) -> Bracket:
    return Bracket(jnp.full_like(like, lower), jnp.full_like(like, upper))


def _best_share(cost: Callable[[Array], Array], like: Array) -> Array:
    """The share at which a function of its log-odds stops falling."""
    start = _bracket(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS, like)
    return 1 / (1 + jnp.exp(-first_root(lambda x: -slope(cost, x), start)))


def _errors(n_outside: Array | float, mass: Array | float, risk: Array | float) -> Array:
    saturated = risk >= 1 - mass
    return n_outside * jnp.where(saturated, 1, risk / jnp.where(saturated, 1, 1 - mass))


@bound(n_outside=SAMPLE_SIZE, mass=PROBABILITY, **_PLAN)
def expected_bound(
    n_outside: Array,
    delta: Array,
    *,
    mass: Array | float = 0.0,
    risk: Array | float = 0.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    """The bound that `n_outside` labels, spent outside the region, should give.

    Examples:
        >>> print(f"{expected_bound(66, 0.05, mass=0.34, risk=0.05):.4f}")
        0.1008
    """
    errors = _errors(n_outside, mass, risk)
    return bounds.verified_clopper_pearson(errors, n_outside, mass, delta, risk_inside=risk_inside)


@bound(target=PROBABILITY, mass=PROBABILITY, **_PLAN)
def labels_needed(
    target: Array,
    delta: Array,
    *,
    mass: Array | float = 0.0,
    risk: Array | float = 0.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    """The fewest labels, spent outside the region, for which `expected_bound` meets the target.

    Returns:
        A real number, to be rounded up. It is 0 if the mass alone meets the target, and infinite,
        with no gradient, if 1e12 labels would not.

    Examples:
        >>> print(f"{labels_needed(0.01, 0.05):.1f} {labels_needed(0.01, 0.05, mass=0.9):.1f}")
        298.1 28.4
    """

    def excess(log_n: Array) -> Array:
        n = jnp.minimum(jnp.exp(log_n), LARGEST_SAMPLE)
        return expected_bound(n, delta, mass=mass, risk=risk, risk_inside=risk_inside) - target

    # A fraction of a label still rounds up to one, so the search need go no lower.
    start = _bracket(math.log(1e-3), math.log(LARGEST_SAMPLE), target)
    log_n = first_root(excess, start)
    free = risk_inside + (1 - mass) * (1 - risk_inside) <= target
    return jnp.where(free, 0, jnp.where(log_n < start.upper, jnp.exp(log_n), jnp.inf))


@bound(target=PROBABILITY, n_outside=SAMPLE_SIZE, **_PLAN)
def mass_needed(
    target: Array,
    n_outside: Array,
    delta: Array,
    *,
    risk: Array | float = 0.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    """The least verified mass for which `expected_bound` meets the target.

    Returns:
        The mass. It is infinite, with no gradient, if the target would need more mass than an
        error-free region can have, which is 1 - `risk`.

    Examples:
        >>> print(f"{mass_needed(0.01, n_outside=100, delta=0.05):.4f}")
        0.6612
    """

    def excess(mass: Array) -> Array:
        plan = expected_bound(n_outside, delta, mass=mass, risk=risk, risk_inside=risk_inside)
        return plan - target

    floor = risk_inside + risk * (1 - risk_inside)
    return jnp.where(target < floor, jnp.inf, first_root(excess, _bracket(0, 1, target)))


def expected_with_split(
    n_mass: Array | float,
    n_outside: Array | float,
    mass: Array | float,
    deltas: tuple[Array | float, Array | float],
    risk: Array | float,
    risk_inside: Array | float,
) -> Array:
    """The certificate to expect when the mass is estimated. `deltas` are its and the risk's."""
    lower = bounds.mass_lower(n_mass * mass, n_mass, deltas[0])
    errors = _errors(n_outside, mass, risk)
    return bounds.verified_clopper_pearson(
        errors, n_outside, lower, deltas[1], risk_inside=risk_inside
    )


@bound(n_mass=SAMPLE_SIZE, n_outside=SAMPLE_SIZE, mass=PROBABILITY, **_PLAN)
def best_mass_share(
    n_mass: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    *,
    risk: Array | float = 0.0,
    risk_inside: Array | float = 0.0,
) -> Array:
    r"""The share of the total `delta` to spend on the mass, for the lowest expected certificate.

    The mass gets $\alpha = \text{share} \cdot \delta$, and the risk outside the region gets
    $(\delta - \alpha) / (1 - \alpha)$. Pass the result to `certify` as `mass_share`. It must come
    from expected values, never from the test sample's own counts.

    Args:
        n_mass: The number of points on which the mass will be counted.
        n_outside: The number of labels outside the region. It is `n_mass * (1 - mass)` if one
            labelled sample serves for both.
        mass: The mass that you expect.
        delta: The total failure probability.
        risk: The error rate that you expect.
        risk_inside: An upper bound on the risk within the region.

    Examples:
        >>> print(f"{best_mass_share(20_000, 1000, mass=0.95, delta=0.05, risk=0.001):.2f}")
        0.11
    """

    def certificate(log_odds: Array) -> Array:
        alpha, rest = delta / (1 + jnp.exp(-log_odds)), delta / (1 + jnp.exp(log_odds))
        deltas = alpha, rest / (1 - alpha)
        return expected_with_split(n_mass, n_outside, mass, deltas, risk, risk_inside)

    return _best_share(certificate, delta)


_LABELS = Domain("in (0, 1e12]", lambda n: (n > 0) & (n <= LARGEST_SAMPLE), 1, rounding=-1)
_STRATA = {
    "mass": PROBABILITY,
    "delta": CONFIDENCE,
    "risk_inside": RATE,
    "risk_outside": RATE,
    "n_pool": POSITIVE,
}


@bound(n_inside=_LABELS, n_outside=_LABELS, **_STRATA)
def expected_stratified(
    n_inside: Array,
    n_outside: Array,
    mass: Array,
    delta: Array,
    *,
    risk_inside: Array | float = 0.0,
    risk_outside: Array | float = 0.0,
    n_pool: Array | float = LARGEST_SAMPLE,
) -> Array:
    r"""About what `bounds.stratified` should give, as a smooth function. It is no guarantee.

    A label weighs $w_1 = p / n_1$ inside and $w_2 = (1 - p) / n_2$ outside. With one more error of
    the greater weight $w$, the estimate of the risk has the mean $p q_1 + (1 - p) q_2 + w$ and the
    variance $\sum_i w_i^2 n_i q_i (1 - q_i) + w^2 + p (1 - p) (q_2 - q_1)^2 / N$. This is the upper
    $\delta$ quantile of the gamma law with those moments, by Wilson and Hilferty's cube root.

    Args:
        n_inside: $n_1$, the labels spent in the region.
        n_outside: $n_2$, those spent outside it.
        mass: $p$, the region's probability.
        delta: The failure probability.
        risk_inside: $q_1$, the error rate that you expect among the inputs in the region.
        risk_outside: $q_2$, that among the others.
        n_pool: $N$, the unlabelled inputs that measure the mass. By default it is as good as known.

    Examples:
        >>> rates = {"risk_inside": 0.01, "risk_outside": 0.35}
        >>> print(f"{expected_stratified(500, 500, 0.85, 0.05, n_pool=10_000, **rates):.4f}")
        0.0718
    """
    sides = (mass, n_inside, risk_inside), (1 - mass, n_outside, risk_outside)
    weight = jnp.maximum(mass / n_inside, (1 - mass) / n_outside)
    mean = weight + sum(share * rate for share, _, rate in sides)
    # Relative to the squared mean, so that nothing underflows.
    variance = (weight / mean) ** 2 + sum((s / mean) ** 2 * q * (1 - q) / n for s, n, q in sides)
    variance += mass * (1 - mass) * ((risk_outside - risk_inside) / mean) ** 2 / n_pool
    root = 1 - variance / 9 - ndtri(delta) * jnp.sqrt(variance / 9)
    return jnp.clip(mean * root**3, 0, 1)


@bound(n_labels=POSITIVE, **_STRATA)
def best_outside_share(
    n_labels: Array,
    mass: Array,
    delta: Array,
    *,
    risk_inside: Array | float = 0.0,
    risk_outside: Array | float = 0.0,
    n_pool: Array | float = LARGEST_SAMPLE,
) -> Array:
    """The share of the labels to spend outside the region, for the least `expected_stratified`.

    Examples:
        >>> share = best_outside_share(1000, 0.85, 0.05, risk_inside=0.01, risk_outside=0.35)
        >>> print(f"{share:.2f}")
        0.37
    """

    def certificate(log_odds: Array) -> Array:
        labels = n_labels / (1 + jnp.exp(log_odds)), n_labels / (1 + jnp.exp(-log_odds))
        rates = {"risk_inside": risk_inside, "risk_outside": risk_outside}
        # Where it is cut off at 1, the slope leads back to the split in proportion to the mass.
        found = expected_stratified(*labels, mass, delta, n_pool=n_pool, **rates)
        return jnp.where(found < 1, found, 1 + (labels[0] / n_labels - mass) ** 2)

    return _best_share(certificate, delta)


@bound(n_inside=_LABELS, n_pool=_LABELS, mass=PROBABILITY, delta=CONFIDENCE, risk_inside=RATE)
def expected_robust(
    n_inside: Array, n_pool: Array, mass: Array, delta: Array, *, risk_inside: Array | float = 0.0
) -> Array:
    """About what `bounds.robust_risk` should give: its smooth statistic at the expected counts.

    Args:
        n_inside: The labels, which are all of stable rows.
        n_pool: The unlabelled rows.
        mass: The share of inputs that you expect to be proved stable.
        delta: The failure probability.
        risk_inside: The error rate that you expect among those.

    Examples:
        >>> print(f"{expected_robust(300, 10_000, mass=0.765, delta=0.05):.4f}")
        0.2454
    """
    found = series.statistic(n_inside * risk_inside, n_inside, n_pool * (1 - mass), n_pool, delta)
    return jnp.minimum(found, 1)
