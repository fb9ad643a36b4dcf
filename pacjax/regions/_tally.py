"""Exact counts of the design points in each box, one box at a time."""

from typing import NamedTuple

import numpy as np

from pacjax.regions._boxes import Boxes, flat
from pacjax.regions._design import Design


class Census(NamedTuple):
    """Which boxes are worth having, and which points they hold.

    Attributes:
        gains: For each box, the points that no other box holds once those with none are gone.
        held: Whether each point is in some box.
    """

    gains: np.ndarray
    held: np.ndarray


class Tally:
    """Exact counts of design points in boxes."""

    def __init__(self, design: Design) -> None:
        self.design, self._columns = design, np.ascontiguousarray(flat(design.x).T)

    def members(self, boxes: Boxes, box: int) -> np.ndarray:
        """The indices of the points in one of the boxes, whatever their class."""
        lower, upper = boxes.lower[box].ravel(), boxes.upper[box].ravel()
        inside = np.ones(len(self.design.y), bool)
        for done, column in enumerate(self._columns):
            # Once few points are left, it is quicker to fetch them than to go on through all.
            if 16 * np.count_nonzero(inside) < len(inside):
                rows = np.flatnonzero(inside)
                rest = flat(self.design.x)[rows, done:]
                return rows[((lower[done:] <= rest) & (rest <= upper[done:])).all(axis=1)]
            inside &= (lower[done] <= column) & (column <= upper[done])
        return np.flatnonzero(inside)

    def census(self, boxes: Boxes, valid: np.ndarray) -> Census:
        """Count with the `valid` boxes, leaving out any that holds a point of another class."""
        cover, totals = np.zeros(len(self.design.y), np.int32), np.zeros(len(valid), int)
        for box in np.flatnonzero(valid).tolist():
            inside = self.members(boxes, box)
            if (self.design.y[inside] == boxes.labels[box]).all():
                cover[inside] += 1
                totals[box] = len(inside)
        gains = np.zeros_like(totals)
        for box in np.argsort(totals, kind="stable")[(totals == 0).sum() :]:
            inside = self.members(boxes, box)
            gains[box] = (cover[inside] == 1).sum()
            cover[inside] -= gains[box] == 0
        return Census(gains, cover > 0)
