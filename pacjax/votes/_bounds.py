"""Bounds on a vote: from numbers, or from ballots, with weights that are given or learned.

`docs/proofs/bounds.md` has the proofs.
"""

import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax._arguments import as_float, as_numbers, float_type, is_traced
from pacjax._domains import AMOUNT, CONFIDENCE, DIVERGENCE, PROBABILITY, RATE, SAMPLE_SIZE, Domain
from pacjax._formulas import bound
from pacjax._numerics.elementary import nudge_into, round_up
from pacjax._numerics.kl import kl_inverse
from pacjax._numerics.pac_bayes import budget, lower_limit
from pacjax.bounds.internal import over_region
from pacjax.votes._statistics import (
    Statistics,
    categorical_divergence,
    paired_flip_rate,
    statistics,
)

_DISAGREEMENT = Domain("in [0, 0.5]", lambda d: (d >= 0) & (d <= 0.5), 0.25, rounding=-1)
_SAMPLE = {"divergence": DIVERGENCE, "n": SAMPLE_SIZE, "delta": CONFIDENCE}
Method = Literal["gibbs", "tandem", "c"]

_ADAM = optax.adam(0.1)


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


# Each bound, and the statistics that it takes.
_METHODS = {
    "gibbs": (gibbs_bound, ("gibbs_risk",)),
    "tandem": (tandem_bound, ("tandem_risk",)),
    "c": (c_bound, ("gibbs_risk", "disagreement")),
}


class VoteCertificate(NamedTuple):
    """A vote, and bounds on it that all hold together with probability 1 - delta.

    Attributes:
        posterior: The weights that the bounds speak of.
        risk_upper: On the chance that the vote errs or ties.
        flip_rate_upper: On the chance that noise changes the vote, or that it ties with or without
            the noise. None if there were no noisy ballots.
        divergence: KL(Q || P).
        statistics: Those of the sample.
    """

    posterior: Array
    risk_upper: Array
    flip_rate_upper: Array | None
    divergence: Array
    statistics: Statistics


def _half(delta: ArrayLike) -> ArrayLike:
    """Half of a valid delta. Half of an invalid one must not pass for valid."""
    if getattr(delta, "dtype", None) in (jnp.float16, jnp.bfloat16):
        delta = jnp.asarray(delta, jnp.float32)  # in which halving it is exact
    numbers = as_numbers("delta", delta)
    if is_traced(numbers):
        return jnp.where(CONFIDENCE.contains(numbers), numbers / 2, jnp.nan)
    CONFIDENCE.check("delta", numbers)
    # A Python number has no precision of its own, and must not gain one.
    return delta / 2 if isinstance(delta, float | np.ndarray | np.floating) else numbers / 2


def _vote_bounds(
    method: Method,
    found: Statistics,
    paired_rate: Array | None,
    divergence: Array,
    n: int,
    delta: ArrayLike,
    mass: ArrayLike,
) -> tuple[Array, Array | None]:
    """The bounds on the risk and, if there is a paired flip rate, on flips. They share delta."""
    flips = None
    if paired_rate is not None:
        delta = _half(delta)
        flips = flip_bound(paired_rate, divergence, n, delta)
    function, names = _METHODS[method]
    return function(*(getattr(found, k) for k in names), divergence, n, delta, mass=mass), flips


def certify(
    posterior: ArrayLike,
    ballots: ArrayLike,
    labels: ArrayLike,
    delta: ArrayLike,
    *,
    method: Method = "tandem",
    prior: ArrayLike = 1.0,
    noisy_ballots: ArrayLike | None = None,
    mass: ArrayLike | None = None,
) -> VoteCertificate:
    """Bound the risk of a weighted vote, and with `noisy_ballots` its flip rate too.

    Args:
        posterior: Weights, of shape (..., voters). They may have been learned from this sample.
        ballots: Shape (..., n, voters, classes), from voters that were chosen without it.
        labels: The true classes, counted from 0, of shape (..., n).
        delta: The total probability of failure. With `noisy_ballots`, each bound gets half.
        method: "gibbs", "tandem" or "c". To keep the best of several, divide `delta` among them.
        prior: Weights chosen without the sample; uniform by default.
        noisy_ballots: The ballots on one independent noisy copy of each point.
        mass: A lower bound on the probability of a region, chosen without the sample, where **every
            voter** is verified to be right. Pass only the points outside it.

    Raises:
        ValueError: If both `mass` and `noisy_ballots` are given, since noise can leave the region.
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}, but is {method!r}")
    if mass is not None and noisy_ballots is not None:
        raise ValueError(
            "a verified region says nothing about flips; give mass or noisy_ballots, not both"
        )
    found = statistics(posterior, ballots, labels)
    rate = None if noisy_ballots is None else paired_flip_rate(posterior, ballots, noisy_ballots)
    divergence, n = categorical_divergence(posterior, prior), np.shape(ballots)[-3]
    mass = 0.0 if mass is None else mass
    risk, flips = _vote_bounds(method, found, rate, divergence, n, delta, mass)
    return VoteCertificate(as_float(posterior, float_type(risk)), risk, flips, divergence, found)


def _objective(posterior: Array, invariance: Array, method: Method, problem: dict) -> Array:
    """The bounds. One that is vacuous is flat, so there its empirical part leads the way down."""
    # The vote stands in as a single voter, so that no step has to check every ballot again.
    clean, noisy = (
        nudge_into(jnp.einsum("v,nvc->nc", posterior, problem[name])[:, None], 0, 1)
        if name in problem
        else None
        for name in ("ballots", "noisy_ballots")
    )
    one, n, mass = jnp.ones(1, posterior.dtype), len(problem["ballots"]), problem.get("mass", 0.0)
    found = statistics(one, clean, problem["labels"])
    rate = None if noisy is None else paired_flip_rate(one, clean, noisy)
    divergence = categorical_divergence(posterior, problem["prior"])
    risk, flips = _vote_bounds(method, found, rate, divergence, n, problem["delta"], mass)
    total = risk + jnp.where(risk >= 1 - mass, found.gibbs_risk, 0)
    if flips is None or rate is None:
        return total
    return total + invariance * (flips + jnp.where(flips >= 1, rate, 0))


@functools.partial(jax.jit, static_argnames=("method", "optimizer", "steps"))
def _descend(
    problem: dict,
    invariance: Array,
    method: Method,
    optimizer: optax.GradientTransformation,
    steps: int,
) -> Array:
    """The best posterior on a path that starts at the prior."""
    prior = jnp.broadcast_to(problem["prior"], problem["ballots"].shape[1:2])

    def weights(tilt: Array) -> Array:
        return jax.nn.softmax(jnp.log(prior) + tilt)

    def objective(tilt: Array) -> Array:
        return _objective(weights(tilt), invariance, method, problem)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        tilt, state, best, least = carry
        value, slope = jax.value_and_grad(objective)(tilt)
        best, least = jnp.where(value < least, tilt, best), jnp.fmin(value, least)
        updates, state = optimizer.update(slope, state, tilt)
        return (optax.apply_updates(tilt, updates), state, best, least), None

    start = jnp.zeros_like(prior)
    first = start, optimizer.init(start), start, jnp.asarray(jnp.inf, start.dtype)
    (_, _, best, _), _ = lax.scan(step, first, length=steps + 1)
    return weights(best)


def learn(
    ballots: ArrayLike,
    labels: ArrayLike,
    delta: ArrayLike,
    *,
    method: Method = "tandem",
    prior: ArrayLike = 1.0,
    noisy_ballots: ArrayLike | None = None,
    invariance: ArrayLike = 0.0,
    mass: ArrayLike | None = None,
    steps: int = 300,
    optimizer: optax.GradientTransformation = _ADAM,
) -> VoteCertificate:
    """Learn a vote's weights by minimising its bound, and certify it on the same sample.

    The objective is `risk_upper + invariance * flip_rate_upper`. The bounds hold for every
    posterior, so `invariance`, `steps` and `optimizer` may be tuned on the sample at no cost. The
    voters, `prior` and `method` may not. The other arguments are those of `certify`, without
    leading axes: batch with `vmap`. Gradients of the result hold the learned posterior fixed.

    Args:
        invariance: The weight of the flip rate's bound. It needs `noisy_ballots`.
        steps: The number of updates. The best posterior on the way is kept.
        optimizer: It moves the logarithms of the weights. Adam at a rate of 0.1 by default.
    """
    if steps < 0:
        raise ValueError(f"steps must be at least 0, but is {steps}")
    if np.ndim(ballots) != 3:
        raise ValueError(f"ballots must have shape (n, voters, classes), not {np.shape(ballots)}")
    if not is_traced(invariance):
        AMOUNT.check("invariance", invariance)
    if noisy_ballots is None and (is_traced(invariance) or np.any(invariance)):
        raise ValueError("invariance needs noisy_ballots")
    given: dict[str, Any] = {"ballots": ballots, "labels": labels, "delta": delta, "prior": prior}
    given |= {k: v for k, v in (("noisy_ballots", noisy_ballots), ("mass", mass)) if v is not None}
    dtype = float_type(*given.values())
    # Inside the loop a mistake could only be NaN, so it is looked for first.
    start = certify(jnp.ones(np.shape(ballots)[1], dtype), method=method, **given)
    if start.risk_upper.ndim or np.ndim(invariance):
        raise ValueError("learn takes one problem at a time; batch it with jax.vmap")
    problem = {name: as_float(value, dtype) for name, value in given.items()}
    problem, invariance = lax.stop_gradient((problem, as_float(invariance, dtype)))
    posterior = _descend(problem, invariance, method, optimizer, steps)
    posterior = jnp.where(AMOUNT.contains(invariance), posterior, jnp.nan)
    return certify(posterior, method=method, **given)
