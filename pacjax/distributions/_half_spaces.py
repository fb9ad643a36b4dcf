"""Upper bounds on the share of a box's mass that lies in a half-space.

A place in a box is t in [0, 1]ⁿ, and the half-space is base + slopes · t <= 0. Measuring each t[i]
from the face where its term is least makes that w · t <= s, with w = |slopes|. Raising s or
lowering any w[i] can only add to it, and so all rounding goes that way.
"""

import math

import numpy as np

from pacjax.distributions._mixtures import Distribution, is_normal

_EPSILON = np.finfo(float).eps
# The closed form has 2^m terms for m features, and loses as many digits as their weights' product.
_MOST_EXACT, _LEAST_PRODUCT = 8, 1e-8
_ROWS = 1024  # whose terms are held at once
_SCALE = 2.0**40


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
