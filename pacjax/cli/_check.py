"""`pacjax check`: a saved certificate, verified again."""

import functools
from pathlib import Path
from typing import Any

from pacjax._commands import modules_by_command
from pacjax.certificates.internal import due_checks, kind_of, outcome_of
from pacjax.cli._forms import forms_of, parameter, with_parameters
from pacjax.cli._output import (
    DONE,
    MISSED,
    Flag,
    Json,
    console,
    print_json,
    print_table,
    progress_bars,
    say_notes,
)
from pacjax.cli._user_code import load_code
from pacjax.io.internal import RECORD, check_folder

# There is a flag for each input of any command, but for those that a certificate has a copy of.
_TYPES = {
    one.role: one.type
    for command in modules_by_command()
    for form in forms_of(command)
    for one in form.inputs.values()
    if one.type not in ("json", "matrix")
}


def check(folder: Path, /, *, strict: Flag = False, as_json: Json = False, **named: Any) -> int:
    """When handed a certificate: verify it again, recount its data and recompute its bound.

    A bundle's files are taken from its folder alone. Others are also looked for where the
    certificate says that they were. The status is 1 if anything was changed. Data that is absent
    is reported, and is a failure only with --strict. No code is run but what you name.

    Example: `pacjax check certificate --model model.onnx`

    Args:
        folder: The folder that `--out` wrote.
        strict: Exit with status 1 if anything that could be checked was not, such as absent data.
    """
    paths = {role: path for role, path in named.items() if isinstance(path, Path)}
    code = {r: functools.partial(load_code, r, t) for r, t in named.items() if isinstance(t, str)}
    for role, path in paths.items():
        if not (path.is_file() or path.is_dir()):
            raise ValueError(f"{path} is not a file; check the path after --{role}")
    folder = folder.parent if folder.name == RECORD and folder.is_file() else folder
    with progress_bars() as progress:
        c, findings = check_folder(folder, paths, code, progress, lambda note: say_notes([note]))
    passed = findings.complete if strict else findings.passed
    # A failure can keep the other checks from being made.
    due = ["report", *(["bound", "model"] if c is None else due_checks(c))]
    failed, unchecked = (
        [f.name for f in findings if f.status == s] for s in ("failed", "unchecked")
    )
    unchecked += [name for name in due if name not in {found.name for found in findings}]
    # The sentences are written afresh from the numbers that were checked.
    again = kind_of(c).conclude(c) if passed and c is not None else None
    words = {name: [*getattr(again, name, ())] for name in ("assumptions", "warnings")}
    claim, outcome = (None, None) if again is None else (str(again), outcome_of(again))
    target = outcome and outcome.text
    if as_json:
        details = {"unchecked": unchecked, "findings": [found._asdict() for found in findings]}
        print_json({"passed": passed, "claim": claim, **words, **details, "target": target})
    else:
        print_table(f"\nChecks on {folder}", ("check", "status", ""), findings)
        verdict = f"Passed. {claim}" if passed else "The check FAILED, since it is strict."
        if failed:
            verdict = f"The certificate FAILED: {', '.join(failed)}."
        console().print(verdict + (f" Not checked: {', '.join(unchecked)}." if unchecked else ""))
        if target:
            console().print(f"Target: {target}")
        for name, sentences in words.items():
            for sentence in sentences:
                console().print(f"{name[:-1].title()}: {sentence}")
    return DONE if passed else MISSED


with_parameters(
    check,
    [
        parameter(role, str, f"If it used a {role} of your own, its FILE.py:FUNCTION.")
        if kind == "code"
        else parameter(role, Path, f"The {role} file, if it has moved.")
        for role, kind in _TYPES.items()
    ],
)
