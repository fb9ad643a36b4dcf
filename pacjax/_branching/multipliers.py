"""Beta-CROWN's search for multipliers, on a batch of subproblems of one condensed network.

Nothing here is trusted, so it is in float32: `System.lower_bounds` judges what it finds. Sizes are
padded to a few buckets and the layers are data, so one program serves any network of that size.

An array of subproblems has them on its last axis, so that a run of neurons is contiguous.

References:
    Wang et al. (2021), Beta-CROWN. Bunel et al. (2020), Branch and Bound for Piecewise Linear
    Neural Network Verification, for branching on a chord's intercept.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacjax._compiling import jit
from pacjax._numerics.batching import pieces_of
from pacjax._precision import platform
from pacjax.verify.internal import Forms, System

_WINDOW, _DECAYS = 64, (0.6, 0.95)
_dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class _Padded(NamedTuple):
    """A system, with its vectors as columns.

    A pass takes a window of neurons at a time, from the first `used` of `windows`. One that runs
    over its layer's end does no harm: those neurons' own windows put them right, or already have.
    """

    constant: Array
    inputs: Array
    neurons: Array
    inputs_back: Array
    neurons_back: Array
    error: Array
    lower: Array
    upper: Array
    left: Array
    right: Array
    windows: Array
    used: Array


class Found(NamedTuple):
    """For each subproblem.

    Attributes:
        bound: The best lower bound, less a margin for float32's rounding.
        slopes: The alphas and betas that gave it.
        scores: For each neuron, roughly what splitting it would gain; negative if it cannot be.
        corner: The corner of the box at which the bound was reached, as signs.
        value: The goal's own value there, or infinity if that corner breaks a constraint.
    """

    bound: np.ndarray
    slopes: np.ndarray
    scores: np.ndarray
    corner: np.ndarray
    value: np.ndarray


@functools.partial(jit, effort=lambda s, *_: "full" if len(s.error) > 128 else "some")
def _ascend(s: _Padded, goals: Forms, sides: Array, slopes: Array, steps: Array) -> tuple:
    """Projected Adam, on the gradient that the relaxed network's own worst case gives."""
    goal, on_inputs, on_heights = (jnp.asarray(part).T for part in goals)
    sides, slopes, bend = sides.T.astype(slopes.dtype), slopes.T, s.right - s.left
    width = jnp.maximum(s.upper - s.lower, 1e-30)
    is_free = (sides == 0) & (s.lower < 0) & (s.upper > 0)
    straight = jnp.where((sides > 0) | (s.lower >= 0), s.right, s.left)
    chord = jnp.where(is_free, s.left + bend * s.upper / width, straight)
    intercept = jnp.where(is_free, -bend * s.lower * s.upper / width, 0)

    def part(x: Array, i: Array) -> Array:
        return lax.dynamic_slice_in_dim(x, s.windows[i], min(_WINDOW, len(x)))

    def put(x: Array, new: Array, i: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(x, new, s.windows[i], 0)

    def backwards(tuned: Array, betas: Array) -> tuple[Array, Array]:
        """The multipliers, and the coefficients that they leave on the heights."""

        def window(done: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            i = s.used - 1 - done
            g = part(on_heights, i) + _dot(part(s.neurons_back, i), found[0])
            slope = jnp.where(g * part(bend, i) < 0, part(chord, i), part(tuned, i))
            return put(found[0], g * slope - part(betas, i), i), put(found[1], g, i)

        return lax.fori_loop(0, s.used, window, (jnp.zeros_like(tuned),) * 2)

    def forwards(base: Array, below: Array, above: Array, lift: Array) -> tuple[Array, Array]:
        """The operands and the heights, if each neuron has these two slopes and is lifted."""

        def window(i: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            t = part(base, i) + _dot(part(s.neurons, i), found[1])
            h = t * jnp.where(t > 0, part(above, i), part(below, i)) + part(lift, i)
            return put(found[0], t, i), put(found[1], h, i)

        return lax.fori_loop(0, s.used, window, (jnp.zeros_like(base),) * 2)

    def step(i: Array, carry: tuple) -> tuple:
        slopes, mean, square, usual, highest, best, gaps, *_ = carry
        tuned = jnp.where(is_free, s.left + slopes * bend, straight)
        multipliers, g = backwards(tuned, sides * slopes)
        by_chord, pull = g * bend < 0, on_inputs + _dot(s.inputs_back, multipliers)
        lift = jnp.where(by_chord, intercept, 0)
        terms = multipliers * s.constant - abs(multipliers) * s.error + g * lift
        reach = _total(abs(pull))
        bound = goal + _total(terms) - reach
        bound -= 2e-6 * (abs(goal) + reach + _total(abs(multipliers) * width))

        corner = jnp.where(pull > 0, -1, 1).astype(pull.dtype)
        base = s.constant + _dot(s.inputs, corner) - jnp.sign(multipliers) * s.error
        slope = jnp.where(by_chord, chord, tuned)
        t, _ = forwards(base, slope, slope, lift)
        rise = jnp.where(is_free, jnp.where(by_chord, 0, g * bend), -sides) * t

        # An alpha's range is 1. A beta's is about that of the coefficients, or its own size.
        typical = jnp.sqrt(_total((g * width) ** 2) / jnp.maximum(_total(1.0 * (g != 0)), 1))
        typical = jnp.where(typical > 0, typical, reach)
        unit = jnp.where(is_free, 0.25, 0.3 * (abs(g) + slopes + 0.3 * typical[None] / width))
        mean = _DECAYS[0] * mean + (1 - _DECAYS[0]) * rise
        square = _DECAYS[1] * square + (1 - _DECAYS[1]) * rise**2
        done = (i + 1).astype(bound.dtype)
        rate = 0.2 ** ((done - 1) / steps.astype(done.dtype))
        rate *= jnp.sqrt(1 - _DECAYS[1] ** done) / (1 - _DECAYS[0] ** done)
        moved = slopes + rate * unit * mean * lax.rsqrt(square + 1e-36)
        # Short numbers make a saved proof small.
        moved = lax.reduce_precision(moved.clip(0, jnp.where(is_free, 1, 1e18)), 8, 7)
        better, share = (bound > highest)[None], jnp.maximum(1 / done, 0.3)
        best = jnp.where(better, slopes, best)
        gaps, usual = gaps + share * (-g * lift - gaps), usual + share * (t - usual)
        return moved, mean, square, usual, jnp.fmax(bound, highest), best, gaps, corner, base

    zero = jnp.zeros_like(slopes)
    first = slopes, zero, zero, zero, goal - jnp.inf, slopes, zero, jnp.zeros_like(on_inputs), zero
    *_, t, bound, slopes, gaps, corner, base = lax.fori_loop(0, steps, step, first)

    # Both halves gain only as far as the worst case lies near the kink, where the chord is highest.
    near = jnp.minimum(1 - t / s.upper, 1 - t / s.lower).clip(0, 1)
    scores = jnp.where(is_free & (bend != 0), gaps * (near + 0.25), -1)
    t, h = forwards(base, s.left, s.right, zero)
    value = goal + _total(on_inputs * corner) + _total(on_heights * h)
    value = jnp.where(((bend == 0) & (sides * t < 0)).any(axis=0), jnp.inf, value)
    return bound, slopes.T, scores.T, corner.T.astype(jnp.int8), value


def _total(terms: Array) -> Array:
    """Over the first axis. A CPU multiplies by ones faster than it sums."""
    return _dot(jnp.ones(len(terms), terms.dtype), terms)


def _bucket(size: int) -> int:
    """The next of 64, 128, 256, 384, 512, 768, and so on."""
    power = max(1 << max(size - 1, 0).bit_length(), _WINDOW)
    return power * 3 // 4 if power * 3 // 4 >= size > 256 else power


class Ascent:
    """The search, ready for one system and its goals."""

    def __init__(self, system: System, goals: Forms) -> None:
        self._count = len(system.error)
        self._size = size = _bucket(self._count)
        self.batch = 128 if platform() == "cpu" else 4096
        # About how many multiplications one step takes for one subproblem.
        self.work = size * (goals.inputs.shape[1] + size + 200)
        (constant, inputs, neurons), more = system.forms, (0, size - self._count)
        starts = [i for own in system.layers for i in range(own.start, own.stop, _WINDOW)]
        inputs, neurons = np.pad(inputs, [more, (0, 0)]), np.pad(neurons, more)
        constant, *columns = (np.pad(x, more)[:, None] for x in (constant, *system[1:6]))
        with np.errstate(over="ignore"):
            matrices = constant, inputs, neurons, inputs.T, neurons.T, *columns
            arrays: list = [np.ascontiguousarray(x, np.float32) for x in matrices]
            arrays += [np.resize(np.array(starts, np.int32), size), np.int32(len(starts))]
            self._system = jax.device_put(_Padded(*arrays))
            padded = *goals[:2], self._padded(goals.neurons)
            self._goals = Forms(*(part.astype(np.float32) for part in padded))

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, [(0, 0), (0, self._size - self._count)])

    def __call__(
        self, goal: np.ndarray, sides: np.ndarray, slopes: np.ndarray, steps: int
    ) -> Found:
        """From these slopes. With one step, it only gives their bound."""
        sides, slopes = self._padded(sides), self._padded(slopes)
        # The smallest systems come by the thousand, from a pool's rows, and repay a second program.
        is_short = len(goal) <= self.batch // 2 and self.work <= 2**15
        batch = self.batch // 4 if is_short else self.batch
        with jax.enable_x64(False):
            started = [
                _ascend(self._system, self._goals.select(goal[i]), sides[i], slopes[i], steps)
                for i in pieces_of(len(goal), batch)
            ]
        bound, slopes, scores, *rest = (
            np.concatenate(parts)[: len(goal)] for parts in zip(*started, strict=True)
        )
        return Found(bound, slopes[:, : self._count], scores[:, : self._count], *rest)
