"""`pacjax demo`: from real data to a certificate."""

import functools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats

import pacjax
from pacjax import Certificate, bounds, certify, published, regions, screen, verify
from pacjax._domains import CONFIDENCE
from pacjax._outputs import require_free
from pacjax._outward import confidence_level, rounded
from pacjax._progress import Progress
from pacjax.certificates import AssumptionRejectedError, StratifiedCertificate
from pacjax.certificates.internal import Sample, ScreenedProtocol, check_seed
from pacjax.cli import _shuttle
from pacjax.cli._output import (
    Json,
    Saving,
    Target,
    check_target,
    console,
    print_assumptions,
    print_json,
    print_table,
    progress_bars,
    status,
)
from pacjax.regions.internal import Cubes

_CENTRES, _MASS_ROWS, _MAX_RADIUS = 2000, 3000, 2.0
_LABELS, _RISK_INSIDE = 500, 0.001
_BUDGET, _REPEATS = 2000, 200
_TITLE = "Certificate for the demo's network, on the Statlog (Shuttle) data"
_CREDIT = (
    "The data is the Statlog (Shuttle) set from the UCI Machine Learning Repository "
    "(doi:10.24432/C5WS31), under CC BY 4.0. One class was left out, the five rare ones were "
    "joined, and the readings were standardised."
)


def _certify_stratified(
    model: verify.Graph, design: Sample, test: Sample, delta: float, seed: int
) -> tuple[StratifiedCertificate, dict[str, Any]]:
    """The held-out rows as an unlabelled pool, against a plain test with as many labels.

    One draw of either is much a matter of luck. The demo does have every label, so it can also give
    the mean bounds over other draws of the rows.
    """
    pool, planned_on = pacjax.predict(model, test.x), (pacjax.predict(model, design.x), design.y)
    plan = pacjax.stratify(pool, n_labels=_BUDGET, design=planned_on, delta=delta, seed=seed)
    c, wrong = plan.certify(test.y[plan.rows]), pool.classes != test.y

    def mean_plain(n: int) -> float:
        errors = np.arange(min(wrong.sum(), n - 1) + 1)
        chances = stats.hypergeom.pmf(errors, len(wrong), wrong.sum(), n)
        return float(chances @ stats.beta.isf(delta, errors + 1, n - errors))

    mean = mean_plain(_BUDGET)
    if c.stratified:
        inside, random = np.asarray(pool.confidence) >= c.epsilon, np.random.default_rng(seed)
        draws = (
            random.hypergeometric(side.sum(), (~side).sum(), n, _REPEATS).tolist()
            for side, n in ((wrong[inside], c.n_inside), (wrong[~inside], c.n_outside))
        )
        outcomes = Counter(zip(*draws, strict=True))
        limits = [
            bounds.stratified(e1, c.n_inside, e2, c.n_outside, c.hits, c.n_pool, delta)
            for e1, e2 in outcomes
        ]
        mean = float(np.average(limits, weights=[*outcomes.values()]))
    return c, {
        "claim": str(c),
        "plan": str(plan),
        "mean_risk_upper": mean,
        "mean_plain_upper": mean_plain(_BUDGET),
        "plain_labels": next(
            (n for n in range(_BUDGET // 2, len(wrong), 50) if mean_plain(n) <= mean), len(wrong)
        ),
    }


def _print_stratified(found: dict[str, Any], n_pool: int) -> None:
    say = console().print
    say(f"Fewer labels. Take {n_pool:,} held-out rows as unlabelled. {found['plan']}\n")
    rows = (
        ("Stratified", _BUDGET, found["mean_risk_upper"]),
        ("Plain Clopper-Pearson", _BUDGET, found["mean_plain_upper"]),
        ("Plain Clopper-Pearson", found["plain_labels"], found["mean_risk_upper"]),
    )
    print_table(
        "Upper bounds, as means over draws of the rows",
        ("bound", "labels", "error rate"),
        ((name, f"{n:,}", f"{mean:.2g}") for name, n, mean in rows),
    )
    say(f"Both assume only independent rows. This draw gave a certificate. {found['claim']}\n")


def _select_radii(
    model: verify.Graph, design: Sample, n: int, delta: float, progress: Progress
) -> dict[str, regions.Selection]:
    """Three ways to choose radii, each on the design rows alone."""
    risk = float(np.mean(jax.vmap(model)(design.x).argmax(axis=1) != design.y))
    centres = design.x[:_CENTRES], design.y[:_CENTRES]
    others = design.x[-_MASS_ROWS:], design.y[-_MASS_ROWS:]
    sound = regions.labelled_objective(risk, n, delta)
    ways = {
        "one for all, by bound (1)": (lambda p: published.implicit_gap(risk, n, p, delta), True),
        "one for all, by the sound bound": (sound, True),
        "the largest for each cube": (None, False),
    }
    cubes = Cubes(model, *centres, *others, _MAX_RADIUS, "crown", None, progress)
    return {name: cubes.select(goal, shared=shared) for name, (goal, shared) in ways.items()}


def _certify_screened(model: verify.Graph, test: Sample, **options: Any) -> dict[str, Any]:
    """The held-out rows as an unlabelled pool, of which only a few labels are looked up."""
    statement: dict[str, Any] = {"risk_inside": _RISK_INSIDE, "max_radius": _MAX_RADIUS}
    screening = screen(model, test.x, n_labels=_LABELS, **statement, **options)
    try:
        certificate = screening.certify(test.y[screening.rows])
    except AssumptionRejectedError as error:
        return {"rejected": str(error)}
    needed = ScreenedProtocol(certificate).plain_labels_needed()
    return certificate.to_dict() | {"labels_saved": needed and needed - certificate.n}


def _screening_in_words(screened: dict[str, Any]) -> str:
    if "rejected" in screened:
        return f"Screening gives no certificate: {screened['rejected']}."
    saved = screened["labels_saved"]
    gain = f" A plain test would need about {saved:,} more labels to match it." if saved else ""
    return (
        f"The screened row treats the held-out rows as unlabelled, and looks up {screened['n']:,} "
        f"labels, mostly outside the cubes.{gain} It rests on one more assumption. "
        f"{screened['assumptions'][0]}"
    )


def _verdict(certificate: Certificate) -> str:
    """Which sound bound is the tightest, and why."""
    best = min((c for c in certificate.comparisons if c.sound), key=lambda c: c.risk_upper)
    if certificate.risk_upper < best.risk_upper:
        return (
            "The certificate is the tightest sound bound on this sample, but by chance: with every "
            "test point labelled, the count of errors already holds all that the sample says about "
            "the risk, so verification has no real edge over plain Clopper-Pearson."
        )
    return (
        f"Plain {best.name} is the tightest sound bound: with every test point labelled, the count "
        "of errors already holds all that the sample says about the risk, so verification can gain "
        "only on looser bounds such as Hoeffding's, and it pays for estimating the mass."
    )


def _summary(name: str, selection: regions.Selection) -> dict[str, Any]:
    radii = np.atleast_1d(selection.radius)
    return {
        "name": name,
        "median_radius": float(np.median(radii[radii >= 0])),
        "n_regions": len(selection.boxes.labels),
        "design_mass": selection.mass,
    }


def print_report(record: dict[str, Any]) -> None:
    """The demo's JSON object, for people."""
    say = console().print
    say(
        f"\nA {'-'.join(map(str, _shuttle.LAYER_SIZES))} ReLU network, trained on "
        f"{record['n_design']:,} rows of the UCI Statlog (Shuttle) data (CC BY 4.0). "
        f"--seed {record['seed']} repeats this run.\n"
    )
    _print_stratified(record["stratified"], record["n"])
    say("Where it is proved right. Now take every held-out row as labelled.\n")
    cells = ("{name}", "{median_radius:.3f}", "{n_regions:,}", "{design_mass:.3f}")
    print_table(
        f"Cubes around {_CENTRES:,} training rows. The last line's are certified.",
        ("radius", "median", "verified cubes", "design mass"),
        ([cell.format(**selection) for cell in cells] for selection in record["selections"]),
    )
    say(
        f"Of {record['n']:,} held-out rows, {record['n_inside']:,} lie in the "
        f"{record['n_regions']:,} cubes verified again in float64, and {record['errors']:,} are "
        f"errors. The cubes' mass is at least {rounded(record['mass_lower'], up=False)}.\n"
    )
    own = {"name": "Certificate (labelled)", "risk_upper": record["risk_upper"], "note": "sound"}
    rows, screened = [own, *record["comparisons"]], record["screening"]
    if "rejected" not in screened:
        note = f"{screened['n']:,} labels; sound if its assumption is"
        rows.append(screened | {"name": "Certificate (screened)", "note": note})
    print_table(
        f"Upper bounds on the error rate, each with {confidence_level(record['delta'])}",
        ("bound", "at most", ""),
        ((row["name"], rounded(row["risk_upper"], up=True), row["note"]) for row in rows),
    )
    say(f"{record['verdict']}\n\n{_screening_in_words(screened)}\n")
    print_assumptions(record["claim"], record["assumptions"])


def demo(
    *,
    delta: float = 0.05,
    seed: int | None = None,
    out: Path | None = None,
    target: Target = None,
    as_json: Json = False,
    title: str | None = None,
    author: str | None = None,
) -> int:
    """Train a network on space shuttle sensor data, and certify it with fewer labels.

    Example: `pacjax demo --delta 0.01`

    Args:
        delta: The total probability that the certificate is wrong.
        seed: Sets the split of the data and the training. By default it is a fresh one.
        out: A new folder for the certificates and their reports, with the network and the data, so
            that pacjax check needs nothing else.
        title: The reports' heading.
        author: Who made them, for the reports.
    """
    check_target(target)
    seed = check_seed(seed)
    CONFIDENCE.check("delta", delta)
    if out is not None:
        require_free(out)
    Saving(out=out, title=title, author=author).check()
    design, test = _shuttle.load(seed)
    with progress_bars() as progress:
        layers = _shuttle.train(design, seed, progress)
        model = verify.trace(functools.partial(_shuttle.network, layers), design.x[0])
        progress("Choosing the rows to label", 0, 1)
        stratified, against_plain = _certify_stratified(model, design, test, delta, seed)
        progress("Choosing the rows to label", 1, 1)
        chosen = _select_radii(model, design, len(test.x), delta, progress)
        boxes = list(chosen.values())[-1].boxes
        options: dict[str, Any] = {"design": design, "regions": boxes, "delta": delta, "seed": seed}
        certificate = certify(model, test, progress=progress, **options)
        screened = _certify_screened(model, test, progress=progress, **options)
    record = certificate.to_dict() | {
        "claim": str(certificate),
        "verdict": _verdict(certificate),
        "screening": screened,
        "n_design": len(design.x),
        "selections": [_summary(*pair) for pair in chosen.items()],
        "stratified": stratified.to_dict() | against_plain,
    }
    (print_json if as_json else print_report)(record)
    if out is not None:
        saving, credit = Saving(out=out, title=title or _TITLE, author=author), {"notes": [_CREDIT]}
        bundle = {"model": model, "test": test, "design": design}
        saving.save(
            replace(certificate, source=credit), target=target, points=test.x, objects=bundle
        )
        saving, bundle = replace(saving, out=out / "stratified"), {"model": model, "pool": test.x}
        saving.save(replace(stratified, source=credit), target=None, objects=bundle)
    return status(certificate.risk_upper, target)
