"""Regions of the input space: which points they hold, and how to choose them."""

from pacjax.regions._anchors import Anchors, Sizes, finish_boxes, init_boxes
from pacjax.regions._boxes import Boxes
from pacjax.regions._cubes import Selection, select_radius, smooth_mass
from pacjax.regions._fit import Fit, fit
from pacjax.regions._loss import box_loss, labelled_objective

__all__ = [
    "Anchors",
    "Boxes",
    "Fit",
    "Selection",
    "Sizes",
    "box_loss",
    "finish_boxes",
    "fit",
    "init_boxes",
    "labelled_objective",
    "select_radius",
    "smooth_mass",
]
