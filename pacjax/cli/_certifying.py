"""Every command that certifies: read the files, call a kind's form, then print and save."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacjax._commands import modules_by_command
from pacjax._executors import on_dask
from pacjax._outputs import require_free
from pacjax.certificates import Plan, Record
from pacjax.certificates.internal import (
    Bullets,
    RejectionError,
    Table,
    kind_of,
    kinds,
    plain_data,
)
from pacjax.cli._forms import Form, choose, flag, forms_of, parameters_of, with_parameters
from pacjax.cli._output import (
    DONE,
    MISSED,
    Json,
    Saving,
    check_target,
    console,
    print_json,
    print_table,
    progress_bars,
    say_notes,
    warn,
)
from pacjax.cli._user_code import file_of, load_code
from pacjax.io import load_plan
from pacjax.io.internal import (
    PLAN,
    SHEET,
    Reader,
    contents,
    finish,
    in_reading_order,
    plan_file,
    sha256_of,
    unchanged_data,
    write_plan,
)

_MOST_ROWS_PRINTED = 20


def command(name: str) -> Callable[..., int]:
    forms = forms_of(name)
    parameters = parameters_of(forms)

    def run(*placed: Any, saving: Saving | None = None, as_json: Json = False, **flags: Any) -> int:
        flags |= {p.name: value for p, value in zip(parameters, placed, strict=False)}
        given = {key: one for key, one in flags.items() if one is not None and one is not False}
        try:
            return _run(name, forms, given, saving or Saving(), as_json)
        except RejectionError as error:
            console(stderr=True).print(f"There is no certificate: {error}.", soft_wrap=True)
            if as_json:
                print_json({"status": "rejected", **vars(error)})
            return MISSED

    run.__name__, run.__doc__ = name, (forms[0].function.__doc__ or "").partition("Args:")[0]
    return with_parameters(run, parameters)


def _run(
    name: str, forms: Sequence[Form], given: dict[str, Any], saving: Saving, as_json: bool
) -> int:
    sheet, folder, target = given.pop("labels", None), given.pop("plan", None), None
    if (least := forms[0].kind.least_target) is not None:
        target = given.pop("target", None)
        # A metric's own range is known only later.
        check_target(None if "metric" in given or sheet else target, least=least)
    if sheet is None and folder is not None:
        raise ValueError("--plan goes with --labels, the sheet that you filled in")
    if sheet is None and saving.out is not None and plan_file(saving.out):
        raise ValueError(
            f"{saving.out} already holds a plan, whose sheet may have labels; finish it with "
            "--labels, or choose a new folder"
        )
    if sheet is not None:
        saving.check()
        c, reader = _second_step(name, forms, given, sheet, folder or sheet.parent)
    else:
        form = choose(name, forms, given)
        if all(form.plans):
            _folder_for_a_plan(saving)
        saving.check()
        c, reader = _first_step(form, given, is_bundled=saving.bundle)
        if isinstance(c, Plan):
            return _ask_for_labels(name, c, reader, saving, as_json, target)

    if (bottom := kind_of(c).least_target) is not None and bottom > -math.inf:
        check_target(target, least=bottom)
    # It is printed first, so that a failure to save loses nothing.
    warn(c.warnings)
    if as_json:
        print_json(c.to_dict() | {"claim": str(c)})
    else:
        _print(c)
    points = getattr(reader.counted.get("pool", reader.pool), "x", None)
    saving.save(c, points=points, target=None if least is None else target)
    if not (outcome := kind_of(c).outcome(c, target)):
        return DONE
    # A kind that was made for a target of its own is a gate only if the user gave that.
    is_missed = not outcome.met and (
        least is not None or c.source.get("choices", {}).get("target") is not None
    )
    missed = f"The target was missed: {outcome.text.partition(': ')[2]}" * is_missed
    for sentence in filter(None, (missed, outcome.advice)):
        console(stderr=True).print(sentence)
    return MISSED if is_missed else DONE


def _as_recorded(choices: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON, which has no infinity."""
    found = plain_data(dict(choices))
    return found | ({"domain": [*map(str, found["domain"])]} if found.get("domain") else {})


def _first_step(form: Form, given: Mapping[str, Any], *, is_bundled: bool) -> tuple[Any, Reader]:
    """A certificate, or a plan that waits for labels."""
    values = {name: given.get(name, default) for name, default in form.defaults.items()}
    reader = Reader(_as_recorded({name: given.get(name) for name in form.reading} | values))
    names = {one: name for name, one in form.inputs.items() if name in given}
    for one in in_reading_order(names):
        if one.type != "code":
            values[names[one]] = reader.read(one, given[names[one]])
            continue
        values[names[one]] = function = load_code(one.role, text := given[names[one]])
        if file := file_of(text):
            reader.record(one.role, file, sha256_of(file))
        elif is_bundled:
            raise ValueError(f"--bundle copies a file, so give --{one.role} FILE.py:FUNCTION")
        reader.choices[one.role] = f"{file.name}:{function.__name__}" if file else text
    if values.get("of_class") is not None:
        values["of_class"] = reader.class_named("--of-class", values["of_class"])
    say_notes(reader.notes)

    said = len(reader.notes)
    with progress_bars() as progress, on_dask(given.get("scheduler")) as executor:
        values |= {
            "executor": executor,
            "progress": progress,
            "note": reader.notes.append,
            "classes": reader.classes.known,
            "columns": reader.columns,
        }
        values = {name: values[name] for name in form.parameters if name in values}
        placed = [values.pop(name) for name in form.placed]
        found = form.function(*placed, **values)
    say_notes(reader.notes[said:])
    for role, data in reader.counted.items() if any(form.plans) else ():
        reader.files[role]["contents"] = contents(data)
    if isinstance(found, Plan):
        return replace(found, draft=reader.behind(found.draft)), reader
    return reader.behind(found), reader


def _folder_for_a_plan(saving: Saving) -> Path:
    """A plan replaces nothing."""
    if saving.out is None:
        raise ValueError("give --out, the folder in which to write the rows to label")
    require_free(saving.out)
    return saving.out


def _ask_for_labels(
    name: str, plan: Plan, reader: Reader, saving: Saving, as_json: bool, target: float | None
) -> int:
    """Save the plan, and say what comes next. A plan meets no target."""
    warn(plan.draft.warnings)
    write_plan(plan, out := _folder_for_a_plan(saving), reader.pool)
    sheet, n = out / SHEET, len(plan.rows)
    some = ", or of as many from the top as you like" * plan._in_batches
    if flags := saving.flags():
        say_notes([f"There is nothing to use {shlex.join(flags)} on until the second step."])
    words = ["pacjax", name, "--labels", str(sheet), "--out", "certificate", *flags]
    if as_json:
        counts = {"n_rows": n, **plan._pool_counts(), "worth": plan.worth}
        print_json({"status": "waiting", "sheet": str(sheet), **counts, "outlook": str(plan)})
    else:
        console().print(str(plan))
        console().print(
            f"There is no certificate yet.\nFill in the label of each of the {n:,} rows in "
            f"{sheet}{some}, then run:\n\n  {shlex.join(words)}",
            soft_wrap=True,
        )
    if target is None:
        return DONE
    console(stderr=True).print("Only a certificate can meet --target; give it again with --labels.")
    return MISSED


def _second_step(
    command: str, forms: Sequence[Form], given: dict[str, Any], sheet: Path, folder: Path
) -> tuple[Record, Reader]:
    """The certificate from a sheet that was filled in. Every choice is the first step's."""
    if plan_file(folder) is None:
        raise ValueError(
            f"{folder.resolve()} holds no {PLAN}; give the folder that the first step wrote with "
            "--plan"
        )
    plan, classes = load_plan(folder), given.pop("classes", None)
    if (kind := kind_of(plan.draft)) not in kinds(command):
        other = next(name for name in modules_by_command() if kind in kinds(name))
        raise ValueError(f"{folder} is another command's plan; finish it with pacjax {other}")
    roles = {name: one.role for form in forms for name, one in form.inputs.items()}
    paths = {role: given.pop(name) for name, role in roles.items() if name in given}
    for name, value in _as_recorded(given).items():
        if value != plan.draft.source.get("choices", {}).get(name):
            raise ValueError(
                f"{flag(name)} was fixed when the plan was made in {folder}; leave it out"
            )
    c, notes = finish(plan, folder, sheet, paths, classes)
    say_notes(notes)
    # Regions are drawn among the rows of the pool.
    return c, unchanged_data(c) if kind.regions else Reader({})


def _print(c: Record) -> None:
    """The tables of its report, its claim, and the lists of what that rests on."""
    report, say = kind_of(c).report(c, None), console().print
    for table in (part for part in report.body if isinstance(part, Table)):
        rows, most = [*table.rows], _MOST_ROWS_PRINTED
        title = f"\n{table.title}. {table.preface}".rstrip(". ")
        print_table(title, [*map(str.lower, table.headings)], rows[:most])
        if rows[most:]:
            say(f"These are the first {most} rows; --json and --out give the others.")
    say(report.claim)
    for bullets in (part for part in report.body if isinstance(part, Bullets)):
        say(f"\n{bullets.title}. {bullets.preface}".rstrip(".: ") + ":")
        for item in bullets.items:
            say(f"- {item}")
