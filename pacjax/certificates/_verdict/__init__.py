"""A verdict as a certificate: its check, which searches for nothing, and its report."""

import functools
from collections.abc import Iterator
from typing import get_args

import numpy as np

from pacjax._branching import OpenBoxes, Problem, Step, refuted_by, unrefuted_clauses
from pacjax._precision import double_precision
from pacjax._progress import Progress
from pacjax.certificates import _base as base
from pacjax.certificates._base import Finding, finding
from pacjax.certificates._quantify import MODEL, PROPERTY
from pacjax.certificates._quantify.check import count, examples_finding
from pacjax.certificates._quantify.counterexamples import deployed_model
from pacjax.certificates._quantify.report import examples_table, property_sections
from pacjax.certificates._verdict.record import Method, Proof, Verdict, conclude
from pacjax.properties import Property
from pacjax.verify import Interval


def _is_proved(v: Verdict, problem: Problem, progress: Progress) -> bool:
    """Each prover refutes some clauses in some boxes, and none may be left. Call it in float64."""
    (lower, upper, _, applies), proof = problem.roots, v.regions
    if "alpha-crown" in v.provers:
        for left in unrefuted_clauses(problem):
            applies[:] = left
    by_box, report = proof.by_box(), functools.partial(progress, "Proving the leaves again")
    for box in np.flatnonzero(applies.any(axis=1)) if "neuron splitting" in v.provers else ():
        region, lemmas = Interval(lower[box], upper[box]), by_box.get(int(box), [])
        applies[box] &= ~refuted_by(lemmas, problem.graph, region, problem.constraints, report)
    if "input splitting" in v.provers:
        steps = Step(proof.axis, proof.at, proof.cuts)
        return OpenBoxes(problem).are_closed_by(steps, report)
    return not applies.any()


def _proofs(v: Verdict, given: base.Given, progress: Progress) -> Iterator[Finding]:
    tested, unsafe = given["model"], Property.from_dict(v.unsafe)
    problem = Problem.by_case(tested.graph, unsafe)
    if v.counterexample:
        examples, is_real = [v.counterexample], v.arithmetic == "real"
        yield examples_finding(examples, problem, deployed_model(tested), unsafe, is_real)
        return
    if v.verdict == "unknown":
        yield Finding("regions", "failed", "The verdict is unknown, so it has no proof to check.")
        return
    fault = "The leaves that verify for this model do not cover the property's boxes."
    try:
        with double_precision():
            holds = _is_proved(v, problem, progress)
    except ValueError as error:
        holds, fault = False, f"They are no proof for this model: {error}."
    passed = "The leaves cover the boxes, and each verifies in float64, with rounding allowed for."
    yield finding("regions", holds, passed, fault)


def _report(v: Verdict, _: np.ndarray | None) -> base.Report:
    body = property_sections(v)
    settings = {"Found by": v.method, "Seconds": f"{v.seconds:.1f}", "Seed": v.seed}
    if example := v.counterexample:
        body.append(examples_table(v, [example], "The model failed at it when run."))
        scope = "It does not say how often the model fails."
        return base.Report(str(v), "Running the model shows this.", body, settings, scope)
    splits = {"Splits of a neuron": v.regions.nodes, "Leaves that those make": v.regions.leaves}
    splits |= {"Splits of a box of inputs": v.regions.axis}
    if rows := [(name, f"{len(listed):,}") for name, listed in splits.items() if len(listed)]:
        about = "Every case that the splits leave is bounded by itself, and none can fail."
        body.append(base.Table("The proof", ("Count", "Value"), rows, about))
    else:
        body.append("The proof bounds each input box whole, with no splitting.")
    scope = "It says nothing of inputs outside the property's boxes."
    return base.Report(
        str(v), "This claim is proved, and rests on no sample.", body, settings, scope
    )


def _outcome(v: Verdict, _: object) -> base.Outcome:
    said = {"unsat": "Met: the property holds.", "sat": "Missed: an input breaks the property."}
    return base.Outcome(v.verdict == "unsat", said.get(v.verdict, "Missed: nothing is proved."))


KIND = base.Kind(
    Verdict,
    methods=(*get_args(Method), "None"),
    inputs=lambda _: [MODEL, PROPERTY],
    count=count,
    conclude=conclude,
    report=_report,
    proofs=_proofs,
    proof_names=lambda v: ["counterexamples" if v.counterexample else "regions"],
    regions=Proof,
    outcome=_outcome,
    least_target=None,
)
