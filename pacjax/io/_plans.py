"""A plan that waits for labels as a folder, with a sheet to fill in; and the second step."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from pacjax._outputs import write_folder
from pacjax.certificates import Plan, Record
from pacjax.certificates.internal import Class, count_labelled, kind_of, names_in, sources_of
from pacjax.io._certificates import as_certificate, is_sealed, own_files, read_record, seal
from pacjax.io._data.classes import Classes, class_key, split_codes
from pacjax.io._files import sha256_of
from pacjax.io._places import locate, with_paths
from pacjax.io._reader import Reader, Rows, contents, read_again
from pacjax.io._sheets import SHEET, Shown, blank_sheet, read_sheet, shown_of

# Its record is saved under the first name, and opened under either.
PLAN, *_ = _NAMES = ("plan.json", "screening.json")


def plan_file(folder: Path) -> Path | None:
    return next((folder / name for name in _NAMES if (folder / name).exists()), None)


def _code(plan: Plan) -> str:
    """It tells apart the sheets of two pools, from which the same row numbers can be drawn."""
    drawn = json.dumps([plan.draft.hashes, plan._queue.tolist()], sort_keys=True)
    # With a letter in front, no spreadsheet takes it for a number.
    return "x" + hashlib.sha256(drawn.encode()).hexdigest()[:8]


def write_plan(plan: Plan, folder: Path, pool: Rows | None) -> None:
    waiting = {"waiting": True, "shown": shown_of(plan._queue, pool)}
    record = seal(with_paths(plan.draft, folder).to_dict() | waiting)
    sheet = blank_sheet(plan._queue, pool, _code(plan))
    write_folder(folder, {PLAN: record, SHEET: sheet} | own_files(plan.draft))


def save_plan(plan: Plan, folder: str | PathLike[str]) -> None:
    """Write a plan to a new folder, with `labels.csv` listing the rows to label, from 1.

    Args:
        plan: From `pacjax.stratify`, `pacjax.compare` or `pacjax.screen`.
        folder: A new or an empty folder. Its `plan.json` holds the predictions for those rows, so
            give whoever labels them only the sheet.
    """
    if not isinstance(plan, Plan):
        raise TypeError(f"give a plan that waits for labels, not a {type(plan).__name__}")
    write_plan(plan, Path(folder), None)


def load_plan(folder: str | PathLike[str]) -> Plan:
    """Open what `save_plan` wrote, or the first step of a command.

    Raises:
        ValueError: If it was changed after it was saved.
    """
    if (path := plan_file(Path(folder))) is None:
        raise ValueError(f"{folder} holds no {PLAN}; give the folder that the plan was saved to")
    record = read_record(path)
    draft = is_sealed(record) and record.get("waiting") and as_certificate(record, path)
    if not draft or (plan := kind_of(draft).plan) is None:
        raise ValueError(f"{path} was changed, or is no plan; restore it from a copy")
    return plan(draft)


def unchanged_data(c: Record) -> Reader:
    """A reader that has read those of a record's data files which are still the same."""
    reader, roles = Reader.again(c), (r for r, one in sources_of(c).items() if not one.is_a_model)
    paths = {role: path for role in roles if (path := locate(c, role))}
    read_again(
        reader, {r: p for r, p in paths.items() if sha256_of(p) == reader.files[r]["sha256"]}
    )
    return reader


def shown_on_the_sheet(c: Record, rows: np.ndarray) -> Shown:
    """What a sheet showed of these rows, if the pool's file is still there to say."""
    return shown_of(rows, unchanged_data(c).pool)


def _files_now(c: Record, folder: Path, given: Mapping[str, Path]) -> Reader:
    """The plan's files, wherever they are now. A pool may have been saved again in another form."""
    reader, sources = Reader.again(c), sources_of(c)
    pools = {r: locate(c, r) for r, one in sources.items() if one.counted and not one.is_a_model}
    paths = {role: path for role, path in pools.items() if path} | dict(given)
    hashes = {role: sha256_of(path) for role, path in paths.items()}
    changed = [r for r in paths if hashes[r] != reader.files.get(r, {}).get("sha256")]
    read = read_again(reader, paths)[0] if changed else {}
    for role in changed:
        if role in read and sources[role].is_a_model:
            hashes[role] = read[role].sha256
            is_same = hashes[role] == c.hashes.get(sources[role].name)
        else:
            stated = reader.files.get(role, {}).get("contents", c.hashes.get(role))
            is_same = role in read and role in pools and contents(reader.counted[role]) == stated
        if not is_same and role in given:
            raise ValueError(f"{paths[role]} is not the {role} file that {folder} was planned on")
        if not is_same:
            raise ValueError(
                f"{paths[role]} has changed since the plan was made, so the sheet's row numbers "
                "may have meant other rows; restore it"
            )
    for role, path in paths.items():
        reader.record(role, path, hashes[role])
    return reader


def finish(
    plan: Plan, folder: Path, sheet: Path, given: Mapping[str, Path], classes: str | None
) -> tuple[Record, list[str]]:
    """The certificate from a saved plan's sheet, and the notes on reading that.

    Args:
        plan: As it was opened from the `folder`.
        sheet: Its sheet, filled in.
        given: By role, any of its files that the user named again.
        classes: As for `read_labels`.
    """
    reader = _files_now(plan.draft, folder, given)
    shown = read_record(plan_file(folder) or folder).get("shown")
    shown = shown or shown_on_the_sheet(reader.behind(plan.draft), plan._queue)
    labels, known, notes = read_labels(sheet, plan, shown, classes, _code(plan))
    if plan._in_batches:
        c = plan._certify_first(len(labels), labels, known)
    else:
        c = plan.certify(labels, names=known)
    if not reader.files:
        return c, notes
    reader.record("sheet", sheet, sha256_of(sheet), notes)
    reader.files["sheet"]["classes"] = classes
    return reader.behind(c), notes


def read_labels(
    sheet: Path, plan: Plan, shown: Shown, classes: str | None = None, code: str | None = None
) -> tuple[np.ndarray, list[Class], list[str]]:
    """The labels so far, the classes that they may be, and the reader's notes.

    Args:
        sheet, shown, code: As for `read_sheet`.
        plan: That for which it was written.
        classes: From --classes: any that the plan does not know of. If its classes are numbers,
            these may instead be all their names, in order from 0.
    """
    cells, place, values = read_sheet(sheet, plan._queue, shown, notes := list[str](), code)
    if plan._in_batches:
        cells = cells[: count_labelled(cells, place)]
    if not plan._classes()[0]:
        return values()[: len(cells)], [], notes
    (known, are_all), listed = plan._classes(), Classes.from_flag(items := names_in(classes))
    if isinstance(known[0], int) and any(isinstance(name, str) for name in listed.known):
        listed.codes = listed.codes or dict(enumerate(listed.known))
        if not {*listed.codes} >= {*known} or (are_all and len(listed.codes) > len(known)):
            raise ValueError(
                "the plan's classes are numbers, so --classes must add numbers, or name all of "
                "them in their order from 0"
            )
        numbers = {name: number for number, name in listed.codes.items()}
        names = listed.read(sheet, "label", cells, place, notes, typed=True).tolist()
        labels, known = np.array([numbers[name] for name in names]), [*listed.codes]
    else:
        allowed = _sheet_classes(plan, items)
        labels, known = allowed.read(sheet, "label", cells, place, notes, typed=True), allowed.known
    return labels, [*known], notes


def _sheet_classes(plan: Plan, items: Sequence[str] | None) -> Classes:
    """The plan's classes, and any more that --classes lists with the sheet."""
    (own, are_all), listed = plan._classes(), Classes.from_flag(items)
    first = Classes.from_flag(names_in(plan.draft.source.get("choices", {}).get("classes")))
    given = listed.known if isinstance(own[0], int) else [*split_codes(items or ())[0]]
    known = [*dict.fromkeys([*own, *given])]
    left_out = {class_key(str(name)): name for name in own if name not in given}
    for name in (name for name in known[len(own) :] if class_key(str(name)) in left_out):
        raise ValueError(
            f"--classes has {name!r}, but the plan has {left_out[class_key(str(name))]!r}; spell "
            "it so, or list both if they are two classes"
        )
    codes = dict(zip(listed.codes, given, strict=False)) or first.codes
    return Classes(known, closed=are_all, stated=len(given) == len(known), codes=codes)
