"""Voters' outputs as ballots."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import as_float, float_type, is_traced, require


def class_ballots(predictions: ArrayLike, classes: int) -> Array:
    """Ballots for voters that each name one class, from 0 to `classes` - 1, on a new last axis.

    Examples:
        >>> print(class_ballots(jnp.array([2, 0]), classes=3))
        [[0. 0. 1.]
         [1. 0. 0.]]
    """
    if not is_traced(predictions):
        known = np.isin(np.asarray(predictions), np.arange(classes))
        require(known, f"predictions must be classes from 0 to {classes - 1}", it=predictions)
    dtype = float_type(predictions)
    named = as_float(predictions, dtype)[..., None]
    ballots = named == jax.lax.broadcasted_iota(dtype, (*named.shape[:-1], classes), named.ndim - 1)
    return jnp.where(ballots.any(-1, keepdims=True), ballots.astype(dtype), jnp.nan)


def sign_ballots(outputs: ArrayLike) -> Array:
    """Ballots for voters with outputs in [-1, 1], whose vote is the sign of their weighted mean.

    Class 0 is the negative one, and class 1 the positive one.

    Examples:
        >>> print(sign_ballots(jnp.array([1.0, -0.5])))
        [[0.   1.  ]
         [0.75 0.25]]
    """
    if not is_traced(outputs):
        require(np.abs(np.asarray(outputs)) <= 1, "outputs must be in [-1, 1]", it=outputs)
    outputs = as_float(outputs, float_type(outputs))
    outputs = jnp.where(jnp.abs(outputs) <= 1, outputs, jnp.nan)
    return jnp.stack([1 - outputs, 1 + outputs], axis=-1) / 2
