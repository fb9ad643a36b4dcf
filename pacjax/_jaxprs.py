"""A user's function as a jaxpr: tracing it, and telling one traced program from another."""

import enum
import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, primitives

T = TypeVar("T")

# Each of these computes what the jaxpr in the named parameter does.
CALLS = {
    primitives.closed_call_p: "call_jaxpr",
    primitives.custom_jvp_call_p: "call_jaxpr",
    primitives.custom_vjp_call_p: "call_jaxpr",
    primitives.jit_p: "jaxpr",
    primitives.remat_p: "jaxpr",
}

# The `jax.named_scope` of a model that is deployed in float32, whatever it is traced in.
DEPLOYED_IN_FLOAT32 = "deployed_in_float32"
# That of a formula which exists only for whole n.
IN_WHOLE_NUMBERS = "in_whole_numbers"

_UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class UntraceableError(TypeError):
    """A user's function does not work on JAX's tracers."""


def is_a_torch_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


@contextmanager
def explaining_tracers(what: str, remedy: str) -> Iterator[None]:
    """Turn JAX's errors about tracers, which mean little to whoever wrote NumPy, into the cause."""
    try:
        yield
    except Exception as error:
        frames = (frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__))
        in_torch = any(str(names.get("__name__")).startswith("torch.") for names in frames)
        if in_torch or re.search(r"(?s)Tensor.*Tracer|Tracer.*Tensor", str(error)):
            raise UntraceableError(
                f"JAX cannot trace the {what}, which calls PyTorch; convert the module with "
                "pacjax.from_torch(module, example)"
            ) from error
        # NumPy raises an error of its own when a tracer is stored in one of its arrays.
        if not any(isinstance(one, _UNTRACEABLE) for one in (error, error.__cause__)):
            raise
        raise UntraceableError(
            f"JAX cannot trace the {what}, which needs its input as plain numbers, as NumPy, "
            f"scikit-learn and Python's `if` do; {remedy}"
        ) from error


def jaxpr_of(model: Callable[..., Any], like: Any) -> Any:
    """The closed jaxpr of a model at one example. Its products are all in full precision."""
    remedy = "write it with jax.numpy, or export it to ONNX and open that with pacjax.load_onnx"
    if not callable(model):
        kind = "an estimator" if hasattr(model, "predict") else "a file"
        raise TypeError(
            f"the model must be a JAX function, not {model!r:.60}; see load_onnx for {kind} in ONNX"
        )
    # An accelerator would otherwise multiply float32 in TF32 or bfloat16.
    with jax.default_matmul_precision("highest"), explaining_tracers("model", remedy):
        # A new function each time: JAX would reuse the trace of one it knows, with its old weights.
        closed, returned = jax.make_jaxpr(lambda x: model(x), return_shape=True)(like)
    if not isinstance(returned, jax.ShapeDtypeStruct):
        raise TypeError(f"the model must return one array, not a {type(returned).__name__}")
    if any(isinstance(constant, jax.Ref) for constant in closed.consts):
        raise TypeError(
            "the model holds a mutable jax.Ref; give it the array, as ref[...] reads it"
        )
    return closed


def has_side_effect(eqn: JaxprEqn) -> bool:
    return bool(eqn.effects) and eqn.primitive.name not in ("debug_callback", "debug_print")


def _inner_jaxprs(eqn: JaxprEqn) -> Iterator[Any]:
    for param in eqn.params.values():
        yield from (
            x for x in (param if isinstance(param, tuple) else (param,)) if hasattr(x, "eqns")
        )


def constants(closed: Any) -> Iterator[Any]:
    """Every array and literal in a program, at every level of nesting."""
    jaxpr = getattr(closed, "jaxpr", closed)
    yield from getattr(closed, "consts", ())
    for eqn in jaxpr.eqns:
        yield from (atom.val for atom in eqn.invars if isinstance(atom, Literal))
        for inner in _inner_jaxprs(eqn):
            yield from constants(inner)


def float_types(closed: Any, model: Any = None) -> set[str]:
    """The names of the types of a program's numbers, at any depth, and of a pytree's leaves."""
    jaxpr = getattr(closed, "jaxpr", closed)
    held = *(var.aval for var in jaxpr.invars), *jax.tree.leaves(model)
    found = {str(getattr(one, "dtype", "")) for one in held}
    for eqn in jaxpr.eqns:
        found |= {str(getattr(atom.aval, "dtype", "")) for atom in (*eqn.invars, *eqn.outvars)}
        found |= {"float32"} if DEPLOYED_IN_FLOAT32 in str(eqn.source_info.name_stack) else set()
        if "Algorithm" in type(algorithm := eqn.params.get("precision")).__name__:
            operands = getattr(algorithm, "name", "other").partition("_")[0]
            found.add({"F64": "float64", "F32": "float32", "DEFAULT": ""}.get(operands, "float16"))
        found.update(*map(float_types, _inner_jaxprs(eqn)))
    return found


def sizes_made_in(scope: str, closed: Any) -> Iterator[int]:
    """Those of the arrays that a program computes in a `jax.named_scope`, at any depth."""
    for eqn in getattr(closed, "jaxpr", closed).eqns:
        if scope in str(eqn.source_info.name_stack):
            yield from (var.aval.size for var in eqn.outvars)
        for inner in _inner_jaxprs(eqn):
            yield from sizes_made_in(scope, inner)


def interpret(
    closed: Any,
    arguments: Iterable[T],
    constant: Callable[[Any, Any], T],
    equation: Callable[[JaxprEqn, list[T]], list[T]],
) -> list[T]:
    """Run a program, through its calls, on whatever `constant(value, type)` and `equation` give."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        values[var] = constant(value, var.aval)

    def read(atom: Any) -> T:
        return constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        operands = [*map(read, eqn.invars)]
        if eqn.primitive in CALLS:
            results = interpret(eqn.params[CALLS[eqn.primitive]], operands, constant, equation)
        else:
            results = equation(eqn, operands)
        values.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def is_sharded(closed: Any) -> bool:
    """Whether a program says itself where its work is done, or holds arrays on several devices."""
    jaxpr = getattr(closed, "jaxpr", closed)
    held = [x for x in getattr(closed, "consts", ()) if isinstance(x, jax.Array)]
    return (
        any(len(x.devices()) > 1 for x in held)
        or any(eqn.primitive.name in _PLACING for eqn in jaxpr.eqns)
        or any(is_sharded(inner) for eqn in jaxpr.eqns for inner in _inner_jaxprs(eqn))
    )


def as_array(constant: Any) -> np.ndarray:
    """A constant's numbers, or the bits of a random key."""
    is_key = isinstance(constant, jax.Array) and jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant)


class Digest(NamedTuple):
    """A program's SHA-256, and the primitives in it whose workings that does not cover."""

    sha256: str
    opaque: tuple[str, ...]


def digest(closed: Any) -> Digest:
    """A hash of what a program computes. Saved certificates hold it, so it must never change.

    It is a Merkle tree over the program's values. A constant's hash covers its type, shape and
    bytes. A result's covers its primitive, the parameters that bear on it, and its operands'
    hashes. So the order of the equations, dead code and names have no effect; nor do calls such
    as `jit`, which are read through. That is also most of what differs between versions of JAX.
    """
    hasher = _Hasher()
    return Digest(hasher.program(closed).hex(), tuple(sorted(hasher.opaque)))


_PLACING = {"sharding_constraint", "shard_map", "reshard"}
# These return their operand.
IDENTITIES = {"copy", "device_put", "name", "sharding_constraint", "stage", "stop_gradient"}
# Parameters that only choose a device or a schedule, or that repeat what the types or a nested
# jaxpr say.
_IDLE = {
    None: {"sharding", "out_sharding", "weak_type"},
    "scan": {"unroll", "linear", "num_carry", "num_consts", "ft_in", "ft_out"},
    "reduce": {"computation"},
    "custom_vmap_call": {"rule", "in_tree", "out_tree"},
    "random_seed": {"impl"},
    "random_wrap": {"impl"},
}
# The text of a parameter of one of these types says all that there is to it.
_PRINTABLE = (int, float, complex, str, bytes, np.dtype, jax.tree_util.PyTreeDef)


def telling_parameters(eqn: JaxprEqn) -> dict[str, Any]:
    """Those that bear on what an equation computes."""
    idle = _IDLE[None] | _IDLE.get(eqn.primitive.name, set())
    return {k: v for k, v in eqn.params.items() if v is not None and k not in idle}


def _hash_parts(*parts: bytes | str) -> bytes:
    """Each part is hashed first, so that no two lists of parts can run together alike."""
    encoded = (part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in encoded)).digest()


def _type_text(aval: Any) -> str:
    return f"{getattr(aval, 'dtype', None)} {[*getattr(aval, 'shape', ())]}"


def _of_constant(value: Any, aval: Any) -> bytes:
    # The program computes with a NumPy or Python number rounded to its traced type.
    array = as_array(value) if isinstance(value, jax.Array) else np.asarray(value, aval.dtype)
    return _hash_parts("constant", _type_text(aval), array.tobytes())


class _Hasher:
    def __init__(self) -> None:
        self.opaque: set[str] = set()
        # The hash of every side effect so far. A write to a mutable array reaches later reads of
        # it through no operand.
        self._effects = b""

    def program(self, closed: Any) -> bytes:
        variables = getattr(closed, "jaxpr", closed).invars
        inputs = [
            _hash_parts("input", str(i), _type_text(var.aval)) for i, var in enumerate(variables)
        ]
        return _hash_parts(*interpret(closed, inputs, _of_constant, self._equation), self._effects)

    def _equation(self, eqn: JaxprEqn, operands: list[bytes]) -> list[bytes]:
        name, types = eqn.primitive.name, [_type_text(var.aval) for var in eqn.outvars]
        is_idle_cast = name == "convert_element_type" and types == [_type_text(eqn.invars[0].aval)]
        if name in IDENTITIES or is_idle_cast:
            return operands
        if name.startswith("debug_") and not types:
            return []
        params = telling_parameters(eqn)
        whole = _hash_parts(name, self._parameter(name, params), _hash_parts(*types), *operands)
        if has_side_effect(eqn):
            whole = self._effects = _hash_parts(whole, self._effects)
        return [_hash_parts(whole, str(i)) for i in range(len(types))]

    def _parameter(self, primitive: str, value: Any) -> bytes:
        if hasattr(value, "eqns"):
            return self.program(value)
        if isinstance(value, dict):
            value = sorted(value.items())
        if isinstance(value, tuple | list):
            return _hash_parts("list", *(self._parameter(primitive, item) for item in value))
        if isinstance(value, enum.Enum):
            return _hash_parts("choice", value.name)
        if isinstance(value, np.generic | np.ndarray):
            return self._parameter(primitive, value.tolist())
        if value is None or isinstance(value, _PRINTABLE):
            return _hash_parts(str(value))
        # Such as the Python function behind `pure_callback`, with whatever weights it holds.
        self.opaque.add(primitive)
        return _hash_parts("opaque")
