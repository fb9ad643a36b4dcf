"""The named tensors behind flat inputs and outputs, as a model has them or a property declares."""

import inspect
import math
from typing import Any, NamedTuple

_CHOOSE = "choose one with load_onnx(path, output=...) or --output"


class Tensor(NamedTuple):
    """An input or an output. `element` is the type that a property declares for it."""

    name: str
    shape: tuple[int, ...]
    element: str = "real"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[int]:
        """The lengths over 1. With fewer than two of them, it is flat."""
        return [length for length in self.shape if length != 1]

    def __str__(self) -> str:
        return f"{self.name!r} {list(self.shape)}" if self.name else str(list(self.shape))


Tensors = tuple[Tensor, ...]


class Interface(NamedTuple):
    """A network's tensors, in the order in which they are joined, and the outputs left out."""

    inputs: Tensors
    outputs: Tensors
    left_out: tuple[str, ...] = ()


def _in_words(tensors: Tensors) -> str:
    return ", ".join(map(str, tensors))


def interface_of(model: Any, n_outputs: int) -> Interface | None:
    """That of a model from a file, also behind a wrapper that keeps the number of its outputs."""
    found = getattr(inspect.unwrap(model), "_interface", None)
    is_kept = isinstance(found, Interface) and sum(t.size for t in found.outputs) == n_outputs
    return found if is_kept else None


def check_classifier(model: Any, n_outputs: int) -> None:
    """Refuse a model whose output is a vector only because it was flattened and joined."""
    found = interface_of(model, n_outputs)
    if found and (len(found.outputs) > 1 or len(found.outputs[0].axes) > 1):
        raise ValueError(
            f"the model gives {_in_words(found.outputs)}, but a classifier must give one vector of "
            f"scores; {_CHOOSE}, or export it so, with a batch of 1"
        )


def _same_elements(a: Tensor, b: Tensor) -> bool:
    return a.size == b.size and (a.axes == b.axes or min(len(a.axes), len(b.axes)) < 2)


def _agree(declared: Tensors, actual: Tensors, left_out: tuple[str, ...]) -> bool:
    names = [tensor.name for tensor in actual]
    if names == [""] and len(actual[0].axes) < 2:  # a function's vector may join several
        return sum(tensor.size for tensor in declared) == actual[0].size
    return len(declared) == len(actual) and all(
        _same_elements(a, b) and (a.name == b.name or a.name not in (*names, *left_out))
        for a, b in zip(declared, actual, strict=True)
    )


def check_declared(declared: Interface, actual: Interface, whose: str) -> None:
    """Refuse a declaration in which an index could mean another element than it does in `actual`.

    VNN-LIB 2 matches tensors by their order, so names need not agree. But one that is also a name
    in `actual` must be in the same place.
    """
    for side, ours, theirs, left_out, choice in (
        ("inputs", declared.inputs, actual.inputs, (), ""),
        ("outputs", declared.outputs, actual.outputs, actual.left_out, f", or {_CHOOSE}"),
    ):
        if not _agree(ours, theirs, left_out):
            raise ValueError(
                f"the property declares the {side} {_in_words(ours)}, but {whose} has "
                f"{_in_words(theirs)}; declare and index them in that order and those shapes"
                + choice
                * (len(theirs) + len(left_out) > 1)
            )
