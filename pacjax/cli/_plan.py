"""`pacjax plan`: the labels or the mass that a test needs, and how to split delta or labels."""

import math
from typing import Annotated

from cyclopts import App, Parameter

from pacjax import bounds, planning
from pacjax._outward import rounded
from pacjax.certificates.internal import split_delta
from pacjax.cli._output import DONE, MISSED, Json, console, print_json

Goal = Annotated[float, Parameter(help="The bound on the error rate that you want.")]
Delta = Annotated[float, Parameter(help="The total probability that the certificate is wrong.")]
Risk = Annotated[float, Parameter(help="The error rate that you expect overall.")]
Inside = Annotated[float, Parameter(help="An upper bound on the risk within the region.")]
Outside = Annotated[float, Parameter(help="The number of labels spent outside the region.")]


def _answer(record: dict[str, float | None], sentence: str, as_json: bool) -> int:
    if as_json:
        print_json(record)
    else:
        console().print(sentence)
    return MISSED if None in record.values() else DONE


def labels(
    *,
    target: Goal,
    mass: float = 0.0,
    risk: Risk = 0.0,
    risk_inside: Inside = 0.0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> int:
    """How many labels it takes to certify a target.

    Example: `pacjax plan labels --target 0.01 --mass 0.9 --risk 0.002`

    Args:
        mass: A known lower bound on the probability of the verified region.
    """
    found = planning.labels_needed(target, delta, mass=mass, risk=risk, risk_inside=risk_inside)
    if math.isinf(found):
        sentence = f"No number of labels up to 1e12 certifies {target:g}: the risk is too near it."
        return _answer({"labels": None}, sentence, as_json)
    sentence = (
        f"{math.ceil(found):,} labels{' outside the region' if mass else ''} certify {target:g}, "
        f"if errors come at no more than the overall rate of {risk:g}."
    )
    if risk:
        sentence += " If that is the true rate, a real test meets it about half the time."
    return _answer({"labels": math.ceil(found)}, sentence, as_json)


def mass(
    *,
    target: Goal,
    n_outside: Outside,
    risk: Risk = 0.0,
    risk_inside: Inside = 0.0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> int:
    """How much mass must be verified to certify a target.

    Example: `pacjax plan mass --target 0.01 --n-outside 100`
    """
    found = float(
        planning.mass_needed(target, n_outside, delta, risk=risk, risk_inside=risk_inside)
    )
    if math.isinf(found):
        return _answer(
            {"mass": None}, f"No mass certifies {target:g}: the risk is above it.", as_json
        )
    sentence = (
        f"A verified mass of {rounded(found, up=True, digits=6)} certifies {target:g}, if errors "
        f"come at no more than the overall rate of {risk:g}."
    )
    return _answer({"mass": found}, sentence, as_json)


def split(
    *,
    mass: float,
    n_mass: float,
    n_outside: Outside,
    risk: Risk = 0.0,
    risk_inside: Inside = 0.0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> int:
    """How to divide delta between the mass and the risk outside the region.

    Example: `pacjax plan split --mass 0.95 --n-mass 20000 --n-outside 1000 --risk 0.001`

    Args:
        mass: The mass that you expect.
        n_mass: The number of points on which it will be counted.
    """
    share = float(
        planning.best_mass_share(n_mass, n_outside, mass, delta, risk=risk, risk_inside=risk_inside)
    )
    alpha, rest = split_delta(delta, share)
    expected = float(
        planning.expected_with_split(n_mass, n_outside, mass, (alpha, rest), risk, risk_inside)
    )
    sentence = (
        f"Spend {rounded(alpha, up=False)} on the mass (a share of {share:.3g}) and "
        f"{rounded(rest, up=False)} on the risk. Expect a bound of {rounded(expected, up=True)}."
    )
    record = {
        "mass_share": share,
        "delta_mass": alpha,
        "delta_risk": rest,
        "expected_bound": expected,
    }
    return _answer(dict(record), sentence, as_json)


def stratified(
    *,
    budget: int,
    mass: float,
    risk_inside: float,
    risk_outside: float,
    n_pool: float | None = None,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> int:
    """How to split the labels between the two sides of a region, and what they are then worth.

    Example: `pacjax plan stratified --budget 500 --mass 0.8 --risk-inside 0.01 --risk-outside 0.3`

    Args:
        budget: The number of labels.
        mass: The share of the inputs that you expect in the region.
        risk_inside: The error rate that you expect among those.
        risk_outside: That among the others.
        n_pool: The unlabelled rows that will measure the mass. By default it is as good as known.
    """
    if budget < 2:
        raise ValueError(f"--budget must be at least 2, one for each side, but is {budget}")
    setting = {"risk_inside": risk_inside, "risk_outside": risk_outside}
    setting |= {} if n_pool is None else {"n_pool": n_pool}
    share = float(planning.best_outside_share(budget, mass, delta, **setting))
    outside = min(max(round(share * budget), 1), budget - 1)
    expected = float(
        planning.expected_stratified(budget - outside, outside, mass, delta, **setting)
    )
    risk = min(mass * risk_inside + (1 - mass) * risk_outside, 1)
    plain = float(bounds.clopper_pearson(risk * budget, budget, delta))
    worth = math.ceil(min(float(planning.labels_needed(expected, delta, risk=risk)), 1e12))
    sentence = (
        f"Spend {budget - outside:,} labels in the region and {outside:,} outside it. Expect a "
        f"bound of {rounded(expected, up=True)} at the error rate of {risk:.4g}, against "
        f"{rounded(plain, up=True)} from as many random labels. They are worth about {worth:,} "
        "random ones" + (", so sample at random instead." if expected >= plain else ".")
    )
    record = {
        "n_inside": budget - outside,
        "n_outside": outside,
        "expected_bound": expected,
        "plain_bound": plain,
        "worth": worth,
    }
    return _answer(dict(record), sentence, as_json)


def robust(
    *,
    budget: int,
    n_pool: int,
    mass: float,
    risk_inside: float = 0.0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> int:
    """What bound on the robust error rate some labels should give, and what they are worth.

    Example: `pacjax plan robust --budget 300 --n-pool 10000 --mass 0.8`

    Args:
        budget: The number of labels.
        n_pool: The unlabelled rows.
        mass: The share of the inputs that you expect to be proved stable.
        risk_inside: The error rate that you expect among those.
    """
    expected = float(planning.expected_robust(budget, n_pool, mass, delta, risk_inside=risk_inside))
    needed = planning.labels_needed(expected, delta, risk=1 - mass * (1 - risk_inside))
    worth = math.ceil(min(float(needed), 1e12))
    sentence = (
        f"Expect a bound of {rounded(expected, up=True)}. A plain test would need about {worth:,} "
        "random labels for that."
    )
    return _answer({"expected_bound": expected, "worth": worth}, sentence, as_json)


plan = App(
    name="plan",
    help="Before you have data: estimate the labels or the mass that a target needs.\n\n"
    "This only calculates. The folder of rows to label, which is also called a plan, comes from "
    "`pacjax robust`, `stratify` or `compare`.\n\n"
    "Example: `pacjax plan labels --target 0.01 --json`",
)
for command in (labels, mass, split, stratified, robust):
    plan.command(command)
