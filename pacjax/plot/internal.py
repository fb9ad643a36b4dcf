"""What the rest of pacjax uses of `plot` beyond its public names. It may change."""

from pacjax.plot._sweeps import MOST_NAMES
