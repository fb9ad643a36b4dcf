"""What the rest of pacjax uses of `noise` beyond its public names. It may change."""

from pacjax.noise._linear import ceiling, largest_multiple, mean_flip_probability
from pacjax.noise._rare import Noise, best_deviations, check_law, probability
from pacjax.noise._rates import BITS
