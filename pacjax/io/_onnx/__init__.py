"""ONNX files as JAX functions: `files` reads, `nodes` checks, `compiler` plans, `model` runs."""

import os
from pathlib import Path

from pacjax.io._onnx.classifiers import keep_only_scores
from pacjax.io._onnx.compiler import compile_model
from pacjax.io._onnx.errors import OnnxError
from pacjax.io._onnx.files import ModelFiles
from pacjax.io._onnx.model import OnnxModel

__all__ = ["OnnxError", "OnnxModel", "load_onnx"]


def load_onnx(path: str | os.PathLike[str]) -> OnnxModel:
    """Read an ONNX network as a JAX function from one example to a flat output.

    Needs the `onnx` extra. Weights in external data files are read from the model's own folder,
    and from nowhere else. Of a scikit-learn classifier's outputs, only the scores are kept.
    `docs/onnx.md` lists the operators and the limits.

    Args:
        path: A file with one float32 or float64 input, of fixed shape but for its batch axis.
            It may be gzipped.

    Returns:
        A callable pytree whose leaves are the weights.

    Raises:
        OnnxError: The file is missing or damaged, or uses something that pacjax does not
            implement. It is a `ValueError`, and names the file and the cause.
    """
    try:
        files = ModelFiles(Path(path))
        program, weights = compile_model(files, classes=keep_only_scores(files.model))
    except OnnxError as error:
        raise OnnxError(f"{os.fspath(path)}: {error}") from error.__cause__
    model = OnnxModel(program, weights)
    model.__setstate__(
        {"sha256": files.sha256(), "_files": (Path(path).absolute(), files.hashes())}
    )
    return model
