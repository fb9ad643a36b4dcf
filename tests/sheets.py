"""A sheet that was filled in, as a screening reads it."""

import numpy as np

from pacjax.io._data.datasets import class_indices
from pacjax.io._sheets import read_sheet


def read_labels(path, layout, rows):
    """The class index of each of these rows, which count from 1, and the notes."""
    cells, place, _ = read_sheet(path, np.array(rows) - 1, {}, notes := [])
    return class_indices(path, cells, place, layout, notes, typed=True)[0].tolist(), notes
