"""The largest radius that should meet a target, by the gradient of the bound in the mass.

Each planning row has a verified radius r. Their smooth mass at the radius eps is the mean of
sigmoid(ln(r / eps) / temperature), and the bound to expect is smooth in that mass. None of this
bears on soundness: the planning rows are not counted.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax import planning
from pacjax._numerics.roots import Bracket, accelerated_root
from pacjax._outward import rounded
from pacjax._precision import double_precision, precision
from pacjax._progress import Progress
from pacjax.certificates._base import Sample
from pacjax.certificates._robust.stability import Balls
from pacjax.regions.internal import largest_radii
from pacjax.verify import Method

_TEMPERATURE, _CURVE = 0.02, 48
# So many standard deviations of room meet the target nine times in ten.
_LUCK = 1.28
# Alpha-CROWN is tried on the rows that CROWN verifies to less than this many times the radius.
_NEAR = 1.25
# Splitting's gain in radius is sought on so many rows, by so many halvings, up to this factor.
_TRIED, _HALVINGS, _MOST_GAIN = 16, 4, 1.6
# The search goes no lower than this share of the widest radius.
_LEAST = 1e-6
# The radius is widened only so far that about this many more of the pool's rows need splitting.
_MOST_SPLIT = 500


class Sizes(NamedTuple):
    n_labels: Any
    n_pool: Any
    delta: Any


def _forecast(log_radius: Array, log_radii: Array, wrong: Array | None, sizes: Sizes) -> tuple:
    """The bound to expect, and one that nine runs in ten should meet."""
    weights, (n, n_pool, delta) = jax.nn.sigmoid((log_radii - log_radius) / _TEMPERATURE), sizes
    p, seen = weights.mean().clip(1e-9, 1 - 1e-9), weights.sum() + 1
    # With no labels to go by, allow for one error among those that will be bought.
    q = 1 / (n + 1) if wrong is None else ((weights * wrong).sum() + 0.5) / seen
    variance = p * (1 - p) * (1 - q) ** 2 * (1 / n_pool + 1 / len(log_radii))
    variance += p * p * q * (1 - q) * (1 / n + (0 if wrong is None else 1 / seen))
    expected = planning.expected_robust(n, n_pool, p, delta, risk_inside=q)
    return expected, expected + _LUCK * jnp.sqrt(variance)


@jax.jit
def _descend(target: Array, widest: Array, *given: Any) -> tuple[Array, ...]:
    """Newton's steps in ln eps. The forecasts for a curve follow, from the least radius."""

    def excess_and_step(log_radius: Array) -> tuple[Array, Array]:
        one = jnp.ones_like(log_radius)
        bound, slope = jax.jvp(lambda at: _forecast(at, *given)[1], (log_radius,), (one,))
        return target - bound, (target - bound) / jnp.maximum(slope, 1e-12)

    ends = Bracket(jnp.log(_LEAST * widest), jnp.log(widest))
    guess = jnp.quantile(given[0], target / 2)
    radius = jnp.exp(
        accelerated_root(excess_and_step, ends, guess, 1e-5 + 0 * guess, guess == guess)
    )
    radii = jnp.append(_LEAST * widest, radius * jnp.linspace(0, 2, _CURVE + 1)[1:])
    return radius, radii, *jax.vmap(lambda at: _forecast(jnp.log(at), *given))(radii)


def descend(
    log_radii: np.ndarray, wrong: np.ndarray | None, target: float, widest: float, sizes: Sizes
) -> tuple[Any, ...]:
    """`_descend`, in float64."""
    given = log_radii, None if wrong is None else wrong.astype(float), Sizes(*map(float, sizes))
    with double_precision():
        return jax.device_get(_descend(target, widest, given[0].astype(float), *given[1:]))


def _radii(balls: Balls, rows: Sample, widest: float, method: Method, progress: Progress) -> Any:
    """Their logarithms, in the model's own precision, which is quicker and does for a plan."""
    dtype = np.dtype(
        np.float32 if balls.model.arithmetic == "float32" else balls.model.example.dtype
    )
    with precision(x64=dtype == np.float64):
        graph, domain = (
            balls.model.graph.astype(dtype),
            jax.tree.map(lambda end: np.clip(end, -1e30, 1e30).astype(dtype), balls.domain),
        )
        search = widest, method, domain, progress, balls.norm
        found = largest_radii(graph, rows.x.astype(dtype), rows.y.clip(min=0), *search)
    found = np.where((rows.y >= 0) & (found > 0), found.astype(float), 0)
    # A row that verifies all the way is as good as certain there.
    return np.log(
        np.where(found >= widest * (1 - 1e-6), 2 * widest, found + 1e-3 * _LEAST * widest)
    )


def _gain(balls: Balls, rows: Sample, log_radii: np.ndarray, progress: Progress) -> float:
    """The logarithm of a factor by which splitting widens most of these rows' radii."""
    gains = np.zeros(len(log_radii))
    for i, (x, label) in enumerate(zip(*rows, strict=True)):
        for step in math.log(_MOST_GAIN) / 2 ** np.arange(1, _HALVINGS + 1):
            radius = math.exp(log_radii[i] + gains[i] + step)
            gains[i] += step * balls.proves_by_splitting(x, label, radius, 1)
        progress("Trying how far splitting goes", i + 1, len(gains))
    return float(np.quantile(gains, 1 / 3))


def choose_radius(
    balls: Balls,
    rows: Sample,
    wrong: np.ndarray | None,
    target: float,
    sizes: Sizes,
    progress: Progress,
) -> tuple[float, float, float, dict[str, list[float]]]:
    """The radius, the mass there, the lowest bound that any radius offers, and the report's curve.

    Args:
        rows: The planning rows, with the model's own classes.
        wrong: Which of those classes are errors, if that is known.
    """
    widest, last = balls.widest(rows.x), balls.stages[-1]
    first = "crown" if last == "alpha-crown" else last
    log_radii = _radii(balls, rows, widest, first, progress)

    radius, radii, expected, cautious = descend(log_radii, wrong, target, widest, sizes)
    if last != first and cautious[0] <= target:
        near = np.flatnonzero(
            (log_radii < math.log(_NEAR * radius)) & (log_radii > math.log(radius / 2))
        )
        if len(near):
            better = _radii(balls, rows.select(near), min(2 * radius, widest), last, progress)
            log_radii[near] = np.maximum(log_radii[near], better)
            radius, radii, expected, cautious = descend(log_radii, wrong, target, widest, sizes)
    # To split for every row's radius would take far longer than the certificate.
    below = np.flatnonzero((log_radii < math.log(radius)) & (log_radii > math.log(radius / 2)))
    if balls.splits and cautious[0] <= target and len(below):
        near = below[np.argsort(-log_radii[below])[:_TRIED]]
        gain = _gain(balls, rows.select(near), log_radii[near], progress)
        share = min((log_radii < math.log(radius)).mean() + _MOST_SPLIT / sizes.n_pool, 1)
        log_radii = log_radii + np.clip(np.quantile(log_radii, share) - math.log(radius), 0, gain)
        radius, radii, expected, cautious = descend(log_radii, wrong, target, widest, sizes)
    radius = float(rounded(float(radius), up=False, digits=3))
    curves = {"radius": radii.tolist(), "expected": expected.tolist()}
    return radius, float((log_radii >= math.log(radius)).mean()), float(cautious[0]), curves
