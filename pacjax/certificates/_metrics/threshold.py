"""The best threshold on a score at which a precision or a recall is certified.

Thresholds are tested in a fixed order from the safest, each at the whole delta, up to the first
that fails (Angelopoulos et al. 2021, Learn then Test).
"""

from dataclasses import replace

import numpy as np
from scipy import special

from pacjax.certificates import _base as base
from pacjax.certificates._metrics.record import MetricCertificate, Part

# Precision need not fall with the threshold, so its order comes from rows that are not counted.
_SHARE_SET_ASIDE = 0.2


class NoThresholdError(base.RejectionError, ValueError):
    """No threshold is shown to meet the target."""


def _between(scores: np.ndarray) -> np.ndarray:
    """One under each different score, from the top."""
    levels = np.r_[0, np.unique(scores)]
    # Past the middle, so that in float32 it rounds up to the score, and not down to the next.
    return (levels[:-1] + 0.618034 * np.diff(levels))[::-1]


def _counts(scores: np.ndarray, true: np.ndarray, thresholds: np.ndarray) -> list[np.ndarray]:
    """The rows of the class at or above each threshold, and all the rows there."""
    return [len(own) - np.sort(own).searchsorted(thresholds) for own in (scores[true], scores)]


def with_a_threshold(
    c: MetricCertificate, said: base.Predictions, true: np.ndarray
) -> MetricCertificate:
    metric, *others = c.metrics
    is_plain = not (others or c.grouped or c.sliced or c.two_sided or metric.at_most is not None)
    if not (is_plain and metric.name in ("precision", "recall") and 0 < (metric.at_least or 0) < 1):
        raise ValueError(
            "a threshold is chosen for one precision or recall with a target, such as "
            "precision:1@0.9, and with no groups or slices"
        )
    # A class and its confidence do not show the probability, if the model has its own threshold.
    if not base.are_values(said) or metric.of_class != 1:
        raise ValueError(
            "a threshold is for class 1 of the labels 0 and 1, and needs its bare probabilities as "
            "the predictions: an array of them, or their column as --prediction-column"
        )
    scores, aside = base.values_of(said), np.zeros(len(true), bool)
    if metric.name == "precision":
        aside[
            base.draw_rows(~aside, int(_SHARE_SET_ASIDE * len(true)), c.seed, "rows to plan on")
        ] = True
        thresholds = _between(scores[aside])
        # The highest have too few rows to pass, so start where passing looks likeliest.
        k, n = _counts(scores[aside], true[aside], thresholds)
        evidence = ((k + 0.5) / (n + 1) - metric.at_least) * np.sqrt(n)
        thresholds = thresholds[evidence.argmax() :] if len(k) else thresholds
        k, n = _counts(scores[~aside], true[~aside], thresholds)
    else:
        thresholds = _between(scores[true])[::-1]
        k, n = _counts(scores, true, thresholds)[0], np.full(len(thresholds), true.sum())
    tails = np.where(k > 0, special.betainc(np.maximum(k, 1), n - k + 1, metric.at_least), 1)
    if (last := np.logical_and.accumulate(tails <= c.delta * (1 - 1e-6)).sum() - 1) < 0:
        raise NoThresholdError(
            f"no threshold is shown to give a {metric} of {metric.at_least:.15g}; lower the "
            "target, or label more rows of that class"
        )
    counts = ((int(k[last]), int(n[last])),)
    part = Part(None, int((~aside).sum()), int(aside.sum()), steps=((),), counts=counts)
    return replace(c, n_pool=len(true), threshold=float(thresholds[last]), parts=(part,))
