"""Independent rows, such as boxes or the inputs of a pool, shared among this process's devices."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pacjax._compiling import Choice, jit
from pacjax._precision import platform

T = TypeVar("T")

# An accelerator takes this many of a CPU's batches in one call, when there are so many.
_AT_ONCE = 16


def devices() -> tuple[Any, ...]:
    """All of the platform's, unless the caller has chosen one, or has set a mesh of its own."""
    chosen = jax.default_device.value
    if hasattr(chosen, "platform"):
        return (chosen,)
    found = tuple(jax.local_devices(backend=chosen))
    return found if jax.sharding.get_abstract_mesh().empty else found[:1]


def _mesh(among: tuple[Any, ...]) -> Mesh:
    return Mesh(among, ("rows",), axis_types=(AxisType.Auto,))


def replicate(tree: T) -> T:
    """A copy on every device, for what many calls will read."""
    among = devices()
    everywhere = NamedSharding(_mesh(among), PartitionSpec()) if len(among) > 1 else None
    return jax.device_put(tree, everywhere)


def rows_per_call(size: int, total: int) -> int:
    """How many of `total` rows to take at once, if `size` suit one CPU. Each answer is compiled."""
    size *= len(devices())
    return _AT_ONCE * size if platform() != "cpu" and total > _AT_ONCE * size // 2 else size


def spread(
    shared: int, static: tuple[int, ...] = (), axis: int = 0, effort: Choice = "full"
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jit` for a kernel that treats each row alone. Every device gets an equal share of the rows.

    Each runs the whole kernel on its share, by `shard_map`, and none waits for another. Left to
    partition the program, XLA would have them all step through the verifier's loops together.

    Args:
        shared: How many arguments, at the start, are the same for all rows. The others have the
            rows on their first axes.
        static: Those of the shared arguments that are not arrays.
        axis: The axis of each result that has the rows.
        effort: As for `_compiling.jit`.
    """

    def decorate(kernel: Callable[..., T]) -> Callable[..., T]:
        def on(among: tuple[Any, ...], fixed: tuple, common: dict[int, Any], rows: tuple) -> T:
            def share(common: dict[int, Any], rows: tuple) -> T:
                first = common | dict(zip(static, fixed, strict=True))
                return kernel(*(first[i] for i in range(shared)), *rows)

            total = len(jax.tree.leaves(rows)[0])
            if len(among) == 1 or not total:
                return share(common, rows)
            if total % len(among):
                order = jnp.arange(total + -total % len(among)).clip(max=total - 1)
                rows = jax.tree.map(lambda x: x[order], rows)
            found = jax.shard_map(
                share,
                mesh=_mesh(among),
                in_specs=(PartitionSpec(), PartitionSpec("rows")),
                out_specs=PartitionSpec(*[None] * axis, "rows"),
                check_vma=False,
            )(common, rows)
            return jax.tree.map(lambda y: lax.slice_in_dim(y, 0, total, axis=axis), found)

        on.__name__ = kernel.__name__
        compiled = jit(on, effort, static_argnums=(0, 1))

        @functools.wraps(kernel)
        def run(*arguments: Any) -> T:
            among, common = devices(), dict(enumerate(arguments[:shared]))
            fixed = tuple(common.pop(i) for i in static)
            # A user's weights may be committed to one of several devices.
            common = replicate(common) if len(among) > 1 else common
            return compiled(among, fixed, common, arguments[shared:])

        return run

    return decorate
