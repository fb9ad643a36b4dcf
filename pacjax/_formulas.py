"""Formulas made fit for users: compiled and broadcast, with an error or NaN for a bad value."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pacjax._arguments import as_numbers, float_type, is_traced
from pacjax._compiling import Effort, jit
from pacjax._domains import Domain, check_domains, on_host, round_safely
from pacjax._frames import check_aligned
from pacjax._precision import has_x64

Result = TypeVar("Result")
Axes = Mapping[str, tuple[str, ...]]

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def _effort(given: Mapping[str, Any], _: np.dtype) -> Effort:
    """A few cases run for far less time than XLA would take to optimise it."""
    return "full" if any(value.size > 16 for value in given.values()) else "least"


def _receiver(formula: Callable[..., Any]) -> Callable[[tuple, dict], tuple[dict, dict, np.dtype]]:
    """From a call to its arguments as numbers, those that are on the host, and their precision.

    A small bound takes a few microseconds, and `inspect` and JAX's promotion take longer. So they
    are asked once for each kind of call.
    """
    signature = inspect.signature(formula)

    @functools.cache
    def defaults(count: int, *keywords: str) -> dict[str, Any]:
        signature.bind(*range(count), **dict.fromkeys(keywords))
        return {name: parameter.default for name, parameter in signature.parameters.items()}

    precisions: dict[tuple, np.dtype] = {}

    def receive(args: tuple, kwargs: dict[str, Any]) -> tuple[dict, dict, np.dtype]:
        call = defaults(len(args), *kwargs) | kwargs
        call.update(zip(signature.parameters, args, strict=False))
        given: dict[str, Any] = {}
        host: dict[str, Any] = {}
        kinds: list[Any] = [has_x64()]
        is_plain = True
        for name, value in call.items():
            if type(value) in (float, int):
                given[name] = host[name] = np.float64(value)
            elif isinstance(value, Array) and value.dtype in _FLOATS:
                given[name] = value
                kinds += value.dtype, value.weak_type
            else:
                given[name] = as_numbers(name, value)
                if on_host(given[name]):
                    host[name] = given[name][()]
                    kinds.append(getattr(value, "dtype", None))
                is_plain &= on_host(value)
        if not is_plain:
            check_aligned(**call)
            return given, host, float_type(*call.values())
        if (kind := tuple(kinds)) not in precisions:
            precisions[kind] = float_type(*call.values())
        return given, host, precisions[kind]

    return receive


def bound(**domains: Domain) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Compile an elementwise formula, and give it the manners that all bounds share.

    The formula receives valid arrays of one shape and one precision. Every parameter needs a
    domain. Callers may pass anything array-like, whatever the formula's annotations say.
    """

    def decorate(formula: Callable[..., Array]) -> Callable[..., Array]:
        receive = _receiver(formula)

        def compute(given: dict[str, Array], dtype: np.dtype) -> tuple[Array, Array]:
            given = dict(zip(given, jnp.broadcast_arrays(*given.values()), strict=True))
            values = round_safely(domains, given, dtype)
            valid = jnp.asarray(True)
            for name, domain in domains.items():
                valid &= domain.contains(values[name])
                if domain.at_most:
                    valid &= given[name] <= given[domain.at_most]
            # Mask first, so that a bad element cannot poison a gradient shared with the others.
            masked = {k: jnp.where(valid, v, domains[k].stand_in) for k, v in values.items()}
            return jnp.where(valid, formula(**masked), jnp.nan), valid.all()

        compute.__name__ = formula.__name__
        compiled = jit(compute, _effort, static_argnums=1)

        @functools.wraps(formula)
        def check_and_run(*args: Any, **kwargs: Any) -> Array:
            given, host, dtype = receive(args, kwargs)
            check_domains(domains, host)
            rounded = round_safely(domains, host, dtype)
            result, all_valid = compiled(values := given | rounded, dtype)
            if len(host) == len(given):
                # The host can check all of these, so nothing waits for the device.
                if dtype != np.float64:
                    check_domains(domains, rounded)
            elif isinstance(all_valid, jax.core.Tracer) or not np.asarray(all_valid):
                # Arrays on a device are fetched only to explain a failure, or once while tracing.
                # NumPy reads the flag in a tenth of the time that JAX's own `bool` takes.
                check_domains(domains, {k: v for k, v in values.items() if not is_traced(v)})
            return result

        return check_and_run

    return decorate


def _broadcast(values: Mapping[str, Any], axes: Axes) -> tuple[dict[str, Array], int]:
    """Give all arguments the same leading axes, and count those."""
    sizes: dict[str, int] = {}
    batches = []
    for name, value in values.items():
        own = axes.get(name, ())
        if value.ndim == 0 and sizes.keys() >= {*own}:
            continue
        split = value.ndim - len(own)
        found = zip(own, value.shape[split:], strict=False)
        if split < 0 or any(sizes.setdefault(axis, size) != size for axis, size in found):
            wanted = ", ".join(f"{a}={sizes[a]}" if a in sizes else a for a in own)
            raise ValueError(f"{name} must have shape (..., {wanted}), but has {value.shape}")
        batches.append(value.shape[:split])
    batch = np.broadcast_shapes(*batches)
    shapes = {name: (*batch, *(sizes[axis] for axis in axes.get(name, ()))) for name in values}
    return {name: jnp.broadcast_to(values[name], shapes[name]) for name in values}, len(batch)


def reduction(
    axes: Axes,
    conditions: Mapping[str, Callable[[dict[str, Array]], Array]] | None = None,
    /,
    **domains: Domain,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Compile a formula for one case, and map it over the leading axes of its arguments.

    Args:
        axes: The names of the last axes of each argument that has some. Those of one name must
            have one size. A single number may stand for an axis that an earlier argument has.
        conditions: Tests of one whole case, each under the error message for its failure.
        **domains: What each element of each argument may be.
    """
    tests = dict(conditions or {})

    def decorate(formula: Callable[..., Result]) -> Callable[..., Result]:
        signature, receive = inspect.signature(formula), _receiver(formula)

        def one_case(given: dict[str, Array], dtype: np.dtype) -> tuple[Result, Array]:
            values = round_safely(domains, given, dtype)
            inside = [domain.contains(values[name]).all() for name, domain in domains.items()]
            inside += [
                (given[k] <= given[d.at_most]).all() for k, d in domains.items() if d.at_most
            ]
            passed = jnp.array([jnp.array(inside).all(), *(f(values) for f in tests.values())])
            # Mask first, so that a bad case cannot poison a gradient shared with the others.
            valid = passed.all()
            masked = {k: jnp.where(valid, v, domains[k].stand_in) for k, v in values.items()}
            return jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan), formula(**masked)), passed

        def compute(given: dict[str, Array], dtype: np.dtype) -> tuple[Result, Array]:
            given, rank = _broadcast({name: given[name] for name in signature.parameters}, axes)
            mapped = functools.partial(one_case, dtype=dtype)
            result, passed = functools.reduce(lambda f, _: jax.vmap(f), range(rank), mapped)(given)
            return result, passed.all(range(rank))

        compute.__name__ = formula.__name__
        compiled = jit(compute, _effort, static_argnums=1)

        def check(values: Mapping[str, Any]) -> None:
            # A cap has no axes of its own, so it must be lined up with the leading ones.
            values = {name: np.asarray(value) for name, value in values.items()}
            check_domains({name: domains[name].capped_by("") for name in values}, values)
            for name, value in values.items():
                if (cap := domains[name].at_most) in values:
                    own = tuple(range(-min(len(axes.get(name, ())), value.ndim), 0))
                    check_domains(domains, {name: value, cap: np.expand_dims(values[cap], own)})

        @functools.wraps(formula)
        def check_and_run(*args: Any, **kwargs: Any) -> Result:
            given, host, dtype = receive(args, kwargs)
            check(host)
            for name, value in host.items():
                given |= round_safely(domains, {name: value}, dtype)
            result, passed = compiled(given, dtype)
            if is_traced(passed) or not np.asarray(passed).all():
                check({name: value for name, value in given.items() if not is_traced(value)})
            if not is_traced(passed):
                for message, holds in zip(tests, np.asarray(passed)[1:], strict=True):
                    if not holds:
                        raise ValueError(message)
            return result

        return check_and_run

    return decorate
