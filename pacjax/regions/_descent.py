"""Gradient descent on one radius that all regions share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy.spatial.distance import cdist

from pacjax.regions._boxes import flat
from pacjax.regions._mass import NOWHERE, depth, log_length, soft_share

Objective = Callable[[Array], Array]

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


def descend(
    objective: Objective, distances: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every radius that Adam visits from several starts, and the share of points that each holds."""
    # The best radius is one at which some region is about to fail, so start among those.
    reachable = limits[(limits > 0) & (distances <= limits)]
    if not reachable.size:
        return np.zeros(1), np.zeros(1)
    starts = np.quantile(np.unique(reachable), np.linspace(0, 1, _STARTS), method="nearest")
    # Bounds come in all sizes, and Adam's usual epsilon would swamp the slope of a small one.
    adam = optax.adam(lambda step: jnp.asarray(_TEMPERATURES)[step] / 2, b1=0.5, b2=0.9, eps=1e-100)

    @jax.jit
    def run(log_radii: Array, distances: Array, limits: Array) -> tuple[Array, Array]:
        log_distances = log_length(distances)
        log_limits = jnp.where(limits < 0, NOWHERE, log_length(limits))

        def masses(log_radius: Array, temperature: Array) -> tuple[Array, Array]:
            depths = depth(log_distances, log_radius, log_limits - log_radius)
            return soft_share(depths, temperature), (depths.max(axis=1) >= 0).mean(dtype=float)

        def slope(log_radius: Array, temperature: Array) -> tuple[Array, Array]:
            one = jnp.ones_like(log_radius)
            mass, by_radius, counted = jax.jvp(
                lambda r: masses(r, temperature), (log_radius,), (one,), has_aux=True
            )
            by_mass = jax.grad(objective)(mass)
            # Where the objective is flat, as bound (1) is at 0, more mass breaks the tie.
            usable = jnp.isfinite(by_mass) & (by_mass != 0)
            return jnp.where(usable, by_mass, -1) * by_radius, counted

        def step(carry: tuple[Array, optax.OptState], temperature: Array) -> tuple[tuple, tuple]:
            log_radii, state = carry
            slopes, counted = jax.vmap(slope, (0, None))(log_radii, temperature)
            updates, state = adam.update(slopes, state)
            return (optax.apply_updates(log_radii, updates), state), (jnp.exp(log_radii), counted)

        return lax.scan(step, (log_radii, adam.init(log_radii)), _TEMPERATURES)[1]

    radii, counted = run(np.log(starts) - 1e-4, distances, limits)
    return np.asarray(radii).ravel(), np.asarray(counted).ravel()
