"""`pacjax demo`: from real data to a certificate."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax import verify
from pacjax._domains import CONFIDENCE
from pacjax._outputs import require_free
from pacjax._outward import confidence_level, rounded
from pacjax.certificates.internal import RejectionError, check_seed
from pacjax.cli import _shuttle
from pacjax.cli._output import (
    MISSED,
    Json,
    Saving,
    check_target,
    console,
    print_json,
    print_table,
    progress_bars,
    status,
)

_LABELS, _DESIGN_ROWS, _TARGET = 300, 4000, 0.15
_TRAINED_RADIUS = 0.2  # in standard deviations of each reading
_TITLE = "Certificate for the demo's network, on the Statlog (Shuttle) data"
_CREDIT = (
    "The data is the Statlog (Shuttle) set from the UCI Machine Learning Repository "
    "(doi:10.24432/C5WS31), under CC BY 4.0. One class was left out, the five rare ones were "
    "joined, and the readings were standardised."
)


def print_report(record: dict[str, Any]) -> None:
    """The demo's JSON object, for people."""
    say, n = console().print, len(record["rows"])
    say(
        f"\nA {'-'.join(map(str, _shuttle.LAYER_SIZES))} ReLU network was trained on the UCI "
        f"Statlog (Shuttle) data (CC BY 4.0). How often can a small error in its nine sensor "
        f"readings make it wrong? --seed {record['seed']} repeats this run.\n\n"
        f"1. For a target of {record['target']:g}, the bound's gradient chose a radius of "
        f"{record['radius']:g} standard deviations.\n"
        f"2. Of {record['n_pool']:,} unlabelled rows, {record['hits']:,} were proved stable within "
        f"it. The others count as lost, and need no label; an attack breaks {record['broken']:,}.\n"
        f"3. {n:,} of the stable rows were labelled, and {record['errors']:,} were errors.\n"
    )
    rows = (
        ("Verified pool", n, record["risk_upper"]),
        ("Plain Clopper-Pearson, as expected", n, record["plain_upper"]),
        ("Plain Clopper-Pearson, as expected", record["worth"], record["risk_upper"]),
    )
    print_table(
        f"Upper bounds on the robust error rate, with {confidence_level(record['delta'])}",
        ("bound", "labels", "at most"),
        ((name, f"{labels:,}", rounded(bound, up=True)) for name, labels, bound in rows),
    )
    say("\n- ".join([f"{record['claim']}\n\nThis assumes:", *record["assumptions"]]))


def demo(
    *,
    delta: float = 0.05,
    seed: int | None = None,
    out: Path | None = None,
    target: Annotated[float | None, Parameter(allow_leading_hyphen=True)] = None,
    as_json: Json = False,
    title: str | None = None,
    author: str | None = None,
) -> int:
    """To see it work: train a network on sensor data, and certify its robustness from 300 labels.

    Example: `pacjax demo --delta 0.01`

    Args:
        delta: The total probability that the certificate is wrong.
        seed: Sets the split of the data and the training. By default it is a fresh one.
        out: A new folder for the certificate and its report, with the network and the data, so
            that pacjax check needs nothing else.
        target: The bound to choose the radius for; 0.15 by default. If it is given and missed, the
            exit status is 1.
        title: The report's heading.
        author: Who made it, for the report.
    """
    check_target(target)
    seed = check_seed(seed)
    CONFIDENCE.check("delta", delta)
    if out is not None:
        require_free(out)
    Saving(out=out, title=title, author=author).check()
    labelled, pool = _shuttle.load(seed)
    design, training = map(labelled.select, np.split(np.arange(len(labelled.x)), [_DESIGN_ROWS]))
    options: dict[str, Any] = {"design": design, "delta": delta, "seed": seed, "method": "crown"}
    options["target"] = _TARGET if target is None else target
    with progress_bars() as progress:
        layers = _shuttle.train(training, seed, progress, _TRAINED_RADIUS)
        model = verify.trace(functools.partial(_shuttle.network, layers), pool.x[0])
        try:
            plan = pacjax.robust(model, pool.x, n_labels=_LABELS, progress=progress, **options)
        except RejectionError as error:
            console(stderr=True).print(f"There is no certificate: {error}.")
            return MISSED
    c = plan.certify(pool.y[plan.rows])  # only these labels are looked up
    record = c.to_dict() | {"claim": str(c), "worth": c.worth}
    (print_json if as_json else print_report)(record | {"plain_upper": c.comparisons[0].risk_upper})
    saving = Saving(out=out, title=title or _TITLE, author=author)
    saving.save(
        replace(c, source={"notes": [_CREDIT]}),
        target=None,
        objects={"model": model, "pool": pool.x},
    )
    return status(c.risk_upper, target)
