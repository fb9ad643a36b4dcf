"""What a search for regions lowers: objectives of the mass, and the boxes' soft mass.

That is the share of points in verified boxes, as a smooth function of the boxes and the weights.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pacjax import bounds, planning, verify
from pacjax._arguments import as_float, check_points, float_type, is_traced, require
from pacjax._numerics.batching import pieces_of
from pacjax._precision import double_precision
from pacjax.regions._anchors import LOG_RANGE, Anchors, Sizes, check_sizes, margin_at
from pacjax.regions._boxes import batch_size, flat, per_box, points_per_pass
from pacjax.verify import Graph, Method, Model
from pacjax.verify.internal import check_labels, prepare_classifier

Objective = Callable[[Array], Array]

# Masses are tried this many at a time, so that one compilation serves any number.
_BATCH = 24
# The most that one step of Newton's method may change a scale.
_TRUST = 1.0
_FEW_FEATURES = 16


def labelled_objective(empirical_risk: float, n: int, delta: float) -> Objective:
    """The bound to expect from `n` labelled test points, as a function of a known mass.

    The n(1 - p) points expected outside the regions shrink with the mass p too. Holding their
    number fixed would overstate the slope many times over. The true slope is small, and a
    certificate, which has to estimate the mass, comes out higher.

    Examples:
        >>> print(f"{labelled_objective(0.05, n=100, delta=0.05)(0.34):.4f}")
        0.1008
    """
    bounds.hoeffding(empirical_risk, n, delta)  # its checks, before anything is traced

    def objective(mass: Array) -> Array:
        return planning.expected_bound(n * (1 - mass), delta, mass=mass, risk=empirical_risk)

    return objective


def negative_log(mass: Array) -> Array:
    """-ln(mass), whose gradient does not vanish while the boxes hold next to nothing."""
    return -jnp.log(mass + 1e-12)


def _value_and_slope(objective: Objective, mass: Array) -> tuple[Array, Array]:
    value, slope = jax.jvp(objective, (mass,), (jnp.ones_like(mass),))
    if jnp.ndim(value) != 0:
        raise ValueError(f"the objective must return one number, not shape {value.shape}")
    return value, slope


def check_temperature(temperature: ArrayLike) -> None:
    if not is_traced(temperature):
        require(np.asarray(temperature) > 0, "temperature must be positive", it=temperature)


class CompiledObjective:
    """An objective and its slope, compiled once for all the masses that a search will try."""

    def __init__(self, objective: Objective) -> None:
        self._compiled = jax.jit(jax.vmap(lambda mass: _value_and_slope(objective, mass)))

    def __call__(self, masses: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        masses = np.asarray(masses, np.float64).clip(0, 1)
        rows = np.resize(masses, (-(-len(masses) // _BATCH), _BATCH))
        # In single precision, the slope of a nearly flat bound would be rounding noise.
        with double_precision():
            values, slopes = np.hstack([self._compiled(row) for row in rows])[:, : len(masses)]
        require(~np.isnan(values), "the objective must not be NaN", mass=masses)
        return values, slopes

    def ranking(self, masses: ArrayLike) -> np.ndarray:
        """The order of the masses, best first. Ties go to the larger."""
        return np.lexsort((-np.asarray(masses), self(masses)[0]))


def _in_chunks(one: Callable[[Any], Array], rows: Any, most: int) -> Array:
    """`vmap`, whose derivative holds no more than `most` rows in memory at once."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= most:
        return jax.vmap(one)(rows)
    chunks = math.ceil(total / most)
    order = pieces_of(total, math.ceil(total / chunks))
    stacked = jax.tree.map(lambda field: field[order], rows)
    return lax.map(jax.checkpoint(jax.vmap(one)), stacked).ravel()[:total]


def _verified_growth(graph: Graph, method: Method, anchors: Anchors, logs: Array) -> Array:
    """ln of the factor by which each box can grow and verify; NaN if its anchor does not verify.

    Let m(g) be the verified margin of the box grown by exp(g), and m0 the margin at its anchor. The
    share used, u = 1 - m / m0, is roughly a power of the box's size, so ln u is nearly linear in g.
    The box stops verifying at u = 1, and from nearby one step of Newton's method finds that:

        g = -ln u(0) / p,    p = d ln u / dg at 0.

    With p held constant, its gradient at the root is the implicit one, -(dm/dθ) / (dm/dg), in any
    parameter θ. `logs` is ln of each face's distance in units, of shape (boxes, 2, *features).
    """

    def one(box: tuple[Array, ...]) -> Array:
        point, label, lowest, highest, own = box

        def margin(growth: Array) -> Array:
            below, above = jnp.exp(own + growth) * anchors.units[None]
            corners = jnp.maximum(point - below, lowest), jnp.minimum(point + above, highest)
            return verify.margin(graph, *corners, label.clip(min=0), method=method)

        zero = jnp.zeros((), own.dtype)
        verified, slope = jax.jvp(margin, (zero,), (zero + 1,))
        at_anchor = margin_at(graph, point, label)
        alive = (label >= 0) & (at_anchor > 0)
        at_anchor = jnp.where(alive, at_anchor, 1)
        used = jnp.maximum(1 - jnp.where(jnp.isfinite(verified), verified / at_anchor, -1e6), 1e-6)
        # A box at its limits has no slope, and the floor keeps its gradient in proportion.
        power = lax.stop_gradient(jnp.fmax(-slope / (at_anchor * used), 0.25))
        growth = -jnp.log(used) / power
        growth += lax.stop_gradient(growth.clip(-_TRUST, _TRUST) - growth)
        return jnp.where(alive, growth, jnp.nan)

    return _in_chunks(one, (*anchors[:4], logs), batch_size(graph))


def _ratios(offsets: Array, below: Array, above: Array) -> Array:
    """Offsets from an anchor, as shares of the way to a face. The last two are 1 / that way."""
    return jnp.maximum(-offsets * below, offsets * above)


def _gauges(anchors: Anchors, inverse: Array, x: Array) -> Array:
    """The factor by which each box must grow to reach each point, of shape (points, boxes).

    It is the box's Minkowski gauge about its anchor, and infinite beyond the box's limits.
    `inverse` is 1 / the distance to each face, of shape (boxes, 2, features).
    """
    points, lowest, highest = (flat(a).T for a in (anchors.points, *anchors[2:4]))
    below, above = inverse[:, 0].T, inverse[:, 1].T

    def one(point: Array) -> Array:
        def along(at: Array, j: Any) -> Array:
            ratios = _ratios(at - points[j], below[j], above[j])
            return jnp.where((lowest[j] <= at) & (at <= highest[j]), ratios, jnp.inf)

        if len(point) > _FEW_FEATURES:
            return along(point[:, None], slice(None)).max(axis=0)
        # Written out, it is one loop. XLA would store every ratio before it took their maximum.
        return functools.reduce(jnp.maximum, (along(at, j) for j, at in enumerate(point)))

    # Out of a loop, the result is stored. XLA would otherwise compute it again for each reader.
    return lax.map(one, x, batch_size=min(points_per_pass(points), -(-len(x) // 2)))


@functools.partial(jax.jit, static_argnums=(1, 2))
def soft_mass(
    graph: Graph,
    method: Method,
    counted: int,
    sizes: Sizes,
    anchors: Anchors,
    x: Array,
    y: Array,
    temperature: Array,
) -> tuple[Array, Array]:
    """The soft share of the first `counted` points that the boxes hold, and each box's growth.

    Every box is taken at the largest size that verifies and avoids all points of other classes.
    The growth is ln of that size over the present one. With r_j a point's share of the way from the
    anchor to the face in feature j of its deepest box, and T the temperature, the point counts

        1 / (1 + Σ_j r_j^(1/T)) = sigmoid(-logsumexp_j(ln r_j / T)).

    The points after the first `counted` are only avoided.
    """
    count, x, points = len(sizes.scale), flat(x), flat(anchors.points)
    logs = sizes.shape + per_box(lax.stop_gradient(sizes.scale), sizes.shape)
    logs = logs.clip(-LOG_RANGE, LOG_RANGE)
    inverse = jnp.exp(-logs).reshape(count, 2, -1) / anchors.units.reshape(1, 1, -1)
    # Only a box's nearest point of another class, and a point's deepest box, have gradients.
    gauges = _gauges(anchors, lax.stop_gradient(inverse), lax.stop_gradient(x))
    same_class = y[:, None] == anchors.labels[None]

    def log_ratios(rows: Array, boxes: Array) -> Array:
        ratios = _ratios(x[rows] - points[boxes], *inverse[boxes].swapaxes(0, 1))
        return jnp.log(ratios.clip(math.exp(-LOG_RANGE), math.exp(LOG_RANGE)))

    others = jnp.where(same_class, jnp.inf, gauges)
    room = log_ratios(others.argmin(axis=0), jnp.arange(count)).max(axis=1)
    growth = _verified_growth(graph, method, anchors, logs)
    alive = ~jnp.isnan(growth) & (others.min(axis=0) > 0)
    growth = jnp.where(alive, growth, 0)
    growth = jnp.where(alive & (others.min(axis=0) < jnp.inf), jnp.minimum(growth, room), growth)

    # An anchor is in its own box whatever the box's size, which says nothing of fresh points.
    usable = (same_class & alive[None] & (gauges > 0))[:counted]
    needed = jnp.where(usable, gauges[:counted] * jnp.exp(-growth)[None], jnp.inf)
    best = needed.argmin(axis=1)
    excess = log_ratios(jnp.arange(counted), best) - growth[best][:, None]
    held = jax.nn.sigmoid(-jax.nn.logsumexp(excess / temperature, axis=1))
    return jnp.where(needed.min(axis=1) < jnp.inf, held, 0).mean(), lax.stop_gradient(growth)


def in_precision(anchors: Anchors, dtype: np.dtype) -> Anchors:
    points, lowest, highest, units = (as_float(a, dtype) for a in (anchors.points, *anchors[2:]))
    return Anchors(points, jnp.asarray(anchors.labels), lowest, highest, units)


def box_loss(
    sizes: Sizes,
    anchors: Anchors,
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    objective: Objective | None = None,
    *,
    temperature: ArrayLike = 0.25,
    method: Method = "crown",
) -> Array:
    """A loss that falls as verified boxes hold more of the points (x, y). It certifies nothing.

    Each box is scaled about its anchor until it is about to stop verifying, or to reach one of
    these points with another label. The soft mass is the mean over points of
    1 / (1 + Σ r^(1 / temperature)), where r is the point's share of the way from the anchor to the
    face in each feature of its deepest box. It works under `jit` and `grad`.

    Gradients reach `sizes.shape` and the model's weights. `sizes.scale` is where the search for
    each box's scale starts, and in place of a gradient it gets its distance from where that search
    ended, so any optimiser keeps it close.

    Args:
        sizes: The parameters from `init_boxes`.
        anchors: The anchors from `init_boxes`.
        model: The classifier, which may close over weights that are being trained.
        x: Design points, or a minibatch of them.
        y: Their classes.
        objective: A differentiable function of the mass, to be minimised. The default is -ln(mass).
            Where it is flat, the gradient is that of -mass.
        temperature: The width of the soft faces, as a share of their distance from the anchor.
        method: "ibp", "crown" or "alpha-crown".
    """
    check_temperature(temperature)
    points = check_points("x", x)
    check_sizes(sizes, anchors, points)
    graph, (first,) = prepare_classifier(model, method, as_float(points[0], float_type(x)))
    labels = check_labels("y", y, points.shape[:1], graph)
    sizes = Sizes(*(as_float(field, first.dtype) for field in sizes))
    points, temperature = as_float(points, first.dtype), as_float(temperature, first.dtype)
    fixed = in_precision(anchors, first.dtype)
    mass, growth = soft_mass(graph, method, len(points), sizes, fixed, points, labels, temperature)
    held = lax.stop_gradient(mass)
    value, slope = _value_and_slope(objective or negative_log, held)
    slope = jnp.where(jnp.isfinite(slope) & (slope != 0), slope, -1)
    # It is 0, with a gradient that moves each scale towards its box's largest valid size.
    tracking = -(growth * (sizes.scale - lax.stop_gradient(sizes.scale))).mean()
    valid = jnp.isfinite(points).all() & (temperature > 0)
    return jnp.where(valid, value + slope * (mass - held) + tracking, jnp.nan)
