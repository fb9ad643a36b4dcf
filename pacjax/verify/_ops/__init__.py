"""The one table of operators: a rule for each primitive that the verifier accepts."""

from jax.extend.core import Primitive

from pacjax.verify._ops import (
    affine,
    convex,
    convolution,
    curves,
    normalisation,
    piecewise_linear,
    pooling,
    smooth,
    softmax,
    steps,
)
from pacjax.verify._ops.rule import Rule

RULES: dict[Primitive, Rule] = {
    **affine.RULES,
    **convex.RULES,
    **convolution.RULES,
    **curves.RULES,
    **normalisation.RULES,
    **piecewise_linear.RULES,
    **pooling.RULES,
    **smooth.RULES,
    **softmax.RULES,
    **steps.RULES,
}
# These relaxations have long formulas, which XLA copies into every backward pass that reads them.
SLOW_TO_COMPILE = frozenset(
    {*convex.RULES, *curves.RULES, *normalisation.RULES, *softmax.RULES, *steps.RULES}
)
