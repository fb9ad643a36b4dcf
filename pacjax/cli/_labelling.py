"""The two steps that `stratify` and `compare` share: write a sheet, and read its labels back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from pacjax._outputs import require_free
from pacjax.certificates import Plan, PoolRecord
from pacjax.certificates.internal import check_seed
from pacjax.cli._output import (
    DONE,
    MISSED,
    Flag,
    Handover,
    Json,
    check_out,
    console,
    deliver,
    next_command,
    print_json,
    say_notes,
    warn,
)
from pacjax.cli._predictions import Columns
from pacjax.cli._sources import Files, Reading, Transpose, refuse_changes, stated, with_defaults
from pacjax.io import load_plan
from pacjax.io.internal import (
    PLAN,
    SHEET,
    Dataset,
    PredictionFile,
    contents,
    located,
    model_hash,
    names_in,
    pool_in,
    read_plan_sheet,
    recorded_model,
    sha256_of,
    shown_in,
    write_plan,
)

FOR_FILES = ("prediction_column", "confidence_column", "probability_columns", "id_column")
FOR_MODELS = ("features", "threshold", "transpose", "output")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Steps:
    """Which of the two steps this is, and where its result goes.

    Args:
        labels: The sheet that the first step wrote, with its labels filled in.
        plan: The folder that the first step wrote, if the sheet has left it.
        out: A new folder: for the plan, and then another for the certificate.
        overwrite: Replace a certificate that is already in that folder. A plan is never replaced.
    """

    labels: Path | None = None
    plan: Path | None = None
    out: Path | None = None
    overwrite: Flag = False
    as_json: Json = False

    def check(self, handover: Handover) -> None:
        """Before any work is done."""
        if self.labels is None and self.plan is not None:
            raise ValueError("--plan goes with --labels, the sheet that you filled in")
        if self.labels is None and self.out is not None and (self.out / PLAN).exists():
            raise ValueError(
                f"{self.out} already holds a plan, whose sheet may have labels; finish it with "
                "--labels, or choose a new folder"
            )
        check_out(self.out, self.overwrite, handover)

    def folder(self) -> Path:
        """For a plan, which replaces nothing."""
        if self.out is None:
            raise ValueError("give --out, the folder in which to write the rows to label")
        require_free(self.out)
        return self.out

    def deliver(
        self,
        certificate: PoolRecord,
        show: Callable[[Any], None],
        handover: Handover,
        target: float | None,
    ) -> None:
        saving: dict[str, Any] = {"out": self.out, "overwrite": self.overwrite, "target": target}
        deliver(certificate, show, handover, as_json=self.as_json, **saving)


@dataclass(frozen=True, kw_only=True)
class PoolChoices(Columns):
    """What must be fixed before any label is read.

    Args:
        id_column: That which tells a person what input a row is about, such as a file's name.
        budget: How many rows you will label; 500 by default.
        two_sided: Give a lower bound too, with half of delta for each side.
        delta: The total probability that the certificate is wrong; 0.05 by default.
        seed: Picks the rows to label. By default it is a fresh one, which is recorded.
        classes: All the classes, in the order of the model's outputs, such as cat,dog. If labels
            are numbers, put each one's in front, as in 0=cat,1=dog. With --labels, it may add
            any that the plan does not know of.
        label: The column of true labels, by name or by number from 1.
        features: For an ONNX model, the input columns in its order, such as width,height.
        threshold: For an ONNX model with one output, the value above which it means class 1.
        output: For an ONNX model with several outputs, the name of the one that has the scores.
    """

    id_column: str | None = None
    budget: int | None = None
    two_sided: Flag = False
    delta: float | None = None
    seed: int | None = None
    classes: str | None = None
    label: str | None = None
    features: str | None = None
    threshold: float | None = None
    transpose: Transpose = None
    output: str | None = None

    def filled(self) -> Any:
        if self.budget is not None and self.budget < 1:
            raise ValueError(f"--budget must be at least 1, but is {self.budget}")
        return with_defaults(self, budget=500, delta=0.05, seed=check_seed(None))

    def arguments(self) -> dict[str, Any]:
        """Those that `pacjax.stratify` and `pacjax.compare` share."""
        same = {name: getattr(self, name) for name in ("delta", "seed", "two_sided")}
        return same | {"n_labels": self.budget}

    def reading(self) -> Reading:
        """For an ONNX model."""
        shared = ("label", "classes", "features", "threshold", "output")
        return Reading(**{name: getattr(self, name) for name in shared})


def with_source(
    plan: Plan, files: Files, choices: PoolChoices, **pools: Dataset | PredictionFile
) -> Plan:
    for role, data in pools.items():
        files.files[role]["contents"] = contents(data)
    draft = files.behind(plan.draft, choices=stated(choices))
    return Plan(replace(draft, threshold=choices.threshold))


def ask_for_labels(
    plan: Plan,
    pool: Dataset | PredictionFile,
    steps: Steps,
    handover: Handover,
    target: float | None,
) -> int:
    """Save the plan, and say what comes next. A plan meets no target."""
    warn(plan.draft.warnings)
    write_plan(plan, out := steps.folder(), pool)
    sheet, n = out / SHEET, len(plan.rows)
    name = "compare" if plan.draft.method == "compare" else "stratify"
    command = next_command([name, "--labels", str(sheet)], handover)
    if steps.as_json:
        counts = {"n_rows": n, "n_pool": plan.draft.n_pool, "worth": plan.worth}
        print_json({"status": "waiting", "sheet": str(sheet), **counts, "outlook": str(plan)})
    else:
        console().print(str(plan))
        console().print(
            f"There is no certificate yet.\nFill in the label of each of the {n:,} rows in "
            f"{sheet}, then run:\n\n  {command}",
            soft_wrap=True,
        )
    if target is None:
        return DONE
    console(stderr=True).print("Only a certificate can meet --target; give it again with --labels.")
    return MISSED


def _says_the_same(c: PoolRecord, role: str, path: Path) -> bool:
    """Whether a file is the one that the plan recorded, though perhaps saved in another form."""
    if (entry := c.source.get("files", {}).get(role)) is None:
        return False
    if sha256_of(path) == entry["sha256"]:
        return True
    if model_hash(c, role):
        return recorded_model(c, role, path).sha256 == entry["sha256"]
    return contents(pool_in(c, role, path)) == entry.get("contents")


def _files_now(c: PoolRecord, folder: Path, given: Mapping[str, Path]) -> Files:
    """The plan's files, wherever they are now. None may have changed."""
    now = Files.of(c)
    for role, path in ({role: located(c, role) for role in now.files} | dict(given)).items():
        if path is None:
            continue
        if role in given and not _says_the_same(c, role, path):
            raise ValueError(f"{path} is not the {role} file that {folder} was planned on")
        is_a_pool = "contents" in now.files[role]
        if role not in given and is_a_pool and not _says_the_same(c, role, path):
            raise ValueError(
                f"{path} has changed since the plan was made, so the sheet's row numbers may have "
                "meant other rows; restore it"
            )
        # One whose contents were just compared may have been saved again in another form.
        now.record(role, path, sha256_of(path) if is_a_pool else now.files[role]["sha256"])
    return now


def second_step(
    kind: type[PoolRecord],
    steps: Steps,
    given: Mapping[str, Path | None],
    choices: PoolChoices,
) -> Any:
    """The certificate from a sheet that was filled in. Every choice is the first step's."""
    assert steps.labels is not None
    sheet, folder = steps.labels, steps.plan or steps.labels.parent
    if not (folder / PLAN).exists():
        raise ValueError(
            f"{folder.resolve()} holds no {PLAN}; give the folder that the first step wrote with "
            "--plan"
        )
    plan = load_plan(folder)
    if not isinstance(c := plan.draft, kind):
        other = "compare" if c.method == "compare" else "stratify"
        raise ValueError(f"{folder} is another command's plan; finish it with pacjax {other}")
    asked = stated(choices) | {"classes": None}
    refuse_changes(asked, c.source.get("choices", {}), f"when the plan was made in {folder}")
    files = _files_now(c, folder, {role: path for role, path in given.items() if path})
    shown = shown_in(folder / PLAN, files.behind(c), plan.rows)
    labels, more, notes = read_plan_sheet(sheet, plan, shown, names_in(choices.classes))
    say_notes(notes)
    files.record("sheet", sheet, sha256_of(sheet), notes)
    found = plan.certify(labels, names=more)
    return files.behind(found) if c.source else found
