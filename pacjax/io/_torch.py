"""A PyTorch module as a JAX function, by way of PyTorch's own exporter."""

import contextlib
import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pacjax._extras import optional
from pacjax._precision import precision
from pacjax.io._onnx import OnnxError, OnnxModel, load_onnx

# So many rows of the example are compared, and as many near them, to this share of their outputs.
_COMPARED, _TOLERANCE = 8, 1e-3


def _as_batch(module: Any, example: Any) -> Any:
    """The example if the module takes it as a batch, and otherwise a batch of it alone."""
    faults = []
    for batch in [example[:_COMPARED]] * (example.ndim > 1) + [example[None]]:
        try:
            outputs = jax.tree.leaves([module(batch.clone())])
            if all(y.ndim and len(y) == len(batch) for y in outputs):
                return batch
            faults.append(f"it gives the shape {list(outputs[0].shape)} for {list(batch.shape)}")
        except Exception as error:  # the user's code may raise anything
            faults.append(f"{type(error).__name__}: {error}")
    raise ValueError(
        f"the module takes the example neither as a batch nor as one row of one ({faults[0]})"
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of PyTorch's own internals, which the user can do nothing about."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _export(module: Any, batch: Any) -> OnnxModel:
    optional("onnxscript")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.onnx")
        try:
            with _quietly():
                optional("torch").onnx.export(module, (batch,), path, dynamo=True, verbose=False)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            said = str(cause).strip().partition("\n")[0]
            raise OnnxError(f"PyTorch cannot export the module: {said:.300}") from error
        try:
            loaded = load_onnx(path)
        except OnnxError as error:
            said = str(error).removeprefix(f"{path}: ")
            raise OnnxError(f"the module's export cannot be read: {said}") from None
    # The file holds this machine's paths. Without it, the model is known by what it computes.
    return jax.tree.map(np.array, loaded)


def from_torch(module: Any, example: Any) -> OnnxModel:
    """Convert a PyTorch module to a JAX function from one example to a flat output.

    Needs the `torch` extra. A copy of the module is exported in evaluation mode, so the module
    stays as it was. The result is compared with PyTorch's own outputs, at and near the example.

    Args:
        module: A `torch.nn.Module` that takes one tensor with a batch axis, on any device.
        example: A batch of its inputs, or one input without that axis; a tensor or an array.

    Raises:
        OnnxError: The module uses an operation that cannot be exported or read, which it names;
            or the result does not compute what the module does.
    """
    torch = optional("torch")
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"give a torch.nn.Module, not a {type(module).__name__}")
    module, example = copy.deepcopy(module).cpu().eval(), torch.as_tensor(example).detach().cpu()
    if not (example.is_floating_point() and example.numel() and example.isfinite().all()):
        raise ValueError("the example must be finite floats, scaled as the module takes them")
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), example.dtype)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        batch = _as_batch(module, example.to(dtype))
        model = _export(module, batch[:1].clone())
        steps = np.random.default_rng(0).normal(size=batch.shape) / 10
        batch = torch.cat([batch, batch + batch.abs().max() * torch.as_tensor(steps, dtype=dtype)])
        parts = [y.reshape(len(batch), -1) for y in jax.tree.leaves([module(batch.clone())])]
    expected = torch.cat(parts, dim=1).numpy()
    with precision(x64=dtype == torch.float64), jax.default_matmul_precision("highest"):
        found = np.asarray(jax.vmap(model)(batch.numpy()[:, None]))
    size = abs(expected).max(where=np.isfinite(expected), initial=0)
    if found.shape != expected.shape or not np.allclose(
        found, expected, rtol=0, atol=_TOLERANCE * size, equal_nan=True
    ):
        raise OnnxError(
            "the export does not give the module's outputs; in evaluation mode, a row's must not "
            "be random, nor depend on earlier calls or on the other rows of its batch"
        )
    return model
