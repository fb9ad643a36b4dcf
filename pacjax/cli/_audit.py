"""`pacjax audit`: how often the published and the sound bounds really miss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from pacjax import bounds, published
from pacjax._outward import rounded
from pacjax._progress import Progress
from pacjax.audit import miss_probability, worst_case
from pacjax.cli._output import DONE, Json, console, print_json, print_table, progress_bars

# Theorem 3 claims a failure probability that varies with the data. It is held to the occasions on
# which that claim is under this.
_NEAR_CERTAIN = 1e-9


class _Case(NamedTuple):
    n: int
    mass: float
    delta: float
    risk: float | None


# One case that refutes each of bound (1), Theorem 2 and Theorem 3.
_COUNTEREXAMPLES = (
    _Case(100, 0.3423, 0.05, 0.25),
    _Case(1000, 0.5, 1e-6, 0.5),
    _Case(100, 0.5, 0.05, 0.5),
)


def _claims(case: _Case) -> dict[str, Callable[[np.ndarray, np.ndarray], ArrayLike]]:
    """Each bound as a function of the errors and the points outside the region."""
    n, p, delta, _ = case

    def by_risk(bound: Callable[[np.ndarray], ArrayLike]) -> Callable[..., ArrayLike]:
        return lambda errors, _: np.asarray(bound(np.arange(n + 1) / n))[errors]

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
        "clopper-pearson": lambda e, _: np.asarray(
            bounds.clopper_pearson(np.arange(n + 1), n, delta)
        )[e],
        "verified-hoeffding": lambda e, k: bounds.verified_hoeffding(rate(e, k), k, p, delta),
        "verified-kl": lambda e, k: bounds.verified_kl(rate(e, k), k, p, delta),
        "verified-clopper-pearson": lambda e, k: bounds.verified_clopper_pearson(e, k, p, delta),
        "planning-width": lambda e, k: (1 - p) * rate(e, k) + bounds.planning_width(n, p, delta),
    }


def _audit(case: _Case, progress: Progress) -> dict[str, Any]:
    stage, claims, rows = f"n = {case.n}, mass = {case.mass:g}", _claims(case), []
    for done, (name, claim) in enumerate(claims.items()):
        at_risk = None
        if case.risk is not None:
            at_risk = float(miss_probability(claim, case.n, case.risk, mass=case.mass))
        worst = worst_case(claim, case.n, mass=case.mass)
        claimed = _NEAR_CERTAIN if name.endswith("Theorem 3") else case.delta
        rows.append(
            {
                "name": name,
                "sound": not name.startswith("published"),
                "claimed": claimed,
                "miss_at_risk": at_risk,
                "worst_miss": worst.probability,
                "worst_risk": worst.risk,
                "holds": worst.probability <= claimed,
            }
        )
        progress(stage, done + 1, len(claims))
    return {**case._asdict(), "bounds": rows}


def _print(found: dict[str, Any]) -> None:
    columns = {
        "bound": lambda row: row["name"],
        "claims": lambda row: f"{row['claimed']:g}",
        f"at R = {found['risk']}": lambda row: f"{row['miss_at_risk']:.4g}",
        "worst": lambda row: rounded(row["worst_miss"], up=True),
        "at R": lambda row: f"{row['worst_risk']:.3g}",
        "": lambda row: "holds" if row["holds"] else "FAILS",
    }
    columns.pop("at R = None", None)
    title = "Probability of a miss, with n = {n}, mass = {mass:g} and delta = {delta:g}"
    rows = ([cell(row) for cell in columns.values()] for row in found["bounds"])
    print_table(title.format(**found), [*columns], rows)


def audit(
    *,
    n: int | None = None,
    mass: float | None = None,
    delta: float | None = None,
    risk: float | None = None,
    as_json: Json = False,
) -> int:
    """Compute exactly how often each bound for 0-1 loss is below the true risk R.

    With no options, it shows a counterexample to each of the three published results.

    Example: `pacjax audit --n 200 --mass 0.6 --delta 0.01`

    Args:
        n: Number of test points, at most 2,000; 100 by default.
        mass: Probability of the verified region; 0.3423 by default.
        delta: The stated probability of failure; 0.05 by default.
        risk: A true risk at which to report, besides the worst one.
    """
    options: dict[str, Any] = {"n": n, "mass": mass, "delta": delta, "risk": risk}
    given = {name: value for name, value in options.items() if value is not None}
    cases = (
        [_COUNTEREXAMPLES[0]._replace(risk=None)._replace(**given)] if given else _COUNTEREXAMPLES
    )
    with progress_bars() as progress:
        found = [_audit(case, progress) for case in cases]
    if as_json:
        print_json({"cases": found})
        return DONE
    for case in found:
        _print(case)
    console().print(
        "A bound misses when it is below the true risk R. The worst is over every R. Theorem 3 "
        f"counts as missing only when it also claims a failure probability under {_NEAR_CERTAIN:g}."
    )
    return DONE
