"""A model with the outputs that a property's constraints are linear in.

A constraint may read the inputs, which then become outputs too. If the model ends with a softmax
p of logits z, or its logarithm, each constraint is put in the form that has the tightest bounds:

    p_i <= p_j    z_i - z_j <= 0, which is linear
    p_i <= t      -log Σ_{j≠i} exp(z_j - z_i) - log t + log(1 - t) <= 0: the log-odds, which are
                  nearly linear however close to 0 or 1 the probability is
    any other     as it is, with the softmax as a layer inside the network

Each holds just where the original does, ties included. The logarithms of the limits are irrational,
so they are part of the graph, where the verifier rounds them outward.

As it runs, a softmax is that of slightly other logits, times a factor near 1, and its smallest
probabilities are all 0. So the first form then serves only a property that asks which class wins,
and the log-odds are uncertain by what the factor can do.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._precision import double_precision
from pacjax.verify import Graph, trace
from pacjax.verify.internal import Node, Operand, log_softmax_p, sum_error, uncertain_p

# Log-odds take a sum over the classes for each constraint. Beyond this many terms, all share one.
_MOST_TERMS = 2**14
# Nearer than this to 0, a number is lost in the verifier's margin for underflow.
_SMALLEST = 1e-100

Part = tuple[Callable[[Array], Array], int]  # a flat function of the value with this number


def _splice(graph: Graph, function: Callable[[Array], Array], shape: tuple, source: int) -> tuple:
    """A function's nodes, to follow the graph's and read `source`; and all the constants."""
    own = trace(function, np.zeros(shape), arithmetic="real")

    def renumber(varies: bool, position: int) -> Operand:
        if varies:
            return Operand(True, position + len(graph.nodes) if position else source)
        return Operand(False, position + len(graph.constants))

    nodes = (replace(n, operands=tuple(renumber(*o) for o in n.operands)) for n in own.nodes)
    return (*nodes,), graph.constants + own.constants


def _append_function(graph: Graph, function: Callable[[Array], Array], source: int) -> Graph:
    """The graph, and after it a function of its value `source`."""
    nodes, constants = _splice(graph, function, graph.shapes[source], source)
    return replace(graph, constants=constants, nodes=graph.nodes + nodes)


def prepend_function(graph: Graph, function: Callable[[Array], Array], size: int) -> Graph:
    """The graph of a function of a vector, which gives its flat input. Call it in float64.

    Its steps are allowed a run's rounding. The last is a product, to cover that of the input.
    """
    first, constants = _splice(
        replace(graph, nodes=()), lambda v: 1.0 * function(v).reshape(graph.input_shape), (size,), 0
    )

    def moved(node: Node) -> Node:
        operands = (Operand(varies, i + varies * len(first)) for varies, i in node.operands)
        return replace(node, operands=(*operands,))

    return Graph(constants, (*first, *map(moved, graph.nodes)), (size,), graph.arithmetic)


def _scores(graph: Graph) -> Graph:
    """The graph before any softmax. A weight of 0 makes all outputs undefined where one is."""
    if not (graph.is_partial and (graph.head or graph.format.unit)):
        return graph.scores
    with double_precision():
        return _append_function(graph.scores, lambda z: z + 0 * z.sum(), len(graph.scores.nodes))


def join_outputs(graph: Graph, parts: list[Part]) -> Graph:
    """The graph whose output is these flat functions of its values, end to end."""
    ends = []
    for function, source in parts:
        before, graph = len(graph.nodes), _append_function(graph, function, source)
        ends.append(Operand(True, len(graph.nodes) if len(graph.nodes) > before else source))
    shape = (sum(graph.shapes[end.position][0] for end in ends),)
    last = Node(lax.concatenate_p, (("dimension", 0),), tuple(ends), shape, None)
    return replace(graph, nodes=(*graph.nodes, last))


def _log_odds(
    rows: np.ndarray, limits: np.ndarray, in_logs: bool, doubt: float
) -> Callable[[Array], Array]:
    """For rows with one weight w and a limit c, how far the log-odds are above those of c / w."""
    count, classes = rows.shape
    own, weights = abs(rows).argmax(axis=1), rows.sum(axis=1)
    others = np.arange(classes - 1) + (np.arange(classes - 1) >= own[:, None])
    # The odds are |c| / (|w| - |c|). That difference is kept whole, as a float and what it lost.
    sizes, rest = abs(limits), abs(weights) - abs(limits)
    exact = np.vectorize(Fraction, otypes=[object])
    lost = (exact(abs(weights)) - exact(sizes) - exact(rest)).astype(float)

    def excess(logits: Array) -> Array:
        z = logits.ravel()
        gaps = z[others] - z[own, None]
        odds = -gaps[:, 0] if classes == 2 else -jax.nn.logsumexp(gaps, axis=1)
        odds = uncertain_p.bind(odds, by=doubt) if doubt else odds
        zero = jnp.zeros(count) * z[own]  # it keeps the limits from being worked out in floats
        if in_logs:
            level = (zero + limits) / weights
            return odds - level + jnp.log(-jnp.expm1(level))
        return odds - jnp.log(zero + sizes) + jnp.log(zero + rest + lost)

    return excess


def with_outputs_for(
    graph: Graph, rows: np.ndarray, limits: np.ndarray, *, asks_the_winner: bool
) -> tuple[Graph, np.ndarray, np.ndarray]:
    """A graph in float64, and the same constraints, in the same order, as rows on its outputs.

    The rows given are on the model's flat outputs, and perhaps after those on its flat inputs. The
    graph that is returned has no head.
    """
    graph, size = graph.astype(np.dtype(np.float64)), math.prod(graph.shapes[-1])
    on_outputs, on_inputs = np.split(rows, [size], axis=1)
    terms, alone = (on_outputs != 0).sum(axis=1), ~on_inputs.any(axis=1)
    weights, read = on_outputs.sum(axis=1), np.flatnonzero(on_inputs.any(axis=0))
    compares = alone & (terms == 2) & (weights == 0) & (limits == 0)
    in_logs, run = graph.head is log_softmax_p, graph.format
    compares &= asks_the_winner or in_logs or size == 2 or not run.unit
    on_scores = compares | (terms == 0) | (graph.head is None)
    scores = _scores(graph)
    if not len(read) and on_scores.all():
        return scores, on_outputs, limits

    last = len(scores.nodes)
    parts: list[Part] = [(jnp.ravel, last)]
    columns = [on_outputs * on_scores[:, None]]
    with np.errstate(all="ignore"):
        level = limits / weights
        # A run moves a probability t by a share s, and so its log-odds by at most 2 s / (1 - t).
        moved = 2 * sum_error(run, size) + (0 if in_logs else 2**32 * run.tiny / level)
        doubt = 2 * moved / (-np.expm1(level) if in_logs else 1 - level)
    least, most = (-1 / _SMALLEST, -_SMALLEST) if in_logs else (_SMALLEST, 1)
    by_odds = ~on_scores & alone & (terms == 1) & (least < level) & (level < most)
    by_odds &= doubt < 0.1
    by_odds &= (abs(limits) > _SMALLEST) & (1 < size <= _MOST_TERMS / max(by_odds.sum(), 1))
    if by_odds.any():
        odds = _log_odds(on_outputs[by_odds], limits[by_odds], in_logs, float(doubt[by_odds].max()))
        parts.append((odds, last))
        columns.append(np.zeros((len(rows), by_odds.sum())))
        columns[-1][by_odds] = np.diag(np.sign(weights[by_odds]))
    if (general := ~on_scores & ~by_odds).any():
        head = jax.nn.log_softmax if in_logs else jax.nn.softmax
        # Left as the last step, it would be read as a head again.
        parts.append((lambda z: 1.0 * head(z.ravel()), last))
        columns.append(on_outputs * general[:, None])
    if len(read):
        parts.append((lambda x: x.ravel()[read], 0))
        columns.append(on_inputs[:, read])
    with double_precision():
        graph = join_outputs(scores, parts).astype(np.dtype(np.float64))
    return graph, np.concatenate(columns, axis=1), np.where(by_odds, 0, limits)
