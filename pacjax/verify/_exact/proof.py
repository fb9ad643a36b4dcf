"""Back-substitution in rational arithmetic, of one linear form over one region.

It is CROWN's pass with no rounding and so no margin, which lets it prove f >= 0 where f is 0. Of
the floating-point bounds it takes only facts, such as that a neuron is inactive. It replaces an
element

    by an equal form    if it is affine, if one of its pieces holds in all of the region, or if it
                        cancels with the same function of equal operands;
    by bounds           otherwise. Below max(a, b) are both a and b, so a proof with either will do.
                        Below -max(a, b) is one of -a and -b, so there must be a proof with each.
                        A smooth function has the ends of its range, and its value at 0. A step
                        function has the whole numbers within its bounds.

What is left is linear in the input, and is lowest at a corner of the box. Where bounds overlap by
next to nothing, as those on a sum of inactive neurons do with 0, another proof settles the order.

In floating point a sum is not its form. But rounding is monotone, so in any order b + Σ w x is at
least b if each w x is at least 0. That, and the pieces, are all that a run's proof may use.
"""

import collections
import functools
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from jax import lax

from pacjax.verify._exact.operations import (
    ONE,
    Element,
    Form,
    Operations,
    OutOfReachError,
    add,
    form,
)
from pacjax.verify._ops.curves import elu_p, hard_swish_p, mish_p
from pacjax.verify._ops.rule import Affine, Nonlinear
from pacjax.verify._ops.smooth import product_p
from pacjax.verify._ops.steps import above_p

# The most terms that one proof may add up, and the most choices of a piece on any path through it.
MOST_TERMS, _MOST_CHOICES = 100_000, 8

# For rising functions: the infimum, the value at 0, and the supremum, where they are rational.
_RISING = {
    lax.tanh_p: (-1, 0, 1),
    lax.erf_p: (-1, 0, 1),
    lax.logistic_p: (0, 0.5, 1),
    lax.exp_p: (0, 1, None),
    lax.expm1_p: (-1, 0, None),
    **dict.fromkeys((elu_p, lax.atan_p, lax.log1p_p), (None, 0, None)),
}
# These are 0 where an operand is.
_VANISHING = (product_p, lax.square_p, lax.sin_p, mish_p, hard_swish_p)
# The values of these are whole numbers.
STAIRS = (above_p, lax.sign_p, lax.floor_p, lax.ceil_p, lax.round_p)

# For each value, an array of shape (lower and upper, elements, regions).
Ends = Mapping[int, np.ndarray]


def _term(key: Element | float) -> Form:
    return form((key, 1) if isinstance(key, tuple) else (ONE, key))


class Proof:
    """One attempt, for the first of some regions. It serves all that agree on each fact it reads.

    Args:
        ends: Bounds on the values that nonlinearities read, those of `STAIRS`, and the output.
        box: The ends of the input.
        near: For each region, how close two bounds must be for a proof of their order to be tried.
        regions: Which to consider. The attribute keeps those for which the outcome holds.
    """

    def __init__(
        self,
        operations: Operations,
        ends: Ends,
        box: np.ndarray,
        near: np.ndarray,
        regions: np.ndarray,
    ) -> None:
        self._operations, self._ends, self._box, self._near = operations, ends, box, near
        self.regions, self.terms = regions, 0
        self._at_least = functools.cache(self._prove_at_least)

    def shows(self, claim: Form, *, strict: bool) -> bool:
        """Whether the form is proved positive, or unless `strict` at least 0."""
        # An output that may be undefined has no finite bounds, and one that may overflow has NaN.
        read = (self._of(element) for element in claim if element != ONE)
        if not all(self._fact(np.isfinite(ends).all(axis=0)) for ends in read):
            return False
        if self._fact(np.isnan(self._ends[max(self._ends)][..., self.regions]).any(axis=(0, 1))):
            return False
        try:
            return self._holds(dict(claim), strict, _MOST_CHOICES)
        except (OutOfReachError, RecursionError):
            return False

    def _fact(self, each: Any) -> Any:
        """The first region's entry on the last axis. Regions with another are left for later."""
        self.regions = self.regions[(each == each[..., :1]).reshape(-1, each.shape[-1]).all(axis=0)]
        return each[..., 0]

    def _of(self, key: Element | float) -> np.ndarray:
        """The lower and upper bounds in each region."""
        if isinstance(key, tuple):
            return self._ends[key[0]][:, key[1], self.regions]
        return np.full((2, len(self.regions)), key)

    def _are_near(self, a: np.ndarray, b: np.ndarray | float) -> bool:
        close = abs(a - b).reshape(-1, len(self.regions)).max(axis=0) <= self._near[self.regions]
        return bool(self._fact(close))

    def _spend(self, terms: int) -> None:
        self.terms += terms
        if self.terms > MOST_TERMS:
            raise OutOfReachError

    def _add(self, total: Form, part: Form, weight: Fraction) -> Form:
        self._spend(len(part) + 8)  # reading an operation takes about as long as these few more
        return add(total, part, weight)

    def _prove_at_least(self, a: Element | float, b: Element | float) -> bool:
        return self._holds(add(_term(a), _term(b), -1), False, _MOST_CHOICES)

    def _are_equal(self, a: Element, b: Element | float) -> bool:
        near = self._are_near(self._of(a), self._of(b))
        return near and self._at_least(a, b) and self._at_least(b, a)

    def _holds(self, claim: Form, strict: bool, choices: int) -> bool:
        """It uses up the form."""
        while (value := max(claim, default=ONE)[0]) > 0:
            layer = sorted(element for element in claim if element[0] == value)
            if isinstance(self._operations.node(layer[0]).rule, Affine):
                for element in layer:
                    weight = claim.pop(element)
                    if (below := self._affine(element, weight)) is None:
                        return False
                    self._add(claim, below, weight)
                continue
            if not self._operations.are_rounded:
                self._cancel_twins(claim, layer)
            bounds = {e: self._bounds(e, below=claim[e] > 0) for e in layer if e in claim}
            if not all(options for options, _ in bounds.values()):
                return False
            # A piece may then be chosen to suit each of those that must all be tried.
            for element in sorted(bounds, key=lambda e: (len(bounds[e][0]) > 1, bounds[e][1])):
                (options, any_will_do), weight = bounds[element], claim.pop(element)
                if len(options) > 1 and choices:
                    self._spend(len(options) * len(claim))
                    tries = (self._add(dict(claim), option, weight) for option in options)
                    outcomes = (self._holds(each, strict, choices - 1) for each in tries)
                    return any(outcomes) if any_will_do else all(outcomes)
                if len(options) > 1 and not any_will_do:
                    return False
                self._add(claim, options[0], weight)
        lowest = claim.pop(ONE, Fraction(0))
        for (_, index), weight in claim.items():
            end = self._fact(self._box[int(weight < 0), index, self.regions])
            lowest += weight * Fraction(end.item())
        return lowest > 0 if strict else lowest >= 0

    def _affine(self, element: Element, weight: Fraction) -> Form | None:
        """A form whose product with the weight is at most the element's, if one is known."""
        found = self._operations.affine(element)
        if not self._operations.rounds(element):
            return found
        signs = ((x, 0.0) if w * weight > 0 else (0.0, x) for x, w in found.items() if x != ONE)
        if not all(self._at_least(*pair) for pair in signs):
            return None
        return {ONE: found[ONE]} if ONE in found else {}

    def _cancel_twins(self, claim: Form, layer: Iterable[Element]) -> None:
        """Remove each w f(a) - w f(b) for which a = b."""
        by_weight = collections.defaultdict(list)
        for element in sorted(element for element in claim if element[0] > 0):
            by_weight[claim[element]].append(element)
        for element in layer:
            for other in by_weight[-claim[element]] if element in claim else ():
                if other in claim and self._are_twins(element, other):
                    del claim[element], claim[other]
                    break

    def _are_twins(self, first: Element, second: Element) -> bool:
        self._spend(1)
        f, g = self._operations.node(first), self._operations.node(second)
        kinds = [(n.primitive, n.params, [varies for varies, _ in n.operands]) for n in (f, g)]
        if kinds[0] != kinds[1] or not (isinstance(f.rule, Nonlinear) and f.rule.elementwise):
            return False
        (a, constants), (b, others) = map(self._operations.operands, (first, second))
        return constants == others and all(map(self._are_equal, a, b))

    def _bounds(self, element: Element, *, below: bool) -> tuple[list[Form], bool]:
        """Forms on one side of a nonlinear element: each everywhere, if True, or else some one."""
        if found := self._operations.pieces(element):
            # In a run, the piece that is the function may be harder to bound than a constant one.
            any_will_do, chosen = found.convex == below, self._leaders(found.keys)
            if any_will_do and self._operations.are_rounded:
                chosen += [
                    i for i, (x, _) in enumerate(found.pieces) if x == ONE and i not in chosen
                ]
            return [form(found.pieces[i]) for i in chosen], any_will_do
        level = self._level(element, below=below)
        return [] if level is None else [form((ONE, level))], True

    def _leaders(self, keys: list[Element | float]) -> list[int]:
        """Keys of which one is the greatest at each input, in the order of their pieces."""
        lower, upper = np.stack([self._of(key) for key in keys], axis=1)
        possible = ~(upper < lower.max(axis=0))
        highest = np.sort(upper, axis=0)[-2:]
        others = np.where(upper == highest[-1], highest[0], highest[-1])
        likely = lower >= others - self._near[self.regions]
        possible, likely = map(np.flatnonzero, self._fact(np.stack([possible, possible & likely])))
        for i in likely.tolist():
            if all(self._at_least(keys[i], keys[j]) for j in possible if j != i):
                return [i]
        return possible.tolist()

    def _level(self, element: Element, *, below: bool) -> float | None:
        """A number on one side of an element that is not piecewise linear, if one is known."""
        primitive = self._operations.node(element).primitive
        if primitive in STAIRS:
            lower, upper = self._of(element)
            level = np.ceil(lower) if below else np.floor(upper)
            return self._fact(np.where(np.isnan(level), np.inf, level)).item()
        if self._operations.are_rounded and primitive not in (product_p, lax.square_p):
            return 0 if below and primitive is lax.exp_p else None  # a polynomial may overshoot
        if primitive in _RISING:
            (x,), _ = self._operations.operands(element)
            infimum, at_zero, supremum = _RISING[primitive]
            pair = (x, 0.0) if below else (0.0, x)
            if self._are_near(self._of(x)[int(not below)], 0) and self._at_least(*pair):
                return at_zero
            return infimum if below else supremum
        if primitive is lax.square_p and below:
            return 0
        if primitive in _VANISHING:
            sources, _ = self._operations.operands(element)
            if primitive is hard_swish_p and self._fact(self._of(sources[0])[1] <= -3):
                return 0
            return 0 if any(self._are_equal(x, 0.0) for x in sources) else None
        return None
