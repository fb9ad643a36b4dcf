"""A second look at a quantification: every step proved again, and every point drawn again."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pacjax._branching import Problem, proves_shares, unproved_steps
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Finding, ModelUnderTest, finding
from pacjax.certificates._quantify import cells
from pacjax.certificates._quantify.counterexamples import confirm_counterexamples
from pacjax.certificates._quantify.draws import Sampler
from pacjax.certificates._quantify.record import (
    Counterexample,
    Draws,
    Quantification,
    conclude,
    masses_of,
)
from pacjax.distributions import Distribution
from pacjax.properties import Property


def arithmetic(stated: Quantification) -> Finding:
    again = conclude(stated)
    # The certain interval is plain arithmetic. Only the binomial limits may differ by device.
    certain = [(q.proved_lower, q.proved_upper, q.mass_lower) for q in (stated, again)]
    gaps = [stated.risk_lower - again.risk_lower, stated.risk_upper - again.risk_upper]
    others = [
        [end for c in q.comparisons for end in (c.risk_lower, c.risk_upper)]
        for q in (stated, again)
    ]
    return finding(
        "bound",
        certain[0] == certain[1]
        and 0 < stated.delta_share <= 1
        and max(map(abs, gaps))
        <= base.TOLERANCE * (again.risk_upper - again.proved_lower) + 4e-16 * again.risk_upper
        and len(others[0]) == len(others[1])
        and np.allclose(others[0], others[1], rtol=base.TOLERANCE, atol=base.TOLERANCE),
        "The masses and the counts give the stated intervals.",
        f"The masses and the counts give other intervals. {again}",
    )


def _covers(stated: Draws, again: Draws) -> bool:
    """Another device may decide a point that was left in doubt."""
    return stated.n == again.n and stated.sure <= again.sure <= again.possible <= stated.possible


def _bounds_cells(q: Quantification) -> bool:
    return bool(q.all_safe or q.polytope_z or q.polytope_upper != 1 or q.outside_draws.n)


def _cells(q: Quantification, problem: Problem, beyond: cells.Beyond | None) -> Finding:
    with double_precision():
        upper = cells.failing_mass(problem, q.polytope_z)
        holds, fault = upper <= q.polytope_upper, f"The polytopes prove only {upper:.10g}."
        if holds and q.all_safe:
            holds, fault = cells.are_safe(problem), "Alpha-CROWN does not prove the boxes safe."
    if holds and q.outside_draws.n:
        fault = "The polytope's faces have other masses."
        holds = (
            beyond is not None
            and q.outside_lower <= beyond.mass_lower
            and q.outside_upper >= beyond.mass_upper
            and q.outside_rest >= beyond.rest
        )
    passed = "The bounds on whole boxes verify in float64, with rounding allowed for."
    return finding("cells", holds, passed, fault)


def count(q: Any, given: base.Given, _: Progress) -> Any:
    """With the property that its file states. All else follows from the record's own copy."""
    ModelUnderTest.against(given["model"].function, given["property"], q.input_shape, q.arithmetic)
    return replace(q, unsafe=given["property"].to_dict() | {"sha256": q.unsafe["sha256"]})


def proofs(q: Quantification, given: base.Given, progress: Progress) -> Iterator[Finding]:
    tested, unsafe = given["model"], Property.from_dict(q.unsafe)
    problem = Problem.of(tested.graph, unsafe, Distribution.from_dict(q.distribution))
    with double_precision():
        report = functools.partial(progress, "Verifying the boxes")
        unproved, partition = unproved_steps(problem, q.regions, report)
        sampler = Sampler(problem, q.seed, progress)
        draws, plain = sampler.undecided(partition, q.draws.n), sampler.plain(q.plain_draws.n)
        beyond = cells.beyond(problem, q.polytope_z) if q.outside_draws.n > 0 else None
        hits = sampler.outside(beyond.faces, q.outside_draws.n) if beyond else Draws()
    yield finding(
        "regions",
        not unproved,
        f"All {partition.taken:,} steps verify in float64, with rounding allowed for.",
        f"{unproved:,} of the {partition.taken:,} steps do not verify for this model.",
    )
    unsafe_mass, undecided, error, *_ = partition.masses()
    gap = abs(unsafe_mass - q.mass_unsafe) + abs(undecided - q.mass_undecided)
    holds = gap <= error / 4 and q.mass_error >= 0.99 * error
    fault = (
        f"The boxes have other masses: {unsafe_mass:.10g} unsafe and {undecided:.10g} undecided."
    )
    if holds:
        with double_precision():
            holds = proves_shares(problem, partition, masses_of(q))
        fault = "The limits on the share of the undecided mass that fails do not verify."
    yield finding("masses", holds, "The boxes have the stated masses.", fault)
    if _bounds_cells(q):
        yield _cells(q, problem, beyond)
    yield finding(
        "samples",
        _covers(q.draws, draws)
        and _covers(q.plain_draws, plain)
        and _covers(q.outside_draws, hits)
        # With both samples in hand, the better one could have been chosen.
        and not (draws.n and hits.n),
        "Drawing again from the seed gives the stated counts.",
        "Drawing again from the seed gives other counts.",
    )
    if q.counterexamples:
        yield examples_finding(q.counterexamples, problem, tested, unsafe, True)


def examples_finding(
    examples: Sequence[Counterexample],
    problem: Problem,
    model: ModelUnderTest,
    unsafe: Property,
    proved: bool,
) -> Finding:
    points = problem.points_at(np.array([example.x for example in examples]))
    again = confirm_counterexamples(problem, model, unsafe, points, len(points), proved)
    stated, run = ([example.y for example in found] for found in (examples, again))
    real = np.shape(stated) == np.shape(run) and np.allclose(stated, run, rtol=1e-3, atol=1e-5)
    pairs = zip(examples, again, strict=False)
    real &= all(np.allclose(a.x, b.x, rtol=0, atol=1e-6 * max(map(abs, a.x))) for a, b in pairs)
    return finding("counterexamples", real, "The model fails at each.", "Not all are as stated.")


def proof_names(q: Quantification) -> list[str]:
    examples = ["counterexamples"] * bool(q.counterexamples)
    return ["regions", "masses", *["cells"] * _bounds_cells(q), "samples", *examples]
