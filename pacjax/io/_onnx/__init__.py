"""ONNX as JAX functions: `files` reads, `operators` checks, `compiler` plans, `model` runs."""

import hashlib
import os
from pathlib import Path
from typing import Any

from pacjax.io._onnx.classifiers import keep_only_scores
from pacjax.io._onnx.compiler import compile_model, only_input
from pacjax.io._onnx.errors import OnnxError
from pacjax.io._onnx.files import ModelFiles
from pacjax.io._onnx.model import OnnxModel

__all__ = ["OnnxError", "OnnxModel", "load_onnx"]


def _keep_only(output: str, graph: Any) -> None:
    names = [value.name for value in graph.output]
    if output not in names:
        raise OnnxError(
            f"no output is named {output!r}; choose among {', '.join(map(repr, names))}"
        )
    place = names.index(output)
    del graph.output[place + 1 :], graph.output[:place]


def load_onnx(path: str | os.PathLike[str], *, output: str | None = None) -> OnnxModel:
    """Read an ONNX network as a JAX function from one example to a flat output.

    Needs the `onnx` extra. Weights in external data files are read from the model's own folder,
    and from nowhere else. Of a scikit-learn classifier's outputs, only the scores are kept.
    `docs/onnx.md` lists the operators and the limits.

    Args:
        path: A file with one float32 or float64 input, of fixed shape but for its batch axis.
            It may be gzipped.
        output: The name of the one output to keep. By default they are all joined, which suits
            a property, but not a classifier.

    Returns:
        A callable pytree whose leaves are the weights.

    Raises:
        OnnxError: The file is missing or damaged, or uses something that pacjax does not
            implement. It is a `ValueError`, and names the file and the cause.
    """
    try:
        files = ModelFiles(Path(path))
        graph = files.model.graph
        names = tuple(value.name for value in graph.output)
        if output is not None:
            _keep_only(output, graph)
        program, weights = compile_model(files, classes=keep_only_scores(files.model))
    except OnnxError as error:
        raise OnnxError(f"{os.fspath(path)}: {error}") from error.__cause__
    sha256 = files.sha256()
    if output is not None and len(names) > 1:
        sha256 = hashlib.sha256(f"{sha256} {output}".encode()).hexdigest()
    # A label that was dropped came before the scores.
    kept = names[-len(program.outputs) :] if output is None else (output,)
    model = OnnxModel(program, weights)
    model.__setstate__(
        {
            "sha256": sha256,
            "output": output,
            "_names": (only_input(graph).name, kept, tuple(n for n in names if n not in kept)),
            "_files": (Path(path).absolute(), files.hashes()),
        }
    )
    return model
