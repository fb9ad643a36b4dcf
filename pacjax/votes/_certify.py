"""From ballots and a posterior to the bounds on its vote."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float, as_numbers, float_type, is_traced
from pacjax._domains import CONFIDENCE
from pacjax.votes._bounds import c_bound, flip_bound, gibbs_bound, tandem_bound
from pacjax.votes._divergences import categorical_divergence
from pacjax.votes._statistics import Statistics, paired_flip_rate, statistics

Method = Literal["gibbs", "tandem", "c"]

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


def limits(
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
    risk, flips = limits(method, found, rate, divergence, n, delta, 0.0 if mass is None else mass)
    return VoteCertificate(as_float(posterior, float_type(risk)), risk, flips, divergence, found)
