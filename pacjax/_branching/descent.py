"""The search for counterexamples: projected gradient descent from many starts at once.

A clause holds where its excess, the largest rows[k] · model(x) - limits[k] of its constraints, is
not positive. Each start is given one clause, and lowers that excess within its box. Nothing here is
trusted: a point that it finds is only a candidate.

A trained network is often flat around an image, since the neurons that would change its answer are
off there, and have no gradient. So a path begins with each ReLU's slope smoothed to a sigmoid.
That lets it feel the neurons that are nearly on. It ends with the true slopes.

References:
    Madry et al. (2018), Towards Deep Learning Models Resistant to Adversarial Attacks. Gowal et al.
    (2019), An Alternative Surrogate Loss for PGD-based Adversarial Testing, for one clause a start.
    Athalye et al. (2018), Obfuscated Gradients Give a False Sense of Security, on surrogates.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from pacjax._branching.problem import Constraints, Problem
from pacjax._precision import platform
from pacjax._random import uniform
from pacjax.verify import Graph
from pacjax.verify.internal import multiplications

_STEPS, _BLURRED_STEPS, _KEPT = 100, 60, 16
# A step is this share of the box's width: from across much of it, down to a fine adjustment.
_ADAM = optax.adam(optax.exponential_decay(0.4, _STEPS, 0.005), b1=0.5, b2=0.9, eps=1e-30)


def run_with_smooth_slopes(graph: Graph, x: Array, blur: Array) -> Array:
    """The graph's own output. Its kinks' slopes turn over `blur` times a layer's usual distance."""
    values = [x.reshape(graph.input_shape)]
    for node in graph.nodes:
        varying = [values[source] for source in node.sources]
        y = node.call(node.rule.apply, varying, graph.constants)
        if node.primitive in (lax.max_p, lax.min_p) and len(varying) == 1:
            (kink,) = (graph.constants[i] for varies, i in node.operands if not varies)
            beyond = (varying[0] - kink) * (1 if node.primitive is lax.max_p else -1)
            slope = jax.nn.sigmoid(beyond / (blur * abs(beyond).mean() + 1e-300))
            y, slope, fixed = lax.stop_gradient((y, jnp.nan_to_num(slope, nan=1), varying[0]))
            y += slope * (varying[0] - fixed)
        values.append(y)
    return values[-1].ravel()


@jax.jit
def _descend(
    graph: Graph,
    constraints: Constraints,
    lower: Array,
    upper: Array,
    start: Array,
    clause: Array,
    blur: Array,
) -> tuple[Array, Array]:
    """The lowest excess on each path and its input. Paths start from places in [0, 1] in boxes."""

    def excess(
        place: Array, lower: Array, upper: Array, members: Array, blur: Array
    ) -> tuple[Array, Array]:
        x = lower + place * (upper - lower)
        over = constraints.rows @ run_with_smooth_slopes(graph, x, blur) - constraints.limits
        return over[members].max(where=members >= 0, initial=-jnp.inf), x

    def step(i: Array, carry: tuple) -> tuple:
        place, state, lowest, best = carry
        slope_of = jax.vmap(jax.value_and_grad(excess, has_aux=True))
        fading = blur * jnp.maximum(1 - i / _BLURRED_STEPS, 0)
        (found, x), slope = slope_of(place, lower, upper, constraints.clauses[clause], fading)
        best = jnp.where((found < lowest)[:, None], x, best)
        move, state = _ADAM.update(jnp.nan_to_num(slope, posinf=0, neginf=0), state)
        return (place + move).clip(0, 1), state, jnp.fmin(found, lowest), best

    first = start, _ADAM.init(start), jnp.full(len(start), jnp.inf), lower
    *_, lowest, best = lax.fori_loop(0, _STEPS, step, first)
    return lowest, best.clip(lower, upper)


class Descent:
    """Rounds of the search, each short whatever the network's size. Call it in float64."""

    def __init__(self, problem: Problem, bits: np.random.PCG64) -> None:
        self._problem, self._bits = problem._replace(graph=jax.device_put(problem.graph)), bits
        work = multiplications(problem.graph) + problem.constraints.rows.size
        most = (2**24 if platform() == "cpu" else 2**30) // max(work, 2**16)
        self.size = 1 << max(most.bit_length() - 1, 0)
        # For each clause, the lowest excess that has been reached, and how many paths it has had.
        self._lowest = np.full(len(problem.constraints.clauses), math.inf)
        self._tried = np.zeros(len(self._lowest))
        # The last round's best input, if it came closer than any before.
        self.nearest = problem.roots.lower[:0]

    def _clauses(self, applies: np.ndarray) -> np.ndarray:
        """One for each start. A clause's share of them falls with its rank in coming close."""
        rank = np.argsort(np.argsort(self._lowest, kind="stable"))
        chosen = np.zeros(len(applies), int)
        for i, allowed in enumerate(applies):
            chosen[i] = np.where(allowed, self._tried * (1 + rank), np.inf).argmin()
            self._tried[chosen[i]] += 1
        return chosen

    def candidates(self, lower: np.ndarray, upper: np.ndarray, applies: np.ndarray) -> np.ndarray:
        """Inputs that seem to fail, the clearest first, from one round in some of these boxes."""
        boxes = np.flatnonzero(applies.any(axis=1))
        if not len(boxes):
            return lower[:0]
        boxes = np.resize(boxes[np.argsort(self._bits.random_raw(len(boxes)))], self.size)
        clause = self._clauses(applies[boxes])
        # A third of the coordinates start on a face, where failures often are and draws never.
        start = (1.5 * uniform(self._bits, (self.size, lower.shape[1])) - 0.25).clip(0, 1)
        # From hardly any smoothing to much, since no one amount suits every network.
        blur = uniform(self._bits, (self.size,)) ** 3
        graph, constraints = self._problem.graph, self._problem.constraints
        lowest, x = jax.device_get(
            _descend(graph, constraints, lower[boxes], upper[boxes], start, clause, blur)
        )
        order = np.argsort(lowest, kind="stable")[:_KEPT]
        self.nearest = x[order[: int(lowest[order[0]] < self._lowest.min())]]
        np.fmin.at(self._lowest, clause, lowest)
        return x[order[lowest[order] <= 0]]
