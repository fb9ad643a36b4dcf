"""Regions of the input space: which points they hold, and how large to make them."""

from pacjax.regions._boxes import Boxes
from pacjax.regions._mass import smooth_mass
from pacjax.regions._selection import Selection, labelled_objective, select_radius

__all__ = ["Boxes", "Selection", "labelled_objective", "select_radius", "smooth_mass"]
