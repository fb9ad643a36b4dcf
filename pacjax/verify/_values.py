"""What stands for a jaxpr's variables while it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array
from jax.extend.core import Primitive

from pacjax._arguments import is_traced


@dataclass(eq=False)
class Constant:
    """A value that does not depend on the input, and the number that fills it, if one is known."""

    value: Any
    fill: float | None = None


@dataclass(eq=False)
class Varying:
    """A value that depends on the input. The input itself has no primitive."""

    aval: Any
    primitive: Primitive | None = None
    operands: Sequence["Constant | Varying"] = ()
    params: dict[str, Any] = field(default_factory=dict)
    result: int | None = None


Value = Constant | Varying


def as_constant(value: Any, aval: Any) -> Constant:
    if is_traced(value) or isinstance(value, Array):
        return Constant(value)
    # The model computes with the value rounded to its traced type, so that is what is verified.
    value = np.asarray(value, aval.dtype)
    return Constant(value, value.item() if value.ndim == 0 else None)
