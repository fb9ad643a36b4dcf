"""A loaded network: a fixed list of steps, and the weights that they use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from pacjax._arguments import float_type, is_traced
from pacjax._jaxprs import DEPLOYED_IN_FLOAT32
from pacjax._precision import NarrowingError, certifying, has_x64
from pacjax.io._onnx.layers import imputer
from pacjax.properties.internal import JOINING, Interface, Tensor

_TURN_ON = "call jax.config.update('jax_enable_x64', True) at start-up"


class Step(NamedTuple):
    """One operator. Values are numbered: the input, then the weights, then each step's results."""

    function: Callable[..., Any]
    operands: tuple[int | None, ...]
    settings: tuple[tuple[str, Any], ...]


class Program(NamedTuple):
    """All of a network but its weights. It holds no names, so equal architectures are equal.

    `is_double` says that the file computes in float64, and `doubles` which weights have that type.
    If it `has_singles`, it takes or computes some numbers in float32.
    """

    input_shape: tuple[int, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    is_double: bool
    doubles: tuple[int, ...]
    has_singles: bool


def as_list(results: Any) -> list[Any]:
    """An operator's results: it returns a list only if it can have several."""
    return results if isinstance(results, list) else [results]


def _fits_float32(numbers: Any) -> bool:
    """Whether they are known, and narrowing would change none of them."""
    floats = (
        np.asarray(n) for n in jax.tree.leaves(numbers) if not isinstance(n, int | str | bytes)
    )
    with np.errstate(over="ignore"):
        return not is_traced(numbers) and all((n.astype(np.float32) == n).all() for n in floats)


@partial(jax.jit, static_argnums=0)
def _run(program: Program, weights: Sequence[Array], x: Array) -> Array:
    values = [x.reshape(program.input_shape), *weights]
    for step in program.steps:
        operands = [None if index is None else values[index] for index in step.operands]
        values += as_list(step.function(*operands, **dict(step.settings)))
    outputs = [values[index].reshape(-1) for index in program.outputs]
    with jax.named_scope(JOINING):
        return outputs[0] if len(outputs) == 1 else jnp.concatenate(outputs)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class OnnxModel:
    """A network from `load_onnx`: a callable pytree whose leaves are its weights.

    Attributes:
        weights: The float tensors, in order of first use and in the file's precision.
        sha256: A hex digest of the model file, as it is stored, its external data, and any choice
            among its outputs. It is None in a model that was rebuilt, as by `jax.tree.map`, whose
            weights need not be the file's.
        output: The name of the output that was chosen when it was loaded, or None.
    """

    _program: Program
    weights: tuple[Any, ...]
    sha256: str | None = field(default=None, init=False)
    output: str | None = field(default=None, init=False)
    # The file's names for the input, the outputs that are kept, and those that are not.
    _names: tuple[str, tuple[str, ...], tuple[str, ...]] | None = field(default=None, init=False)
    _files: tuple[Path, dict[str, str]] | None = field(default=None, init=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The file's input shape, with a symbolic batch axis as 1."""
        return self._program.input_shape

    @property
    def input_size(self) -> int:
        """The length of a flat example."""
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        """The length of the output."""
        return sum(map(math.prod, self._program.output_shapes))

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each output that is joined. A rebuilt model's are numbered."""
        return {tensor.name: tensor.shape for tensor in self._interface.outputs}

    @property
    def _interface(self) -> Interface:
        shapes = self._program.output_shapes
        source, kept, left_out = self._names or ("0", map(str, range(len(shapes))), ())
        return Interface(
            (Tensor(source, self.input_shape),), (*map(Tensor, kept, shapes),), left_out
        )

    def __call__(self, x: ArrayLike) -> Array:
        """The file's outputs, flattened and joined: in the precision of `x`, or a float64 model's.

        Args:
            x: One example: flat, or of shape `input_shape` with or without its batch axis.

        Raises:
            ValueError: JAX's float64 is off, and float32 cannot hold the model's numbers.
        """
        x = jnp.asarray(x)
        shapes = {(self.input_size,), self.input_shape}
        if self.input_shape[:1] == (1,):
            shapes.add(self.input_shape[1:])
        if x.shape not in shapes:
            raise ValueError(
                f"the model takes one example of shape {' or '.join(map(str, sorted(shapes)))}, "
                f"but got {x.shape}; use jax.vmap for a batch"
            )
        if jnp.iscomplexobj(x):
            raise TypeError(f"the model takes real numbers, but got {x.dtype}")
        dtype = self._precision(x)
        # Outside the compiled function, NumPy widens subnormal weights that XLA would flush.
        weights = [weight.astype(dtype) for weight in self.weights]
        with jax.named_scope(DEPLOYED_IN_FLOAT32 if self._program.has_singles else "double"):
            return _run(self._program, weights, x.astype(dtype))

    def _precision(self, x: Array) -> np.dtype:
        program, types = self._program, [weight.dtype for weight in self.weights]
        if not (program.is_double or any(dtype == np.float64 for dtype in types)):
            return float_type(x)
        if any(types[place] != np.float64 for place in program.doubles):
            raise NarrowingError(
                "the model's float64 weights have been narrowed, as jax.device_put and jax.jit do "
                f"to their arguments by default; use the model as it was loaded, or {_TURN_ON}"
            )
        numbers = self.weights, [step.settings for step in program.steps]
        if not has_x64() and (certifying.value or not _fits_float32(numbers)):
            raise NarrowingError(
                f"the model is in float64, and JAX would round its weights to float32; {_TURN_ON}"
            )
        return float_type()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The file's hash names the model in a certificate, so the weights must stay the file's."""
        vars(self).update(state)
        for weight in self.weights if self.sha256 else ():
            weight.flags.writeable = False

    def __repr__(self) -> str:
        return f"OnnxModel(input_shape={self.input_shape}, output_size={self.output_size})"

    def tree_flatten(self) -> tuple[tuple[Any, ...], Program]:
        return self.weights, self._program

    @classmethod
    def tree_unflatten(cls, program: Program, weights: Sequence[Any]) -> "OnnxModel":
        return cls(program, tuple(weights))


def files_of(model: OnnxModel) -> tuple[Path, dict[str, str]]:
    """Where `load_onnx` read it, and the hash of each of its files by name, the model's first."""
    assert model._files is not None
    return model._files


def imputed_values(model: OnnxModel) -> tuple[float, ...] | None:
    """What replaces each input where it is NaN, if the model sees only the inputs so filled."""
    program = model._program
    readers = [step for step in program.steps if 0 in step.operands]
    if len(readers) != 1 or readers[0].function is not imputer or 0 in program.outputs:
        return None
    settings = dict(readers[0].settings)
    values = settings["imputed_value_floats"]
    fills_nan = settings["replaced_value_float"] is None
    return values * (model.input_size // len(values)) if fills_nan else None
