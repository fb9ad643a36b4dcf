"""A digest of what a function computes: its program, and every number that the program holds."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal


def _constants(closed: Any) -> Iterator[Any]:
    """The text of a program leaves large ones out, so they are gathered from every level."""
    jaxpr = getattr(closed, "jaxpr", closed)
    yield from getattr(closed, "consts", ())
    for eqn in jaxpr.eqns:
        yield from (atom.val for atom in eqn.invars if isinstance(atom, Literal))
        for param in eqn.params.values():
            for inner in param if isinstance(param, tuple) else (param,):
                if hasattr(inner, "eqns"):
                    yield from _constants(inner)


def fingerprint(function: Callable[..., Any], arguments: tuple, labels: object) -> str:
    """The digest of `function` at these concrete arguments, and of the labels' text."""
    program = jax.jit(function).lower(*arguments).as_text()
    digest = hashlib.sha256(repr((program, labels)).encode())
    for array in (*jax.tree.leaves(arguments), *_constants(jax.make_jaxpr(function)(*arguments))):
        is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.hexdigest()
