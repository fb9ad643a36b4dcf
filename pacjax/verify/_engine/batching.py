"""What `vmap` does to the verifier: any number of regions are worked through in bounded memory.

`chunked` splits the regions. Within a chunk, `where_wanted` shares out the unstable neurons.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from pacjax._precision import platform
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._graph import Graph

# A function of the settings, a network and one region's arrays.
Kernel = Callable[[Settings, Network, Any], Any]


def _in_chunks(one: Callable[[Any], Any], regions: Any, most: int) -> Any:
    total = len(jax.tree.leaves(regions)[0])
    if total == 1:
        return jax.tree.map(lambda y: y[None], one(jax.tree.map(lambda x: x[0], regions)))
    if most == 1:
        return lax.map(one, regions)
    if total <= most:
        return jax.vmap(one)(regions)
    # Filling the last chunk with repeats keeps to one compiled kernel.
    order = jnp.arange(total + -total % most).clip(max=total - 1).reshape(-1, most)
    results = lax.map(lambda i: jax.vmap(one)(jax.tree.map(lambda x: x[i], regions)), order)
    return jax.tree.map(lambda y: y.reshape(order.size, *y.shape[2:])[:total], results)


def chunked(kernel: Kernel, settings: Settings, graph: Graph, region: Any) -> Any:
    """The kernel's result, which has no derivative. Axes added by `vmap` are split into chunks."""

    @jax.custom_batching.custom_vmap
    def stacked(graph: Graph, regions: Any) -> Any:
        network = Network.of(graph)
        alone = platform() == "cpu" and settings.method != "ibp" and network.is_wide
        most = 1 if alone else network.rows_per_pass(settings.method) // max(network.sizes[-1], 16)
        planned = settings._replace(packed=True, alone=alone)
        one = functools.partial(_traced(kernel), planned, network)
        return _in_chunks(one, regions, 1 << max(most.bit_length() - 1, 0))

    @stacked.def_vmap
    def one_more_axis(length: int, batched: list[Any], graph: Graph, regions: Any) -> Any:
        def with_axis(x: Array, has: bool) -> Array:
            return x if has else jnp.broadcast_to(x, (length, *x.shape))

        regions = jax.tree.map(with_axis, regions, batched[1])
        if any(jax.tree.leaves(batched[0])):

            def one_model(i: Array) -> Any:
                own = jax.tree.map(lambda w, has: w[i] if has else w, graph, batched[0])
                return stacked(own, jax.tree.map(lambda x: x[i], regions))

            results = lax.map(one_model, jnp.arange(length))
        else:
            inner = jax.tree.leaves(regions)[0].shape[1]
            merged = jax.tree.map(lambda x: x.reshape(length * inner, *x.shape[2:]), regions)
            results = stacked(graph, merged)
            results = jax.tree.map(lambda y: y.reshape(length, inner, *y.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    graph, region = lax.stop_gradient((graph, region))
    return jax.tree.map(lambda y: y[0], stacked(graph, jax.tree.map(lambda x: x[None], region)))


@functools.cache
def _traced(kernel: Kernel) -> Kernel:
    """Each level of `vmap` calls the kernel again; it need be traced only once."""
    return jax.jit(kernel, static_argnums=0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(kernel: Kernel, settings: Settings, graph: Graph, region: Any) -> Any:
    """`chunked`, with the derivatives of the kernel run on every neuron and all regions at once."""
    return chunked(kernel, settings, graph, region)


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _(kernel: Kernel, settings: Settings, primals: Any, tangents: Any) -> Any:
    leaves, tree = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def of_the_moving(moved: dict[int, Any]) -> Any:
        graph, region = jax.tree.unflatten(tree, [moved.get(*item) for item in enumerate(leaves)])
        return _traced(kernel)(settings, Network.of(graph), region)

    return jax.jvp(of_the_moving, ({i: leaves[i] for i in moving},), (moving,))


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


def where_wanted_smoothly(
    function: Callable[[Array], Array], wanted: Array, *, group: int
) -> Array:
    """`where_wanted` with derivatives, for one region. Under `vmap` it would skip nothing.

    Reverse mode needs a loop of fixed length, so every group has a turn, and an empty one branches
    past the work. The backward pass computes each group again, in place of storing it.
    """
    size = len(wanted)
    groups = listed(jnp.pad(wanted, (0, -size % group)))[0].reshape(-1, group)
    function = jax.jit(function)  # traced once, for both its result's shape and the branch
    like = function.eval_shape(groups[0])

    def turn(indices: Array) -> Array:
        def nothing(_: Array) -> Array:
            return jnp.zeros(like.shape, like.dtype)

        return lax.cond(indices[0] < size, function, nothing, indices.clip(max=size - 1))

    found = lax.map(jax.checkpoint(turn), groups).reshape(groups.size, *like.shape[1:])
    keep = wanted.reshape(size, *[1] * (like.ndim - 1))
    return jnp.where(keep, found[jnp.cumsum(wanted, dtype=jnp.int32) - 1], -jnp.inf)
