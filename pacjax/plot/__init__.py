"""Pictures of sweeps, and the figures of certificates. They need the `plot` extra.

Each function draws in the Matplotlib axes `ax`, or else in a new figure, and returns the figure. It
follows Matplotlib's current style, and the figure's `savefig` writes any format.
"""

from pacjax.plot._certificates import captions, certificate
from pacjax.plot._sweeps import heat_map, lines

__all__ = ["captions", "certificate", "heat_map", "lines"]
