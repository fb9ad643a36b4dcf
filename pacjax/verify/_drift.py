"""How far a plain floating-point run of a network can be from its value in real arithmetic."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from pacjax.verify._graph import Graph
from pacjax.verify._network import Network
from pacjax.verify._planes import Interval
from pacjax.verify._propagation import Propagation, Region, Settings
from pacjax.verify._rounding import Allowance
from pacjax.verify._rules import Affine, Pool, leaky_relu_p

# None of these moves by more than its operand does.
_GENTLE = (lax.max_p, lax.min_p, lax.abs_p, lax.tanh_p, lax.logistic_p)


@jax.jit
def drift(graph: Graph, box: Interval) -> Array:
    """A limit on each score's rounding error that holds throughout a box; inf or NaN if unknown."""
    network = Network.of(graph)
    propagation = Propagation(network, Region(box), Settings("ibp", round_outward=True))
    relative, errors = Allowance.of(network, box.lower).relative, [jnp.zeros_like(box.lower)]
    for value, node in enumerate(network.graph.nodes, start=1):
        inherited = [errors[source] for source in node.sources]
        if isinstance(node.rule, Affine):
            error = propagation.unsigned(node, node.rule, inherited, offsets=False)
        elif isinstance(node.rule, Pool):
            error = inherited[0].max()
        elif node.primitive in _GENTLE:
            error = inherited[0]
        elif node.primitive is leaky_relu_p:
            error = inherited[0] * abs(network.graph.constants[node.operands[1].position]).max(
                initial=1
            )
        else:
            error = jnp.array(jnp.inf)
        error = jnp.broadcast_to(error, node.shape)
        errors.append(error + relative * (error + propagation.magnitude(value)))
    return errors[-1]
