"""The step from the risk outside a verified region to the whole risk."""

import jax.numpy as jnp
from jax import Array

from pacjax._numerics.elementary import round_up


def over_region(
    limit: Array, mass: Array | float, risk_inside: Array | float, loss_range: Array | float
) -> Array:
    """The bound on the whole, from a limit on the risk outside the region."""
    above = jnp.where(limit > risk_inside, limit - risk_inside, 0)
    return round_up(risk_inside + (1 - mass) * above, loss_range)
