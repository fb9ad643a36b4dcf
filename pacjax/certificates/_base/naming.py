"""The user's names for a JAX model's classes and inputs, which the model itself only numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pacjax import _frames
from pacjax.certificates._base.classes import Class, among, as_classes, as_names, require_names
from pacjax.certificates._base.record import Record


def _split(sample: Any) -> tuple[Any, Any]:
    """Inputs and labels, from such a pair or from inputs alone."""
    is_a_pair = isinstance(sample, tuple | list) and len(sample) == 2
    return (sample[0], sample[1]) if is_a_pair else (sample, None)


@dataclass(frozen=True)
class Naming:
    """A certificate keeps it in its `source`. Its hashes and counts are of the numbers alone.

    Attributes:
        classes: In the order of the model's outputs.
        features: The columns of the frames that were given, in the order of the model's inputs.
    """

    classes: tuple[Class, ...] | None = None
    features: tuple[str, ...] | None = None

    @classmethod
    def of(cls, names: Any, samples: Mapping[str, Any], **limits: Any) -> Self:
        """Refuse frames and series that do not line up, since none shows the model's own order.

        Args:
            names: The classes, or None.
            samples: Each is inputs, a pair (inputs, labels), or None.
            limits: Each has a value for every feature, or is a tuple of such, as a domain is.
        """
        columns, classes = {}, None if names is None else tuple(as_names(names).tolist())
        for name, sample in samples.items():
            x, y = _split(sample)
            if y is not None:
                require_names(f"the {name} labels", y, classes)
            _frames.check_aligned(**{f"the {name} inputs": x, "their labels": y})
            columns[name] = _frames.columns_of(x)
        features = _frames.check_columns(columns)
        for name, limit in limits.items():
            parts = limit[:2] if isinstance(limit, tuple | list) else [limit]
            for place, part in enumerate(parts):
                index = _frames.index_of(part)
                own = _frames.columns_of(part) or (None if index is None else (*map(str, index),))
                columns[f"{name}[{place}]" if parts[1:] else name] = own
        _frames.check_columns(columns)
        return cls(classes, features)

    @classmethod
    def of_record(cls, c: Record) -> Self:
        """A command keeps the names in its `layout`, where all are text."""
        found = c.source.get("names") or c.source.get("layout", {})
        return cls(*(tuple(found.get(key) or ()) or None for key in ("classes", "features")))

    def source(self) -> dict[str, Any]:
        known = {key: list(names) for key, names in vars(self).items() if names}
        return {"names": known} if known else {}

    def indices(self, name: str, labels: Any) -> Any:
        """Labels, or one label, as indices of the model's outputs."""
        if self.classes is None:
            is_a_column = _frames.is_frame(labels) or np.asarray(labels).dtype.kind in "OSUT"
            if is_a_column and np.ndim(labels):
                labels = as_classes(name, labels)
            if np.asarray(labels).dtype.kind in "SU":
                raise TypeError(
                    f"{name} must be indices of the model's outputs, not names, unless you list "
                    "the classes in the order of those outputs, as names=['cat', 'dog']"
                )
            return labels
        if not np.ndim(labels):
            return self.indices(name, [labels])[0]
        if not len(labels):
            return np.zeros(0, int)
        known = np.array(self.classes)
        order = known.argsort()
        return order[known[order].searchsorted(among(name, as_classes(name, labels), known))]

    def labels(self, indices: np.ndarray) -> np.ndarray:
        """The inverse of `indices`."""
        return np.array(self.classes)[indices] if self.classes else indices

    def arrange(self, sample: Any) -> Any:
        """With a frame's columns in the order that was certified, if it has those columns."""
        x, y = _split(sample)
        if not _frames.is_frame(x):
            return sample
        x = _frames.in_order_of(self.features, x)
        return x if y is None else (x, y)
