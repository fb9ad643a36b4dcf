"""How a certificate names its model, and whether a given model is that one.

A model from a file is named by the file's hash. A function is named by `_jaxprs.digest`, which
owes nothing to the verifier. Version 1 named it by its graph, or by the text of its jaxpr if it
could not be verified.
"""

import contextlib
import inspect
import re
from importlib.metadata import version
from platform import python_version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pacjax import _jaxprs
from pacjax._precision import double_precision, has_x64, platform, precision
from pacjax._version import __version__
from pacjax.certificates._base.findings import Finding
from pacjax.certificates._base.model import ModelUnderTest, Thresholded, graph_hash
from pacjax.certificates._base.record import SCHEMES, Record, version_of
from pacjax.certificates._base.samples import digest
from pacjax.verify import Graph, Model
from pacjax.verify.internal import Node

_SAME, _OTHER = "Its hash is the one stated", "It is not the one certified"


def _network(model: Model) -> Any:
    return _network(model.network) if isinstance(model, Thresholded) else model


def _of_the_file(model: ModelUnderTest) -> str | None:
    """A wrapper inherits a file's hash from `functools.wraps`, but may compute something else."""
    inner = inspect.unwrap(outer := _network(model.function))
    if not isinstance(getattr(inner, "sha256", None), str) or "sha256" not in vars(type(inner)):
        return None
    with contextlib.suppress(ValueError):  # the file may take another shape than its wrapper
        programs = (_jaxprs.traced(one, model.example) for one in (inner, outer))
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


def _described(node: Node) -> tuple:
    """Without the parameters that only choose a precision or a device."""
    numbers = [jax.tree.leaves(value) for _, value in sorted(node.params, key=lambda p: p[0])]
    whole = [int(n) for n in jax.tree.leaves(numbers) if isinstance(n, int | np.integer)]
    return node.primitive.name, [*map(tuple, node.operands)], node.shape, node.result, whole


def _gathers_out_of_bounds(node: Node, graph: Graph) -> bool:
    """What it then gives is set by parameters that are not integers."""
    if node.primitive is not lax.gather_p:
        return False
    filled = dict(node.params) | {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": 1}
    zeros, indices = np.zeros(graph.shapes[node.sources[0]]), node.operands[1].position
    return bool(lax.gather_p.bind(jnp.asarray(zeros), graph.constants[indices], **filled).any())


def first_version(model: ModelUnderTest) -> tuple[str, bool]:
    """Version 1 of a function's hash, and whether it covers all of that function's constants."""
    if (graph := model.traced) is not None:
        program = str([_described(node) for node in graph.nodes])
        whole = not any(_gathers_out_of_bounds(node, graph) for node in graph.nodes)
        return digest(*graph.constants, list(program.encode())), whole
    # Not `model.program`, whose text also has the precision of each product.
    with precision(x64=model.x64):
        closed = jax.make_jaxpr(lambda x: model.function(x))(model.example)
    weights = [w for w in closed.consts if jnp.issubdtype(w.dtype, np.number)]
    program = re.sub(r"0x[0-9a-f]+", "", str(closed))  # functions print their addresses
    covered = sum(not jnp.iscomplexobj(w) for w in weights)
    # The text shows a literal only if it is a single number.
    covered += sum(np.ndim(v) == 0 for v in _jaxprs.constants(closed, only_literals=True))
    whole = covered == len([*_jaxprs.constants(closed)])
    return digest(*map(np.real, weights), list(program.encode())), whole


def model_finding(certificate: Record, model: ModelUnderTest, *, all_recounted: bool) -> Finding:
    """`all_recounted` says that the check has all the data to count again with this model."""
    stated, of_the_file = certificate.hashes.get("model"), _of_the_file(model)
    if stated is None:
        return Finding("model", "unchecked", "The certificate has no hash of it.")
    if stated == of_the_file:
        return Finding("model", "passed", f"{_SAME}.")

    (found, opaque), whole = _jaxprs.digest(model.program), True
    if version_of("model_hash", certificate) == 1:
        inherited = stated == getattr(_network(model.function), "sha256", None)
        found, whole = (stated, False) if inherited else first_version(model)
    if stated == found and not whole:
        weak = (
            "but version 1 of that hash is too weak for this model: it leaves out weights that "
            "are closed over inside jax.jit or a loop, constants that are not real numbers, what "
            "an index out of bounds gives, and a wrapper around a file's model. Certify the model "
            "again for a hash that covers them"
        )
        return Finding("model", "unchecked", f"{_SAME}, {weak}.")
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
