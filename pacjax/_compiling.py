"""Compiling with an effort that suits the work, for each program and with no global setting.

XLA takes seconds to optimise a program that then runs for microseconds on a few numbers.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
from jax.extend.core import get_opaque_trace_state

from pacjax._deadline import LIMIT
from pacjax._precision import platform

Effort = Literal["least", "some", "full"]
# An effort, or a function from a call's arguments to one.
Choice = Effort | Callable[..., Effort]

# JAX 0.10 has an older code generator too, which takes half as long. Later ones have not.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__[:2] == (0, 10) else {}
_OPTIONS: dict[Effort, dict[str, Any]] = {
    "least": _OLDER
    | {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True},
    "some": _OLDER,
    "full": {},
}
with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


def by_time_limit(*_: Any) -> Effort:
    """For the verifier's long programs, which full effort would leave no time to run."""
    return "least" if LIMIT.get() < 20 else "full"


def jit(
    function: Callable[..., Any],
    effort: Choice = "some",
    static_argnums: int | tuple[int, ...] = (),
) -> Callable[..., Any]:
    """`jax.jit`. Within a caller's own `jit`, `vmap` or `grad`, the effort is the caller's."""

    @functools.cache
    def compiled(chosen: Effort) -> Any:
        return jax.jit(function, static_argnums=static_argnums, compiler_options=_OPTIONS[chosen])

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if get_opaque_trace_state() != _NOT_TRACING or platform() != "cpu":
            return compiled("full")(*arguments)
        return compiled(effort(*arguments) if callable(effort) else effort)(*arguments)

    return run
