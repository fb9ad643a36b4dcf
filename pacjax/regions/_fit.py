"""Fitting the places and shapes of many verified boxes, and perhaps the model, by gradient."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from pacjax._arguments import check_count
from pacjax._progress import Progress, silent
from pacjax.regions._anchors import (
    LOG_RANGE,
    N_BOXES,
    Anchors,
    Coverage,
    PointCounter,
    ScalableBoxes,
    Sites,
    Sizes,
    check_design,
    final_boxes,
    first_rows,
    first_sizes,
    largest_growth,
    point_margins,
    precision,
)
from pacjax.regions._boxes import AnyArray, Boxes, per_box
from pacjax.regions._loss import CompiledObjective, Objective, in_precision, negative_log, soft_mass
from pacjax.regions._weights import Weights
from pacjax.verify import Domain, Graph, Method, Model

# A box that holds few points has a tiny gradient, which Adam's usual epsilon would swamp.
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.95, eps=1e-12)
_OVERSHOOT = 2.0
_ROUND = 25  # steps between counts
_BATCH = 1024
_AVOIDED = 512
_LAST_MOVE = 0.7  # a box that moved later in the run would have no time to grow
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.4, 0.07
_SHAPE_RATE, _WEIGHT_RATE = 0.07, 0.05


class _State(NamedTuple):
    """What a step changes. `weights` is empty if the model is frozen."""

    sizes: Sizes
    weights: list[Array]
    moments: optax.ScaleByAdamState

    @classmethod
    def start(cls, sizes: Sizes, weights: list[Array]) -> "_State":
        return cls(sizes, weights, _ADAM.init((sizes.shape, weights)))

    def restart(self, boxes: np.ndarray, scales: np.ndarray) -> "_State":
        """The state with some boxes begun afresh."""

        def put(old: AnyArray, new: ArrayLike) -> np.ndarray:
            values = np.array(old)
            values[boxes] = new
            return values

        mu, nu = ((put(shape, 0), weights) for shape, weights in self.moments[1:])
        sizes = Sizes(put(self.sizes.shape, 0), put(self.sizes.scale, scales))
        return _State(sizes, self.weights, self.moments._replace(mu=mu, nu=nu))


class _Settings(NamedTuple):
    """The settings of one step.

    Attributes:
        mass_weight: The weight of -ln(mass) against the cross-entropy; negative to lose mass.
        weight_rate: The learning rate of a weight, as a share of its magnitude.
    """

    temperature: float
    mass_weight: float
    shape_rate: float
    weight_rate: float


def _within_reach(shape: Array, scale: Array, anchors: Anchors) -> Sizes:
    """Sizes with the scale folded into the shape, and no face far beyond its limit.

    A face that is clipped costs nothing to move further out. Left to run on, it could not return
    in time when the box has to shrink.
    """
    reach = jnp.stack([anchors.points - anchors.lowest, anchors.highest - anchors.points], axis=1)
    most = jnp.log(_OVERSHOOT * reach / anchors.units[None, None])
    logs = jnp.minimum(shape + per_box(scale, shape), most)
    return Sizes(logs.clip(-LOG_RANGE, LOG_RANGE), jnp.zeros_like(scale))


def _confidence(scores: Array) -> Array:
    """Near 1 for a model that is sure of its classes, and near 0 for an untrained one.

    The mass's gradient in the weights is in inverse proportion to the margins. Without this factor,
    one class could swallow a model whose margins are small.
    """
    first, second = jax.lax.top_k(jax.nn.softmax(jax.lax.stop_gradient(scores)), 2)[0].T
    return (first - second).mean() ** 2


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step(
    method: Method,
    counted: int,
    graph_of: Callable[[list[Array]], Graph],
    magnitudes: list[Array],
    state: _State,
    anchors: Anchors,
    x: Array,
    y: Array,
    settings: _Settings,
) -> _State:
    """One step of Adam on the boxes' shapes, and on the weights if there are any.

    The loss is -λ ln(soft mass), for λ = `settings.mass_weight`. With weights, that is multiplied
    by `_confidence` and added to the cross-entropy. The first `counted` points are a minibatch, and
    the others are only to be avoided.
    """

    def loss(moving: tuple[Array, list[Array]]) -> tuple[Array, Array]:
        sizes, graph = Sizes(moving[0], state.sizes.scale), graph_of(moving[1])
        mass, growth = soft_mass(graph, method, counted, sizes, anchors, x, y, settings.temperature)
        total = settings.mass_weight * negative_log(mass)
        if not state.weights:
            return total, growth
        scores = jax.vmap(graph.scores)(x[:counted]).reshape(counted, -1)
        entropy = optax.softmax_cross_entropy_with_integer_labels(scores, y[:counted]).mean()
        return entropy + _confidence(scores) * total, growth

    slopes, growth = jax.grad(loss, has_aux=True)((state.sizes.shape, state.weights))
    slopes = jax.tree.map(lambda slope: jnp.where(jnp.isfinite(slope), slope, 0), slopes)
    (by_shape, by_weight), moments = _ADAM.update(slopes, state.moments)
    sizes = _within_reach(
        state.sizes.shape - settings.shape_rate * by_shape, state.sizes.scale + growth, anchors
    )
    weights = [
        weight - (settings.weight_rate * size * direction).astype(weight.dtype)
        for weight, size, direction in zip(state.weights, magnitudes, by_weight, strict=True)
    ]
    return _State(sizes, weights, moments)


class Fit(NamedTuple):
    """The outcome of `fit`.

    Attributes:
        boxes: NumPy arrays, the most useful box first. Each verifies for `model`, in the model's
            precision and in float64 with `round_outward=True`, and holds no design point of another
            class. There are none if none verified.
        model: The given model, or the trained one.
        mass: The counted share of the design points in the boxes. It steered the fitting, so it is
            no estimate to certify with.
        value: The objective at that mass, if there was one.
        history: The counted mass as the fitting went. The last entry is `mass`, which is that of
            the best stage.
        history_steps: The step of each entry.
    """

    boxes: Boxes
    model: Model
    mass: float
    value: float | None
    history: np.ndarray
    history_steps: np.ndarray


def _schedule(share: float, mass_weight: float) -> _Settings:
    """The settings when that share of the steps is done."""
    decay = 0.02 + 0.98 * (1 + math.cos(math.pi * share)) / 2
    return _Settings(
        temperature=_FIRST_TEMPERATURE * (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** share,
        mass_weight=mass_weight,
        shape_rate=_SHAPE_RATE * decay,
        # Adam's first steps are of full length, which would throw a trained model off.
        weight_rate=_WEIGHT_RATE * decay * min(1, 10 * share),
    )


class _Stage(NamedTuple):
    """The boxes and the model at one count. `errors` is the share of points that it gets wrong."""

    scalable: ScalableBoxes
    graph: Graph
    weights: list[Array]
    mass: float
    errors: float


def _better(old: _Stage | None, new: _Stage, compiled: CompiledObjective | None) -> _Stage:
    """The stage with the better objective, once each new error has cost a point of the mass."""
    if old is None:
        return new
    least = min(old.errors, new.errors)
    masses = np.array([stage.mass - (stage.errors - least) for stage in (new, old)])
    return (new, old)[masses.argmax() if compiled is None else compiled.ranking(masses)[0]]


def _fixed_graph(graph: Graph, weights: list[Array]) -> Graph:
    return graph


class _Search:
    """The boxes and weights as they stand, and the moves that change them."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights | None,
        sites: Sites,
        method: Method,
        n_boxes: int,
        seed: int,
    ) -> None:
        design = sites.design
        self._sites, self._method, self._rng = sites, method, np.random.default_rng(seed)
        self._dtype, self.counter = precision(graph, design), PointCounter(design)
        self._graph_of, self._magnitudes = Partial(_fixed_graph, jax.device_put(graph)), []
        if weights is not None:
            self._graph_of = Partial(lambda values: design.graph(weights.model(values), method))
            self._magnitudes = jax.device_put(weights.magnitudes)
        self._assess(graph)
        self._rows = first_rows(design.y, self._good, n_boxes, self._rng)
        self._blockers = np.zeros(0, int)
        sizes = first_sizes(graph, design, self._scales[self._rows])
        self._state = _State.start(sizes, [] if weights is None else weights.start)

    def _assess(self, graph: Graph) -> None:
        margins, self._scales = point_margins(graph, self._sites.design, self._sites.std)
        self._graph, self._good = graph, self._sites.allowed & (margins > 0)
        self._errors = 1 - float(np.mean(margins > 0))
        self._worst = np.argsort(margins)[:_AVOIDED]

    def count(self) -> tuple[_Stage, Coverage]:
        """Verify the boxes, to within a few per cent of their size, and count their points."""
        scalable = ScalableBoxes(self._state.sizes, self._sites.anchors(self._rows))
        growth, blockers = largest_growth(scalable, self._graph, self._method, self.counter, 0.04)
        self._blockers = np.concatenate([blockers, self._blockers])[: 2 * len(self._rows)]
        coverage = self.counter.coverage(scalable.at(growth), growth > -np.inf)
        mass = float(coverage.held.mean())
        return _Stage(scalable, self._graph, self._state.weights, mass, self._errors), coverage

    def move_idle_boxes(self, coverage: Coverage) -> None:
        """Anchor the boxes that add little at points that no box holds."""
        free = self._rng.permutation(np.flatnonzero(self._good & ~coverage.held))
        idle = np.flatnonzero(coverage.gains <= max(1, len(free) / (20 * len(self._rows))))
        idle = idle[np.argsort(coverage.gains[idle], kind="stable")][: len(free)]
        self._rows[idle] = free[: len(idle)]
        self._state = self._state.restart(idle, self._scales[self._rows[idle]])

    def advance(self, schedule: list[_Settings]) -> None:
        design = self._sites.design
        total, anchors = len(design.y), in_precision(self._sites.anchors(self._rows), self._dtype)
        # Only points that the model gets wrong can lie in a verified box of another class, and a
        # minibatch would miss most of them.
        avoided = np.resize(
            np.concatenate([self._blockers, self._worst]), _AVOIDED + 2 * len(self._rows)
        )
        for settings in schedule:
            rows = np.arange(total)
            if total > _BATCH:
                rows = np.concatenate([self._rng.integers(total, size=_BATCH), avoided])
            x, y = design.select(rows)
            self._state = _step(
                # Alpha-CROWN costs many times as much, and verifies whatever CROWN does.
                "ibp" if self._method == "ibp" else "crown",
                min(total, _BATCH),
                self._graph_of,
                self._magnitudes,
                self._state,
                anchors,
                x.astype(self._dtype),
                y,
                _Settings(*np.array(settings, self._dtype)),
            )
        if self._state.weights:
            self._assess(self._graph_of(self._state.weights))


def fit(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    objective: Objective | None = None,
    *,
    n_boxes: int = N_BOXES,
    steps: int = 500,
    train: bool = False,
    max_radius: ArrayLike | None = None,
    method: Method = "crown",
    domain: Domain | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Fit:
    """Fit verified boxes that hold as many points of their own class as they can.

    Each box grows from a design point. Adam moves each of its faces, along the gradient of a soft
    mass through the size at which the box stops verifying. Boxes that add little are moved to
    points that none holds. Use design data only. This function is not traceable.

    Args:
        model: The classifier.
        x: Design points, stacked along the first axis. Features need not be standardised.
        y: Their classes.
        objective: Any differentiable JAX function of the mass, to be minimised, as for
            `select_radius`. Where it is flat, and by default, more mass is better.
        n_boxes: The most boxes to return.
        steps: How many steps of Adam to take.
        train: Also train the model's dense and convolutional layers, on the cross-entropy and the
            mass together. The model must be a callable pytree, and is returned as one of its type.
        max_radius: One number, or one per feature. Each box then lies within that distance of a
            design point of its class that it holds.
        method: "ibp", "crown" or "alpha-crown".
        domain: (lower, upper) limits on the input, to which the boxes are clipped.
        seed: Sets the anchors and the minibatches.
        progress: Called with a stage's name, the work done and the total.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(200, 12))
        >>> model = lambda x: jax.numpy.stack([-x[0], x[0]])
        >>> fitted = fit(model, x, x[:, 0] > 0, n_boxes=2, steps=100, method="ibp")
        >>> len(fitted.boxes.labels), fitted.mass > 0.95
        (2, True)
    """
    check_count("n_boxes", n_boxes, 1)
    check_count("steps", steps, 0)
    check_count("seed", seed, 0)
    design, graph = check_design(model, x, y, method)
    sites = Sites(design, max_radius, domain)
    weights = Weights(model, design.example()) if train else None
    compiled = None if objective is None else CompiledObjective(objective)
    search = _Search(graph, weights, sites, method, n_boxes, seed)
    # What mass is worth in cross-entropy. A larger sample shows a smaller loss of accuracy.
    worth = min(1, 25 / math.sqrt(len(design.y)))
    stops, history, best = [*range(0, steps, _ROUND), steps], [], None
    for done in stops:
        progress("Fitting boxes", done, steps)
        stage, coverage = search.count()
        history.append(stage.mass)
        best = _better(best, stage, compiled)
        if 0 < done <= _LAST_MOVE * steps:
            search.move_idle_boxes(coverage)
        # Adam ignores the size of the objective's slope, which leaves its sign.
        rises = compiled is not None and 0 < compiled(np.array([stage.mass]))[1][0] < np.inf
        mass_weight = -worth if rises else worth
        if done < steps:
            ahead = range(done, min(done + _ROUND, steps))
            search.advance([_schedule(i / steps, mass_weight) for i in ahead])

    assert best is not None
    progress("Verifying the boxes", 0, 1)
    boxes, mass = final_boxes(best.scalable, best.graph, method, search.counter)
    progress("Verifying the boxes", 1, 1)
    return Fit(
        boxes,
        model if weights is None else weights.model(best.weights),
        mass,
        None if compiled is None else float(compiled(np.array([mass]))[0][0]),
        np.array([*history[:-1], mass]),
        np.array(stops),
    )
