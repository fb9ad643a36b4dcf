"""A distribution within boxes: their masses and moments, with bounds on the errors, and draws."""

import math
from typing import Any

import numpy as np
from scipy import special

from pacjax.distributions._mixtures import Distribution, is_normal, z_scores

_EPSILON = np.finfo(float).eps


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
