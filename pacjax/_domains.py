"""The values that the arguments of bounds may take, and the safe way to round each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from pacjax._arguments import require

LARGEST_SAMPLE = 1e12
_NO_OVERFLOW = 1e38  # in float32


@dataclass(frozen=True)
class Domain:
    """The values that one argument of a bound may take.

    Attributes:
        text: Completes "<argument> must be ...".
        contains: The test, in operators that NumPy and JAX arrays share. NaN must fail it.
        stand_in: Computed in place of a bad traced value, whose result is then discarded.
        rounding: +1 or -1, the way that keeps the bound safe if the value must lose digits.
        at_most: Another argument, which this one must not exceed.
    """

    text: str
    contains: Callable[[Any], Any]
    stand_in: float
    rounding: int
    at_most: str | None = None

    def check(self, name: str, value: Any) -> None:
        """Raise if a concrete value is outside the domain."""
        require(self.contains(np.asarray(value)), f"{name} must be {self.text}", it=value)

    def capped_by(self, other: str) -> "Domain":
        return replace(self, at_most=other)


def _least(x: Any) -> float:
    """Safely above what is flushed to 0."""
    return 1e-300 if x.dtype == np.float64 else 1e-36


CONFIDENCE = Domain(
    "in (0, 1), and at least 1e-300 (1e-36 in float32)",
    lambda x: (x >= _least(x)) & (x < 1),
    0.5,
    rounding=-1,
)
PROBABILITY = Domain("in [0, 1]", lambda x: (x >= 0) & (x <= 1), 0.25, rounding=-1)
RATE = replace(PROBABILITY, rounding=+1)
SAMPLE_SIZE = Domain("in [0, 1e12]", lambda x: (x >= 0) & (x <= LARGEST_SAMPLE), 2, rounding=-1)
AMOUNT = Domain("finite and at least 0", lambda x: (x >= 0) & (x < np.inf), 0.25, rounding=+1)
# Under this, a bound could underflow.
LOSS_RANGE = Domain("finite and at least 1e-9", lambda x: (x >= 1e-9) & (x < np.inf), 1, +1)
RISK = AMOUNT.capped_by("loss_range")
DIVERGENCE = Domain("at least 0", lambda kl: kl >= 0, 1, rounding=+1)
FINITE = Domain("finite", lambda x: abs(x) < np.inf, 0, rounding=+1)
POSITIVE = Domain("finite and above 0", lambda x: (x > 0) & (x < np.inf), 1, rounding=-1)


def on_host(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic))


def _all(holds: Any) -> bool:
    return holds.all() if holds.ndim else holds


def check_domains(domains: Mapping[str, Domain], values: Mapping[str, Any]) -> None:
    """Raise for the first of the concrete `values` that is outside its domain."""
    values = {name: x if on_host(x) else np.asarray(x) for name, x in values.items()}
    for name, value in values.items():
        if not _all(domains[name].contains(value)):
            domains[name].check(name, value)
    for name, value in values.items():
        if (cap := domains[name].at_most) in values and not _all(value <= values[cap]):
            pair = {name: value, cap: values[cap]}
            require(value <= values[cap], f"{name} must not exceed {cap}", **pair)


def _round(value: Any, dtype: np.dtype, direction: int) -> Any:
    """Convert to `dtype`, going in `direction` from a value that it cannot hold."""
    if type(value) is dtype.type:
        return value
    if value.dtype == dtype or dtype == np.float64:
        return value.astype(dtype)
    if isinstance(value, np.floating) and abs(value) < _NO_OVERFLOW:
        near = dtype.type(value)
        is_safe = near >= value if direction > 0 else near <= value
        return near if is_safe else np.nextafter(near, dtype.type(direction * np.inf))
    if on_host(value):
        with np.errstate(over="ignore"):
            near = value.astype(dtype)
        moved = np.nextafter(near, dtype.type(direction * np.inf))
        return np.where(near < value if direction > 0 else near > value, moved, near)
    if value.dtype.itemsize < 4:
        return value.astype(dtype)
    # The barrier stops the compiler from cancelling the conversion against its inverse.
    near = lax.optimization_barrier(lax.stop_gradient(value).astype(dtype))
    back = near.astype(value.dtype)
    step = jnp.nextafter(near, dtype.type(direction * np.inf)) - near
    return value.astype(dtype) + jnp.where(back < value if direction > 0 else back > value, step, 0)


def round_safely(domains: Mapping[str, Domain], values: Mapping[str, Any], dtype: np.dtype) -> dict:
    """Round each value its safe way. Two that were equal, such as errors and n, stay so."""
    rounded = {k: _round(value, dtype, domains[k].rounding) for k, value in values.items()}
    for name, value in rounded.items():
        if (cap := domains[name].at_most) in rounded and dtype != np.float64:
            if not on_host(value):
                rounded[name] = jnp.where(value > rounded[cap], rounded[cap], value)
            elif not _all(value <= rounded[cap]):
                rounded[name] = np.where(value > rounded[cap], rounded[cap], value)
    return rounded
