"""Where to put the polytope's faces, and how large the noise may be. Compiled; any choice is sound.

Moving the neurons' faces out makes them lighter, but loosens the relaxations, which draws the
output's faces in. The best z balances the two masses.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from pacjax._numerics.elementary import epsilon, is_double, log1p
from pacjax._numerics.roots import last_positive, with_implicit_gradient
from pacjax.verify._engine.batching import differentiable, run_in_chunks
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._graph import Graph
from pacjax.verify._polytope.faces import Placement, Polytope, Unsafe, polytope, total
from pacjax.verify._polytope.laws import Law

_MOST_Z, _CROWN = 40.0, Settings("crown")


def _deviations(log_mass: Array) -> Array:
    """About the z at which ln Q(z) is this. It is smooth and rising, and 0 for a mass of 1."""
    depth = -log_mass.clip(-1e6, 0)
    return jnp.sqrt(2 * depth - log1p(4 * math.pi * depth) * depth / (depth + 1) + 1e-12)


def _by_tangent(network: Network, law: Law, unsafe: Unsafe) -> Array:
    """The deviations to a failure, were the network linear."""
    y, transpose = jax.vjp(network.graph, law.centre)

    def one(row: Array, limit: Array) -> Array:
        mean, std = law.moments(transpose(row.reshape(y.shape))[0], jnp.asarray(10, y.dtype))
        return ((row * y.ravel()).sum() - limit + mean) / (std + 1e-15)

    z = jax.vmap(one)(unsafe.rows, unsafe.limits)
    z = z if unsafe.clauses is None else jnp.where(unsafe.clauses, z[None], 0).max(axis=1)
    return jnp.minimum(z.min(), 1e3)


def _precision(network: Network, like: Array) -> float:
    """How closely to find a root. A wide network's bound is costly, and full of small jumps."""
    return 2e-3 if network.is_wide else 1e-11 if is_double(like) else 3e-5


def _excess(settings: Settings, network: Network, query: tuple[Law, Unsafe, Array]) -> Array:
    """Positive while a larger z should lower the bound.

    The output's deviations y fall from the tangent's y0 roughly as y0 - k z². At the best z, the
    neurons' faces then weigh about |dy/dz| = 2 (y0 - y) / z times as much as the output's.
    """
    law, unsafe, z = query
    found = polytope(settings, network, law, unsafe, Placement(z))
    steepness = 2 * abs(_by_tangent(network, law, unsafe) - found.nearest) / jnp.maximum(z, 1)
    wanted = _deviations(found.log_inner - jnp.log(jnp.minimum(steepness, 8) + 1e-6))
    y = _deviations(total(found.outputs.log_mass)) + jnp.minimum(found.nearest, 0)
    return jnp.arcsinh(y - jnp.minimum(wanted, _MOST_Z + 5) - 1e-6 * z)


def _best_z(settings: Settings, network: Network, query: tuple[Law, Unsafe]) -> tuple[Array, Array]:
    """One z for all neurons, and whether the excess crosses 0 there."""
    most = jnp.asarray(_MOST_Z, query[0].centre.dtype)
    if not network.nonlinear:
        return most, jnp.array(False)
    close = _precision(network, most)

    def excess(z: Array) -> Array:
        found = _excess(settings, network, (*query, z))
        # Far out, its size says nothing of where the root is.
        return jnp.where((z == most) & ~(found > 0), -jnp.inf, found)

    at_zero = jnp.arcsinh(_by_tangent(network, *query))
    z, left = last_positive(excess, at_zero, most, tolerance=close, enough=16 * close)
    return z, (z > 0) & (z < most) & (left < 4)


def _log_mass(settings: Settings, network: Network, query: tuple[Law, Unsafe, Placement]) -> Array:
    return polytope(settings, network, *query).log_mass


def _tune_placement(
    settings: Settings, network: Network, query: tuple[Law, Unsafe, Array, Array]
) -> Placement:
    """The best placement that projected Adam visits, from one z and CROWN's slopes."""
    law, unsafe, z, steps = query
    first = polytope(_CROWN, network, law, unsafe, Placement(z))
    shifts = {
        v: jnp.zeros_like(faces.log_mass).reshape(-1, 2) for v, faces in first.neurons.items()
    }
    last = jax.tree.map(lambda a: jnp.broadcast_to(a, (len(unsafe.rows), *a.shape)), first.starts)
    start, adam = (shifts, first.starts, last), optax.scale_by_adam(b1=0.5, b2=0.9, eps=1e-12)

    def objective(free: tuple) -> Array:
        return polytope(_CROWN, network, law, unsafe, Placement(z, *free)).log_mass

    def step(i: Array, carry: tuple) -> tuple:
        free, state, best, least = carry
        found, slopes = jax.value_and_grad(objective)(free)
        best = jax.tree.map(lambda new, old: jnp.where(found < least, new, old), free, best)
        moves, state = adam.update(jax.tree.map(jnp.nan_to_num, slopes), state)
        pace = (1 - 0.9 * i / steps).astype(z.dtype)
        shifts = jax.tree.map(lambda s, m: s - 0.1 * pace * m, free[0], moves[0])
        alphas = jax.tree.map(lambda a, m: (a - 0.3 * pace * m).clip(0, 1), free[1:], moves[1:])
        return (shifts, *alphas), state, best, jnp.fmin(found, least)

    carry = start, adam.init(start), start, jnp.full_like(z, jnp.inf)
    return Placement(z, *lax.fori_loop(0, steps + 1, step, carry)[2])


@jax.jit
def best_z(graph: Graph, law: Law, unsafe: Unsafe) -> Array:
    """It has gradients, so that those of the bound follow it."""
    z, crosses = run_in_chunks(_best_z, _CROWN, graph, (law, unsafe))

    def excess(z: Array) -> Array:
        return differentiable(_excess, _CROWN, graph, (law, unsafe, z))

    return with_implicit_gradient(excess, z, crosses)


@jax.jit
def log_mass(graph: Graph, law: Law, unsafe: Unsafe, placement: Placement) -> Array:
    return differentiable(_log_mass, _CROWN, graph, (law, unsafe, placement))


@jax.jit
def tune_placement(graph: Graph, law: Law, unsafe: Unsafe, z: Array, steps: Array) -> Placement:
    return run_in_chunks(_tune_placement, _CROWN, graph.covering(None), (law, unsafe, z, steps))


@jax.jit
def with_slopes(graph: Graph, law: Law, unsafe: Unsafe, z: Array) -> Polytope:
    return polytope(_CROWN, Network.of(graph), law, unsafe, Placement(z), keep=True)


class Goal(NamedTuple):
    """The largest multiple of the law's scale, up to `most`, at which the bound meets a target.

    A `placement` is for a multiple of 1.
    """

    law: Law
    unsafe: Unsafe
    log_target: Array
    most: Array
    placement: Placement | None = None

    def at(self, multiple: Array) -> Law:
        return replace(self.law, scale=multiple * self.law.scale)

    def placement_at(self, multiple: Array) -> Placement | None:
        """The same faces, which are fewer deviations out when the noise is larger."""
        if self.placement is None:
            return None
        z, shifts = jax.tree.map(lambda z: z / multiple, self.placement[:2])
        return self.placement._replace(z=z, shifts=shifts)


def _search(settings: Settings, network: Network, goal: Goal) -> Array:
    # Stop short, so that the target is still met when the bound is computed in another order.
    double = is_double(goal.most)
    wanted = goal.log_target - 2**13 * epsilon(goal.most) * (1024 if double else 1)

    def excess(multiple: Array) -> Array:
        query = goal.at(multiple), goal.unsafe
        placement = goal.placement_at(multiple) or Placement(_best_z(settings, network, query)[0])
        found = _log_mass(settings, network, (*query, placement))
        # Deviations go roughly as 1 / multiple, so this is nearly a line. Only its sign decides.
        size = abs(1 - _deviations(wanted) / jnp.maximum(_deviations(found), 1e-3)) + 1e-20
        return jnp.where(found <= wanted, size, jnp.where(found < -1, -size, -jnp.inf))

    y, (rows, limits, _) = network.graph(goal.law.centre).ravel(), goal.unsafe
    passes = ((rows * y[None]).sum(axis=1) > limits).all().astype(y.dtype)
    close = 2 * _precision(network, goal.most)
    return last_positive(excess, passes, goal.most, tolerance=close, enough=close)[0]


@functools.partial(jax.jit, static_argnums=2)
def largest_multiple(graph: Graph, goal: Goal, steps: int) -> Array:
    """One at which the bound was seen to meet the target, or else 0. Each row is a clause."""
    root = run_in_chunks(_search, _CROWN, graph, goal)
    if steps:
        law = goal.at(root)
        placement = tune_placement(graph, law, goal.unsafe, best_z(graph, law, goal.unsafe), steps)
        z, shifts = jax.tree.map(lambda z: z * root, placement[:2])
        goal = goal._replace(placement=placement._replace(z=z, shifts=shifts))
        root = jnp.maximum(root, run_in_chunks(_search, _CROWN, graph, goal))

    def excess(multiple: Array) -> Array:
        query = graph, goal.at(multiple), goal.unsafe
        placement = goal.placement_at(multiple) or Placement(best_z(*query))
        return log_mass(*query, placement) - goal.log_target

    crosses = (root > 0) & (root < goal.most)
    moving = with_implicit_gradient(excess, jnp.where(crosses, root, 1), crosses)
    return jnp.where(crosses, moving, jnp.where(root > 0, goal.most, 0))
