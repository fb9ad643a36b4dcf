"""Gaussian draws from beyond a polytope's faces, where all the failures are.

Pick a face in proportion to its mass, and draw from beyond it. A point beyond several faces can be
reached through each, so it counts only if it was reached through the first. A hit, a failure that
counts, then has the probability P(failure beyond some face) / M, for the sum M of their masses.

References:
    Karp and Luby (1983), Monte-Carlo Algorithms for Enumeration and Reliability Problems.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pacjax._random import uniform
from pacjax.verify._graph import Graph
from pacjax.verify._polytope.faces import Unsafe, total
from pacjax.verify._polytope.laws import NOTHING, Law
from pacjax.verify._polytope.search import with_slopes

# The slopes of all faces are held at once, so many numbers at most.
_MOST_SLOPES = 2**27
# Faces that are lighter than this share of the whole are charged in full, and not sampled.
_LEAST_SHARE = 1e-12
# It covers the rounding of a unit normal, of its product with a draw, and of a mass.
_DOUBT = 1e-8

# For flat inputs in rows: whether each is proved to fail, and whether it is not proved to pass.
Verdicts = Callable[[np.ndarray], np.ndarray]


def can_sample(graph: Graph) -> bool:
    neurons = sum(math.prod(graph.shapes[v]) for v in graph.neurons)
    return 2 * neurons * math.prod(graph.input_shape) <= _MOST_SLOPES


class Outside(NamedTuple):
    """Half-spaces normals · u >= z in a standard normal u, for the input centre + scale u.

    Attributes:
        rest: The most probability that failures beyond none of them can have.
    """

    centre: np.ndarray
    scale: np.ndarray
    normals: np.ndarray
    z: np.ndarray
    rest: float

    @classmethod
    def of(cls, graph: Graph, law: Law, unsafe: Unsafe, z: float) -> "Outside":
        """For Gaussian noise that is not clipped, in float64."""
        found = with_slopes(graph, law, unsafe, np.float64(z))
        parts = jax.tree.map(np.asarray, [found.outputs, *found.neurons.values()])
        log_mass, distance = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
        least = max(float(found.log_mass) + np.log(_LEAST_SHARE), -600)
        # A face that holds most of the mass may stand for a bound that proves nothing.
        kept = (log_mass > least) & (log_mass < -0.1)
        masks = np.split(kept, np.cumsum([len(part.log_mass) for part in parts])[:-1])
        centre, scale = np.ravel(law.centre), np.ravel(law.scale)
        normals = -np.concatenate([p.slopes[m] for p, m in zip(parts, masks, strict=True)]) * scale
        lengths = np.linalg.norm(normals, axis=1)
        rest = float(total(found.log_box[None], jnp.where(kept, NOTHING, log_mass)))
        rest = np.exp(rest) * (1 + _DOUBT) + 1e-300 if rest < 0 else 1
        return cls(
            centre, scale, normals / lengths[:, None], distance[kept] / lengths - _DOUBT, rest
        )

    @property
    def mass(self) -> float:
        """M, to about twelve digits."""
        return float(special.ndtr(-self.z).sum())

    def running_counts(
        self, n: int, bits: np.random.PCG64, verdicts: Verdicts
    ) -> Iterator[tuple[int, int, int, np.ndarray]]:
        """After each batch: the draws, the sure hits, the possible ones, and its failing inputs."""
        log_mass, random = special.log_ndtr(-self.z), np.random.RandomState(bits)
        shares = np.exp(log_mass - log_mass.max()).cumsum()
        size, sure, possible = min(max(2**20 // len(self.centre), 1), 2**14), 0, 0
        for done in range(0, n, size):
            picks, depths = uniform(bits, (2, size))
            face = shares.searchsorted(picks * shares[-1], "right").clip(max=len(shares) - 1)
            u, normals = random.standard_normal((size, len(self.centre))), self.normals[face]
            along = -special.ndtri_exp(log_mass[face] + np.log1p(-depths))
            u += (along - np.einsum("ij,ij->i", u, normals))[:, None] * normals
            x = self.centre + self.scale * u
            fails, may_fail = verdicts(x)[:, : n - done]
            rows = np.flatnonzero(may_fail)
            earlier = np.arange(len(self.z)) < face[rows, None]
            beyond = np.where(earlier, u[rows] @ self.normals.T - self.z, -1).max(axis=1)
            # What rounding leaves in doubt counts against both sides.
            sure += int((fails[rows] & (beyond < -_DOUBT)).sum())
            possible += int((beyond < _DOUBT).sum())
            yield min(done + size, n), sure, possible, x[rows][fails[rows]]
