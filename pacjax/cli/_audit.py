"""`pacjax audit`: how often the published and the sound bounds really miss."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds, published
from pacjax._outward import rounded
from pacjax._progress import Progress
from pacjax.audit import (
    WorstCase,
    difference_worst_case,
    miss_probability,
    robust_worst_case,
    stratified_worst_case,
    worst_case,
)
from pacjax.cli._output import DONE, Json, console, print_json, print_table, progress_bars

# Theorem 3 claims a failure probability that varies with the data. It is held to the occasions on
# which that claim is under this.
_NEAR_CERTAIN = 1e-9


class _Case(NamedTuple):
    n: int
    mass: float
    delta: float
    risk: float | None


class _Strata(NamedTuple):
    n_inside: int = 4
    n_outside: int = 6
    n_pool: int = 10
    mass: float = 0.3423
    delta: float = 0.05


# One case that refutes each of bound (1), Theorem 2 and Theorem 3.
_COUNTEREXAMPLES = (
    _Case(100, 0.3423, 0.05, 0.25),
    _Case(1000, 0.5, 1e-6, 0.5),
    _Case(100, 0.5, 0.05, 0.5),
)


def _claims(case: _Case) -> dict[str, Callable[[np.ndarray, np.ndarray], ArrayLike]]:
    """Each bound as a function of the errors and the points outside the region."""
    n, p, delta, _ = case

    def by_errors(bound: Callable[[np.ndarray], ArrayLike]) -> Callable[..., ArrayLike]:
        table = cache(lambda: np.asarray(bound(np.arange(n + 1))))
        return lambda errors, _: table()[errors]

    def by_risk(bound: Callable[[np.ndarray], ArrayLike]) -> Callable[..., ArrayLike]:
        return by_errors(lambda errors: bound(errors / n))

    def theorem_3(r: np.ndarray) -> ArrayLike:
        sure = published.failure_probability(r, n, p, delta) < _NEAR_CERTAIN
        return np.where(sure, bounds.hoeffding(r, n, delta), 1)

    def rate(errors: np.ndarray, k: np.ndarray) -> np.ndarray:
        return errors / np.maximum(k, 1)

    return {
        "published bound (1)": by_risk(lambda r: r + published.implicit_gap(r, n, p, delta)),
        "published Theorem 2": by_risk(lambda r: r + published.closed_form_gap(n, p, delta)),
        "published Theorem 3": by_risk(theorem_3),
        "hoeffding": by_risk(lambda r: bounds.hoeffding(r, n, delta)),
        "kl": by_risk(lambda r: bounds.kl(r, n, delta)),
        "clopper-pearson": by_errors(lambda e: bounds.clopper_pearson(e, n, delta)),
        "verified-hoeffding": lambda e, k: bounds.verified_hoeffding(rate(e, k), k, p, delta),
        "verified-kl": lambda e, k: bounds.verified_kl(rate(e, k), k, p, delta),
        "verified-clopper-pearson": lambda e, k: bounds.verified_clopper_pearson(e, k, p, delta),
        "planning-width": lambda e, k: (1 - p) * rate(e, k) + bounds.planning_width(n, p, delta),
    }


def _row(name: str, claimed: float, worst: WorstCase, at_risk: float | None) -> dict[str, Any]:
    return {
        "name": name,
        "sound": not name.startswith("published"),
        "claimed": claimed,
        "miss_at_risk": at_risk,
        "worst_miss": worst.probability,
        "worst_risk": worst.risk,
        "holds": worst.probability <= claimed,
    }


def _audit(case: _Case, progress: Progress) -> dict[str, Any]:
    stage, claims, rows = f"n = {case.n}, mass = {case.mass:g}", _claims(case), []
    for done, (name, claim) in enumerate(claims.items()):
        worst, at_risk = worst_case(claim, case.n, mass=case.mass), None
        if case.risk is not None:
            at_risk = float(miss_probability(claim, case.n, case.risk, mass=case.mass))
        claimed = _NEAR_CERTAIN if name.endswith("Theorem 3") else case.delta
        rows.append(_row(name, claimed, worst, at_risk))
        progress(stage, done + 1, len(claims))
    return {**case._asdict(), "bounds": rows}


def _audit_strata(case: _Strata, progress: Progress) -> dict[str, Any]:
    n1, n2, pool, mass, delta = case

    def search(name: str) -> WorstCase:
        bound = getattr(bounds, name.replace("-", "_"))
        if name == "risk-difference":
            difference = partial(bound, n_pool=pool, delta=delta)
            return difference_worst_case(difference, n2, disagreement=1 - mass, n_pool=pool)

        if name == "robust-risk":
            robust = partial(bound, n_inside=n1, n_pool=pool, delta=delta)
            return robust_worst_case(lambda e, m: robust(e, hits=m), n1, n_pool=pool)

        # One outcome at a time, so that every size shares one compiled program.
        @partial(np.vectorize, otypes=[float])
        def claim(e1: int, e2: int, *hits: int) -> ArrayLike:
            return bound(e1, n1, e2, n2, *((*hits, pool) if hits else (mass,)), delta)

        n_pool, lower = None if name.startswith("verified") else pool, name.endswith("lower")
        return stratified_worst_case(claim, n1, n2, mass=mass, n_pool=n_pool, lower=lower)

    # The first has the most outcomes, so sizes that are too large are refused at once.
    names = ["stratified", "stratified-lower", "verified-stratified", "verified-stratified-lower"]
    rows = []
    for done, name in enumerate([*names, "risk-difference", "robust-risk"], start=1):
        rows.append(_row(name, delta, search(name), None))
        progress("Enumerating", done, len(names) + 2)
    return {**case._asdict(), "risk": None, "bounds": rows}


def _print(found: dict[str, Any], sizes: str) -> None:
    columns = {
        "bound": lambda row: row["name"],
        "claims": lambda row: f"{row['claimed']:g}",
        f"at R = {found['risk']}": lambda row: f"{row['miss_at_risk']:.4g}",
        "worst": lambda row: rounded(row["worst_miss"], up=True),
        "at R": lambda row: f"{row['worst_risk']:.3g}",
        "": lambda row: "holds" if row["holds"] else "FAILS",
    }
    columns.pop("at R = None", None)
    title = "Probability of a miss, with " + sizes + ", mass = {mass:g} and delta = {delta:g}"
    rows = ([cell(row) for cell in columns.values()] for row in found["bounds"])
    print_table(title.format(**found), [*columns], rows)


def audit(
    *,
    n: int | None = None,
    mass: float | None = None,
    delta: float | None = None,
    risk: float | None = None,
    as_json: Json = False,
    n_inside: int | None = None,
    n_outside: int | None = None,
    n_pool: int | None = None,
) -> int:
    """To judge a formula: compute exactly how often each bound is below the true 0-1 risk R.

    With no options, it shows a counterexample to each of the three published results. With any of
    --n-inside, --n-outside and --n-pool, it audits the stratified bounds, risk-difference and
    robust-risk.

    Example: `pacjax audit --n 200 --mass 0.6 --delta 0.01`

    Args:
        n: Number of test points, at most 20,000, or 100,000 with no mass; 100 by default.
        mass: Probability of the verified region; 0.3423 by default.
        delta: The stated probability of failure; 0.05 by default.
        risk: A true risk at which to report, besides the worst one.
        n_inside: For the stratified bounds, the labels inside the region; 4 by default.
        n_outside: The labels outside it, or where two models disagree; 6 by default.
        n_pool: The unlabelled points that estimate the mass; 10 by default.
    """
    options: dict[str, Any] = {"n": n, "mass": mass, "delta": delta, "risk": risk}
    options |= {"n_inside": n_inside, "n_outside": n_outside, "n_pool": n_pool}
    given = {name: value for name, value in options.items() if value is not None}
    stratified = not given.keys() <= {*_Case._fields}
    if stratified and not given.keys() <= {*_Strata._fields}:
        raise ValueError("--n and --risk do not go with --n-inside, --n-outside or --n-pool")
    with progress_bars() as progress:
        if stratified:
            found = [_audit_strata(_Strata(**given), progress)]
        elif given:
            found = [_audit(_COUNTEREXAMPLES[0]._replace(risk=None)._replace(**given), progress)]
        else:
            found = [_audit(case, progress) for case in _COUNTEREXAMPLES]
    if as_json:
        print_json({"cases": found})
    elif stratified:
        _print(found[0], "{n_inside} + {n_outside} labels, a pool of {n_pool}")
        console().print(
            "A bound misses when it is on the wrong side of the true risk R. Each probability is "
            "exact, and the worst is the highest that a search over both error rates found. For "
            "risk-difference, the region is where the models agree, and R is the difference. "
            "For robust-risk, only the inside is labelled, and the search is over the mass too."
        )
    else:
        for case in found:
            _print(case, "n = {n}")
        console().print(
            "A bound misses when it is below the true risk R. The worst is over every R. Theorem 3 "
            "counts as missing only when it also claims a failure probability under "
            f"{_NEAR_CERTAIN:g}."
        )
    return DONE
