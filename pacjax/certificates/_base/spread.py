"""Noise that differs between features: a width for each, or a covariance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pacjax._arguments import as_numbers, require
from pacjax.certificates._base.kind import Input
from pacjax.certificates._base.record import ClassifierRecord
from pacjax.certificates._base.report import numbers
from pacjax.distributions.internal import factor_of

COVARIANCE = Input("covariance", "matrix", counted=False)


@dataclass(frozen=True, kw_only=True)
class NoisyRecord(ClassifierRecord):
    """A record whose noise may have a shape of its own, which a level of noise then multiplies.

    Attributes:
        widths: A factor for each flat feature's independent noise, if any was given.
        factor: If a covariance was, a matrix F that it is F Fᵀ of. The noise is F times independent
            normals.
    """

    widths: tuple[float, ...] = field(default=(), repr=False)
    factor: tuple[tuple[float, ...], ...] = field(default=(), repr=False)


def spread_fields(shape: tuple[int, ...], widths: Any, covariance: Any) -> dict[str, Any]:
    """Those of a `NoisyRecord`, from a caller's arguments."""
    size = int(np.prod(shape))
    if covariance is not None:
        if widths is not None:
            raise ValueError("give widths or a covariance, not both")
        return {"factor": (*map(tuple, factor_of(covariance, size).tolist()),)}
    if widths is None:
        return {}
    widths = np.asarray(as_numbers("widths", widths), np.float64)
    if widths.shape not in (shape, (size,)):
        raise ValueError(
            f"widths needs a number for each of the {size:,} features, not the shape {widths.shape}"
        )
    require((widths >= 0) & (widths < np.inf), "widths must be finite and at least 0", it=widths)
    if not widths.any():
        raise ValueError("the widths are all 0, so there would be no noise")
    return {"widths": (*widths.ravel().tolist(),)}


def spread_in_words(c: NoisyRecord, level: str) -> str:
    """A sentence on what the level multiplies, if it is not the same in each feature."""
    if c.factor:
        std = numbers(np.linalg.norm(c.factor, axis=1).tolist(), digits=4)
        return (
            f"The noise is Gaussian, with a mean of 0 and the stated covariance times {level} "
            f"squared. At a {level} of 1, the features' standard deviations are {std}. That "
            'covariance is taken to be the true one; it is F Fᵀ, for the JSON\'s "factor" F.'
        )
    return (
        f"Each feature gets independent noise with a mean of 0, at {level} times its own width: "
        f"{numbers(c.widths)}. Those widths are taken to be the true ones."
    ) * bool(c.widths)
