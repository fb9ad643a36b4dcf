"""Run a costly function only where it is wanted, however unevenly that falls among regions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def listed(mask: Array) -> tuple[Array, Array]:
    """The flat indices at which a mask is True, padded with its size, and how many they are."""
    mask = mask.ravel()
    places = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, mask.size)
    indices = jnp.arange(mask.size, dtype=jnp.int32)
    return jnp.full_like(indices, mask.size).at[places].set(indices, mode="drop"), mask.sum()


def where_wanted(
    function: Callable[[Array], Array], wanted: Array, *, group: int, most_groups: int
) -> Array:
    """function(i) for each index i that is wanted, and -inf for the others. It has no derivative.

    `function` takes `group` indices at a time, and stacks its results. Under one `vmap`, the groups
    of the whole batch are packed together, `most_groups` to a pass, so that an element that wants
    many does not make the others wait.
    """
    size, slots = len(wanted), -(-len(wanted) // group)
    # What the function closes over is what `vmap` batches, so it has to become an argument.
    traced, like = jax.make_jaxpr(function, return_shape=True)(jnp.zeros(group, jnp.int32))

    def packed(wanted: Array, captured: Sequence[Any], batched: Sequence[bool]) -> Array:
        count = len(wanted)
        order, _ = jax.vmap(listed)(jnp.pad(wanted, ((0, 0), (0, slots * group - size))))
        groups = order.reshape(count * slots, group)
        width = min(most_groups, len(groups))
        queue, length = listed(jnp.pad(groups[:, 0] < size, (0, -len(groups) % width)))

        def one_group(job: Array) -> Array:
            job = job.clip(max=len(groups) - 1)
            own = [x[job // slots] if has else x for x, has in zip(captured, batched, strict=True)]
            return jax.core.eval_jaxpr(traced.jaxpr, own, groups[job].clip(max=size - 1))[0]

        def one_pass(i: Array, found: Array) -> Array:
            jobs = lax.dynamic_slice_in_dim(queue, i * width, width)
            results = one_group(jobs[0])[None] if width == 1 else jax.vmap(one_group)(jobs)
            return found.at[jobs].set(results, mode="drop")

        unknown = jnp.full((len(groups), *like.shape), -jnp.inf, like.dtype)
        found = lax.fori_loop(0, -(-length // width), one_pass, unknown)
        found = found.reshape(count, slots * group, *like.shape[1:])
        places = jnp.cumsum(wanted, axis=1, dtype=jnp.int32) - 1
        keep = wanted.reshape(*wanted.shape, *[1] * (like.ndim - 1))
        return jnp.where(keep, jax.vmap(lambda own, i: own[i])(found, places), -jnp.inf)

    @jax.custom_batching.custom_vmap
    def alone(wanted: Array, captured: Sequence[Any]) -> Array:
        return packed(wanted[None], captured, [False] * len(captured))[0]

    @alone.def_vmap
    def together(length: int, batched: list[Any], wanted: Array, captured: Sequence[Any]) -> Any:
        return packed(jnp.broadcast_to(wanted, (length, size)), captured, batched[1]), True

    return alone(wanted, list(traced.consts))
