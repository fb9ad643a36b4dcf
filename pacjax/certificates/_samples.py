"""Checks that a labelled sample is well formed, and is not the design data over again."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from pacjax.regions._batches import check_points
from pacjax.regions._boxes import flat
from pacjax.verify import Graph
from pacjax.verify._inputs import check_labels


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def unpack(name: str, pair: Any) -> Sample:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (inputs, labels)")
    dtype = getattr(pair[0], "dtype", None)
    if dtype is not None and (np.issubdtype(dtype, np.integer) or dtype == np.bool_):
        # The model is verified on floats. On integers it may wrap around, or scale them first.
        raise ValueError(
            f"{name} inputs have type {dtype}; convert them to the floats that the model is run on"
        )
    return Sample(np.asarray(check_points(f"{name} inputs", pair[0])), pair[1])


def checked(name: str, sample: Sample, graph: Graph) -> Sample:
    if sample.x.shape[1:] != graph.input_shape:
        raise ValueError(
            f"{name} inputs must each have shape {graph.input_shape}, not {sample.x.shape[1:]}"
        )
    return Sample(sample.x, check_labels(f"{name} labels", sample.y, sample.x.shape[:1], graph))


def overlap_warnings(design: Sample, test: Sample) -> tuple[str, ...]:
    """Identical rows are normal in real data, but no commoner between samples than within one."""
    design_rows, test_rows = (
        # Single precision, so that a copy is recognised whichever way it was stored.
        Counter(row.tobytes() for row in flat(sample.x.astype(np.float32)))
        for sample in (design, test)
    )
    if design_rows == test_rows:
        raise ValueError("the test rows are the design rows; hold out a sample that was never used")
    repeated = sum(count for row, count in test_rows.items() if row in design_rows)
    twins = sum(count for count in design_rows.values() if count > 1)
    between, within = repeated / len(test.x), twins / len(design.x)
    # Twice the usual rate, or half as many rows that are new, and more than chance would explain.
    if between <= min(2 * within, (1 + within) / 2) + 0.01 + 3 * (between / len(test.x)) ** 0.5 / 2:
        return ()
    return (
        f"{between:.0%} of the test rows are also design rows, though only {within:.0%} of design "
        "rows have a twin. If test rows were copied from the design data, the certificate is void.",
    )
