"""Each value's rounding error: that of a run of the model, and that of the verifier's own sums.

A rounding is a disturbance that is added to a value, and bounded from that value's limits. A pass
with the coefficients a on the value must take |a| · error from its bound. It gets that for nothing:
an affine value carries its error forwards, as |W| error, to the nonlinearity that reads it, whose
lines move outward by |slope| error. Nothing is carried past a nonlinearity, where intervals would
lose the cancellation that back-substitution keeps. `docs/proofs/verifier.md` has each step.
"""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pacjax.verify._engine.network import Network
from pacjax.verify._ops.piecewise_linear import leaky_relu_p
from pacjax.verify._ops.rule import Affine, Format, Interval, Relaxation


class Enclosure(NamedTuple):
    """A value is centre + l + e, for |l| <= radius and |e| <= error.

    l is the part that back-substitution follows: for an affine value, W times its sources' own.
    `lost` is the most that a pass from here loses to coefficients that underflow. It and `error`
    are None if rounding is ignored.
    """

    centre: Array
    radius: Array
    error: Any = None
    lost: Any = None

    @property
    def interval(self) -> Interval:
        reach = self.radius if self.error is None else self.radius + self.error
        return Interval(self.centre - reach, self.centre + reach)

    def shortfall(self, row: Array) -> Array | int:
        """How far row · (v - centre) can be below the bound that a pass finds for row · l."""
        return 0 if self.error is None else (abs(row) * self.error).sum() + self.lost


class Rounding(NamedTuple):
    """The errors of one network.

    Attributes:
        own: The verifier's arithmetic.
        run: The model's.
        readers: For each value, those that read it, once for each time that they do.
        chains: For each affine value, the most roundings that one of its terms can go through.
    """

    network: Network
    own: Format
    run: Format
    readers: Mapping[int, list[int]]
    chains: dict[int, int]

    @classmethod
    def of(cls, network: Network, like: Array) -> "Rounding | None":
        if network.graph.arithmetic is None:
            return None
        readers = collections.defaultdict(list)
        for value, node in enumerate(network.graph.nodes, start=1):
            for source in node.sources:
                readers[source].append(value)
        found = cls(network, Format.of(like.dtype.name), network.graph.format, readers, {})
        affine = [value for value in range(network.output + 1) if network.is_affine(value)]
        for value in affine:
            own, sources = network.graph.roundings(network.node(value)), network.node(value).sources
            earlier = [0, *(found.chains[x] for x in sources if found._is_merged(x))]
            found.chains[value] = own + (sum(earlier) if own else max(earlier))
        for value in filter(found._is_merged, reversed(affine)):
            found.chains[value] = found.chains[readers[value][0]]
        return found

    def _is_merged(self, value: int) -> bool:
        """Whether a runtime may compute a value and its reader as one sum, in any order.

        So it adds a bias or a shortcut to a product's terms, and folds in a batch normalisation.
        """
        if not (self.network.is_affine(value) and len({*self.readers[value]}) == 1):
            return False
        rule = self.network.node(self.readers[value][0]).rule
        return isinstance(rule, Affine) and rule.terms is None

    @property
    def tiny(self) -> float:
        """It covers a few numbers that underflow, or are flushed to 0."""
        return 8 * max(self.own.tiny, self.run.tiny)

    def of_a_sum(self, value: int) -> float:
        """The relative error of the verifier's sum over a value, and of adding that to a bound."""
        return self.own.gamma(self.network.sizes[value] + self.network.output + 32)

    def _of_coefficients(self, value: int, source: int) -> float:
        """That of a pass's coefficient on a source, which gathers those of all that read it."""
        network, results = self.network, self.network.sizes[value]
        rule = network.node(value).rule
        if rule.pointwise if isinstance(rule, Affine) else network.rule(value).elementwise:
            results //= max(network.sizes[source], 1)
        return self.own.gamma(results + len(self.readers[source]) + 16)

    def _enclose(self, value: int, found: Enclosure, before: Mapping[int, Enclosure]) -> Enclosure:
        """Add the rounding of a bound on the value: of its centre times a row, plus the rest."""
        centre, radius, error, _ = lax.stop_gradient(found)
        terms = self.network.sizes[value] if value == self.network.output else 0
        error += self.own.gamma(terms + 4) * abs(centre) + self.own.gamma(4) * radius + self.tiny
        held = jnp.where(jnp.isfinite(radius), 1 + radius, 0).sum()
        lost = (before[value - 1].lost if value else 0) + 2**26 * self.own.tiny * held
        return found._replace(error=error * (1 + self.of_a_sum(value)), lost=lost)

    def _unless_beyond_the_range(self, error: Array, size: Array) -> Array:
        """What may overflow in a run proves nothing."""
        return jnp.where(size > self.run.largest * 0.75, jnp.nan, error)

    def around(self, value: int, x: Interval, before: Mapping[int, Enclosure]) -> Enclosure:
        """Of the input, which a run rounds, or of a nonlinear value with its errors in `x`."""
        size = lax.stop_gradient(x.magnitude)
        error = self._unless_beyond_the_range(self.run.gamma(int(value == 0)) * size, size)
        radius = x.half_width + self.own.gamma(4) * size + self.tiny + 0 * error
        return self._enclose(value, Enclosure(x.middle, radius, error), before)

    def of_affine(
        self,
        value: int,
        found: Enclosure,
        enclosures: Mapping[int, Enclosure],
        intervals: Mapping[int, Interval],
        absolute: Callable[[list[Array]], Array],
    ) -> Enclosure:
        """The computed centre and radius, with their error. `absolute` is x -> |W| x + |b|.

        A sum of terms that each go through k roundings is off by at most gamma(k) times the sum of
        their sizes. A term is charged once, where it enters a chain of merged values.
        """
        node, chain = self.network.node(value), self.chains[value]
        assert isinstance(node.rule, Affine)
        gamma, parts, sizes = self.own.gamma(chain + 1) + self.run.gamma(chain), [], []
        whole: Any = 0
        for source in node.sources:
            (centre, radius, error, _), x = lax.stop_gradient(
                (enclosures[source], intervals[source])
            )
            size = jnp.maximum(jnp.minimum(x.magnitude, abs(centre) + radius + error), abs(centre))
            sizes.append(size)
            carried = error + self._of_coefficients(value, source) * radius
            parts.append(carried / gamma + (0 if self._is_merged(source) else size))
            whole += (size + radius).sum() if node.rule.scales else 0  # a weight may be flushed
        size = lax.stop_gradient(absolute(parts))
        error = gamma * size * (1 + self.own.gamma(chain + 16)) + self.tiny * (chain + whole)
        if self.run.unit and chain:
            error = self._unless_beyond_the_range(error, size)
        if self.run.unit and node.doubts:
            error += lax.stop_gradient(self.network.apply_doubts(value, sizes))
        if self.run.unit and node.rule.run_error:
            error += node.rule.run_error(self.run, x, **dict(node.params))
        radius = found.radius * (1 + self.own.gamma(chain + 4))
        return self._enclose(value, Enclosure(found.centre, radius, error), enclosures)

    def of_nonlinear(self, value: int, found: Relaxation, operands: list) -> Relaxation:
        """A relaxation with its `error`, by which its range is widened."""
        node, rule = self.network.node(value), self.network.rule(value)
        y, size, operands = lax.stop_gradient((found.range, found.size, operands))
        error = self.own.gamma(32 + 4 * self._row(value)) * (size + y.magnitude)
        if self.run.unit:
            error += rule.run_error(self.run, y, *operands, **node.options)
            for _, position in node.doubts:  # of a floor, or of a slope
                reach = operands[0].magnitude if node.primitive is leaky_relu_p else 1
                error += reach * lax.stop_gradient(self.network.graph.constants[position])
            error = self._unless_beyond_the_range(error, y.magnitude + error)
        # A relaxation's own formulas, and a runtime's, may underflow before they are scaled up.
        error += 2**30 * self.tiny
        widened = Interval(found.range.lower - error, found.range.upper + error)
        return found._replace(range=widened, error=error)

    def _row(self, value: int) -> int:
        """The length of the rows that a nonlinear function sums along."""
        rows = (self.network.shapes[x][-1:] for x in self.network.node(value).sources)
        return 0 if self.network.rule(value).elementwise else max(map(math.prod, rows))

    def per_slope(self, value: int, source: int, x: Enclosure) -> Array:
        """How far a line moves outward for each unit of its slope in a source."""
        gamma = self._of_coefficients(value, source)
        centring = self.own.gamma(4 + self._row(value)) * abs(x.centre)
        return lax.stop_gradient((1 + gamma) * x.error + gamma * x.radius + centring)
