"""What the rest of pacjax uses of `distributions` beyond its public names. It may change."""

from pacjax.distributions._boxes import kept_mass, masses, moments, quantiles, shares_below
from pacjax.distributions._covariance import factor_of
from pacjax.distributions._mixtures import in_words, is_normal
