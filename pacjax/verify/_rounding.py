"""How much the verifier allows for its own rounding. `docs/verifier.md` derives it."""

import math
from typing import NamedTuple

from jax import Array

from pacjax._numerics.elementary import epsilon, is_double
from pacjax.verify._network import Network


class Allowance(NamedTuple):
    """Two numbers that cover every rounding error.

    Attributes:
        relative: A value's rounding errors are at most this times its magnitude.
        floor: Added to every magnitude, it covers whatever underflow can lose.
    """

    relative: float
    floor: float

    @classmethod
    def of(cls, network: Network, like: Array) -> "Allowance":
        # No sum, in either direction, has more terms than this.
        terms = max(network.sizes) + sum(len(node.operands) for node in network.graph.nodes) + 32
        relative = 4 * terms * epsilon(like)
        return cls(
            relative if relative <= 1 / 4 else math.nan, 1e-140 if is_double(like) else 1e-14
        )
