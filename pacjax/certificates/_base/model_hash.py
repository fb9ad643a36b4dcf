"""How a certificate names its model, and whether a given model is that one.

A model from a file is named by the file's hash. A function is named by `_jaxprs.digest`, which
owes nothing to the verifier.
"""

import contextlib
import inspect
from importlib.metadata import version
from platform import python_version
from typing import Any

import jax

from pacjax import _jaxprs
from pacjax._precision import double_precision, has_x64, platform, precision
from pacjax._version import __version__
from pacjax.certificates._base.findings import Finding
from pacjax.certificates._base.model import ModelUnderTest, Thresholded, graph_hash
from pacjax.certificates._base.record import SCHEMES, Record
from pacjax.verify import Model

_SAME, _OTHER = "Its hash is the one stated", "It is not the one certified"


def _network(model: Model) -> Any:
    return _network(model.network) if isinstance(model, Thresholded) else model


def _of_the_file(model: ModelUnderTest) -> str | None:
    """A wrapper inherits a file's hash from `functools.wraps`, but may compute something else."""
    inner = inspect.unwrap(outer := _network(model.function))
    if not isinstance(getattr(inner, "sha256", None), str) or "sha256" not in vars(type(inner)):
        return None
    with contextlib.suppress(ValueError):  # the file may take another shape than its wrapper
        programs = (_jaxprs.jaxpr_of(one, model.example) for one in (inner, outer))
        with precision(x64=model.x64):
            if inner is outer or len({*map(_jaxprs.digest, programs)}) == 1:
                return str(inner.sha256)
    return None


def provenance(model: ModelUnderTest | None, /, **hashes: str) -> dict[str, Any]:
    """The fields of a `Record` that say what it was made from, and with what."""
    named = {}
    if model is not None:
        named["model"] = (of_the_file := _of_the_file(model)) or _jaxprs.digest(
            model.program
        ).sha256
        if of_the_file is None and model.traced is not None:
            named["graph"] = graph_hash(model.graph)
    versions = {"pacjax": __version__, "python": python_version()}
    versions |= {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy")}
    with double_precision():
        versions["backend"] = platform()
    return {
        "x64": has_x64(),
        "hashes": named | hashes,
        "versions": versions,
        "schemes": {**SCHEMES},
    }


def model_finding(certificate: Record, model: ModelUnderTest, *, all_recounted: bool) -> Finding:
    """`all_recounted` says that the check has all the data to count again with this model."""
    stated, of_the_file = certificate.hashes.get("model"), _of_the_file(model)
    if stated is None:
        return Finding("model", "unchecked", "The certificate has no hash of it.")
    if stated == of_the_file:
        return Finding("model", "passed", f"{_SAME}.")

    found, opaque = _jaxprs.digest(model.program)
    if stated == found and opaque:
        weak = f"but it is too weak to cover what {', '.join(opaque)} runs outside the program"
        return Finding("model", "unchecked", f"{_SAME}, {weak}.")
    if stated == found:
        return Finding("model", "passed", f"{_SAME}.")
    if model.traced is not None and certificate.hashes.get("graph") == graph_hash(model.graph):
        return Finding("model", "passed", "The hash of its graph is the one stated.")

    then = certificate.versions.get("jax", jax.__version__)
    if then == jax.__version__ or of_the_file is not None:
        return Finding("model", "failed", f"{_OTHER}.")
    doubt = f"{_OTHER}, or JAX {jax.__version__} traces it otherwise than JAX {then} did"
    if all_recounted:
        # Whichever it is, the other checks establish the claim for the model that was given.
        return Finding("model", "unchecked", f"{doubt}. The other checks are of this model.")
    return Finding("model", "failed", f"{doubt}. Check it with all its data, or with that JAX.")
