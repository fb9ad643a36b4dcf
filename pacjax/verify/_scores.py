"""A vector of class scores, seen from one class."""

import jax.numpy as jnp
from jax import Array


def lead(scores: Array, label: Array) -> Array:
    """The label's score, less the best other score."""
    own = jnp.arange(len(scores)) == label
    return jnp.where(own, scores, 0).sum() - jnp.where(own, -jnp.inf, scores).max()


def rivals_of(label: Array, classes: int) -> Array:
    """The other classes, in order."""
    others = jnp.arange(classes - 1)
    return others + (others >= label)
