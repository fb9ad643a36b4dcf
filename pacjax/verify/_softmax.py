"""Limits on the outputs of a trailing softmax."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._numerics.elementary import epsilon, negligible
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Propagation

# With more classes, a backward pass for each pair would cost more than all the rest.
_MOST_PAIRED = 64


def _leads(propagation: Propagation, like: jax.ShapeDtypeStruct) -> Array:
    """Lower bounds on score i less score j."""
    identity = np.eye(like.size, dtype=like.dtype)
    if like.size <= _MOST_PAIRED:
        rows = (identity[:, None] - identity).reshape(-1, *like.shape)
        return propagation.least(jnp.asarray(rows)).reshape(identity.shape)
    lower, upper = (end.ravel() for end in propagation.output())
    return jnp.where(identity, 0, lower[:, None] - upper[None])


def softmax_limits(
    propagation: Propagation, like: jax.ShapeDtypeStruct, *, log: bool, round_outward: bool
) -> Interval:
    """From log p_i = -log sum_j exp(z_j - z_i), which falls as each difference grows."""
    leads = _leads(propagation, like)
    lower, upper = (-jax.nn.logsumexp(z, axis=1).reshape(like.shape) for z in (-leads, leads.T))
    slack = 4 * (like.size + 32) * epsilon(lower) if round_outward else 0
    lower, upper = lower - slack * (1 - lower), jnp.minimum(upper + slack * (1 - upper), 0)
    if log:
        return Interval(lower, upper)
    underflow = negligible(lower) if round_outward else 0
    return Interval(jnp.exp(lower), jnp.minimum(jnp.exp(upper) + underflow, 1))
