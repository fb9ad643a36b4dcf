"""The verifier's questions about one region, compiled. Bad values give NaN."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax.verify._engine.backward import STEPS, Row, back_substitute, inner
from pacjax.verify._engine.batching import Kernel, differentiable, scalar
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._engine.propagation import (
    for_each_row,
    lower_bounds,
    propagate,
    tighten_interval,
)
from pacjax.verify._inputs import class_count, cube, is_label
from pacjax.verify._ops.rule import Interval

# With more classes before a softmax, a row for each pair would cost more than all the rest.
_MOST_PAIRED = 64

Steps = int | Array


class Ball(NamedTuple):
    """An L2 ball."""

    centre: Array
    radius: Array

    def concretise(self, row: Array, origin: Array) -> Array:
        """The lowest a · (x - origin) in the ball is a · (centre - origin) - radius ‖a‖₂."""
        # Small coefficients have squares that underflow, unless they are scaled first.
        largest = lax.stop_gradient(abs(row).max(initial=0))
        scaled = row / jnp.where(largest == 0, 1, largest)
        norm = largest * jnp.sqrt(jnp.where(largest == 0, 1, inner(scaled, scaled)))
        return inner(row, self.centre - origin) - self.radius * norm


class Region(NamedTuple):
    """A box of inputs, or the part of it within a ball whose centre it holds."""

    box: Interval
    ball: Ball | None = None

    @classmethod
    def around(cls, centre: Array, radius: Array, norm: float, domain: Interval) -> "Region":
        return cls(cube(centre, radius, domain), Ball(centre, radius) if norm == 2 else None)


def mask_invalid(region: Region) -> tuple[Region, Array]:
    """A region that is safe to compute with, and whether it is the one given."""
    (lower, upper), ball = region
    valid = (jnp.isfinite(lower) & jnp.isfinite(upper) & (lower <= upper)).all()
    if isinstance(ball, Ball):
        valid &= ((lower <= ball.centre) & (ball.centre <= upper)).all()
        valid &= (ball.radius >= 0) & (ball.radius < jnp.inf)
    return jax.tree.map(lambda x: jnp.where(valid, x, 0), region), valid


def _or_nan(result: Array, valid: Array) -> Array:
    return jnp.where(valid & jnp.isfinite(result), result, jnp.nan)


def _never_looser(better: Callable[[Any, Any], Any]) -> Callable[[Callable[..., Any]], Kernel]:
    """Have a kernel give the `better` of alpha-CROWN's result and CROWN's.

    The former's bounds inside the network are tighter, but can lead the search to a worse start.
    CROWN is alpha-CROWN with no steps, so a loop runs both from one compiled program.
    """

    def decorate(kernel: Callable[..., Any]) -> Kernel:
        def both(settings: Settings, network: Network, query: Any) -> Any:
            run = functools.partial(kernel, settings, network, query)
            if settings.method != "alpha-crown":
                return run(STEPS)
            found = lax.map(run, jnp.array([STEPS, 0]))
            return better(*(jax.tree.map(operator.itemgetter(i), found) for i in (0, 1)))

        return both

    return decorate


@_never_looser(Interval.meet)
def _output_bounds(settings: Settings, network: Network, region: Region, steps: Steps) -> Interval:
    (box, ball), valid = mask_invalid(region)
    bounds = propagate(
        network, box, settings, concretise=ball.concretise if ball else None, steps=steps
    )
    shape = network.shapes[-1]
    if network.head is None:
        found = tighten_interval(bounds, network.output)
    else:
        identity = np.eye(network.sizes[-1], dtype=box.lower.dtype)
        if len(identity) <= _MOST_PAIRED:
            rows = jnp.asarray((identity[:, None] - identity).reshape(-1, *shape))
            differences = lower_bounds(bounds, rows).reshape(identity.shape)
        else:
            lower, upper = (end.ravel() for end in tighten_interval(bounds, network.output))
            differences = jnp.where(identity, 0, lower[:, None] - upper[None])
        found = network.head.bounds(differences, bounds.rounding and bounds.rounding.run)
    found = Interval(*(_or_nan(end.reshape(shape), valid) for end in found))
    if (undefined := bounds.undefined.get(network.output)) is not None:
        undefined = undefined if network.head is None else undefined.any()
        found = found.replaced(valid & undefined, -jnp.inf, jnp.inf)
    return found


def _higher(tuned: tuple[Array, ...], plain: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(jnp.where(tuned[2] < plain[2], *two) for two in zip(plain, tuned, strict=True))


@_never_looser(_higher)
def _linear_bounds(
    settings: Settings, network: Network, given: Interval, steps: Steps
) -> tuple[Array, ...]:
    """Flat slopes, offsets and minima of bounds below each output, and then below its negative."""
    (box, _), valid = mask_invalid(Region(given))
    size, last = network.sizes[-1], network.output
    bounds = propagate(network, box, settings, steps=steps)
    (middle, radius, *_), centre = bounds.enclosures[0], bounds.enclosures[last].centre

    def one(index: Array) -> tuple[Array, ...]:
        row = (jnp.arange(size) == index % size).astype(centre.dtype).reshape(centre.shape)
        row = jnp.where(index < size, row, -row)
        constant, slopes, _ = back_substitute(bounds, last, Row(row), settings.method)
        assert slopes is not None
        at_middle = inner(row, centre) + constant
        offset = at_middle - inner(slopes, middle)
        offset -= bounds.slack(0) * (abs(at_middle) + inner(abs(slopes), abs(middle)))
        finite = valid & jnp.isfinite(slopes).all() & jnp.isfinite(offset)
        lowest = at_middle - inner(abs(slopes), radius)
        parts = tuple(_or_nan(part.ravel(), finite) for part in (slopes, offset, lowest))
        if last not in bounds.undefined:
            return parts
        undefined, trivial = (
            valid & bounds.undefined[last].ravel()[index % size],
            (0, -jnp.inf, -jnp.inf),
        )
        return tuple(jnp.where(undefined, *two) for two in zip(trivial, parts, strict=True))

    return for_each_row(bounds, one, jnp.arange(2 * size))


def score_margin(scores: Array, label: Array) -> Array:
    """The label's score, less the best other score."""
    own = jnp.arange(len(scores)) == label
    return jnp.where(own, scores, 0).sum() - jnp.where(own, -jnp.inf, scores).max()


def competing_classes(label: Array, classes: int) -> Array:
    """The other classes, in order."""
    others = jnp.arange(classes - 1)
    return others + (others >= label)


@_never_looser(jnp.maximum)
def _margins(
    settings: Settings, network: Network, query: tuple[Region, Array], steps: Steps
) -> Array:
    """Over each of the `competing_classes`."""
    ((box, ball), valid), label = mask_invalid(query[0]), query[1]
    classes, dtype = class_count(network.graph), box.lower.dtype
    others, scores = competing_classes(label, classes), jnp.arange(classes)[None]
    rows = (scores == label).astype(dtype) - (scores == others[:, None]).astype(dtype)
    bounds = propagate(
        network, box, settings, concretise=ball.concretise if ball else None, steps=steps
    )
    found = lower_bounds(bounds, rows.reshape(-1, *network.shapes[-1]))
    valid &= is_label(label, classes)
    found = _or_nan(found, valid & jnp.isfinite(found).all())
    if network.output in bounds.undefined:
        found = jnp.where(valid & bounds.undefined[network.output].any(), -jnp.inf, found)
    return found


@scalar
def one_margin(settings: Settings, network: Network, query: tuple[Region, Array]) -> Array:
    found = _margins(settings, network, query)
    return jnp.where(jnp.isnan(found[0]), jnp.nan, found.min())  # not every `min` passes NaN on


def _each_margin(settings: Settings, network: Network, query: tuple[Region, Array]) -> Array:
    found = _margins(settings, network, query)
    places = jnp.arange(len(found) + 1)
    return jnp.where(
        places == query[1], 0, found[(places - (places > query[1])).clip(max=len(found) - 1)]
    )


@scalar
def _cross_entropy(settings: Settings, network: Network, query: tuple[Region, Array]) -> Array:
    return jax.nn.logsumexp(-_each_margin(settings, network, query))


# Each takes the settings, a graph, and the kernel's last argument.
output_bounds, linear_bounds, margin, margins, cross_entropy = (
    jax.jit(functools.partial(differentiable, kernel), static_argnums=0)
    for kernel in (_output_bounds, _linear_bounds, one_margin, _each_margin, _cross_entropy)
)
