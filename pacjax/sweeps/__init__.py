"""Any JAX function over a grid of named axes, on every device, into xarray, Zarr or CSV."""

from pacjax.sweeps._run import sweep
from pacjax.sweeps._store import open_sweep

__all__ = ["open_sweep", "sweep"]
