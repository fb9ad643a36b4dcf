r"""Choosing a stratified plan by gradient: the region {score >= ε}, and the split of the labels.

The objective is `planning.expected_stratified`. The mass $p(ε)$ and the error rates on both sides
come from design rows, with the step at ε softened to a sigmoid so that they have gradients. A plan
only steers. A bad one gives a wider certificate, never a false one.

Scores may be skewed or tied, as confidences near 1 are. So ε moves on the logit of the scores'
ranks, where one step size and one softness suit any score.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from pacjax import planning
from pacjax._compiling import jit

# The design rows are pooled in this many bins, so one compiled descent serves any number of them.
_BINS, _LARGEST_LOGIT = 256, 8.0
_STARTS, _STEPS, _SOFTNESS = (-4.0, -2.5, -1.5, -0.5, 0.5, 2.0), 200, 0.1
# A side gets no more labels than the pool will have rows there, to this many standard deviations.
_SURE = 3.5
# A gain seen in the design rows is partly luck, so a plan must narrow the gap by this much.
_LEAST_GAIN = 0.04
# With no labels to go by, the score may be worthless. The split may then waste this share of them.
_MOST_WASTED = 0.08


class Bins(NamedTuple):
    """Design rows by rising score: each bin's logit of rank, its rows and its errors."""

    place: Array
    rows: Array
    errors: Array


class Strata(NamedTuple):
    """A plan, and what is expected of it.

    Attributes:
        threshold: The least score inside the region; None if plain sampling should do better.
        n_outside: The labels to spend outside the region.
        risk: The error rate of the design rows.
        expected: The bound that the plan should give.
        curves: For each "threshold", its "mass" and the bound "expected" with the best split.
    """

    threshold: float | None
    n_outside: int
    risk: float
    expected: float
    curves: dict[str, list[float]]


def guessed_errors(scores: np.ndarray, *, may_be_probabilities: bool) -> np.ndarray:
    """With no labels, a cautious chance of an error for each row.

    Networks are overconfident, and a plan that believes them starves the region of labels. So the
    log-odds are halved, as by a temperature of 2. Another score says only which rows are the more
    doubtful, and is given a model with 5% errors, most of them in its lowest tenth.
    """
    if may_be_probabilities and 0 <= scores.min() <= scores.max() <= 1.001:
        doubt = np.sqrt(np.maximum(1 - scores, 0))
        return np.maximum(doubt / (doubt + np.sqrt(scores)), 1e-3)
    below = np.searchsorted(np.sort(scores), scores) / len(scores)
    return 0.01 + 0.4 * np.exp(-below / 0.1)


def _bin_by_score(scores: np.ndarray, errors: np.ndarray) -> tuple[Bins, np.ndarray]:
    """The bins, and the least score in each. Tied scores share a bin, as no ε can part them."""
    values, which, counts = np.unique(scores, return_inverse=True, return_counts=True)
    logits = special.logit((counts.cumsum() - counts / 2) / len(scores))
    edges = np.linspace(-_LARGEST_LOGIT, _LARGEST_LOGIT, _BINS + 1)
    index = np.searchsorted(edges[1:-1], logits)
    least = np.full(_BINS, np.inf)
    np.minimum.at(least, index, values)
    rows, wrong = (np.bincount(index[which], w, _BINS) for w in (np.ones(len(scores)), errors))
    return Bins(*map(jnp.asarray, (edges[1:] / 2 + edges[:-1] / 2, rows, wrong))), least


def _plan_objective(
    bins: Bins, inside: Array, split: Array, sizes: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The log of the gap that a plan should leave, plus a penalty if the pool may be too small.

    Args:
        bins: The design rows.
        inside: How much of each bin is in the region.
        split: The logit of where the labels outside lie, between the fewest and the most possible.
        sizes: The labels, the pool's rows, delta, and the share of the labels that may be wasted.

    Returns:
        That objective, with the bound, the labels outside, and the labels that may find no row.
    """
    n_labels, n_pool, delta, waste = sizes
    total, risk = bins.rows.sum(), bins.errors.sum() / bins.rows.sum()
    rows, errors = (jnp.stack([inside @ part, (1 - inside) @ part]) for part in bins[1:])
    shares = (rows + 1e-6) / (total + 2e-6)
    # Half an error more on each side: one where the design rows show none is not free of them.
    rates = (errors + 0.5) / (rows + 1)
    # After arcsin(sqrt(share)), a sample's share has a standard deviation of 1 / (2 sqrt(n)).
    angles = jnp.arcsin(jnp.sqrt(shares)) - _SURE / 2 * jnp.sqrt(1 / total + 1 / n_pool)
    room = n_pool * jnp.sin(jnp.maximum(angles, 0)) ** 2
    # If both sides have one error rate, a share f of the labels on a share s of the mass inflates
    # the variance by (f - s)^2 / (f (1 - f)). These are the roots of that quadratic in f.
    reach = jnp.sqrt(waste**2 + 4 * waste * shares.prod())
    safe = n_labels * (2 * shares[1] + waste + jnp.stack([-reach, reach])) / (2 + 2 * waste)
    fewest = jnp.stack([n_labels - room[0], safe[0], 1]).max()
    most = jnp.stack([room[1], safe[1], n_labels - 1]).min()
    n_outside = jnp.clip(fewest + jax.nn.sigmoid(split) * (most - fewest), 1, n_labels - 1)
    given = {"risk_inside": rates[0], "risk_outside": rates[1], "n_pool": n_pool}
    limit = planning.expected_stratified(n_labels - n_outside, n_outside, shares[0], delta, **given)
    gap, short = jnp.maximum(limit - shares @ rates, 1e-12), jnp.maximum(fewest - most, 0)
    return jnp.log(gap) + 10 * short / n_labels, (risk + gap, n_outside, short)


@functools.partial(jit, effort="least")
def _descend(bins: Bins, sizes: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """Where descent puts ε from each start; and the best split for a sharp cut at every bin."""

    def minimise(objective: Callable[[Array], Array], start: Array) -> Array:
        optimiser = optax.adam(optax.cosine_decay_schedule(0.2, _STEPS))

        def step(_: int, state: tuple) -> tuple:
            updates, moments = optimiser.update(jax.grad(objective)(state[0]), state[1])
            return state[0] + updates, moments

        return jax.lax.fori_loop(0, _STEPS, step, (start, optimiser.init(start)))[0]

    def soft(both: Array) -> Array:
        inside = jax.nn.sigmoid((bins.place - both[0]) / _SOFTNESS)
        return _plan_objective(bins, inside, both[1], sizes)[0]

    def sharp(cut: Array) -> tuple[Array, Array, Array]:
        inside = (bins.place >= cut).astype(cut.dtype)
        split = minimise(lambda split: _plan_objective(bins, inside, split, sizes)[0], 0 * cut)
        return _plan_objective(bins, inside, split, sizes)[1]

    starts = jnp.array([(place, 0.0) for place in _STARTS])
    return jax.vmap(lambda start: minimise(soft, start))(starts)[:, 0], jax.vmap(sharp)(bins.place)


def _roundest(below: float, least: float) -> float:
    """A number with few digits between two scores, and if possible on neither of them."""
    middle = float(below / 2 + least / 2)
    trials = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((trial for trial in trials if below < trial < least), float(least))


def choose_strata(
    scores: np.ndarray,
    errors: np.ndarray,
    n_labels: int,
    n_pool: int,
    delta: float,
    *,
    guessed: bool,
) -> Strata:
    """Plan on design rows, each with its score and its error, known or guessed. Use float64."""
    bins, least = _bin_by_score(scores, errors)
    sizes = jnp.array([max(n_labels, 2), n_pool, delta, _MOST_WASTED if guessed else 1e6], float)
    places, (limits, n_outside, short) = jax.tree.map(np.asarray, _descend(bins, sizes))
    cuts = np.flatnonzero(np.isfinite(least))[1:]
    cuts = cuts[short[cuts] == 0]
    mass = np.cumsum(np.asarray(bins.rows)[::-1])[::-1] / len(scores)
    curves = {"threshold": least[cuts], "mass": mass[cuts], "expected": limits[cuts]}

    risk, cautious = float(errors.mean()), (errors.sum() + 1) / (len(errors) + 2)
    gap = (
        float(planning.expected_stratified(1, n_labels, 0, delta, risk_outside=cautious)) - cautious
    )
    plan = Strata(None, n_labels, risk, risk + gap, {k: v.tolist() for k, v in curves.items()})
    if not len(cuts) or n_labels < 2:
        return plan
    # Each ε lands between two scores that occur, so both are tried.
    above = np.searchsorted(np.asarray(bins.place)[cuts], places)
    found = cuts[np.r_[above - 1, above].clip(0, len(cuts) - 1)]
    best = found[limits[found].argmin()]
    if limits[best] - risk > (1 - _LEAST_GAIN) * gap:
        return plan
    return plan._replace(
        threshold=_roundest(scores[scores < least[best]].max(), least[best]),
        n_outside=math.floor(n_outside[best] + 0.5),
        expected=float(limits[best]),
    )
