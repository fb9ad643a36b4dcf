"""From a JAX function to a `Graph`.

The jaxpr is read once, into `values` that are either constant or vary with the input. Calls are
looked through, loops are unrolled, and `rewrites` gives each operation its plain form on the way.
`idioms` then puts whole functions in place of their parts.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Primitive, primitives
from jax.typing import ArrayLike

from pacjax._arguments import float_type, is_traced
from pacjax._jaxprs import CALLS, float_types, has_side_effect, jaxpr_of
from pacjax._precision import as_deployed
from pacjax.verify._graph import Arithmetic, Graph, Node, Operand, Precision
from pacjax.verify._ops import RULES
from pacjax.verify._ops.rule import Affine, Format
from pacjax.verify._trace import elementwise, idioms, rewrites
from pacjax.verify._trace.constants import doubt
from pacjax.verify._trace.values import Aval, Constant, Value, Varying, as_constant

Model = Callable[[Array], Array]


class UnsupportedPrimitiveError(NotImplementedError, ValueError):
    """The model applies to its input an operation that the verifier has no rule for."""


def _as_float_weights(operand: Value, aval: Aval) -> Value:
    """Integer weights as floats. A product takes them raw, and abs(-128) is -128 in int8."""
    if isinstance(operand, Constant) and not jnp.issubdtype(operand.value.dtype, jnp.inexact):
        return Constant(operand.value.astype(aval.dtype))
    return operand


def _apply(
    primitive: Primitive, operands: Sequence[Value], params: dict[str, Any], avals: Sequence[Aval]
) -> list[Value]:
    """Record an operation on the input, or carry out one on constants, whatever its primitive."""
    several = primitive.multiple_results
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) < len(operands):
        if primitive is lax.dot_general_p:
            operands = [_as_float_weights(operand, avals[0]) for operand in operands]
        if not several and (plain := rewrites.plain_form(primitive, operands, avals[0])):
            return _apply(*plain, {}, avals)
        if simpler := rewrites.decomposition(primitive, len(operands) - len(constants), params):
            likes = [v.aval if isinstance(v, Varying) else v.value for v in operands]
            (result,) = _interpret(jax.make_jaxpr(simpler)(*likes), operands)
            if isinstance(result, Varying) and result not in operands:
                result.whole = primitive, operands, params
            return [result]
        return [
            Varying(aval, primitive, operands, params, i if several else None)
            for i, aval in enumerate(avals)
        ]
    if primitive in (lax.dot_general_p, lax.conv_general_dilated_p):
        # Derived weights must not depend on the device, even if the model asks for fewer bits.
        params = params | {"precision": (lax.Precision.HIGHEST,) * 2}
    # Idioms read single numbers and conditions, which must be known under an outer `jit` too.
    is_read = primitive in RULES or primitive in elementwise.COMPARISONS
    is_read = is_read and all(aval.size == 1 or aval.dtype == np.bool_ for aval in avals)
    is_read |= primitive is lax.broadcast_in_dim_p and avals[0].dtype in (np.int32, np.int64)
    known = is_read and not is_traced([constant.value for constant in constants])
    with jax.ensure_compile_time_eval() if known else contextlib.nullcontext():
        results = primitive.bind(*(constant.value for constant in constants), **params)
    fill = None
    keeps_fill = primitive in (lax.broadcast_in_dim_p, lax.convert_element_type_p, lax.stage_p)
    if (
        keeps_fill
        and constants[0].fill is not None
        and jnp.issubdtype(avals[0].dtype, jnp.floating)
    ):
        fill = np.asarray(constants[0].fill).astype(avals[0].dtype).item()
    numbered = enumerate(results) if several else [(None, results)]
    return [Constant(result, fill, (primitive, constants, params, i)) for i, result in numbered]


def _unroll_scan(eqn: Any, operands: Sequence[Value]) -> list[Value]:
    """A `scan`, step by step. What it stacks or unstacks has one more axis outside than inside."""
    body = eqn.params["jaxpr"]
    body = getattr(body, "jaxpr", body)
    sliced = [a.aval.ndim > b.aval.ndim for a, b in zip(eqn.invars, body.invars, strict=True)]
    outputs = zip(eqn.outvars, body.outvars, strict=True)
    carried = sum(a.aval.ndim == b.aval.ndim for a, b in outputs)
    whole = len(sliced) - sum(sliced)
    fixed, carry = operands[: whole - carried], operands[whole - carried : whole]
    length, order = eqn.params["length"], -1 if eqn.params["reverse"] else 1
    columns = [
        _apply(lax.unstack_p, [stack], {"axis": 0}, [var.aval] * length)[::order]
        for stack, var in zip(operands[whole:], body.invars[whole:], strict=True)
    ]
    rows = []
    for step in range(length):
        results = _interpret(eqn.params["jaxpr"], [*fixed, *carry, *(c[step] for c in columns)])
        carry = results[:carried]
        rows.append(results[carried:])
    stacks = zip(zip(*rows[::order], strict=True), eqn.outvars[carried:], strict=True)
    return [*carry, *(_apply(lax.stack_p, parts, {"axis": 0}, [v.aval])[0] for parts, v in stacks)]


def _interpret(closed: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        values[var] = as_constant(value, var.aval)

    def read(atom: Any) -> Value:
        return as_constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        operands = [read(atom) for atom in eqn.invars]
        if eqn.primitive in CALLS:
            results = _interpret(eqn.params[CALLS[eqn.primitive]], operands)
        elif eqn.primitive is primitives.scan_p and eqn.params["length"] > 0:
            results = _unroll_scan(eqn, operands)
        elif has_side_effect(eqn) and any(isinstance(v, Varying) for v in operands):
            # The input could reach the output by a way that the graph does not show.
            raise UnsupportedPrimitiveError(
                f"cannot verify the primitive '{eqn.primitive}' (it has a side effect); make the "
                "model a pure function"
            )
        else:
            results = _apply(eqn.primitive, operands, eqn.params, [v.aval for v in eqn.outvars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _ancestry(output: Varying) -> list[Varying]:
    """The output and every varying value that it needs, each after its operands."""
    ordered: dict[Varying, None] = {}
    stack = [output]
    while stack:
        operands = stack[-1].operands
        waiting = [v for v in operands if isinstance(v, Varying) and v not in ordered]
        if waiting:
            stack.extend(waiting)
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def _objection(value: Varying) -> str | None:
    if value.primitive not in RULES:
        return "it has no rule"
    if value.aval.dtype not in (np.float32, np.float64):
        return f"it rounds to {value.aval.dtype}"
    if any(isinstance(v, Constant) and jnp.iscomplexobj(v.value) for v in value.operands):
        return "it has complex weights"
    objection = RULES[value.primitive].objection
    return objection([isinstance(v, Varying) for v in value.operands]) if objection else None


def _infinite(value: Varying) -> str | None:
    """No bound could be finite, so such a model is better run than verified."""
    assert value.primitive is not None
    weights = [v.value for v in value.operands if isinstance(v, Constant)]
    found = any(np.isinf(np.asarray(w)).any() for w in weights if not is_traced(w))
    return (
        "it has an infinite weight"
        if found and isinstance(RULES[value.primitive], Affine)
        else None
    )


def _with_rules(output: Varying) -> Value:
    """The same output, from operations that all have rules."""
    found = idioms.with_idioms(_ancestry(output), _interpret)
    steps = _ancestry(found)[1:] if isinstance(found, Varying) else []
    reasons = {v: _objection(v) or _infinite(v) for v in steps}
    if objections := {f"'{v.primitive}' ({why})": None for v, why in reasons.items() if why}:
        raise UnsupportedPrimitiveError(
            f"cannot verify the primitive {', '.join(objections)}; docs/verifier.md lists what "
            "a model may do to its input"
        )
    return found


def _own_arithmetic(model: Model, closed: Any) -> Precision:
    """The narrowest floats that the model holds or computes with."""
    kinds = float_types(closed, model)
    if narrow := [kind for kind in sorted(kinds) if re.match("float[468]_|b?float16", kind)]:
        raise UnsupportedPrimitiveError(
            f"cannot verify a model that uses {narrow[0]} as it runs; convert it to float32 "
            'and run it so, or verify it with arithmetic="real"'
        )
    return "float32" if "float32" in kinds else "float64"


def _assemble(output: Varying, arithmetic: Precision) -> Graph:
    start, *steps = _ancestry(output)
    positions = {value: i for i, value in enumerate([start, *steps])}
    constants: dict[Constant, int] = {}
    errors: dict[Constant, Any] = {}

    def operand(value: Value) -> Operand:
        if isinstance(value, Varying):
            return Operand(True, positions[value])
        return Operand(False, constants.setdefault(value, len(constants)))

    def node(v: Varying) -> Node:
        assert v.primitive is not None
        operands = tuple(map(operand, v.operands))
        is_weight, doubts = getattr(RULES[v.primitive], "scales", False), []
        for one in (one for one in v.operands if isinstance(one, Constant)):
            if (
                found := doubt(one, Format.of(arithmetic), errors, is_weight=is_weight)
            ) is not None:
                doubts.append((constants[one], operand(Constant(found)).position))
        params = tuple(v.params.items())
        return Node(v.primitive, params, operands, v.aval.shape, v.result, tuple(doubts))

    nodes = tuple(map(node, steps))
    return Graph(tuple(c.value for c in constants), nodes, start.aval.shape, arithmetic)


def trace(model: Model, example: ArrayLike, *, arithmetic: Arithmetic = "own") -> Graph:
    """Record a model as a `Graph`, for inputs of the shape and precision of `example`.

    The other functions here do this on every call, so that they see the model's current weights.
    Pass them the graph to save that time. It is a pytree whose leaves are the weights, so new
    weights need no new compilation. Whatever the model computes without its input is evaluated
    here, in the model's own precision, and may use any primitive.

    Args:
        model: A JAX function from one example to an array.
        example: One input.
        arithmetic: What bounds on the graph hold for. "own" is the model as it runs: in float32 if
            it has any such number, and otherwise in float64. Either can be named. "real" is
            the network with no rounding, for which the others' bounds hold too.

    Raises:
        UnsupportedPrimitiveError: It names each primitive that cannot be verified.

    Examples:
        >>> graph = trace(lambda x: jax.nn.relu(x @ jnp.eye(2) - 1), jnp.zeros(2))
        >>> [node.primitive for node in graph.nodes]
        [dot_general, sub, max]
    """
    if arithmetic not in get_args(Arithmetic):
        raise ValueError(f"arithmetic must be one of {get_args(Arithmetic)}, but is {arithmetic!r}")
    shape = np.shape(example)
    if isinstance(model, Graph):
        if model.input_shape != shape:
            raise ValueError(f"the model takes inputs of shape {model.input_shape}, not {shape}")
        if arithmetic not in ("own", "real", model.arithmetic):
            raise ValueError(f"the graph is for {model.arithmetic} arithmetic; trace it again")
        return model.covering("real") if arithmetic == "real" else model
    like = jax.ShapeDtypeStruct(shape, float_type(example))
    with as_deployed(arithmetic != "real"):
        closed = jaxpr_of(model, like)
    (output,) = _interpret(closed, [Varying(like)])
    if isinstance(output, Varying):
        output = _with_rules(rewrites.with_head(output))
    if isinstance(output, Constant):
        graph = trace(lambda x: output.value + 0 * x.sum(), example, arithmetic=arithmetic)
    else:
        covered = _own_arithmetic(model, closed) if arithmetic == "own" else arithmetic
        graph = _assemble(output, covered)
    object.__setattr__(graph, "origin", closed)
    return graph
