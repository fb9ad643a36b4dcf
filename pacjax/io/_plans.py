"""A plan that waits for labels as a folder, with a sheet for someone to fill in."""

import hashlib
import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax._outputs import write_folder
from pacjax.certificates import Plan, PoolRecord, Record
from pacjax.certificates.internal import Class
from pacjax.io._certificates import as_certificate, is_sealed, read_record, sealed
from pacjax.io._data.classes import Classes, class_key, names_in, split_codes
from pacjax.io._data.datasets import Dataset
from pacjax.io._data.predictions import PredictionFile
from pacjax.io._places import with_paths
from pacjax.io._recorded import shown_on_the_sheet
from pacjax.io._sheets import SHEET, Shown, blank_sheet, read_sheet, shown_of

PLAN = "plan.json"


def _code(c: PoolRecord) -> str:
    """It tells apart the sheets of two pools, from which the same row numbers can be drawn."""
    drawn = json.dumps([c.hashes, c.rows], sort_keys=True)
    # With a letter in front, no spreadsheet takes it for a number.
    return "x" + hashlib.sha256(drawn.encode()).hexdigest()[:8]


def write_plan(plan: Plan, folder: Path, pool: Dataset | PredictionFile | None) -> None:
    waiting = {"waiting": True, "shown": shown_of(plan.rows, pool)}
    record = sealed(with_paths(plan.draft, folder).to_dict() | waiting)
    write_folder(folder, {PLAN: record, SHEET: blank_sheet(plan.rows, pool, _code(plan.draft))})


def save_plan(plan: Plan, folder: str | PathLike[str]) -> None:
    """Write a plan to a new folder, with `labels.csv` listing the rows to label, from 1.

    Args:
        plan: From `pacjax.stratify` or `pacjax.compare`.
        folder: A new or an empty folder. Its `plan.json` holds the predictions for those rows, so
            give whoever labels them only the sheet.
    """
    if not isinstance(plan, Plan):
        raise TypeError(f"give a plan from stratify or compare, not a {type(plan).__name__}")
    write_plan(plan, Path(folder), None)


def load_plan(folder: str | PathLike[str]) -> Plan:
    """Open what `save_plan` wrote, or the first step of `pacjax stratify` or `pacjax compare`.

    Raises:
        ValueError: If it was changed after it was saved.
    """
    path = Path(folder) / PLAN
    if not path.exists():
        raise ValueError(f"{folder} holds no {PLAN}; give the folder that the plan was saved to")
    record = read_record(path)
    if not is_sealed(record) or record.get("waiting") is not True:
        raise ValueError(f"{path} was changed, or is no plan; restore it from a copy")
    if not isinstance(draft := as_certificate(record, path), PoolRecord):
        raise ValueError(f"{path} is no plan of stratify or compare")
    return Plan(draft)


def shown_in(path: Path, c: Record, rows: np.ndarray) -> Shown:
    """What the sheet showed that was written with a plan's or a screening's JSON."""
    return read_record(path).get("shown") or shown_on_the_sheet(c, rows)


def _sheet_classes(c: PoolRecord, items: Sequence[str] | None) -> Classes:
    """The plan's classes, and any more that --classes lists with the sheet."""
    first, given = Classes.listed(names_in(c.source.get("choices", {}).get("classes"))), []
    listed = Classes.listed(items)
    if isinstance(c.classes[0], int):
        given = listed.known
    elif items:
        given = [*split_codes(items)[0]]
    known = [*dict.fromkeys([*c.classes, *given])]
    left_out = {class_key(str(name)): name for name in c.classes if name not in given}
    for name in (name for name in known[len(c.classes) :] if class_key(str(name)) in left_out):
        raise ValueError(
            f"--classes has {name!r}, but the plan has {left_out[class_key(str(name))]!r}; spell "
            "it so, or list both if they are two classes"
        )
    codes = dict(zip(listed.codes, given, strict=False)) or first.codes
    return Classes(known, closed=c.all_classes, stated=len(given) == len(known), codes=codes)


def read_plan_sheet(
    path: Path, plan: Plan, shown: Shown, items: Sequence[str] | None = None
) -> tuple[np.ndarray, list[Class], list[str]]:
    """The label of each of the plan's rows, the classes that they may be, and the reader's notes.

    Args:
        path: The sheet.
        plan: That for which it was written.
        shown: What the sheet showed of the rows.
        items: From --classes: any that the plan does not know of. If its classes are numbers, these
            may instead be all their names, in order from 0.
    """
    c, listed, notes = plan.draft, Classes.listed(items), list[str]()
    cells, place = read_sheet(path, plan.rows, shown, notes, _code(c))
    if not (isinstance(c.classes[0], int) and any(isinstance(name, str) for name in listed.known)):
        classes = _sheet_classes(c, items)
        return classes.read(path, "label", cells, place, notes, typed=True), classes.known, notes
    listed.codes = listed.codes or dict(enumerate(listed.known))
    numbers = {name: number for number, name in listed.codes.items()}
    if not {*listed.codes} >= {*c.classes} or (c.all_classes and len(numbers) > len(c.classes)):
        raise ValueError(
            "the plan's classes are numbers, so --classes must add numbers, or name all of them "
            "in their order from 0"
        )
    labels = listed.read(path, "label", cells, place, notes, typed=True)
    return np.array([numbers[name] for name in labels.tolist()]), [*listed.codes], notes
