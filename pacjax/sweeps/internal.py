"""What the rest of pacjax uses of `sweeps` beyond its public names. It may change."""

from pacjax.sweeps._grid import Grid, check_call
