"""What `vmap` does to the verifier: any number of regions are worked through in bounded memory.

`run_in_chunks` splits the regions. Within a chunk, `where_wanted` shares out the unstable neurons.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from pacjax._precision import platform
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._graph import Graph

# A function of the settings, a network and one region's arrays.
Kernel = Callable[[Settings, Network, Any], Any]
_SCALARS: set[Kernel] = set()


def scalar(kernel: Kernel) -> Kernel:
    """Mark a kernel whose result is one number."""
    _SCALARS.add(kernel)
    return kernel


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


def _go_alone(settings: Settings, graph: Graph) -> bool:
    """Whether regions take turns, so that each can skip its own stable neurons."""
    return platform() == "cpu" and settings.tightens and graph.is_wide


def run_in_chunks(kernel: Kernel, settings: Settings, graph: Graph, region: Any) -> Any:
    """The kernel's result, which has no derivative. Axes added by `vmap` are split into chunks."""

    # Each level of `vmap` calls `stacked` again, and JAX's own cache would not know the kernel.
    traced: list[Any] = []

    @jax.custom_batching.custom_vmap
    def stacked(graph: Graph, regions: Any) -> Any:
        network = Network.of(graph)
        alone = _go_alone(settings, graph)
        most = 1 if alone else network.rows_per_pass(settings.method) // max(network.sizes[-1], 16)
        planned = settings._replace(packed=True, alone=alone)
        if not traced:
            first = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), regions)
            run = functools.partial(_jit_once(kernel), planned)
            traced.extend(jax.make_jaxpr(run, return_shape=True)(network, first))
        program, like = traced

        def one(region: Any) -> Any:
            leaves = jax.tree.leaves((network, region))
            found = jax.core.eval_jaxpr(program.jaxpr, program.consts, *leaves)
            return jax.tree.unflatten(jax.tree.structure(like), found)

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
def _jit_once(kernel: Kernel) -> Kernel:
    """So that calls from different places share one trace."""
    return jax.jit(kernel, static_argnums=0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiable(kernel: Kernel, settings: Settings, graph: Graph, region: Any) -> Any:
    """`run_in_chunks`, with derivatives.

    They are those of a run on every neuron and all regions at once. But where regions go alone and
    the result is one number, each finds its own gradient in its turn, and skips as much as it did.
    """
    return run_in_chunks(kernel, settings, graph, region)


@functools.cache
def with_gradient(kernel: Kernel, moving: tuple[int, ...]) -> Kernel:
    """A kernel for another's one number, and its slopes in those leaves of the graph and region."""

    def both(settings: Settings, network: Network, region: Any) -> tuple[Array, list[Array]]:
        leaves, tree = jax.tree.flatten((network.graph.constants, region))

        def of_the_moving(moved: dict[int, Array]) -> Array:
            constants, region = jax.tree.unflatten(tree, [moved.get(*x) for x in enumerate(leaves)])
            own = network.with_constants(constants) if moving[0] < len(constants) else network
            return kernel(settings._replace(packed=False), own, region)

        value, slopes = jax.value_and_grad(of_the_moving)({i: leaves[i] for i in moving})
        return value, [slopes[i] for i in moving]

    return both


def moving_leaves(tangents: Any) -> dict[int, Array]:
    return {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}


def along(slopes: Sequence[Array], moving: dict[int, Array]) -> Array:
    """As a product of vectors, a batch's gradients in the weights are summed by a fast routine."""
    product = functools.partial(jnp.vdot, precision=lax.Precision.HIGHEST)
    return functools.reduce(jnp.add, map(product, slopes, moving.values()))


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _(kernel: Kernel, settings: Settings, primals: Any, tangents: Any) -> Any:
    (leaves, tree), moving = jax.tree.flatten(primals), moving_leaves(tangents)
    if moving and kernel in _SCALARS and _go_alone(settings, primals[0]):
        value, slopes = differentiable(with_gradient(kernel, tuple(moving)), settings, *primals)
        return value, along(slopes, moving)

    def of_the_moving(moved: dict[int, Any]) -> Any:
        graph, region = jax.tree.unflatten(tree, [moved.get(*item) for item in enumerate(leaves)])
        return _jit_once(kernel)(settings, Network.of(graph), region)

    return jax.jvp(of_the_moving, ({i: leaves[i] for i in moving},), (moving,))


def _at(array: Array, indices: Array) -> Array:
    """array[indices], without the kernels that would wrap and clip them."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter_indices(wanted: Array, places: Array, length: int, filler: int) -> Array:
    """A list that has the flat index of each wanted element at its place."""
    indices = jnp.arange(wanted.size, dtype=jnp.int32).reshape(wanted.shape)
    slots = jnp.full(length, filler, jnp.int32).at[jnp.where(wanted, places, length)]
    return slots.set(indices, mode="drop", wrap_negative_indices=False)


def true_indices(mask: Array) -> tuple[Array, Array]:
    """The flat indices at which a mask is True, padded with its size, and how many they are."""
    counts = jnp.cumsum(mask.ravel(), dtype=jnp.int32)
    return _scatter_indices(mask.ravel(), counts - 1, mask.size, mask.size), counts[-1]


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
    traced, like = jax.make_jaxpr(jax.jit(function), return_shape=True)(np.zeros(group, np.int32))

    def one_group(own: Sequence[Any], indices: Array) -> Array:
        return jax.core.eval_jaxpr(traced.jaxpr, own, indices)[0]

    def packed(wanted: Array, captured: Sequence[Any], batched: Sequence[bool]) -> Array:
        # `alone` is always traced, and seldom run. One group a pass spares it a `vmap`.
        singly = not any(batched) and (most_groups == 1 or platform() == "cpu")
        width = 1 if singly else min(most_groups, len(wanted) * slots)
        passes = -(-len(wanted) * slots // width)
        # Each element's indices fill whole groups, which follow those of the element before.
        counts = jnp.cumsum(wanted, axis=1, dtype=jnp.int32)
        used = lax.div(counts[:, -1:] + (group - 1), np.int32(group))
        ends = jnp.cumsum(used, axis=0)
        places = (ends - used) * group + counts - 1
        queue = _scatter_indices(wanted, places, passes * width * group, 0)
        queue = queue.reshape(passes, width, group)

        def one_pass(i: Array, found: Array) -> Array:
            jobs = _at(queue, i)
            owners, indices = lax.div(jobs[:, 0], np.int32(size)), lax.rem(jobs, np.int32(size))
            own = [_at(x, owners) if has else x for x, has in zip(captured, batched, strict=True)]
            if singly:
                results = one_group(own, indices[0])
            else:
                axes = [0 if has else None for has in batched]
                results = jax.vmap(one_group, (axes, 0))(own, indices)
            return lax.dynamic_update_index_in_dim(found, results.reshape(found.shape[1:]), i, 0)

        found = jnp.zeros((passes, width * group, *like.shape[1:]), like.dtype)
        found = lax.fori_loop(0, (ends[-1, 0] + (width - 1)) // width, one_pass, found)
        found = _at(found.reshape(queue.size, *like.shape[1:]), places.clip(min=0))
        return jnp.where(wanted.reshape(*wanted.shape, *[1] * (like.ndim - 1)), found, -jnp.inf)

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
    groups = true_indices(jnp.pad(wanted, (0, -size % group)))[0].reshape(-1, group)
    function = jax.jit(function)  # traced once, for both its result's shape and the branch
    like = function.eval_shape(groups[0])

    def turn(indices: Array) -> Array:
        def nothing(_: Array) -> Array:
            return jnp.zeros(like.shape, like.dtype)

        return lax.cond(indices[0] < size, function, nothing, indices.clip(max=size - 1))

    found = lax.map(jax.checkpoint(turn), groups).reshape(groups.size, *like.shape[1:])
    keep = wanted.reshape(size, *[1] * (like.ndim - 1))
    return jnp.where(keep, found[jnp.cumsum(wanted, dtype=jnp.int32) - 1], -jnp.inf)
