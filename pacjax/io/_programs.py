"""A JAX function as data: a list of operations and their constants, with no pickle and no code.

The list is the function's jaxpr, with calls such as `jit` read through and dead code left out.
That is what `_jaxprs.digest` hashes, so the function that is rebuilt has the original's hash. It is
rebuilt through the public functions of `jax.lax`, whose arguments outlast JAX's versions, and only
through those in `_OPERATIONS`. `docs/saved.md` has the format.
"""

import enum
import functools
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from pacjax import _jaxprs
from pacjax._precision import NarrowingError, has_x64

Step = dict[str, Any]

# The function of each one's name takes its operands, and then its parameters by name.
_AS_THEY_ARE = """
    abs acos acosh add asin asinh atan atan2 atanh broadcast_in_dim cbrt ceil clamp
    conv_general_dilated cos cosh cumlogsumexp cummax cummin cumprod cumsum div
    dot_general eq erf erf_inv erfc exp exp2 expm1 floor gather ge gt integer_pow is_finite le
    lgamma log log1p logistic lt max min mul ne neg pad pow reduce_and reduce_max reduce_min
    reduce_or reduce_precision reduce_prod reduce_sum rem reshape rev round rsqrt scatter select_n
    sign sin sinh slice split sqrt square squeeze sub tan tanh tile top_k transpose unstack
"""
_ENUMS = {
    kind.__name__: kind for kind in (lax.Precision, lax.GatherScatterMode, lax.RoundingMethod)
}
_TUPLES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (lax.ConvDimensionNumbers, lax.GatherDimensionNumbers, lax.ScatterDimensionNumbers)
}


def _pooling(reduce: Callable, start: float) -> Callable:
    return lambda x, **window: lax.reduce_window(x, np.array(start, x.dtype), reduce, **window)


def _scan(*operands: Any, body: Callable, fixed: int, carried: int, **order: Any) -> list:
    def step(carry: Sequence, row: Sequence) -> tuple[list, list]:
        results = body(*operands[:fixed], *carry, *row)
        return results[:carried], results[carried:]

    start, stacks = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, rows = lax.scan(step, [*start], stacks, **order)
    return [*carry, *rows]


_OPERATIONS: dict[str, Callable] = {
    **{name: getattr(lax, name) for name in _AS_THEY_ARE.split()},
    **{name: getattr(lax, f"bitwise_{name}") for name in ("and", "not", "or", "xor")},
    "argmax": lambda x, axes, index_dtype: lax.argmax(x, axes[0], index_dtype),
    "argmin": lambda x, axes, index_dtype: lax.argmin(x, axes[0], index_dtype),
    "concatenate": lambda *parts, dimension: lax.concatenate(parts, dimension),
    # Outside a call, JAX would fold the cast of a constant into it, which gives another hash.
    "convert_element_type": jax.jit(lax.convert_element_type, static_argnames="new_dtype"),
    "dynamic_slice": lambda x, *start, slice_sizes: lax.dynamic_slice(
        x, start, slice_sizes, allow_negative_indices=False
    ),
    "dynamic_update_slice": lambda x, update, *start: lax.dynamic_update_slice(
        x, update, start, allow_negative_indices=False
    ),
    "iota": lax.broadcasted_iota,
    "reduce_window_max": _pooling(lax.max, -np.inf),
    "reduce_window_min": _pooling(lax.min, np.inf),
    "reduce_window_sum": _pooling(lax.add, 0),
    "scan": _scan,
    "scatter-add": lax.scatter_add,
    "sort": lambda *keys, **order: lax.sort(keys, **order),
    "stack": lambda *parts, axis: lax.stack(parts, axis),
}


def _write_program(closed: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """A program as plain data. Its constants are added to `arrays`."""
    # Values are numbered: the inputs first, and then each step's results.
    numbers, found = itertools.count(), []

    def add(what: Any, operands: list[int], count: int) -> list[int]:
        found.append((results := [*itertools.islice(numbers, count)], operands, what))
        return results

    def equation(eqn: JaxprEqn, operands: list[int]) -> list[int]:
        if _jaxprs.has_side_effect(eqn):
            raise ValueError(f"its operation '{eqn.primitive}' has a side effect")
        is_identity = eqn.primitive.name in _jaxprs.IDENTITIES
        return operands if is_identity else add(eqn, operands, len(eqn.outvars))

    inputs = [next(numbers) for _ in getattr(closed, "jaxpr", closed).invars]
    outputs = _jaxprs.interpret(closed, inputs, lambda x, t: add((x, t.dtype), [], 1)[0], equation)
    needed, steps = {*outputs}, []
    for results, operands, what in reversed(found):
        if needed.isdisjoint(results):
            continue
        needed.update(operands)
        if isinstance(what, JaxprEqn):
            step = _write_operation(what, arrays) | {"operands": operands}
        elif getattr(what[1], "isbuiltin", 0) == 1:
            step = {"constant": f"constant_{len(arrays)}"}
            arrays[step["constant"]] = np.asarray(*what)
        else:
            raise ValueError(f"it has a constant of the type {what[1]}, which NumPy cannot save")
        steps.append(step | {"results": results})
    return {"steps": steps[::-1], "outputs": outputs}


def _write_operation(eqn: Any, arrays: dict[str, np.ndarray]) -> Step:
    name, params = eqn.primitive.name, _jaxprs.telling_parameters(eqn)
    if name not in _OPERATIONS:
        raise ValueError(f"a bundle cannot hold its operation '{name}'")
    if name == "scan":
        # What a scan stacks or unstacks has one more axis outside than inside.
        params["body"] = closed = params.pop("jaxpr")
        body = getattr(closed, "jaxpr", closed)
        whole, params["carried"] = (
            sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))
            for outer, inner in ((eqn.invars, body.invars), (eqn.outvars, body.outvars))
        )
        params["fixed"] = whole - params["carried"]
    # A scatter's own function makes these again.
    kept = {k: v for k, v in params.items() if k not in ("update_jaxpr", "update_consts")}
    return {"operation": name, "parameters": {k: _as_json(v, arrays) for k, v in kept.items()}}


def _as_json(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A parameter for JSON. What JSON lacks is an object with one key, which names its type."""
    if hasattr(value, "eqns"):
        return {"program": _write_program(value, arrays)}
    if isinstance(value, enum.Enum) and type(value).__name__ in _ENUMS:
        return {type(value).__name__: value.name}
    if isinstance(value, tuple | list):
        items = [_as_json(item, arrays) for item in value]
        return {type(value).__name__: items} if type(value).__name__ in _TUPLES else items
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, np.generic | np.ndarray):
        return _as_json(value.tolist(), arrays)
    if value is None or isinstance(value, int | float | str):
        return value
    raise ValueError(f"a bundle cannot hold the parameter {value!r:.60} of one of its operations")


def as_arrays(closed: Any) -> dict[str, np.ndarray]:
    """A jaxpr's constants, and under "program" the bytes of its steps in JSON.

    Raises:
        ValueError: It says what in the jaxpr cannot be written.
    """
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_write_program(closed, arrays))
    return arrays | {"program": np.frombuffer(text.encode(), np.uint8)}


def _from_json(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind == "program":
        return functools.partial(_run, inner, arrays)
    if kind == "dtype":
        return jnp.dtype(inner)
    return _ENUMS[kind][inner] if kind in _ENUMS else _TUPLES[kind](*_from_json(inner, arrays))


def _run(program: dict[str, Any], arrays: Mapping[str, np.ndarray], *inputs: Any) -> list:
    values = dict(enumerate(inputs))
    for step in program["steps"]:
        if "constant" in step:
            results = arrays[step["constant"]]
        elif step["operation"] in _OPERATIONS:
            params = {k: _from_json(v, arrays) for k, v in step["parameters"].items()}
            results = _OPERATIONS[step["operation"]](
                *map(values.__getitem__, step["operands"]), **params
            )
        else:
            raise ValueError(f"{step['operation']!r:.40} is an unknown operation; upgrade pacjax")
        several = isinstance(results, tuple | list)
        values.update(zip(step["results"], results if several else [results], strict=True))
    return [values[number] for number in program["outputs"]]


def as_function(arrays: Mapping[str, np.ndarray]) -> Callable[[Any], Any]:
    """The model that `as_arrays` wrote. If they are damaged, a call raises a ValueError."""

    def model(x: Any) -> Any:
        if not has_x64() and any(array.dtype == np.float64 for array in arrays.values()):
            raise NarrowingError("the bundle's model is in float64; turn on jax_enable_x64")
        try:
            (output,) = _run(json.loads(arrays["program"].tobytes()), arrays, x)
        except Exception as error:  # JAX has many errors for operands that do not fit
            raise ValueError(f"the bundle's model cannot be rebuilt ({error})") from error
        return output

    return model
