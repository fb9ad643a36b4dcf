"""From a certificate's counts to its claim, with what that rests on."""

from dataclasses import replace

from pacjax._precision import double_precision
from pacjax.certificates._error_rate import comparisons, guards, limits
from pacjax.certificates._error_rate.record import Certificate

_INDEPENDENT = (
    "The {} are independent draws from the distribution that the model will meet, and {} labels "
    "are the truth."
)
_FIXED = (
    "The model, the regions, the number of test points and delta were all fixed without looking at "
    "the test points."
)
_FIXED_FOR_A_POOL = (
    "The model, the regions, the assumed share, the sizes of the samples and delta were all fixed "
    "without looking at the pool or the new labels."
)
_REAL = (
    "The claim is about the network in real arithmetic, where a tie between scores is an error. A "
    "floating-point run can differ where two scores are within its rounding error."
)
_AS_RUN = (
    "The model has a step that cannot be verified, so the claim is about the model as it was run "
    "here, in {}. A tie between scores is an error."
)


def _assumptions(counts: Certificate) -> tuple[str, ...]:
    arithmetic = _REAL if counts.verifier else _AS_RUN.format(counts.precision)
    if (pool := counts.screened) is None:
        return _INDEPENDENT.format("test points", "their"), _FIXED, arithmetic
    radii = pool.max_radius if isinstance(pool.max_radius, tuple) else (pool.max_radius,)
    reach = f"{max(radii):.15g}" + (" (or less, by feature)" if len(set(radii)) > 1 else "")
    vouched = (
        f"Of the inputs that fall in a verified region, a share of at most {pool.risk_inside:.15g} "
        "has another label than the region's class. The user states this; it is not proved. Each "
        f"region lies within {reach} of a design point of its class and holds none of another. "
        f"Of {counts.n_inside} points labelled inside them, {pool.errors_inside} had another "
        "label, which does not reject the share."
    )
    drawn = "pool's inputs" if pool.rows else "pool's inputs and the test points"
    return vouched, _INDEPENDENT.format(drawn, "the"), _FIXED_FOR_A_POOL, arithmetic


def concluded(counts: Certificate) -> Certificate:
    """The certificate with its bounds and sentences worked out afresh from its counts."""
    if (pool := counts.screened) is not None:
        if not pool.rows:
            guards.require_alike((pool.n_pool_inside, pool.n_pool), (counts.n_inside, counts.n))
        guards.require_not_rejected(pool.errors_inside, counts.n_inside, pool.risk_inside)
    with double_precision():
        mass = limits.mass_lower(counts)
        return replace(
            counts,
            mass_lower=mass,
            risk_upper=limits.risk_upper(counts, mass),
            assumptions=_assumptions(counts),
            comparisons=comparisons.beside(counts, mass),
        )
