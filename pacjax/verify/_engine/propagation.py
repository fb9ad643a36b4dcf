"""Bounds on every value of a network, from the input forwards, tightened by back-substitution."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._precision import multiplies_vectors_slowly
from pacjax.verify._engine import backward, patches
from pacjax.verify._engine.backward import Alphas, Bounds, Concretise, Row, Support
from pacjax.verify._engine.batching import true_indices, where_wanted, where_wanted_smoothly
from pacjax.verify._engine.network import Method, Network, Settings
from pacjax.verify._engine.rounding import Enclosure, Rounding
from pacjax.verify._graph import NARROW
from pacjax.verify._ops.rule import Interval, Relaxation

# Neurons of one region are bounded this many at a time, so that they share its lines.
_GROUP = 8


def propagate(
    network: Network,
    box: Interval,
    settings: Settings,
    *,
    concretise: Concretise | None = None,
    known: Mapping[int, Interval] | None = None,
    tighten: Callable[[Bounds, int, int], Interval] | None = None,
    alphas: Alphas | None = None,
    steps: int | Array = backward.STEPS,
) -> Bounds:
    """Bounds that hold at each input of a region: the part of `box` where the options are true.

    Each value is bounded by intervals. If a nonlinearity reads it, its neurons that may matter are
    then back-substituted, with a row for each side, and the tighter bounds shape the relaxation.

    Args:
        concretise: From a row a and a centre c, a lower bound on a · (x - c) over the region. It
            must err by no more than two dot products of |a| with the box's half-widths would.
        known: Bounds on values that nonlinearities read, by number, such as an earlier result's
            `intervals` with a neuron split at 0. They take the place of back-substitution there.
        tighten: In place of `tighten_interval`, for a way to concretise that differs by neuron.
        alphas: The slopes of the lines that all rows share, in place of CROWN's.
        steps: Of alpha-CROWN's search.
    """
    rounding = Rounding.of(network, box.lower)
    bounds = Bounds(network, settings, concretise, rounding, {}, {}, {}, {}, {}, {}, {}, steps)
    known = known or {}
    if network.is_deep and settings.packed and settings.tightens and not (tighten or alphas):
        known = _tighten_in_a_loop(bounds, box, known)
    settled = set(known)
    for value in range(network.output + 1):
        if value == 0:
            _add_interval(bounds, 0, box)
        elif network.is_affine(value):
            _add_affine(bounds, value)
        else:
            for source in network.read_closely(value):
                if source not in settled:
                    settled.add(source)
                    bounds.intervals[source] = (tighten or tighten_interval)(bounds, source, value)
            _add_nonlinear(bounds, value, alphas)
        if value in known:
            bounds.intervals[value] = bounds.intervals[value].meet(known[value])
    return bounds


def lower_bounds(bounds: Bounds, rows: Array) -> Array:
    """A lower bound on each row · output, for rows of shape (count, *output)."""
    last, settings = bounds.network.output, bounds.settings
    centre = bounds.enclosures[last].centre

    def one(row: Array) -> Array:
        found = backward.lower_bound(bounds, last, Row(row), "ibp")
        if settings.method != "ibp":
            by_crown = backward.lower_bound(bounds, last, Row(row), settings.method)
            found = jnp.maximum(found, by_crown)
        return backward.inner(row, centre) + found

    return for_each_row(bounds, one, rows)


def for_each_row(bounds: Bounds, function: Callable[[Any], Any], rows: Any) -> Any:
    most = bounds.network.rows_per_pass(bounds.settings.method)
    return lax.map(function, rows, batch_size=max(most, 16))


def _add_interval(bounds: Bounds, value: int, interval: Interval) -> None:
    found = Enclosure(interval.middle, interval.half_width)
    if bounds.rounding:
        found = bounds.rounding.around(value, interval, bounds.enclosures)
        interval = interval if value else found.interval
    if value in bounds.undefined:
        interval = interval.replaced(bounds.undefined[value], -jnp.inf, jnp.inf)
    bounds.intervals[value], bounds.enclosures[value] = interval, found


def _add_affine(bounds: Bounds, value: int) -> None:
    """IBP: the centre is W c + b and the radius |W| r."""
    network = bounds.network
    sources = [bounds.enclosures[source] for source in network.node(value).sources]
    by_sums = bounds.settings.alone and value in network.matrices and multiplies_vectors_slowly()

    def image(parts: list[Array], *, absolute: bool = False, offsets: bool = True) -> Array:
        if by_sums:
            matrix = abs(network.matrices[value]) if absolute else network.matrices[value]
            return (matrix * parts[0].reshape(1, -1)).sum(axis=1).reshape(network.shapes[value])
        if absolute:
            return network.apply_absolute(value, parts, offsets=offsets)
        return network.apply(value, *parts)

    radius = image([x.radius for x in sources], absolute=True, offsets=False)
    found = Enclosure(image([x.centre for x in sources]), radius)
    if bounds.rounding:
        absolute = functools.partial(image, absolute=True)
        found = bounds.rounding.of_affine(
            value, found, bounds.enclosures, bounds.intervals, absolute
        )
    interval = found.interval
    if value in network.partial:
        # As in a run of the model, NaN reaches every result that reads it, even with a weight of 0.
        marks = [
            jnp.where(bounds.undefined.get(source, False), jnp.nan, jnp.zeros_like(x.centre))
            for source, x in zip(network.node(value).sources, sources, strict=True)
        ]
        undefined = jnp.isnan(network.apply(value, *marks)) | ~interval.is_finite
        zeroed = jax.tree.map(lambda x: jnp.where(undefined, 0, x), found._replace(lost=None))
        found, bounds.undefined[value] = zeroed._replace(lost=found.lost), undefined
        interval = interval.replaced(undefined, -jnp.inf, jnp.inf)
    bounds.intervals[value], bounds.enclosures[value] = interval, found


def _add_nonlinear(bounds: Bounds, value: int, given: Alphas | None) -> None:
    found = relaxation_of(bounds.network, value, bounds.intervals)
    if bounds.rounding:
        operands = _operands(bounds.network, value, bounds.intervals)
        found = bounds.rounding.of_nonlinear(value, found, operands)
    if value in bounds.network.partial:
        undefined = bounds.undefined[value] = _where_undefined(bounds, value, found)
        found = found._replace(
            range=found.range.replaced(undefined, 0, 0),
            lower=found.lower.flattened(undefined, 0),
            upper=found.upper.flattened(undefined, 0),
            error=None if found.error is None else jnp.where(undefined, 0, found.error),
        )
    bounds.relaxations[value] = found
    if found.probabilities is not None:
        bounds.probabilities[value] = found.probabilities
    _add_interval(bounds, value, found.range)
    alphas = given[value] if given else (found.lower.start, found.upper.start)
    bounds.lines[value] = backward.centred_lines(bounds, value, alphas)
    sparse = bounds.settings.alone and bounds.settings.packed
    if sparse and found.inactive is not None and found.inactive.size > NARROW:
        bounds.supports[value] = Support(*true_indices(~found.inactive))


def _where_undefined(bounds: Bounds, value: int, found: Relaxation) -> Array:
    """Where a nonlinear value leaves its own domain, overflows, or reads what is undefined."""
    network, elementwise = bounds.network, bounds.network.rule(value).elementwise
    undefined = ~(found.range.is_finite & jnp.isfinite(found.size))
    if found.undefined is not None:
        undefined |= found.undefined
    for i, source in enumerate(network.node(value).sources):
        if source in network.partial:
            bad = bounds.undefined[source] | ~bounds.intervals[source].is_finite
            bad = jnp.broadcast_to(bad if elementwise else bad.any(), undefined.shape)
            undefined |= bad if found.unread is None else bad & ~found.unread[i]
    return undefined if elementwise else jnp.broadcast_to(undefined.any(), undefined.shape)


def _operands(network: Network, value: int, intervals: Mapping[int, Interval]) -> list[Any]:
    """What a value's rule takes. An operand that may be undefined is taken to be 1."""
    node = network.node(value)
    partial = {source: intervals[source] for source in network.partial.intersection(node.sources)}
    finite = {source: x.replaced(~x.is_finite, 1, 1) for source, x in partial.items()}
    operands = network.operands(value, {**intervals, **finite})
    if not network.rule(value).elementwise:
        return operands
    return jax.tree.map(lambda x: jnp.broadcast_to(x, node.shape), operands)


def relaxation_of(network: Network, value: int, intervals: Mapping[int, Interval]) -> Relaxation:
    return network.rule(value).relax(
        *_operands(network, value, intervals), **network.node(value).options
    )


def tighten_interval(bounds: Bounds, value: int, reader: int | None = None) -> Interval:
    """A value's bounds after back-substitution, of those neurons that matter to its `reader`."""
    network, interval = bounds.network, bounds.intervals[value]
    if _gains_nothing(bounds, value):
        return interval
    methods: list[Method] = ["alpha-crown" if bounds.settings.method == "alpha-crown" else "crown"]
    if network.is_deep and reader is not None:
        methods = ["crown"]
    elif methods == ["alpha-crown"] and network.is_wide:
        # CROWN proves many neurons stable at a small part of what optimising them would cost.
        methods.insert(0, "crown")
    for method in methods:
        interval = _tighten_by(bounds, value, reader, interval, method)
    return interval


def _tighten_by(
    bounds: Bounds, value: int, reader: int | None, interval: Interval, method: Method
) -> Interval:
    network, centre = bounds.network, bounds.enclosures[value].centre

    def relaxation_over(interval: Interval) -> Relaxation | None:
        if reader is None or network.shapes[reader] != centre.shape:
            return None
        return relaxation_of(network, reader, bounds.intervals | {value: interval})

    frames = _small_frames(bounds, value) if method == "crown" else None

    def lowest(row: Row, neuron: Array, side: Array) -> Array:
        if frames:
            return patches.lower_bound(bounds, frames, neuron, (1 - 2 * side).astype(centre.dtype))
        return backward.lower_bound(bounds, value, row, method)

    first, wanted = relaxation_over(interval), jnp.ones(centre.size, bool)
    if first and (skipped := _neurons_to_skip(network, reader, first)) is not None:
        wanted = ~skipped.ravel()
    in_turn = bounds.settings.alone and bounds.settings.packed and not network.follows_images(value)
    # Another reader would need the lower bounds of the neurons that are inactive for this one.
    in_turn &= sum(value in network.node(later).sources for later in network.nonlinear) == 1
    if not (in_turn and first and first.inactive is not None):
        down, up = for_each_neuron(bounds, value, wanted, method, lowest).T.reshape(
            2, *centre.shape
        )
        return interval.meet(Interval(centre + down, centre - up))

    # The upper bounds go first. In a wide layer they show most neurons to be inactive, and those
    # need no lower one. A loop compiles the pass once for both sides.
    def one_side(turn: Array, interval: Interval) -> Interval:
        inactive = (relaxation_over(interval) or first).inactive
        assert inactive is not None
        side, still = 1 - turn, wanted & ~inactive.ravel()
        found = for_each_neuron(bounds, value, still, method, lowest, side).reshape(centre.shape)
        down, up = (jnp.where(side == i, found, -jnp.inf) for i in (0, 1))
        return interval.meet(Interval(centre + down, centre - up))

    return lax.fori_loop(np.int32(0), np.int32(2), one_side, interval)


def _small_frames(bounds: Bounds, value: int) -> dict[int, patches.Frame] | None:
    """The value's patches, if they are well under the input's size and give the same bounds."""
    if bounds.concretise:
        return None
    found = patches.frames(bounds.network, value)
    return found if found and 4 * math.prod(found[0].window) <= math.prod(found[0].size) else None


def _neurons_to_skip(network: Network, reader: int | None, relaxation: Relaxation) -> Array | None:
    # An active neuron's bounds reach only later intervals: a small gain, for half the work.
    thrifty = network.is_wide and reader not in network.read_nonlinearly
    return relaxation.stable if thrifty else relaxation.inactive


def _tighten_in_a_loop(
    empty: Bounds, box: Interval, given: Mapping[int, Interval]
) -> Mapping[int, Interval]:
    """What `tighten_interval` finds by CROWN for each value not given, from one compiled pass.

    A pass of its own for each value makes a program that grows as the square of the depth. Here a
    loop takes the values in turn. Each turn propagates intervals from what is known so far, and
    back-substitutes with `backward.back_substitute_from`, which branches past the later values.
    """
    network, readers = empty.network, empty.network.first_readers
    values = [v for v in readers if v not in given and not _gains_nothing(empty, v)]
    if not values:
        return given
    most, settings = max(network.sizes[v] for v in values), empty.settings._replace(method="crown")

    def turn(k: Array, known: dict[int, Interval]) -> dict[int, Interval]:
        bounds = propagate(
            network,
            box,
            settings,
            concretise=empty.concretise,
            known={**given, **known},
            tighten=lambda bounds, value, _: bounds.intervals[value],
        )
        masks = []
        for value in values:
            skipped = _neurons_to_skip(network, readers[value], bounds.relaxations[readers[value]])
            mask = jnp.ones(network.sizes[value], bool)
            if skipped is not None and skipped.shape == network.shapes[value]:
                mask = ~skipped.ravel()
            masks.append(jnp.pad(mask, (0, most - mask.size)))

        def one(neuron: Array, sign: Array) -> Array:
            found = backward.back_substitute_from(
                bounds, values, k, lambda v: backward.unit_row(network.shapes[v], neuron, sign)
            )
            return backward.concretise(bounds, found)

        def both_sides(neurons: Array) -> Array:
            signs = jnp.tile(jnp.array([1, -1], box.lower.dtype), len(neurons))
            return jax.vmap(one)(jnp.repeat(neurons, 2), signs).reshape(-1, 2)

        groups = 1 if settings.alone else max(1, network.rows_per_pass("crown") // (4 * _GROUP))
        found = where_wanted(both_sides, jnp.stack(masks)[k], group=_GROUP, most_groups=groups)

        def update(i: int, value: int) -> Interval:
            centre = bounds.enclosures[value].centre
            down, up = found[: centre.size].T.reshape(2, *centre.shape)
            new = Interval(centre + down, centre - up)
            return jax.tree.map(functools.partial(jnp.where, k == i), new, known[value])

        return {value: update(i, value) for i, value in enumerate(values)}

    far = {value: jnp.full(network.shapes[value], jnp.inf, box.lower.dtype) for value in values}
    start = {value: Interval(-end, end) for value, end in far.items()}
    return {**given, **lax.fori_loop(0, len(values), turn, start)}


def _gains_nothing(bounds: Bounds, value: int) -> bool:
    """Whether the value's interval is as good as this method's back-substitution would make it."""
    network, over_a_box = bounds.network, bounds.concretise is None
    if network.has_tight_interval(value):
        return True
    is_last = value == network.output and bounds.settings.method == "crown-ibp"
    if not (bounds.settings.tightens or is_last):
        # The box around a ball is much larger than the ball, so IBP too starts from the latter.
        return over_a_box or value not in network.before_nonlinearities
    return over_a_box and value in network.exact_over_a_box


def for_each_neuron(
    bounds: Bounds,
    value: int,
    wanted: Array,
    method: Method,
    function: Callable[..., Array],
    side: Array | None = None,
) -> Array:
    """function(row, neuron, side) for the rows of v and of -v, in a shape (neurons, 2, ...).

    Neurons that are not wanted get -inf. With a `side`, 0 or 1, that axis has that one alone.
    """
    centre, settings = bounds.enclosures[value].centre, bounds.settings
    sides = jnp.arange(2, dtype=jnp.int32) if side is None else side[None]

    def one(neuron: Array, side: Array) -> Array:
        row = backward.unit_row(centre.shape, neuron, (1 - 2 * side).astype(centre.dtype))
        return function(Row(row, Support(neuron[None], jnp.array(1))), neuron, side)

    def each_side(neurons: Array) -> Array:
        found = jax.vmap(one)(jnp.repeat(neurons, len(sides)), jnp.tile(sides, len(neurons)))
        return found.reshape(len(neurons), len(sides), *found.shape[1:])

    size, rows = len(wanted), bounds.network.rows_per_pass(settings.method)
    group = 2 * _GROUP if settings.alone else _even_group(size)
    if settings.packed and size > 2 * _GROUP:
        most = 1 if settings.alone else max(1, rows // (2 * group))
        return where_wanted(each_side, wanted, group=group, most_groups=most)
    if settings.alone and size > 2 * group:
        return where_wanted_smoothly(each_side, wanted, group=2 * group)
    step = max(rows // 2, group)
    if size <= step:
        found = each_side(jnp.arange(size))
    else:
        blocks = jnp.arange(size + -size % step).clip(max=size - 1).reshape(-1, step)
        found = lax.map(jax.checkpoint(each_side), blocks)
        found = found.reshape(blocks.size, *found.shape[2:])[:size]
    return jnp.where(wanted.reshape(size, *[1] * (found.ndim - 1)), found, -jnp.inf)


def _even_group(size: int) -> int:
    """The group of about `_GROUP` with the fewest idle places when every neuron is wanted."""
    return min(range(_GROUP, _GROUP + 3), key=lambda group: -size % group)
