"""From a model, a property and a distribution to an interval: split first, then sample the rest."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from pacjax._arguments import as_numbers, require
from pacjax._branching import Masses, Problem, check_held, uniform_over
from pacjax._deadline import COMMAND_BEGAN, Deadline
from pacjax._domains import LARGEST_SAMPLE
from pacjax._interrupts import deferred_interrupts
from pacjax._progress import Progress, silent
from pacjax.certificates import _base as base
from pacjax.certificates._base import ModelUnderTest
from pacjax.certificates._quantify import cells
from pacjax.certificates._quantify.record import Draws, Quantification, conclude, rests_on_chance
from pacjax.certificates._quantify.report import names_of
from pacjax.certificates._quantify.stages import SLACK, Budget, Run
from pacjax.distributions import Distribution
from pacjax.properties import Property
from pacjax.verify import Arithmetic, Model

_SECONDS, _SAMPLES = 60, 10**6

Method = Literal["auto", "split", "polytope"]


def _cannot_close(masses: Masses, draws: Draws) -> bool:
    """Whether draws in doubt keep the interval open, by more than rounding leaves at any limit."""
    in_doubt = (draws.possible - draws.sure) / max(draws.n, 1)
    return in_doubt > 0.01 and in_doubt * masses.undecided > 1e-10 + 1e-6 * masses.unsafe


def _check_budgets(**budgets: Any) -> None:
    for name, value in budgets.items():
        if value is not None:
            value, whole = float(as_numbers(name, value)), name != "seconds"
            holds = 0 <= value <= LARGEST_SAMPLE and not (whole and value % 1)
            require(holds, f"{name} must be a {'whole ' * whole}number from 0 to 1e12", it=value)


def quantify(
    model: Model,
    unsafe: Property,
    distribution: Distribution | None = None,
    *,
    seconds: float | None = None,
    boxes: int | None = None,
    samples: int | None = None,
    delta: float = 0.05,
    shape: tuple[int, ...] | None = None,
    seed: int | None = None,
    progress: Progress = silent,
    method: Method = "auto",
    arithmetic: Arithmetic = "own",
    features: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Quantification:
    """Bound the probability that a model breaks a property, from both sides.

    Branch and bound proves boxes of inputs safe or unsafe, which gives an interval that is certain.
    With many inputs, so does a polytope of CROWN's linear bounds. Sampling what is left undecided
    narrows it, with confidence 1 - delta. Ctrl-C ends the work early with a valid result.
    This function is not traceable.

    Args:
        model: A JAX function from one example to its outputs.
        unsafe: The property, from `pacjax.properties` or `pacjax.load_vnnlib`.
        distribution: That of the inputs; by default, uniform on the union of the property's boxes.
            Those must hold at least half of it.
        seconds: The time limit, compiling included; 60 if `boxes` is not given. Without `samples`,
            half or more goes to sampling. With it, the proofs may take all, and the draws follow.
        boxes: The most boxes to bound. With a `seed` and no `seconds`, the result is reproducible.
        samples: How many points to draw; by default what the time allows, or else a million.
        delta: The total probability that the narrower interval misses.
        shape: The shape in which the model takes an input; flat by default.
        seed: Sets the draws; by default a fresh one, which the result records.
        progress: Called with a stage's name, the work done and the total.
        method: "split" only splits boxes, and "polytope" only bounds them whole. "auto" splits, and
            then makes a polytope if over ten inputs vary.
        arithmetic: What the claim is about: the model as it runs, or with "real" its exact network.
        features, outputs: Names for the report, with any units, such as "range (ft)".

    Examples:
        >>> from pacjax import properties
        >>> y = properties.outputs(1)
        >>> unsafe = properties.unsafe(y[0] <= 1, lower=[0, 0], upper=[1, 1])
        >>> found = quantify(lambda x: (x * x).sum(), unsafe, boxes=1000, samples=10_000, seed=0)
        >>> print(f"{4 * found.risk_lower:.3f} {4 * found.risk_upper:.3f}")
        3.142 3.142
    """
    if not isinstance(unsafe, Property) or not isinstance(distribution, Distribution | None):
        raise TypeError("give a property of pacjax.properties, then one of pacjax.distributions")
    delta, seed = base.check_delta(delta), base.check_seed(seed)
    if method not in get_args(Method):
        raise ValueError(f"method must be 'auto', 'split' or 'polytope', not {method!r}")
    source = names_of(unsafe, features=features, outputs=outputs)
    _check_budgets(seconds=seconds, boxes=boxes, samples=samples)
    if seconds is None:
        seconds = _SECONDS if boxes is None else math.inf
    if samples is None and seconds == math.inf:
        samples = _SAMPLES
    # It uses all the time that it has, so a command's start-up is counted too.
    deadline = Deadline(float(seconds), start=COMMAND_BEGAN.get(time.monotonic()))
    # As it will be read back, so that a check finds the very same boxes.
    stated = (distribution or uniform_over(unsafe)).to_dict()
    tested = ModelUnderTest.against(model, unsafe, shape, arithmetic)
    problem = Problem.of(tested.graph, unsafe, inputs := Distribution.from_dict(stated))
    check_held(unsafe, inputs)
    if method == "polytope" and (obstacle := cells.obstacle(problem)):
        raise ValueError(f"no polytope can be made: {obstacle}; use the method 'auto'")

    with deferred_interrupts() as pressed:
        budget = Budget(deadline, math.inf if boxes is None else boxes, samples, pressed)
        run = Run(problem, tested, unsafe, budget, seed, progress)
        fields = run.fields(method)
    partition, alarms = run.partition, []
    masses, hits = partition.masses(), fields.get("outside_draws", Draws())
    if _cannot_close(masses, fields["draws"]) or _cannot_close(Masses(0, 1, 0), hits):
        alarms.append(
            "Many draws are ties, NaN or too close to call. They count against both sides, so the "
            "interval cannot close; if an output often equals its limit, move the limit a little."
            + ' In real arithmetic (arithmetic="real") fewer are.'
            * (tested.arithmetic != "real")
        )
    if pressed():
        alarms.append("The run was interrupted. Its intervals hold, but are wider than planned.")
    elif run.unfinished:
        alarms.append(
            f"The time ran out while compiling or running {' and '.join(run.unfinished)}. The "
            "intervals hold, but more seconds may narrow them much."
        )
    if partition.taken >= partition.most_steps:
        alarms.append("The splitting stopped at its limit on memory.")

    tree = partition.tree()
    q = Quantification(
        delta=delta,
        mass_unsafe=masses.unsafe,
        mass_undecided=masses.undecided,
        mass_error=masses.error,
        share_lower=masses.share_lower * (1 - SLACK),
        share_upper=min(masses.share_upper * (1 + SLACK), 1.0),
        input_shape=tested.example.shape,
        seed=seed,
        arithmetic=tested.arithmetic,
        unsafe=unsafe.to_dict(),
        distribution=stated,
        regions=tree,
        source=source,
        **fields,
        **base.provenance(tested, regions=base.digest(*tree)),
    )
    # It has no `precision`, so `x64` is what tells a check how the model was traced.
    q = conclude(replace(q, x64=tested.x64))
    return replace(
        q, warnings=base.announce([*base.delta_warnings(delta) * rests_on_chance(q), *alarms])
    )
