"""Alpha-CROWN's search for the planes that give one row its highest lower bound."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from pacjax.verify._backward import Alphas

_STEPS = 20
# The bound is piecewise linear, and most alphas end at 0 or 1: stride at first, then settle.
_ADAM = optax.adam(optax.linear_schedule(0.5, 0.05, _STEPS), b1=0.5, b2=0.9, eps=1e-12)


def best_alphas(bound: Callable[[Alphas], Array], start: Alphas) -> Alphas:
    """The best of the alphas that projected Adam visits. They have no gradient.

    Any alphas in [0, 1] give a valid bound, so nothing here bears on soundness but that range.
    """

    def step(_: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        alphas, state, best, highest = carry
        value, slopes = lax.stop_gradient(jax.value_and_grad(bound)(alphas))
        better = value > highest
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), alphas, best)
        updates, state = _ADAM.update(jax.tree.map(jnp.negative, slopes), state)
        alphas = jax.tree.map(lambda a: a.clip(0, 1), optax.apply_updates(alphas, updates))
        return alphas, state, best, jnp.where(better, value, highest)

    start = lax.stop_gradient(start)
    lowest = jnp.array(-jnp.inf, jax.tree.leaves(start)[0].dtype)
    return lax.fori_loop(0, _STEPS + 1, step, (start, _ADAM.init(start), start, lowest))[2]
