"""How often noise or compression changes a decision. `docs/proofs/noise.md` has the proofs.

All but `failure_interval` are array functions: they follow the caller's precision, and work under
`jit`, `vmap` and `grad`. `pacjax.certify_noise` makes a certificate for any model.
"""

from pacjax.noise._linear import flip_limits, flip_probability, flip_rate_bound, largest_sigma
from pacjax.noise._rare import FailureInterval, failure_bound, failure_interval, largest_scale
from pacjax.noise._rates import (
    estimated_gaussian_bits,
    estimated_uniform_bits,
    estimated_uniform_sigma,
    fixed_sequence,
    quantise,
)

__all__ = [
    "FailureInterval",
    "estimated_gaussian_bits",
    "estimated_uniform_bits",
    "estimated_uniform_sigma",
    "failure_bound",
    "failure_interval",
    "fixed_sequence",
    "flip_limits",
    "flip_probability",
    "flip_rate_bound",
    "largest_scale",
    "largest_sigma",
    "quantise",
]
