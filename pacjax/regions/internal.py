"""What the rest of pacjax uses of `regions` beyond its public names. It may change."""

from pacjax.regions._boxes import are_verified, batch_size, flat, in_batches, points_per_pass
from pacjax.regions._cubes import largest_radii
from pacjax.regions._fit import N_BOXES
from pacjax.regions._threshold import Strata, choose_strata, guessed_errors
