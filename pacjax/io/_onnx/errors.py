"""How a file is refused."""

import math
from collections.abc import Sequence

EXPORT_AGAIN = "export the model again"
USE_PREDICTIONS = "save its predictions and give them to pacjax certify --predictions"
TRAINING = "is in training mode; export the model in evaluation mode"
MAX_ELEMENTS = 2**28


class OnnxError(ValueError):
    """An ONNX file is damaged, or uses something that pacjax does not implement."""


def require(condition: object, problem: str) -> None:
    """Refuse a node that breaks its operator's rules. `problem` continues "the Conv node ..."."""
    if not condition:
        raise OnnxError(f"{problem}; {EXPORT_AGAIN}")


def require_choice(name: str, value: object, *choices: object) -> None:
    """Refuse a node whose setting has a value that is not implemented."""
    if value not in choices:
        raise OnnxError(
            f"has {name}={value!r}, which is not supported; "
            f"export the model with {' or '.join(map(repr, choices))}"
        )


def check_size(shape: Sequence[int]) -> None:
    """Refuse a tensor before a damaged shape can exhaust the memory."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise OnnxError(
            f"has a tensor of shape {list(shape)}, over the limit of {MAX_ELEMENTS:,} elements; "
            "use a smaller model"
        )
