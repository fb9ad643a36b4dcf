"""`pacjax certify`: a certificate for the user's own model, from their own files."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from cyclopts import Parameter

import pacjax
from pacjax import Certificate
from pacjax._outputs import require_free
from pacjax._outward import confidence_level
from pacjax.certificates import AssumptionRejectedError, Screening
from pacjax.certificates.internal import Naming, check_seed, digest, of_the_class
from pacjax.certificates.internal import error_rate_report as report
from pacjax.cli._output import (
    DONE,
    MISSED,
    Flag,
    Handover,
    Json,
    Target,
    check_out,
    check_target,
    console,
    deliver,
    next_command,
    print_assumptions,
    print_json,
    print_table,
    progress_bars,
    say_notes,
    status,
    warn,
)
from pacjax.cli._predictions import Columns, from_predictions, print_from_predictions
from pacjax.cli._sources import (
    Classifier,
    Domain,
    Files,
    Reading,
    Transpose,
    axes,
    numbers,
    refuse_changes,
    refuse_flags,
    stated,
    with_defaults,
)
from pacjax.io import load_screening
from pacjax.io.internal import (
    SCREENING,
    SHEET,
    Dataset,
    Layout,
    located,
    read_dataset,
    read_screening_sheet,
    recorded_layout,
    sha256_of,
    shown_in,
    write_screening,
)
from pacjax.verify import Method

_WILL_NOT_PAY = (
    "The regions hold so little that a plain test, of as many random rows, should do better. "
    "--max-radius is in the inputs' own units, or in standard deviations as 2sd; a screening with "
    "another radius needs a fresh pool."
)
_MOSTLY_WRONG = (
    "The model is wrong on most test points{}. If that is a surprise, check the order of the "
    "inputs (--features) and of the classes (--classes), and the inputs' units."
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Choices(Reading):
    """What must be fixed before the data is seen.

    Args:
        delta: The total probability that the certificate is wrong; 0.05 by default.
        seed: Sets the regions, and the rows to label. By default it is 0, or with rows to label a
            fresh one, which is recorded.
        method: How to verify the regions; crown by default.
        cubes: Put cubes around design points, rather than fit boxes by gradient. They need
            standardised inputs, and hold little beyond about ten of them.
        domain: The least and the greatest value of any input.
        max_radius: How far a region may reach from a design point: one number, or one for each
            feature, with commas between. With sd after it, as 2sd, it is in standard deviations of
            the design rows.
        risk_inside: With a pool, the share of inputs in the regions that you assume, at most, to
            have another label than their region's.
        max_regions: The most regions to make. Fewer are faster.
        budget: With a pool and no test file, how many rows you will label; 500 by default.
    """

    delta: float | None = None
    seed: int | None = None
    method: Method | None = None
    cubes: Flag = False
    domain: Domain = None
    max_radius: str | None = None
    risk_inside: float | None = None
    max_regions: int | None = None
    budget: int | None = None

    def _radii(self, design: Dataset | None) -> np.ndarray | None:
        radii = numbers("max-radius", self.max_radius and self.max_radius.removesuffix("sd"))
        if radii is None or not (self.max_radius or "").endswith("sd"):
            return None if radii is None else radii.squeeze()
        if design is None or self.cubes or len(radii) not in (1, design.x.shape[1]):
            raise ValueError(
                "--max-radius in sd needs --design, no --cubes, and one number or one a feature"
            )
        return radii * design.x.std(axis=0)

    def arguments(self, layout: Layout, design: Dataset | None) -> dict[str, Any]:
        """Those that `pacjax.certify` and `pacjax.screen` share."""
        same = {
            name: getattr(self, name)
            for name in ("delta", "seed", "method", "domain", "risk_inside", "max_regions")
        }
        return same | {
            "of_class": self.class_index(layout),
            "max_radius": self._radii(design),
        }


def certify(
    model: Path | None = None,
    /,
    *,
    test: Path | None = None,
    design: Path | None = None,
    pool: Path | None = None,
    labels: Path | None = None,
    screening: Path | None = None,
    out: Path | None = None,
    overwrite: Flag = False,
    choices: Choices | None = None,
    target: Target = None,
    as_json: Json = False,
    transpose: Transpose = None,
    predictions: Path | None = None,
    per_class: Flag = False,
    columns: Columns | None = None,
    handover: Handover | None = None,
) -> int:
    """Bound the error rate of an ONNX classifier from data files, or of any from its predictions.

    The files pick the protocol: plain with --test alone, labelled with --design too, and screened
    with --pool. Without --test, screening writes out the rows to label, and --labels reads them
    back. With --predictions there is no model to give, and no other file.

    Example: `pacjax certify model.onnx --test held_out.csv --design train.csv --out certificate`

    Args:
        model: The ONNX file.
        test: Labelled rows, drawn at random and never used for anything else.
        design: Labelled rows to fit regions to. The training data will do.
        pool: Unlabelled rows, drawn at random and never used for anything else.
        labels: The sheet that screening a pool wrote, with its labels filled in.
        screening: The folder that screening wrote, if the sheet is no longer in it.
        out: A new folder for the certificate, its regions and its report.
        overwrite: Replace a certificate that is already in that folder.
        predictions: Any model's prediction and the true label, for rows that were drawn at random
            and never used for anything else.
        per_class: With --predictions, bound every class's miss rate too, inside the same delta.
    """
    check_target(target)
    handover = handover or Handover()
    choices, own = choices or Choices(), stated(columns or Columns()) | {"per_class": per_class}
    if predictions is not None:
        if model is not None:
            raise ValueError(f"--predictions takes the place of a model; leave out {model}")
        others: dict[str, Any] = {"test": test, "design": design, "pool": pool, "labels": labels}
        others |= {"screening": screening, "transpose": transpose} | stated(choices)
        for name in ("label", "classes", "of_class"):
            own[name] = others.pop(name)
        own["delta"] = 0.05 if (delta := others.pop("delta")) is None else delta
        refuse_flags(others, others, "makes no sense with --predictions")
        check_out(out, overwrite, handover)
        made = from_predictions(predictions, own)
        deliver(
            made,
            print_from_predictions,
            handover,
            as_json=as_json,
            out=out,
            overwrite=overwrite,
            target=target,
        )
        return status(made.risk_upper, target)
    if model is None:
        raise ValueError("give an ONNX model, or --predictions with a file of any model's")
    refuse_flags(own, own, "needs --predictions")
    if out is not None and pool is not None and test is None and labels is None:
        require_free(out)  # a screening replaces nothing
    check_out(out, overwrite, handover)
    given = {"design": design, "test": test, "pool": pool}
    paths = {role: path for role, path in given.items() if path is not None}
    step: Any = _first_step
    if labels is not None:
        step = functools.partial(_second_step, sheet=labels, folder=screening or labels.parent)
    elif screening is not None:
        raise ValueError("--screening goes with --labels, the sheet that you filled in")
    try:
        found, points = step(model, paths, choices, out, transpose)
    except AssumptionRejectedError as error:
        console(stderr=True).print(f"There is no certificate: {error}.", soft_wrap=True)
        if as_json:
            print_json({"status": "rejected", **vars(error)})
        return MISSED

    if isinstance(found, Screening):
        warn(found.draft.warnings)
        _ask_for_labels(found, model, out or Path(), as_json, handover)
        return DONE
    if found.screened is None and found.errors > found.n / 2:
        say_notes([_MOSTLY_WRONG.format(of_the_class(found))])
    deliver(
        found,
        _print_certificate,
        handover,
        as_json=as_json,
        out=out,
        overwrite=overwrite,
        target=target,
        points=points,
    )
    return status(found.risk_upper, target)


def _check_protocol(paths: dict[str, Path], choices: Choices, out: Path | None) -> None:
    if "pool" not in paths:
        if "test" not in paths:
            raise ValueError("give --test with labelled rows, or --pool with unlabelled ones")
        if choices.risk_inside is not None:
            raise ValueError("--risk-inside is an assumption of screening, so it needs --pool")
    elif "design" not in paths or choices.risk_inside is None or choices.max_radius is None:
        raise ValueError(
            "--pool needs --design, --risk-inside (the share of wrong labels that you allow inside "
            "the regions) and --max-radius (how far from a design point you vouch for that)"
        )
    elif choices.cubes:
        raise ValueError("--pool always fits its regions, so leave out --cubes")
    elif "test" not in paths and out is None:
        raise ValueError("give --out, the folder in which to write the rows to label")
    elif choices.budget is not None and choices.budget < 5:
        raise ValueError(f"--budget must be at least 5, but is {choices.budget}")


def _first_step(
    model: Path, paths: dict[str, Path], choices: Choices, out: Path | None, transpose: str | None
) -> tuple[Certificate | Screening, np.ndarray]:
    _check_protocol(paths, choices, out)
    seed = 0 if "test" in paths else check_seed(None)
    choices = with_defaults(
        choices, delta=0.05, seed=seed, method="crown", max_regions=2000, budget=500
    )
    classifier, reader = choices.start(model, transpose)
    data = {role: reader.read(role, path, labelled=role != "pool") for role, path in paths.items()}
    say_notes(reader.notes)
    samples = {role: d.x if role == "pool" else (d.x, d.y) for role, d in data.items()}
    options: dict[str, Any] = samples | choices.arguments(reader.layout, data.get("design"))
    with progress_bars() as progress:
        if "test" in data:
            found = pacjax.certify(classifier, fit=not choices.cubes, progress=progress, **options)
            return reader.behind(found, choices=stated(choices)), data.get("pool", data["test"]).x
        screening = pacjax.screen(
            classifier, n_labels=choices.budget or 0, progress=progress, **options
        )
    screening = replace(screening, draft=reader.behind(screening.draft, choices=stated(choices)))
    assert out is not None
    write_screening(screening, out, data["pool"])
    return screening, data["pool"].x


def _second_step(
    model: Path,
    paths: dict[str, Path],
    choices: Choices,
    out: Path | None,
    transpose: str | None,
    sheet: Path,
    folder: Path,
) -> tuple[Certificate, np.ndarray | None]:
    if not (folder / SCREENING).exists():
        raise ValueError(
            f"{folder.resolve()} holds no {SCREENING}; give the folder that the pool was "
            "screened to with --screening"
        )
    screening = load_screening(folder)
    c, fixed = screening.draft, f"when the pool was screened to {folder}"
    chosen, files = c.source.get("choices", {}), Files.of(c)
    refuse_changes(stated(choices) | {"classes": None}, chosen, fixed)
    classifier = Classifier.load(model, chosen.get("threshold"), chosen.get("output"))
    if classifier.network.sha256 != c.hashes["model"]:
        raise ValueError(f"{model} is not the model that was used {fixed}; give that one")
    layout = recorded_layout(c, classifier.network)
    if axes(transpose) not in (None, layout.transpose):
        raise ValueError(f"--transpose was fixed {fixed}; leave it out")
    # The classes may be given again, to say which of them each number in the sheet is.
    of_the_sheet = choices.with_classes(layout)
    if of_the_sheet.classes != layout.classes:
        raise ValueError(f"--classes was fixed {fixed}; leave it out")

    points = None
    for role, path in ({"pool": located(c, "pool")} | paths).items():
        if path is None:
            continue
        data = read_dataset(path, layout, labelled=role != "pool", may_guess=True)
        # A pool may have been saved again in another form.
        if role in paths and data.sha256 != files.files.get(role, {}).get("sha256"):
            raise ValueError(f"{path} is not the {role} file given {fixed}; leave out --{role}")
        if role == "pool" and digest(data.x) != c.hashes["pool"]:
            raise ValueError(
                f"{path} has changed since it was screened, so the sheet's row numbers may have "
                "meant other rows; restore it"
            )
        points = data.x if role == "pool" else points
        files.record(role, path, data.sha256)
    files.record_model("model", model, classifier.network)

    shown = shown_in(folder / SCREENING, c, screening.rows)
    labels, notes = read_screening_sheet(sheet, screening, shown, of_the_sheet)
    say_notes(notes)
    files.record("sheet", sheet, sha256_of(sheet), notes)
    return files.behind(screening.certify(Naming.recorded(c).labels(labels))), points


def _print_certificate(certificate: Certificate) -> None:
    print_table(
        f"\nProtocol: {certificate.method}", ("count", "value"), report.evidence(certificate)
    )
    level = confidence_level(certificate.delta)
    title = f"Upper bounds, each with {level}. {report.whose_bounds(certificate)}"
    print_table(title.strip(), ("bound", "at most", ""), report.bounds_side_by_side(certificate))
    print_assumptions(str(certificate), certificate.assumptions)


def _ask_for_labels(
    screening: Screening, model: Path, out: Path, as_json: bool, handover: Handover
) -> None:
    sheet, pool = out / SHEET, screening.draft.screened
    assert pool is not None
    # Drawn at random, so many labels would have put as many outside the regions.
    outside = int((~screening.inside).sum())
    worth = int(outside * pool.n_pool / max(pool.n_pool - pool.n_pool_inside, 1))
    if outside and worth <= len(screening.rows):
        say_notes([_WILL_NOT_PAY])
    command = next_command(["certify", str(model), "--labels", str(sheet)], handover)
    if as_json:
        counts = {"n_pool": pool.n_pool, "n_pool_inside": pool.n_pool_inside}
        print_json(
            {"status": "waiting", "sheet": str(sheet), "n_rows": len(screening.rows), **counts}
        )
        return
    console().print(
        f"{pool.n_pool_inside:,} of the pool's {pool.n_pool:,} rows lie in verified regions. "
        f"So the {outside:,} labels outside them do the work of about {worth:,} random ones. "
        f"There is no certificate yet.\nFill in the label of each of the {len(screening.rows):,} "
        f"rows in {sheet}, then run:\n\n  {command}",
        soft_wrap=True,
    )
