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
from pacjax._numerics.roots import nearly_last_positive, with_implicit_gradient
from pacjax.verify._engine.batching import differentiable, run_in_chunks
from pacjax.verify._engine.network import Network, Settings
from pacjax.verify._graph import Graph
from pacjax.verify._polytope.faces import Placement, Polytope, Unsafe, polytope, total
from pacjax.verify._polytope.laws import Law

_CROWN = Settings("crown")
# A z under the least is taken as 0. The usual one is about right for a bound of 1e-9.
_LEAST_Z, _USUAL_Z, _MOST_Z = 0.01, 7.0, 40.0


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


def _balance(
    settings: Settings, network: Network, law: Law, unsafe: Unsafe, z: Array
) -> tuple[Array, Array]:
    """An excess that is positive while a larger z should lower the bound, and the log of the bound.

    The output's deviations y fall from the tangent's y0 roughly as y0 - k z². At the best z, the
    neurons' faces then weigh about |dy/dz| = 2 (y0 - y) / z times as much as the output's.
    """
    found = polytope(settings, network, law, unsafe, Placement(z))
    steepness = 2 * abs(_by_tangent(network, law, unsafe) - found.nearest) / jnp.maximum(z, 1)
    wanted = _deviations(found.log_inner - jnp.log(jnp.minimum(steepness, 8) + 1e-6))
    y = _deviations(total(found.outputs.log_mass)) + jnp.minimum(found.nearest, 0)
    excess = y - jnp.minimum(wanted, _MOST_Z + 5) - 1e-6 * z
    return excess if network.nonlinear else jnp.ones_like(z), found.log_mass


def _excess(settings: Settings, network: Network, query: tuple[Law, Unsafe, Array]) -> Array:
    return _balance(settings, network, *query)[0]


def _best_z(settings: Settings, network: Network, query: tuple[Law, Unsafe]) -> tuple[Array, ...]:
    """One z for all neurons, whether the excess crosses 0 there, and the log of the bound."""
    most = jnp.asarray(_MOST_Z, query[0].centre.dtype)
    close, tangent = _precision(network, most), jnp.fmax(_by_tangent(network, *query), _LEAST_Z)

    def excess(z: Array) -> tuple[Array, Array]:
        found, log_mass = _balance(settings, network, *query, jnp.where(z < _LEAST_Z, 0, z))
        return jnp.where(z < _LEAST_Z, close, found), log_mass

    guess = jnp.minimum(tangent / 2, _USUAL_Z) if network.nonlinear else most
    z, left, log_mass = nearly_last_positive(excess, tangent, guess, most, close, 16 * close)
    return jnp.where(z < _LEAST_Z, 0, z), (z >= _LEAST_Z) & (z < most) & (left < 27), log_mass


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
    z, crosses, _ = run_in_chunks(_best_z, _CROWN, graph, (law, unsafe))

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


def _shortfall(log_mass: Array, log_target: Array) -> Array:
    """About the multiple over the one that meets the target, if the faces stayed where they are.

    The deviations of a sum of many masses are a little fewer than those of each.
    """
    return (_deviations(log_target) + 0.6) / (_deviations(log_mass) + 0.6)


def _guess(settings: Settings, network: Network, goal: Goal) -> Array:
    """The best faces hardly move with the scale. So find them at one z, a pass at each scale."""
    neurons = sum(network.sizes[value] for value in network.nonlinear)
    z = _deviations(goal.log_target - math.log(1 + neurons / 8)).clip(1, _MOST_Z)

    def excess(multiple: Array) -> tuple[Array, Array]:
        found, log_mass = _balance(settings, network, goal.at(multiple), goal.unsafe, z)
        return jnp.arcsinh(found / z), log_mass

    start = _by_tangent(network, goal.law, goal.unsafe) / (4 * z)
    at_zero = jnp.where(start > 0, z, 0)
    found, _, log_mass = nearly_last_positive(excess, at_zero, start, goal.most, 0.005, 0.05)
    return jnp.where(found > 0, found / _shortfall(log_mass, goal.log_target), goal.most)


def _search(settings: Settings, network: Network, query: tuple[Goal, Array]) -> Array:
    goal, guess = query
    # Stop short, so that the target is still met when the bound is computed in another order.
    double = is_double(goal.most)
    wanted = goal.log_target - 2**13 * epsilon(goal.most) * (1024 if double else 1)

    def excess(multiple: Array) -> tuple[Array, Array]:
        asked = goal.at(multiple), goal.unsafe
        if placement := goal.placement_at(multiple):
            found = _log_mass(settings, network, (*asked, placement))
        else:
            found = _best_z(settings, network, asked)[2]
        # This is nearly a line. Only its sign decides.
        size = abs(1 - _shortfall(found, wanted)) + 1e-20
        return jnp.where(found <= wanted, size, jnp.where(found < -1, -size, -jnp.inf)), found

    y, (rows, limits, _) = network.graph(goal.law.centre).ravel(), goal.unsafe
    passes = ((rows * y[None]).sum(axis=1) > limits).all().astype(y.dtype)
    close = 2 * _precision(network, goal.most)
    return nearly_last_positive(excess, passes, guess * (1 - close / 2), goal.most, close, close)[0]


@functools.partial(jax.jit, static_argnums=2)
def largest_multiple(graph: Graph, goal: Goal, steps: int) -> Array:
    """One at which the bound was seen to meet the target, or else 0. Each row is a clause."""
    root = run_in_chunks(_search, _CROWN, graph, (goal, run_in_chunks(_guess, _CROWN, graph, goal)))
    if steps:
        law = goal.at(root)
        placement = tune_placement(graph, law, goal.unsafe, best_z(graph, law, goal.unsafe), steps)
        z, shifts = jax.tree.map(lambda z: z * root, placement[:2])
        goal = goal._replace(placement=placement._replace(z=z, shifts=shifts))
        root = jnp.maximum(root, run_in_chunks(_search, _CROWN, graph, (goal, root)))

    def excess(multiple: Array) -> Array:
        query = graph, goal.at(multiple), goal.unsafe
        placement = goal.placement_at(multiple) or Placement(best_z(*query))
        return log_mass(*query, placement) - goal.log_target

    crosses = (root > 0) & (root < goal.most)
    moving = with_implicit_gradient(excess, jnp.where(crosses, root, 1), crosses)
    return jnp.where(crosses, moving, jnp.where(root > 0, goal.most, 0))
