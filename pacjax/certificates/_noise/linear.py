"""A model that is affine throughout is a linear vote. The verifier bounds its margins."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from pacjax import verify
from pacjax._outward import rounded
from pacjax._precision import double_precision
from pacjax.certificates._base import ModelUnderTest
from pacjax.noise.internal import largest_multiple, mean_flip_probability
from pacjax.verify import Graph, Interval

# The weights are read off a feature at a time, for each pair of classes. Past these, count flips.
_MOST_FEATURES, _MOST_WEIGHTS = 4096, 10**8
_EPSILON = float(np.finfo(np.float64).eps)


def is_linear(model: ModelUnderTest) -> bool:
    """A run's rounding could flip a close call every time, which the closed form cannot allow."""
    size = model.example.size
    if (
        model.arithmetic != "real"
        or size > _MOST_FEATURES
        or size * model.classes**2 > _MOST_WEIGHTS
    ):
        return False
    return model.graph.scores.is_affine


@jax.jit
def _score_bounds(graph: Graph, x: jax.Array) -> Interval:
    limits = functools.partial(verify.output_bounds, graph, method="ibp")
    return jax.vmap(lambda point: limits(point, point))(x)


@jax.jit
def _mean(margin: jax.Array, norm: jax.Array, sigma: float) -> jax.Array:
    scaled = sigma * norm * (1 + 2 * _EPSILON) + np.finfo(np.float64).tiny
    return mean_flip_probability(margin, scaled)


class LinearMargins(NamedTuple):
    """Bounds from which a linear vote's flip probabilities under Gaussian noise follow.

    With scores W x + b, noise of size sigma moves the margin of class i over class j by a normal
    variable with standard deviation sigma |W_i - W_j|, so j overtakes i with probability
    Phi(-margin / (sigma |W_i - W_j|)). Both arrays have the shape (points, competing classes).

    Attributes:
        margin: A lower bound on the winning class's margin over each other.
        norm: An upper bound on the Euclidean norm of the difference of their weights.
    """

    margin: np.ndarray
    norm: np.ndarray

    @classmethod
    def of(cls, model: ModelUnderTest, x: np.ndarray) -> "LinearMargins":
        size, classes = model.example.size, model.classes
        probes = np.eye(size + 1, size, -1).reshape(size + 1, *x.shape[1:])
        with double_precision():
            graph = model.graph.scores.astype(np.dtype(np.float64))
            limits = _score_bounds(graph, np.concatenate([probes, x]))
        low, high = (np.asarray(end).reshape(-1, classes) for end in limits)

        with np.errstate(all="ignore"):
            # A feature's weight is the score at its unit vector, less the score at 0.
            least = np.nextafter(low[1 : size + 1] - high[0], -np.inf)
            most = np.nextafter(high[1 : size + 1] - low[0], np.inf)
            norms = np.stack(
                [
                    np.hypot.reduce(np.maximum(most[:, [c]] - least, most - least[:, [c]]), axis=0)
                    for c in range(classes)
                ]
            ) * (1 + 2 * (size + 2) * _EPSILON)
            winner = low[size + 1 :].argmax(axis=1)
            own = np.take_along_axis(low[size + 1 :], winner[:, None], axis=1)
            margin, norm = np.nextafter(own - high[size + 1 :], -np.inf), norms[winner]
        # What overflowed is unknown, and a margin of 0 gives it the greatest loss.
        known = np.isfinite(margin) & np.isfinite(norm)
        margin, norm = np.where(known, margin, 0), np.where(known, norm, 1)
        others = np.arange(classes) != winner[:, None]
        return cls(*(part[others].reshape(len(x), classes - 1) for part in (margin, norm)))

    def flips(self, sigmas: tuple[float, ...]) -> tuple[float, ...]:
        """The sum of the points' flip probabilities at each sigma, rounded up."""
        with double_precision():
            means = np.array([_mean(*self, sigma) for sigma in sigmas])
        return tuple(np.nextafter(means * len(self.margin), np.inf).tolist())

    def largest_sigma(self, target: float, delta: float, most: float) -> float:
        """In four digits, and far enough below the root that any device finds it to pass."""
        with double_precision():
            root = float(largest_multiple(*self, *np.array([target, delta, most])))
        if not root > 0:
            return 0.0
        return most if root == most else float(rounded(root * (1 - 1e-6), up=False))
