"""A distribution within boxes: their masses and moments, with bounds on the errors, and draws.

There are also upper bounds on the share of a box's mass that lies in a half-space. A place in a box
is t in [0, 1]ⁿ, and the half-space is base + slopes · t <= 0. Measuring each t[i] from the face
where its term is least makes that w · t <= s, with w = |slopes|. Raising s or lowering any w[i] can
only add to it, and so all rounding goes that way.
"""

import math
from typing import Any

import numpy as np
from scipy import special

from pacjax.distributions._mixtures import Distribution, is_normal, z_scores

_EPSILON = np.finfo(float).eps
# The closed form has 2^m terms for m features, and loses as many digits as their weights' product.
_MOST_EXACT, _LEAST_PRODUCT = 8, 1e-8
_ROWS = 1024  # whose terms are held at once
_SCALE = 2.0**40


def normal_mass(a: np.ndarray, b: np.ndarray) -> tuple[Any, Any]:
    """The standard normal's mass from a to b, from the nearer tail, and a bound on its error."""
    a, b = np.where(a + b > 0, (-b, -a), (a, b))
    # A z-score is off by two roundings, which moves its tail by about twice its square of them.
    tails = special.ndtr(a), special.ndtr(b)
    error = sum(tail * (4 + np.minimum(z, 0) ** 2) for tail, z in zip(tails, (a, b), strict=True))
    return np.maximum(tails[1] - tails[0], 0), 8 * _EPSILON * error + 1e-300


def masses(
    d: Distribution, component: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The joint probability of each box and its component, and a bound on the forward error.

    It is the component's weight times each feature's share: of its width if it is uniform, and
    (Phi(b) - Phi(a)) / (Phi(last) - Phi(first)) in z-scores if it is normal. `component` has shape
    (boxes,), and the corners (boxes, features). A box must lie within its component's limits.
    """
    low, high = d.lower[component], d.upper[component]
    varies = low < high
    shares = np.where(varies, (upper - lower) / np.where(varies, high - low, 1), 1)
    errors = np.zeros_like(shares)
    if (normal := is_normal(d)[component]).any():
        mean, std = d.mean[component][normal], d.std[component][normal]
        a, b, first, last = (z_scores(x[normal], mean, std) for x in (lower, upper, low, high))
        (part, part_error), (whole, whole_error) = normal_mass(a, b), normal_mass(first, last)
        shares[normal] = part / whole
        errors[normal] = (part_error + whole_error * part / whole) / (whole - whole_error)
    weights = (d.weights / d.weights.sum())[component]
    mass, most = (weights * factors.prod(axis=1) for factors in (shares, shares + errors))
    roundings = 8 * _EPSILON * (shares.shape[1] + len(d.weights))
    return mass, most - mass + roundings * most + 1e-300


def quantiles(
    d: Distribution, component: np.ndarray, lower: np.ndarray, upper: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Points that follow each component within a box, if `shares` are uniform."""
    x = lower + shares * (upper - lower)
    if is_normal(d).any():
        normal = is_normal(d)[component]
        mean, std = d.mean[component][normal], d.std[component][normal]
        a, b = (z_scores(end[normal], mean, std) for end in (lower, upper))
        sign = np.where(a + b > 0, -1, 1)
        start, end = special.ndtr(sign * a), special.ndtr(sign * b)
        x[normal] = mean + std * sign * special.ndtri(start + shares[normal] * (end - start))
    return np.minimum(np.maximum(x, lower, out=x), upper, out=x)


def _ends(d: Distribution, component: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which features are normal, and the z-scores of their limits."""
    normal = is_normal(d)[component]
    mean, std = d.mean[component, normal], d.std[component, normal]
    a, b = (z_scores(end[component, normal], mean, std) for end in (d.lower, d.upper))
    return normal, a, b


def kept_mass(d: Distribution, component: int) -> tuple[float, float]:
    """Limits on the mass that the normal features' truncation keeps."""
    _, a, b = _ends(d, component)
    (mass, error), roundings = normal_mass(a, b), 4 * _EPSILON * (len(a) + 1)
    least, most = np.maximum(mass - error, 0).prod(), (mass + error).prod()
    return float(least * (1 - roundings)), float(most * (1 + roundings) + 1e-300)


def moments(
    d: Distribution, component: int, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's mean m, a bound on its error, and s with E exp(t (x - m)) <= exp(t² s² / 2).

    A uniform feature is taken within the box from `lower` to `upper`, and a normal one whole. Each
    exponential tilt of either is log-concave, so its variance is at most width² / 12; and at most
    std² for a normal, by Brascamp and Lieb. That variance is the cumulants' second derivative.
    """
    normal, a, b = _ends(d, component)
    width = np.where(normal, d.upper[component] - d.lower[component], upper - lower)
    spread = np.minimum(d.std[component], width / math.sqrt(12)) * (1 + 8 * _EPSILON)
    mean = np.where(lower < upper, lower / 2 + upper / 2, lower)
    error = np.where(lower < upper, 2 * _EPSILON * (abs(lower) + abs(upper)) + 1e-300, 0)

    # The mean of a standard normal cut to [a, b] is (φ(a) - φ(b)) / (Φ(b) - Φ(a)).
    ends, (mass, mass_error) = np.stack([a, b]), normal_mass(a, b)
    density = np.exp(-(ends**2) / 2) / math.sqrt(2 * math.pi)
    shift = (density[0] - density[1]) / mass
    density_error = 8 * _EPSILON * (density * (4 + ends**2)).sum(axis=0) + 1e-300
    shift_error = (density_error + abs(shift) * mass_error) / (mass - mass_error)
    centre, std = d.mean[component, normal], d.std[component, normal]
    mean[normal] = centre + std * shift
    error[normal] = 2 * std * shift_error + 4 * _EPSILON * (abs(centre) + std * abs(shift)) + 1e-300
    return mean, error, spread


def _inclusion_exclusion(w: np.ndarray, s: np.ndarray) -> np.ndarray:
    """At least P(w · t <= s) for uniform t, given m whole weights a row, from 1 to 2^40.

    The volume is Σ (-1)^|S| max(s - Σ_{i in S} w[i], 0)^m / (m! Π w), over the subsets S of the
    features. The limit s is whole too and under 2^53, so the differences are exact.
    With unit roundoff u, each power is then within (m - 1) u of its size, adding them errs by 2^m u
    of the sum A of their sizes, and the quotient by (m + 2) u. Adding twice all that, times A,
    covers the cancellation. Nothing can overflow or underflow, since 2^(53 m) is a float.
    """
    m, left, signs = w.shape[1], s[None], np.ones(1)
    for weight in w.T:
        left, signs = np.concatenate([left, left - weight[None]]), np.r_[signs, -signs]
    left = np.maximum(left, 0)
    terms = left.copy()
    for _ in range(m - 1):
        terms *= left
    added, taken = terms[signs > 0].sum(axis=0), terms[signs < 0].sum(axis=0)
    error = (2**m + 2 * m + 2) * _EPSILON * (added + taken)
    return (added - taken + error) / (math.factorial(m) * w.prod(axis=1))


def _by_volume(w: np.ndarray, s: np.ndarray) -> np.ndarray:
    """At least P(w · t <= s) for uniform t, where each row's largest weight is 1.

    It is exact but for rounding if the weights are few and alike. Any others are lowered to 0.
    """
    w = -np.sort(-w, axis=1)[:, :_MOST_EXACT]
    kept, found = (w.cumprod(axis=1) >= _LEAST_PRODUCT).sum(axis=1), np.ones(len(w))
    w, s = np.floor(w * _SCALE), np.ceil(s * _SCALE)
    for m in np.unique(kept):
        rows = np.flatnonzero((kept == m) & (s < w[:, :m].sum(axis=1)))
        for first in range(0, len(rows), _ROWS):
            some = rows[first : first + _ROWS]
            found[some] = _inclusion_exclusion(w[some, :m], s[some])
    return np.minimum(found, 1)


def _place_laws(
    d: Distribution, component: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each feature of each box, four facts about its place t.

    They are a least and a greatest value of its mean; a variance v with E exp(λ (t - mean)) <=
    exp(λ² v / 2); and the logarithm of its highest density over its lowest.

    Any v will do that is above the variance of every exponential tilt of the law. Those are
    log-concave, so 1/12 serves, the uniform's own. For a normal they are normals cut to the same
    interval, so the uncut one's variance serves too.

    A cut normal's mean lies between its mode and the middle. Cutting only the nearer side, z
    deviations away, would move it further: by φ(z) / Φ(z) <= 0.8 exp(-z² / 2) deviations at most.
    """
    least, most, variance, tilt = (np.full(lower.shape, x) for x in (0.5, 0.5, 1 / 12, 0.0))
    if (normal := is_normal(d)[component] & (lower < upper)).any():
        mean, std = d.mean[component][normal], d.std[component][normal]
        low, high = lower[normal], upper[normal]
        a, b, spread = (low - mean) / std, (high - mean) / std, std / (high - low)
        mode = ((mean - low) / (high - low)).clip(0, 1)
        shift = 0.8 * spread * np.exp(-(np.minimum(-a, b).clip(min=0) ** 2) / 2)
        other = mode + np.clip(0.5 - mode, -shift, shift)
        least[normal], most[normal] = np.minimum(mode, other), np.maximum(mode, other)
        variance[normal] = np.minimum(spread**2, 1 / 12)
        furthest, nearest = np.maximum(-a, b), np.maximum(a, -b).clip(min=0)
        tilt[normal] = (furthest**2 * (1 + 32 * _EPSILON) - nearest**2) / 2
    return least, most, variance, tilt


def shares_below(
    d: Distribution,
    component: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    base: np.ndarray,
    slopes: np.ndarray,
) -> np.ndarray:
    """At least the probability that base + slopes · t <= 0, for a draw from a component in a box.

    It is the lesser of two bounds, and allows for rounding.

    - If the half-space has a share p of the volume, and the density varies by a factor of at most
      r, it has at most r p / (r p + 1 - p) of the mass. That is sharp in small boxes of few inputs.
    - If s is a distance g below the mean of w · t, Chernoff's bound is exp(-g² / (2 Σ w² v)).

    Args:
        d: The distribution.
        component: For each box, which of the components it is in.
        lower: The boxes' lower corners, of shape (boxes, features).
        upper: Their upper corners.
        base: Of shape (boxes, half-spaces).
        slopes: Of shape (boxes, half-spaces, features), and finite. Each may be off by a few
            roundings.
    """
    # Far more than the roundings of any sum here, and of the weights and the means within it.
    slack = 1024 * (slopes.shape[2] + 8) * _EPSILON
    total = abs(slopes).sum(axis=2)
    s = slack * (abs(base) + total) + 1e-290 - base - np.minimum(slopes, 0).sum(axis=2)
    found = np.where(s < 0, 0.0, 1.0)
    box, row = np.nonzero((s >= 0) & (s < total))
    slopes = slopes[box, row]
    largest = abs(slopes).max(axis=1)
    w, s = abs(slopes) / largest[:, None], s[box, row] / largest
    # An extreme normal can give NaN, which fmin passes over.
    with np.errstate(all="ignore"):
        least, most, variance, tilt = (x[box] for x in _place_laws(d, component, lower, upper))
        # A feature that the half-space does not depend on is integrated out.
        p, r = _by_volume(w, s), np.exp(np.where(slopes != 0, tilt, 0).sum(axis=1) * (1 + slack))
        by_density = r * p / (r * p + (1 - p))
        gap = ((w * np.where(slopes > 0, least, 1 - most)).sum(axis=1) - s).clip(min=0)
        by_chernoff = np.exp(-(gap**2) / (2 * (1 + slack) * (w**2 * variance).sum(axis=1) + 1e-290))
    found[box, row] = np.fmin(np.fmin(by_density, by_chernoff) * (1 + slack) + 1e-300, 1)
    return found
