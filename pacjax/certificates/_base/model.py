"""The model under test: what is proved of it over boxes, and at single points."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from pacjax import _jaxprs
from pacjax._arguments import as_numbers, check_box, float_type
from pacjax._devices import devices, replicate, spread
from pacjax._numerics.batching import pieces_of
from pacjax._precision import (
    NarrowingError,
    certifying,
    double_precision,
    has_x64,
    platform,
    precision,
)
from pacjax._progress import Progress, silent
from pacjax.certificates._base.classes import Class
from pacjax.certificates._base.naming import Naming
from pacjax.certificates._base.samples import Sample
from pacjax.properties import Property
from pacjax.properties.internal import (
    Interface,
    Tensor,
    check_classifier,
    check_declared,
    interface_of,
)
from pacjax.regions import Boxes
from pacjax.regions.internal import are_verified
from pacjax.verify import Arithmetic, Graph, Method, Model, UnsupportedPrimitiveError, trace
from pacjax.verify.internal import (
    Precision,
    check_labels,
    count_scores,
    is_large,
    methods_at_points,
)

# A box found in single precision may just fail in double. It is tried again at these sizes.
_SHRINKAGES = (1e-5, 1e-3, 1e-1)
# A model that is only run takes this many inputs at once, and so many in one call.
_BATCH, _ACCELERATED_BATCH, _MANY = 64, 512, 4096


@spread(shared=2, static=(1,))
def _scores(graph: Graph, batch: int, x: jax.Array) -> jax.Array:
    return jax.lax.map(graph.scores.__call__, x, batch_size=batch)


@dataclass(frozen=True)
class Thresholded:
    """A model with a score per class. A single output has the threshold to compete with."""

    network: Model
    threshold: float | None

    def __call__(self, x: jax.Array) -> jax.Array:
        scores = self.network(x)
        if self.threshold is None or scores.size != 1:
            return scores
        return jnp.concatenate([jnp.full_like(scores, self.threshold), scores])


def innermost(model: Model) -> Model:
    """The model behind any `Thresholded`, `jax.jit` and `functools.wraps`."""
    model = inspect.unwrap(model)
    return innermost(model.network) if isinstance(model, Thresholded) else model


def _holds_doubles(values: Iterable[Any]) -> bool:
    return any(isinstance(one, jax.Array) and one.dtype == np.float64 for one in values)


def graph_hash(graph: Graph) -> str:
    """The same for any copy of a graph, but not for the graph that other rules would give."""
    with double_precision():
        return _jaxprs.digest(_jaxprs.jaxpr_of(graph, np.zeros(graph.input_shape))).sha256


def _still_gives(origin: ClosedJaxpr, graph: Graph) -> bool:
    """A jaxpr shares the user's NumPy weights, which may have been changed since it was read."""
    example = np.zeros(graph.input_shape, origin.in_avals[0].dtype)
    with precision(x64=has_x64() or example.dtype == np.float64):
        again = trace(
            lambda x: jax.core.eval_jaxpr(origin.jaxpr, origin.consts, x)[0],
            example,
            arithmetic="real",
        )
        return graph_hash(again) == graph_hash(graph)


@dataclass(frozen=True)
class ModelUnderTest:
    """A model, traced once in the caller's precision, so that its weights are those that it runs.

    If that precision would narrow a model that is in float64, it is traced in float64.

    Attributes:
        function: The model as it was given.
        example: Zeros, in the shape and the precision of one input.
        traced: Its graph; None if it cannot be verified, and can only be run.
        program: Its jaxpr, which is what is hashed and what is run.
        naming: What the user calls its classes and its inputs.
    """

    function: Model
    example: np.ndarray
    traced: Graph | None
    program: ClosedJaxpr
    naming: Naming = field(default_factory=Naming)

    @classmethod
    def of(
        cls,
        model: Model,
        shape: tuple[int, ...],
        dtype: Any,
        *,
        verified: bool,
        arithmetic: Arithmetic = "own",
    ) -> Self:
        """With `verified`, a model that cannot be verified is an error.

        Without, one that is not continuous is only run too. Data often sit exactly on a jump, or at
        the root of 0, where nothing can be proved once rounding is allowed for. So is one
        in float32 that is too large for the errors of all its possible runs to be bounded closely.
        """
        example = np.zeros(shape, dtype)
        read = functools.partial(cls._trace, model, verified, arithmetic)
        if has_x64() or example.dtype == np.float64 or isinstance(model, Graph):
            return read(example)
        # A JAX array is in float64 only by choice, unlike NumPy's, which JAX always narrows here.
        if not _holds_doubles(jax.tree.leaves(innermost(model))):
            with contextlib.suppress(NarrowingError), certifying(True):
                found = read(example)
                if not _holds_doubles(_jaxprs.constants(found.program)):
                    return found
        return read(np.zeros(shape, np.float64))

    @classmethod
    def _trace(
        cls, model: Model, verified: bool, arithmetic: Arithmetic, example: np.ndarray
    ) -> Self:
        graph = None
        with precision(x64=has_x64() or example.dtype == np.float64):
            try:
                graph = trace(model, example, arithmetic=arithmetic)
                is_loose = graph.arithmetic == "float32" and is_large(graph)
                graph = graph if verified or (graph.is_continuous and not is_loose) else None
            except UnsupportedPrimitiveError:
                if verified:
                    raise
            origin = None if graph is None else graph.origin
            if (
                graph
                and isinstance(model, Graph)
                and origin is not None
                and not _still_gives(origin, graph)
            ):
                origin = None
            program = origin or _jaxprs.jaxpr_of(model, example)
        if graph is not None and example.dtype == np.float64 and not has_x64():
            # The search for regions is in the caller's precision, where JAX warns of its float64.
            graph = jax.tree.map(np.asarray, graph)
        return cls(model, example, graph, program)

    @classmethod
    def classifier(
        cls,
        model: Model,
        shape: tuple,
        dtype: Any,
        *,
        verified: bool,
        arithmetic: Arithmetic = "own",
    ) -> Self:
        found = cls.of(model, shape, dtype, verified=verified, arithmetic=arithmetic)
        count_scores(found.program.out_avals[0].shape)
        check_classifier(innermost(model), found.classes, found.program)
        return found

    @classmethod
    def against(
        cls, model: Model, unsafe: Property, shape: tuple[int, ...] | None, arithmetic: Arithmetic
    ) -> Self:
        """The model that a property speaks of, which must have the tensors that it declares."""
        shape = (unsafe.n_inputs,) if shape is None else tuple(shape)
        found = cls.of(model, shape, float_type(), verified=True, arithmetic=arithmetic)
        traced = Interface((Tensor("", shape),), (Tensor("", found.program.out_avals[0].shape),))
        for actual in filter(None, (interface_of(innermost(model), found.classes), traced)):
            for declared in unsafe.declared:
                check_declared(declared, actual, "the model")
        return found

    @classmethod
    def as_certified(cls, model: Model, c: Any) -> Self:
        """The classifier of a `ClassifierRecord`. If it was only run then, it is only run now."""
        model = model if c.threshold is None else Thresholded(model, c.threshold)
        verified = c.verifier is not None
        found = cls.classifier(
            model,
            c.input_shape,
            c.precision or float_type(),
            verified=verified,
            arithmetic=c.arithmetic,
        )
        found = replace(found, naming=Naming.of_record(c))
        return found if verified else replace(found, traced=None)

    def with_naming(self, naming: Naming) -> Self:
        if naming.classes is not None and len(naming.classes) != self.classes:
            raise ValueError(
                f"names must list the model's {self.classes} classes, not {len(naming.classes)}"
            )
        return replace(self, naming=naming)

    @property
    def graph(self) -> Graph:
        assert self.traced is not None
        return self.traced

    @property
    def arithmetic(self) -> Precision:
        """What is proved of it holds for this. If it is only run, that is how."""
        return cast(Precision, self.graph.arithmetic if self.traced else self.example.dtype.name)

    @property
    def x64(self) -> bool:
        """The setting of JAX under which it is run."""
        return has_x64() or self.program.in_avals[0].dtype == np.float64

    @property
    def classes(self) -> int:
        return math.prod(self.program.out_avals[0].shape)

    def record_fields(self, method: Method, of_class: Class | None) -> dict[str, Any]:
        """The fields that a `ClassifierRecord` adds."""
        if of_class is not None:
            of_class = int(self._indices("of_class", of_class, ()))
        is_thresholded = isinstance(self.function, Thresholded)
        return {
            "of_class": of_class,
            "verifier": None if self.traced is None else method,
            "arithmetic": self.arithmetic,
            "precision": self.example.dtype.name,
            "threshold": vars(self.function)["threshold"] if is_thresholded else None,
            "source": self.naming.source(),
        }

    def _indices(self, name: str, labels: Any, shape: tuple[int, ...]) -> np.ndarray:
        return check_labels(name, self.naming.indices(name, labels), shape, self.classes)

    def check_shape(self, name: str, x: np.ndarray) -> np.ndarray:
        if x.shape[1:] != self.example.shape:
            raise ValueError(
                f"{name} inputs must each have shape {self.example.shape}, not {x.shape[1:]}"
            )
        return x

    def check_sample(self, name: str, sample: Sample) -> Sample:
        x = self.check_shape(name, sample.x)
        return Sample(x, self._indices(f"{name} labels", sample.y, x.shape[:1]))

    def check_regions(self, regions: Boxes) -> Boxes:
        """A number is always an index here, as `regions.fit` gives it, but text is a name."""
        lower, upper = (np.asarray(as_numbers("regions", end), np.float64) for end in regions[:2])
        shape = self.example.shape
        if not lower.shape == upper.shape == (*lower.shape[:1], *shape) or lower.ndim == 0:
            raise ValueError(
                f"regions must stack boxes of shape {shape}, but their corners have shapes "
                f"{lower.shape} and {upper.shape}"
            )
        check_box(lower, upper)
        labels = regions[2]
        if np.asarray(labels).dtype.kind in "OSU":
            labels = self.naming.indices("region labels", labels)
        labels = check_labels("region labels", labels, lower.shape[:1], self.classes)
        return Boxes(lower, upper, labels)

    def verifies(self, boxes: Boxes, method: Method, stage: str, progress: Progress) -> np.ndarray:
        """Whether each box's class wins throughout it. The verifier computes in float64."""
        if not len(boxes.labels):
            return np.zeros(0, bool)
        with double_precision():
            graph, report = (
                self.graph.astype(np.dtype(np.float64)),
                functools.partial(progress, stage),
            )
            return are_verified(graph, boxes, method, report)

    def verified_boxes(self, boxes: Boxes, method: Method, progress: Progress) -> Boxes:
        """The boxes that verify, some of them shrunk so that they do."""
        kept = []
        for shrinkage in (0, *_SHRINKAGES):
            inset = shrinkage * (boxes.upper / 2 - boxes.lower / 2)
            trial = Boxes(boxes.lower + inset, boxes.upper - inset, boxes.labels)
            holds = self.verifies(trial, method, "Verifying again in float64", progress)
            kept.append(trial.select(holds))
            boxes, progress = boxes.select(~holds), silent
        return Boxes(*map(np.concatenate, zip(*kept, strict=True)))

    @functools.cached_property
    def _compiled_scores(self) -> Callable[[np.ndarray], jax.Array]:
        def scores(weights: list[Any], x: jax.Array) -> jax.Array:
            one = functools.partial(jax.core.eval_jaxpr, self.program.jaxpr, weights)
            batch = _BATCH if platform() == "cpu" else _ACCELERATED_BATCH
            return jax.lax.map(one, x, batch_size=batch)[0]

        # As arguments, the weights are copied to the device once, and are not compiled in.
        weights = [jnp.asarray(weight) for weight in self.program.consts]
        if _jaxprs.is_sharded(self.program):  # it may be too large for one device
            return functools.partial(jax.jit(scores), weights)
        return functools.partial(spread(shared=1)(scores), replicate(weights))

    def run(self, x: np.ndarray) -> np.ndarray:
        """The model's own floating-point outputs at these inputs, in a row for each."""
        pieces = pieces_of(len(x), (_BATCH if len(x) < 4 * _MANY else _MANY) * len(devices()))
        dtype = self.program.in_avals[0].dtype
        with precision(x64=self.x64):
            outputs = [self._compiled_scores(x[rows].astype(dtype)) for rows in pieces]
        return np.array(outputs, np.float64).reshape(-1, self.classes)[: len(x)]

    def correct(self, sample: Sample, progress: Progress = silent) -> np.ndarray:
        """Where the label is proved to win. A tie, NaN or a margin within rounding is an error."""
        if self.traced is not None:
            x = sample.x.astype(np.float64)
            first, *closer = methods_at_points(self.graph)
            proved = self.verifies(Boxes(x, x, sample.y), first, "Testing the model", progress)
            left = ~proved & (self._best(x) == sample.y) if closer else ~proved
            for method in closer:
                points = Boxes(x, x, sample.y).select(left)
                proved[left] = self.verifies(points, method, "Testing the close calls", progress)
                left &= ~proved
            return proved
        scores = self.run(sample.x)
        own = np.arange(self.classes) == sample.y[:, None]
        return scores[own] > np.where(own, -np.inf, scores).max(axis=1)

    def _best(self, x: np.ndarray) -> np.ndarray:
        """The class with the highest score, in float64."""
        with double_precision():
            graph = self.graph.astype(np.dtype(np.float64))
            batch = max(1, 2**20 // max(int(np.prod(shape)) for shape in graph.shapes))
            pieces = pieces_of(len(x), (_BATCH if len(x) < 4 * _MANY else _MANY) * len(devices()))
            scores = [_scores(graph, batch, x[rows].astype(np.float64)) for rows in pieces]
        return (
            np.reshape(np.array(scores, float), (-1, self.classes))[: len(x)]
            .argmax(axis=1)
            .astype(np.int32)
        )

    def picks(self, x: np.ndarray, progress: Progress, regions: Boxes | None = None) -> np.ndarray:
        """The class that is proved to win at each point, by its region or by itself; or else -1."""
        if self.traced is None:
            best = self.run(x).argmax(axis=1)
            return np.where(self.correct(Sample(x, best)), best, -1)
        best = self._best(x)
        proved = np.zeros(len(x), bool) if regions is None else regions.contains(x, best).copy()
        proved[~proved] = self.correct(Sample(x[~proved], best[~proved]), progress)
        return np.where(proved, best, -1)
