"""What arguments may be, and what happens when they are not: an error, or NaN if traced."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LARGEST_SAMPLE = 1e12


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def float_type(*values: Any) -> np.dtype:
    """The caller's precision: that of its arrays, else JAX's default, and at least float32."""
    typed = [value for value in values if jnp.issubdtype(getattr(value, "dtype", int), np.floating)]
    return jnp.promote_types(jnp.result_type(*typed, float), jnp.float32)


def as_numbers(name: str, value: Any) -> Any:
    """A JAX array as it is; anything else as NumPy float64, where large integers survive."""
    if np.ma.is_masked(value):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; drop those entries")
    if is_traced(value) or isinstance(value, Array):
        value = jnp.asarray(value)
        if not jnp.iscomplexobj(value):
            return value
    elif np.asarray(value).dtype.kind in "biuf" or type(value) is int:
        return np.asarray(value, np.float64)
    raise TypeError(f"{name} must be real numbers, but is {value!r:.60}")


def as_float(value: Any, dtype: np.dtype) -> Array:
    return jnp.asarray(as_numbers("an argument", value), dtype)


def require(holds: Any, message: str, **shown: Any) -> None:
    """Raise a ValueError that quotes the first element for which `holds` is False."""
    holds = np.asarray(holds)
    if holds.all():
        return
    index = np.unravel_index(holds.argmin(), holds.shape)
    found = " and ".join(
        f"{name} is {float(np.broadcast_to(value, holds.shape)[index]):.15g}"
        for name, value in shown.items()
    )
    place = f" at index {', '.join(map(str, index))}" if index else ""
    raise ValueError(f"{message}, but {found}{place}")


def check_finite(**arrays: Any) -> None:
    """Refuse NaN and infinity in those arrays that are concrete."""
    for name, array in arrays.items():
        if not is_traced(array):
            array = np.asarray(as_numbers(name, array))
            require(np.isfinite(array), f"{name} must be finite", **{"it": array})


def check_box(lower: Any, upper: Any) -> None:
    check_finite(lower=lower, upper=upper)
    if not is_traced(lower, upper):
        holds = np.asarray(lower) <= np.asarray(upper)
        require(holds, "lower must not exceed upper", lower=lower, upper=upper)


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


def _check(domains: Mapping[str, Domain], values: Mapping[str, Any]) -> None:
    """Raise for the first of the concrete `values` that is outside its domain."""
    values = {name: np.asarray(value) for name, value in values.items()}
    for name, value in values.items():
        domains[name].check(name, value)
    for name, value in values.items():
        if (cap := domains[name].at_most) in values:
            pair = {name: value, cap: values[cap]}
            require(value <= values[cap], f"{name} must not exceed {cap}", **pair)


def _round(value: Any, dtype: np.dtype, direction: int) -> Any:
    """Convert to `dtype`, going in `direction` from a value that it cannot hold."""
    if value.dtype == dtype or dtype == np.float64:
        return value.astype(dtype)
    if isinstance(value, np.ndarray):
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


def _convert(domains: Mapping[str, Domain], values: Mapping[str, Any], dtype: np.dtype) -> dict:
    """Round each value its safe way. Two that were equal, such as errors and n, stay so."""
    rounded = {k: _round(value, dtype, domains[k].rounding) for k, value in values.items()}
    for name, value in rounded.items():
        if (cap := domains[name].at_most) in rounded and dtype != np.float64:
            where = np.where if isinstance(value, np.ndarray) else jnp.where
            rounded[name] = where(value > rounded[cap], rounded[cap], value)
    return rounded


def bound(**domains: Domain) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Compile an elementwise formula, and give it the manners that all bounds share.

    The formula receives valid arrays of one shape and one precision. Every parameter needs a
    domain. Callers may pass anything array-like, whatever the formula's annotations say.
    """

    def decorate(formula: Callable[..., Array]) -> Callable[..., Array]:
        signature = inspect.signature(formula)

        def compute(given: dict[str, Array], dtype: np.dtype) -> tuple[Array, Array]:
            given = dict(zip(given, jnp.broadcast_arrays(*given.values()), strict=True))
            values = _convert(domains, given, dtype)
            valid = jnp.asarray(True)
            for name, domain in domains.items():
                valid &= domain.contains(values[name])
                if domain.at_most:
                    valid &= given[name] <= given[domain.at_most]
            # Mask first, so that a bad element cannot poison a gradient shared with the others.
            masked = {k: jnp.where(valid, v, domains[k].stand_in) for k, v in values.items()}
            return jnp.where(valid, formula(**masked), jnp.nan), valid.all()

        compute.__name__ = formula.__name__
        compiled = jax.jit(compute, static_argnums=1)

        @functools.wraps(formula)
        def checked(*args: Any, **kwargs: Any) -> Array:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            dtype = float_type(*call.arguments.values())
            given = {name: as_numbers(name, value) for name, value in call.arguments.items()}
            host = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
            _check(domains, host)
            values = given | _convert(domains, host, dtype)
            result, all_valid = compiled(values, dtype)
            # Arrays on a device are fetched only to explain a failure, or once while tracing.
            if is_traced(all_valid) or not all_valid:
                _check(domains, {k: v for k, v in values.items() if not is_traced(v)})
            return result

        return checked

    return decorate
