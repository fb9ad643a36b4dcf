"""Gradient descent on one radius that all regions share."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy.spatial.distance import cdist

from pacjax._precision import double_precision
from pacjax.regions._boxes import flat
from pacjax.regions._mass import NOWHERE, depth, log_length, soft_share
from pacjax.regions._objectives import Goal

# The counted mass drops each time a region stops verifying, so it has many local peaks.
_STARTS = 24
_TEMPERATURES = np.geomspace(0.1, 0.002, 60)


def rivals(
    centres: np.ndarray, labels: np.ndarray, limits: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the distances and largest radii of the regions that can be its deepest.

    A region cannot be, if another of its class is both nearer and verified further. That leaves
    about ln(regions) of them. Rows are padded with a largest radius of -1.
    """
    order = np.argsort(-limits)
    centres, labels, limits = flat(centres)[order], labels[order], limits[order]
    rows, columns, distances = [], [], []
    step = max(1, 2**21 // len(centres))
    for start in range(0, len(x), step):
        block = cdist(flat(x[start : start + step]), centres, "chebyshev")
        block[y[start : start + step, None] != labels] = np.inf
        nearest = np.minimum.accumulate(block, axis=1)
        before = np.pad(nearest[:, :-1], ((0, 0), (1, 0)), constant_values=np.inf)
        # A region that fails at under half the distance has no pull at any temperature used.
        row, column = np.nonzero((block < before) & (block <= 2 * limits))
        rows.append(row + start)
        columns.append(column)
        distances.append(block[row, column])
    row = np.concatenate(rows)
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    table = np.full((2, len(x), slot.max(initial=0) + 1), -1.0)
    table[:, row, slot] = np.concatenate(distances), limits[np.concatenate(columns)]
    return table[0], table[1]


@jax.jit
def _masses(
    log_radii: Array, temperature: Array, distances: Array, limits: Array
) -> tuple[Array, Array, Array]:
    """At each radius, the smooth mass, its slope, and the counted mass."""
    log_distances = log_length(distances)
    log_limits = jnp.where(limits < 0, NOWHERE, log_length(limits))

    def both(log_radius: Array) -> tuple[Array, Array]:
        depths = depth(log_distances, log_radius, log_limits - log_radius)
        return soft_share(depths, temperature), (depths.max(axis=1) >= 0).mean(dtype=float)

    return lax.map(lambda r: jax.jvp(both, (r,), (jnp.ones_like(r),), has_aux=True), log_radii)


# Bounds come in all sizes, and Adam's usual epsilon would swamp the slope of a small one.
_ADAM = optax.scale_by_adam(b1=0.5, b2=0.9, eps=1e-100)
_adam_update = jax.jit(_ADAM.update)


def descend(goal: Goal, distances: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every radius that Adam visits from several starts, and the counted mass at each."""
    # The best radius is one at which some region is about to fail, so start among those.
    reachable = limits[(limits > 0) & (distances <= limits)]
    if not reachable.size:
        return np.zeros(1), np.zeros(1)
    starts = np.quantile(np.unique(reachable), np.linspace(0, 1, _STARTS), method="nearest")
    log_radii, visited = np.log(starts) - 1e-4, []
    with double_precision():
        table, state = jax.device_put((distances, limits)), _ADAM.init(log_radii)
        for temperature in _TEMPERATURES:
            mass, by_radius, counted = map(np.asarray, _masses(log_radii, temperature, *table))
            visited.append((np.exp(log_radii), counted))
            _, by_mass = goal(mass)
            # Where the objective is flat, as bound (1) is at 0, more mass breaks the tie.
            by_mass = np.where(np.isfinite(by_mass) & (by_mass != 0), by_mass, -1)
            direction, state = _adam_update(by_mass * by_radius, state)
            log_radii = log_radii - temperature / 2 * np.asarray(direction)
    radii, masses = np.hstack(visited)
    return radii, masses
