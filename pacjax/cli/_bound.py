"""`pacjax bound`: one bound, from numbers."""

import inspect
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Annotated, Any

from cyclopts import Parameter

from pacjax import bounds, planning, published
from pacjax._outward import rounded
from pacjax.certificates.internal import delta_warnings
from pacjax.cli._forms import parameter, with_parameters
from pacjax.cli._output import Json, check_target, console, print_json, status, warn

Functions = Mapping[str, Callable[..., Any]]


def _of(module: ModuleType, prefix: str = "") -> dict[str, Callable[..., Any]]:
    # The betting bounds need every loss, which neither a flag nor an axis can carry.
    names = (name for name in module.__all__ if not name.endswith("betting"))
    return {f"{prefix}{name}".replace("_", "-"): getattr(module, name) for name in names}


SOUND, PLANS, PUBLISHED = _of(bounds), _of(planning), _of(published, "published-")


def look_up(name: str, functions: Functions, other: str = "") -> Callable[..., Any]:
    if name.replace("_", "-") not in functions:
        raise ValueError(f"there is no bound {name!r}; give {other}one of {', '.join(functions)}")
    return functions[name.replace("_", "-")]


# What the number is, where it is not an upper bound on the risk.
_QUANTITIES = {
    "binomial-tail": "probability",
    "clopper-pearson-lower": "risk_lower",
    "kl-inverse": "p",
    "mass-lower": "mass_lower",
    "planning-width": "width",
    "risk-difference": "difference_upper",
    "stratified-lower": "risk_lower",
    "verified-stratified-lower": "risk_lower",
    "verified-p-value": "p_value",
    "published-implicit-gap": "gap",
    "published-closed-form-gap": "gap",
    "published-failure-probability": "failure_probability",
    "published-flip-rate-bound": "flip_rate",
}

# The help of each flag that takes a number.
_HELP = {
    "errors": "Test points that the model got wrong.",
    "empirical_risk": "Mean loss over all test points.",
    "n": "Number of test points. For risk-difference, the disagreements that were labelled.",
    "empirical_risk_outside": "Mean loss over those outside the verified region.",
    "n_outside": "Number of test points outside the verified region.",
    "mass": "Probability of the verified region.",
    "delta": "Probability that the bound fails; 0.05 by default.",
    "loss_range": "The largest possible loss; 1 by default.",
    "risk_inside": "Upper bound on the risk within the region; 0 by default.",
    "hypotheses": "Number of models that hoeffding must cover at once; 1 by default.",
    "divergence": "For the PAC-Bayes bounds, KL(posterior, prior) in nats.",
    "flip_rate": "For published-flip-rate-bound, the flip rate on the sample.",
    "hits": "For mass-lower, robust-risk and the stratified bounds, the points in the region.",
    "mass_share": "For robust-risk, the share of delta to spend on the mass; 0 by default.",
    "alpha": "For mass-lower, the probability that it fails; 0.05 by default.",
    "rate": "For binomial-tail, the true error rate.",
    "q": "For kl-inverse, the observed rate.",
    "budget": "For kl-inverse, the largest divergence.",
    "target": "Exit with status 1 unless the risk is bounded by this. For verified-p-value, the "
    "risk to test against. For risk-difference, the largest difference to accept.",
    "errors_inside": "For robust-risk and the stratified bounds, the errors inside the region.",
    "n_inside": "The number of labels there.",
    "errors_outside": "The errors among the labels outside the region.",
    "n_pool": "Number of unlabelled points, among which hits or disagreements were counted.",
    "worse": "For risk-difference, the labelled points on which only the old model is right.",
    "better": "Those on which only the new model is right.",
    "disagreements": "The points of the pool on which the two models disagree.",
}
_COUNTS = ("errors", "errors_inside", "errors_outside", "hits", "worse", "better", "disagreements")

_FUNCTIONS = SOUND | {name: PUBLISHED[name] for name in _QUANTITIES if name in PUBLISHED}


def _flags(names: list[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in names)


def _arguments(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The function's arguments. A flag that it would ignore is a mistake."""
    parameters = inspect.signature(_FUNCTIONS[name]).parameters
    given = {key: 0.05 for key in ("delta", "alpha") if key in parameters} | given
    if unused := [key for key in given if key not in parameters]:
        raise ValueError(f"{name} does not take {_flags(unused)}; it takes {_flags([*parameters])}")
    if missing := [k for k, p in parameters.items() if p.default is p.empty and k not in given]:
        raise ValueError(f"{name} also needs {_flags(missing)}")
    return {key: given[key] for key in parameters if key in given}


def bound(
    name: Annotated[str, Parameter(help=f"One of {', '.join(_FUNCTIONS)}.")], /, **flags: Any
) -> int:
    """If you have only the counts: evaluate one bound.

    Example: `pacjax bound verified-clopper-pearson --errors 5 --n-outside 66 --mass 0.3423`
    """
    as_json = flags.pop("as_json", False)
    given = {key: flags[key] for key in _HELP if flags.get(key) is not None}
    function, name = look_up(name, _FUNCTIONS), name.replace("_", "-")
    quantity, sound = _QUANTITIES.get(name, "risk_upper"), name in SOUND
    goal = given.pop("target", None) if quantity.endswith("_upper") else None
    if quantity == "risk_upper":
        check_target(goal, most=given.get("loss_range", 1))
    elif goal is not None and not -1 <= goal < 1:
        raise ValueError(f"--target is a difference of risks, in [-1, 1), but is {goal:g}")
    arguments = _arguments(name, given)
    if not all(map(math.isfinite, arguments.values())):
        raise ValueError(
            f"{_flags([k for k, v in arguments.items() if not math.isfinite(v)])} must be finite"
        )
    for key in _COUNTS:
        if 0 < arguments.get(key, 0) < 1:
            raise ValueError(
                f"{_flags([key])} is a count, but {arguments[key]:g} is a rate; give the count"
            )
    value = float(function(**arguments))
    warn(delta_warnings(arguments.get("delta", arguments.get("alpha", 0))))

    if as_json:
        print_json({"bound": name, "arguments": arguments, "sound": sound, quantity: value})
    else:
        shown = rounded(value, up=not quantity.endswith("_lower"), digits=6)
        stated = "".join(
            f" at {key} {arguments[key]:.15g}" for key in ("delta", "alpha") if key in arguments
        )
        console().print(f"{quantity} = {shown}{stated}{'' if sound else ' (not a guarantee)'}")
    return status(value, goal)


_FLAGS = [parameter(name, float, about) for name, about in _HELP.items()]
_JSON = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
_FLAGS.insert([*_HELP].index("target") + 1, _JSON)
with_parameters(bound, _FLAGS)
