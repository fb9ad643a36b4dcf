"""From a graph to a `Program`.

The graph is walked once, with abstract values. Shapes and indices are worked out in NumPy and
become settings of the steps. Arithmetic on floats stays in the program even if it involves only
weights, so that it happens in the caller's precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax._extras import optional
from pacjax.io._onnx import arithmetic, operators, shapes
from pacjax.io._onnx.attention import with_finite_masks
from pacjax.io._onnx.errors import EXPORT_AGAIN, OnnxError, check_size, require
from pacjax.io._onnx.files import ModelFiles, element_type
from pacjax.io._onnx.model import Program, Step, as_list

# The places at which an operator takes booleans, besides those that only rearrange them.
_TAKES_BOOLEANS = {"Where": (0, 1, 2), "Attention": (3,), "Cast": (0,), "CastLike": (0,)}
_TAKES_BOOLEANS |= dict.fromkeys(("And", "Equal", "Not", "Or", "Xor"), (0, 1))


@dataclass(eq=False)
class _Value:
    """A tensor of the graph. With neither `known` nor `step` it is the input.

    Attributes:
        traced: An abstract array, for what the program computes.
        known: The NumPy value, where that is known while loading.
        step: What computes it, if the program does.
    """

    traced: jax.Array | None = None
    known: np.ndarray | None = None
    step: "_Pending | None" = None

    @property
    def like(self) -> Any:
        """Something with the value's shape and kind of number."""
        return self.traced if self.known is None else self.known


@dataclass(eq=False)
class _Pending:
    """A step whose values are not numbered yet."""

    function: Callable[..., object]
    operands: list[_Value | None]
    settings: dict[str, object]
    results: list[_Value]


def compile_model(
    files: ModelFiles, *, classes: int | None
) -> tuple[Program, tuple[np.ndarray, ...]]:
    """The program and its weights. With `classes`, a row of its output has a score for each."""
    graph = files.model.graph
    versions = operators.opsets(files.model)
    if graph.sparse_initializer:
        raise OnnxError("sparse weights are not supported; export the model with dense ones")
    if not graph.output:
        raise OnnxError(f"the graph has no output; {EXPORT_AGAIN}")
    source = only_input(graph)
    order = operators.needed_nodes(files.model, [source.name, *(t.name for t in graph.initializer)])
    shape = _input_shape(source)
    x = _Value()
    walk = _Walk(files, versions, source, x)

    def trace(example: jax.Array) -> None:
        x.traced = example
        for node in order:
            walk.visit(node)

    jax.eval_shape(trace, jax.ShapeDtypeStruct(shape, jnp.float32))
    outputs = [walk.value(output.name) for output in graph.output]
    for output, value in zip(graph.output, outputs, strict=True):
        if value.like.dtype.kind != "f" or value.like.size == 0:
            raise OnnxError(
                f"output {output.name!r} holds no floats; export only the scores, or choose them "
                "with load_onnx(path, output=...) or --output"
            )
    if classes and outputs[0].like.ndim == 2 and outputs[0].like.shape[1] != classes:
        raise OnnxError(
            f"the file has {outputs[0].like.shape[1]} scores for {classes} classes, as skl2onnx "
            "can write a one-vs-rest model with raw_scores; export it without that option"
        )
    return _number_values(x, walk.steps, outputs, walk.is_double, walk.has_singles)


def only_input(graph: Any) -> Any:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if not inputs:
        raise OnnxError(f"the graph has no input; {EXPORT_AGAIN}")
    if len(inputs) > 1:
        names = ", ".join(repr(value.name) for value in inputs[:8]) + ", ..." * (len(inputs) > 8)
        raise OnnxError(
            f"the model has {len(inputs)} inputs ({names}), but only one is supported; "
            "export it with its inputs joined into a single tensor (give skl2onnx an array, not a "
            "data frame)"
        )
    return inputs[0]


def _input_shape(source: Any) -> tuple[int, ...]:
    owner, tensor = f"input {source.name!r}", source.type.tensor_type
    if not tensor.HasField("shape"):
        raise OnnxError(f"{owner} is not a tensor of known shape; export it with a fixed shape")
    dtype = element_type(tensor.elem_type, owner)
    if dtype.kind != "f":
        raise OnnxError(f"{owner} has type {dtype}; export the model with a float32 input")
    sizes = [dim.dim_value for dim in tensor.shape.dim]  # 0 where symbolic
    for axis, size in enumerate(sizes):
        if axis > 0 and size < 1:
            raise OnnxError(
                f"axis {axis} of {owner} has no fixed size; export with only the batch axis dynamic"
            )
    shape = tuple(max(size, 1) for size in sizes)
    try:
        check_size(shape)
    except OnnxError as error:
        raise OnnxError(f"{owner} {error}") from None
    return shape


class _Walk:
    """The values found so far, the steps that compute them, and whether any is in float64."""

    def __init__(self, files: ModelFiles, versions: dict[str, int], source: Any, x: _Value) -> None:
        self.files, self.versions, self.x, self.values = files, versions, x, {source.name: x}
        self.is_double = _is_double(source.type.tensor_type.elem_type)
        self.has_singles = not self.is_double
        self.initializers = {tensor.name: tensor for tensor in files.model.graph.initializer}
        self.steps: list[_Pending] = []

    def value(self, name: str) -> _Value:
        if name not in self.values:
            if name not in self.initializers:
                raise OnnxError(
                    f"{name!r} is a node's secondary output, such as a mask or indices, which is "
                    "not supported; export the model without it"
                )
            self.values[name] = _Value(known=self.files.tensor(self.initializers[name]))
        return self.values[name]

    def visit(self, node: Any) -> None:
        inputs = {name: self.value(name) for name in node.input if name}
        label = f"the {node.op_type} node {node.name or next(filter(None, node.output))!r}"
        try:
            results = self._apply(node, inputs)
        except OnnxError as error:
            raise OnnxError(f"{label} {error}") from error.__cause__
        except Exception as error:  # NumPy and JAX reject bad shapes with many types of error
            sizes = ", ".join(str(list(value.like.shape)) for value in inputs.values())
            reason = str(error).partition("\n")[0].rstrip(".")
            raise OnnxError(
                f"{label} is invalid for inputs of shape {sizes} ({reason:.200}); {EXPORT_AGAIN}"
            ) from error
        self.values.update(zip(node.output, results, strict=False))

    def _apply(self, node: Any, inputs: dict[str, _Value]) -> list[_Value]:
        call = operators.bind(node, self.versions)
        marker = call.settings.get("replaced_value_float")
        if marker != marker:
            call.settings["replaced_value_float"] = None  # settings are compared, and NaN != NaN
        settings = {name: self._attribute(value) for name, value in call.settings.items()}
        for keyword, (name, types) in call.constant_inputs.items():
            settings[keyword] = _setting(keyword, inputs[name], types)
        operands = [inputs[name] if name else None for name in call.operands]
        present = [value for value in operands if value is not None]

        if node.op_type in ("Shape", "Size"):
            return [_Value(known=np.asarray(call.function(present[0].like, **settings)))]
        if node.op_type == "CastLike":
            settings["to"] = _type_like(*present, may_be_double=self.is_double)
            operands, present = operands[:1], present[:1]
        floats = [value.like.dtype.kind == "f" for value in present]

        known = None
        if node.op_type in operators.FOLDABLE and all(value.known is not None for value in present):
            with np.errstate(all="raise", under="ignore"):
                results = call.function(*(v and v.known for v in operands), **settings)
            known = [np.asarray(result) for result in as_list(results)]
            check_size(known[0].shape)
            # A constant that the file itself rounds to float32 is that rounded number.
            rounds = (
                call.function is arithmetic.cast and known[0].itemsize < present[0].like.itemsize
            )
            if rounds or not (floats and all(floats) and known[0].dtype.kind == "f"):
                return [_Value(known=result) for result in known]

        moves = call.function in shapes.REARRANGING
        for place, value in enumerate(operands):
            takes_booleans = moves or place in _TAKES_BOOLEANS.get(node.op_type, ())
            allowed = value is None or value.like.dtype.kind in ("fb" if takes_booleans else "f")
            require(allowed, "applies to integers or booleans, where only floats are supported")
        if node.op_type in ("Cast", "CastLike") and known is None:
            self.is_double |= _is_double(settings["to"])
            self.has_singles |= (
                node.op_type == "Cast" and floats[0] and not _is_double(settings["to"])
            )
        casts_condition = call.function is arithmetic.cast and not floats[0]
        if casts_condition and element_type(settings["to"], "gives a result that").kind == "f":
            return self._step(arithmetic.indicator, [present[0], self.x], {})
        return self._step(call.function, [*map(self._operand, operands)], settings, known)

    def _operand(self, value: _Value | None) -> _Value | None:
        """A constant condition is made by a step of its own, so that it is not a weight."""
        if value is None or value.known is None or value.known.dtype != bool:
            return value
        settings = {"content": value.known.tobytes(), "shape": value.known.shape}
        return self._step(arithmetic.truths, [], settings)[0]

    def _step(
        self,
        function: Callable[..., Any],
        operands: list[_Value | None],
        settings: dict[str, Any],
        known: list[np.ndarray] | None = None,
    ) -> list[_Value]:
        arrays = [value and _abstract_array(value) for value in operands]
        step = _Pending(function, operands, settings, [])
        for index, result in enumerate(as_list(function(*arrays, **settings))):
            check_size(result.shape)
            step.results.append(_Value(result, known[index] if known else None, step))
        self.steps.append(step)
        return step.results

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, optional("onnx").TensorProto):
            try:
                return self.files.tensor(value)
            except OnnxError as error:
                raise OnnxError(f"cannot be read, as {error}") from error.__cause__
        return value.decode(errors="replace") if isinstance(value, bytes) else _freeze(value)


def _abstract_array(value: _Value) -> jax.Array:
    if value.traced is None:
        # Broadcasting an abstract scalar keeps the weight's data out of the trace.
        value.traced = jax.lax.broadcast(jnp.float32(0), value.like.shape)
    return value.traced


def _is_double(code: int) -> bool:
    return bool(code == optional("onnx").TensorProto.DOUBLE)


def _type_like(value: _Value, target: _Value, *, may_be_double: bool) -> int:
    """The type code for a CastLike. If a computed target may be a double, it rounds nothing."""
    dtype = target.like.dtype
    if may_be_double and target.known is None and value.known is not None and dtype.kind == "f":
        with np.errstate(over="ignore"):
            dtype = dtype if (value.known.astype(dtype) == value.known).all() else np.dtype(float)
    return optional("onnx").helper.np_dtype_to_tensor_dtype(dtype)


def _setting(keyword: str, value: _Value, types: set[str]) -> Any:
    if value.known is None:
        raise OnnxError(
            f"computes its {keyword!r} at run time; export the model with that as a constant"
        )
    dtype = value.known.dtype.name
    spelled = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    require(f"tensor({spelled})" in types, f"has {keyword!r} of the wrong type, {dtype}")
    return _freeze(value.known.tolist())


def _freeze(value: Any) -> Any:
    """Nested lists as tuples, which can be hashed."""
    require(value == value, "has a setting that is NaN")
    return tuple(map(_freeze, value)) if isinstance(value, list) else value


def _number_values(
    x: _Value, steps: list[_Pending], outputs: list[_Value], is_double: bool, has_singles: bool
) -> tuple[Program, tuple[np.ndarray, ...]]:
    """Drop the steps that served only to find a shape, and number the values of the rest."""
    live = {value.step for value in outputs}
    for step in reversed(steps):
        if step in live:
            live.update(value.step for value in step.operands if value)
    steps = [step for step in steps if step in live]
    used = [*(value for step in steps for value in step.operands if value), *outputs]
    if x not in used:
        raise OnnxError(f"no output depends on the input; {EXPORT_AGAIN}")
    weights = list(dict.fromkeys(value for value in used if value.step is None and value is not x))
    values = [x, *weights, *(value for step in steps for value in step.results)]
    number = {value: index for index, value in enumerate(values)}
    numbered = tuple(
        Step(
            step.function,
            tuple(number[value] if value else None for value in step.operands),
            tuple(sorted(step.settings.items())),
        )
        for step in steps
    )
    ends = tuple(value.like.shape for value in outputs)
    places = tuple(number[value] for value in outputs)
    doubles = tuple(i for i, value in enumerate(weights) if value.like.dtype == np.float64)
    program = Program(x.like.shape, ends, numbered, places, is_double, doubles, has_singles)
    sizes = [value.like.shape for value in values]
    return program, with_finite_masks(program, [value.like for value in weights], sizes)
