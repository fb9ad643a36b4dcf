"""A certificate's report: one page that needs no other file and runs no script.

A kind of certificate gives plain text, and all of it is escaped here.
"""

import base64
import hashlib
import io
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from html import escape

import numpy as np

from pacjax._escaping import printable
from pacjax._extras import MissingExtraError, optional
from pacjax.certificates import Record
from pacjax.certificates.internal import Bullets, Figure, Input, Section, Table, kind_of, outcome_of
from pacjax.io._bundles import (
    BUNDLE,
    ORIGINALS,
    bundle_entries,
    disclosure,
    models_of,
    originals,
    own_hashes,
    roles_of,
)

Draw = Callable[[Figure], bytes | None]

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
  max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2rem }
.claim { font-size: 1.25rem; background: #eef4fb; border-left: 4px solid #1f77b4; padding: 1rem }
.outcome { font-size: 1.25rem; padding: 0.8rem 1rem; border: 3px solid #6b7280 }
.outcome strong { font-size: 1.6rem; margin-right: 0.6rem }
.pass { border-color: #15803d; background: #effaf1 } .pass strong { color: #15803d }
.fail { border-color: #b91c1c; background: #fdeeee } .fail strong { color: #b91c1c }
.signing td { height: 2.6rem; vertical-align: bottom; border-bottom-color: #1c2430 }
.signing td:first-child { width: 10rem; border-bottom-color: transparent }
.signing { border-collapse: separate; border-spacing: 0.8rem 0 } section { break-inside: avoid }
.warning { background: #fff4e0; border-left: 4px solid #d97706; padding: 0.6rem 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 0.3rem 1rem 0.3rem 0;
  border-bottom: 1px solid #dde2e8; min-width: 5rem }
pre { background: #f4f6f8; padding: 0.6rem 1rem; white-space: pre-wrap }
figure { margin: 1rem 0; break-inside: avoid } img { width: 100% }
figcaption { font-size: 0.9rem; color: #4a5565 } li { margin: 0.3rem 0 }
td, th { overflow-wrap: break-word; max-width: 30rem; font-variant-numeric: tabular-nums }
.facts th { width: 10rem; font-weight: 600 } .facts td, .hashes td { overflow-wrap: anywhere }
.hashes { font-size: 0.85rem } .hashes td:first-child { overflow-wrap: normal }
.hashes td:last-child { font: 0.72rem/1.9 monospace; width: 64ch; max-width: none;
  padding-right: 0 }
@page { margin: 18mm;
  @bottom-center { content: counter(page) " of " counter(pages); font: 8pt sans-serif } }
@media print {
  html { font-size: 10pt } body { font-size: 1rem; max-width: none; margin: 0; padding: 0 }
  h2, h2 + p:has(+ table, + ul), p:has(+ pre, + .hashes) { break-after: avoid }
  tr, li, pre, .claim, .warning { break-inside: avoid }
  table:not(:has(tr:nth-child(12))) { break-inside: avoid }
  img { max-height: 9cm; object-fit: contain }
  .outcome, .claim, .warning, pre { print-color-adjust: exact }
}
</style>
"""


def _tag(name: str, text: object, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' if kind else ''}>{escape(printable(str(text)))}</{name}>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "plain") -> str:
    """The headings are in a `thead`, so that each printed page repeats them."""
    head = "".join(_tag("th", cell) for cell in headings)
    body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f"<table class={kind}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _facts(facts: Mapping[str, object]) -> str:
    rows = (f"<tr>{_tag('th', name)}{_tag('td', fact)}</tr>" for name, fact in facts.items())
    return f"<table class=facts>{''.join(rows)}</table>"


def _svg(drawing: Figure) -> bytes | None:
    """None without the extra that draws it."""
    try:
        figure, file = drawing.draw(), io.BytesIO()
    except MissingExtraError:
        return None
    # The browser draws the text, so it has the letters that Matplotlib's font lacks.
    style = {"svg.fonttype": "none", "svg.hashsalt": "pacjax"}
    with optional("matplotlib").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _section(part: Section, draw: Draw) -> str:
    if isinstance(part, str):
        return _tag("p", part)
    title = _tag("h2", part.title)
    if isinstance(part, Figure):
        if (svg := draw(part)) is None:
            return title + _tag("p", "This figure needs pacjax's plot extra.")
        data = base64.b64encode(svg).decode()
        image = f'<img alt="{escape(part.title)}" src="data:image/svg+xml;base64,{data}">'
        return f"{title}<figure>{image}{_tag('figcaption', part.caption)}</figure>"
    title += _tag("p", part.preface) if part.preface else ""
    if isinstance(part, Table):
        return title + _table(part.headings, part.rows)
    return f"{title}<ul>{''.join(_tag('li', item) for item in part.items)}</ul>"


def code_flags(c: Record, folder: str) -> str:
    """Those with which `pacjax check` runs the user's own code, from the bundle if it is there."""
    files, flags = bundle_entries(c.source), []
    for role in roles_of(c, "code"):
        named = "FILE.py:FUNCTION"
        if role in files:
            named = f"{folder}/{files[role]['relative_path']}:{getattr(c, role)}"
        flags += [f"--{role}", named]
    return shlex.join(flags)


def _how_to_check(certificate: Record) -> str:
    """By the command if it was made from files or is a bundle, and otherwise from Python."""
    declared, own = kind_of(certificate).inputs(certificate), roles_of(certificate, "code")
    does = (
        "It verifies any regions again, recomputes the bound, and lists whatever it cannot check."
    )
    if certificate.source.get("files"):
        command = f"pacjax check FOLDER --strict {code_flags(certificate, 'FOLDER')}".rstrip()
        after = "With --strict it fails if a file is absent; --help says how to name one."
        if BUNDLE in certificate.source:
            after = f"It needs no other file. {disclosure(certificate)}"
        after += " That command runs the code that it names, so read the code first." * bool(own)
        opening = _tag("p", f"Run this on the folder that holds this page. {does}")
        return opening + _tag("pre", command) + _tag("p", after)
    said = [one.role for one in declared if one.type == "predictions"]
    first = f"({', '.join(said)})" if said[1:] else "predictions" if said else "model"
    given = [
        f"{one.role}=" + (f"({one.role}_x, {one.role}_y)" if one.labelled else f"{one.role}_x")
        for one in declared
        if one.type == "rows"
    ]
    again = [
        _prediction(one if said[1:] else replace(one, role=first))
        for one in declared
        if one.made_by
    ]
    needs = "predictions" if said and not again else "model" + " and data" * bool(given or again)
    given += [f"{name}={name}" for name in roles_of(certificate, "labels", "code")]
    arguments = ", ".join([first, *given])
    program = (
        'import pacjax\n\ncertificate = pacjax.load_certificate("FOLDER")\n'
        f"{''.join(again)}findings = pacjax.check(certificate, {arguments})\n"
        "print(findings)\nassert findings"
    )
    opening = f"It was made in Python. With the same {needs}, run this on this page's folder."
    return _tag("p", f"{opening} {does}") + _tag("pre", program)


def _prediction(one: Input) -> str:
    """The line of Python that makes a model's predictions again."""
    by = one.made_by
    assert by is not None
    options = {key: np.asarray(value).tolist() for key, value in by.options.items()}
    words = [by.model.name, f"{by.rows.role}_x", *(f"{k}={v!r}" for k, v in options.items())]
    return f"{one.role} = pacjax.predict({', '.join(words)})\n"


def _in_words(role: str) -> str:
    return role.replace("_", " ").capitalize()


def _subject(c: Record) -> dict[str, str]:
    """The model and the data: by their files' names, or else by the start of their hashes."""
    # Of Python's objects, only an ONNX model has a name of its own.
    files = {k: v for k, v in bundle_entries(c.source).items() if not v["name"].endswith(".npz")}
    files = {k: v for k, v in files.items() if k not in originals(c)} | originals(c)
    facts, models, declared = {}, models_of(c), kind_of(c).inputs(c)
    said = [one.role for one in declared if one.type == "predictions"]
    for role in said if said[1:] else ["model"]:
        name = "Model" if role == "model" else f"{_in_words(role)} model"
        if stated := models.get(role):
            facts[name] = files.get(role, {}).get("name", f"Given in Python (hash {stated[:12]}…)")
            facts[name] += f", output {o}" if (o := files.get(role, {}).get("output")) else ""
        else:
            facts[name] = "Known only by its predictions"
    others = {*models, *roles_of(c, "code", "property")}
    data = ", ".join(f"{e['name']} ({role})" for role, e in files.items() if role not in others)
    samples = (one.role for one in declared if not one.is_a_model and one.role in c.hashes)
    if not data and (given := [f"{role} (hash {c.hashes[role][:12]}…)" for role in samples]):
        data = f"Given in Python: {', '.join(given)}"
    facts["Data"] = data or "None: the inputs are stated below"
    return facts | ({"Property": files["property"]["name"]} if "property" in files else {})


def _banner(c: Record) -> str:
    """Pass or fail, in words as well as colour, if there was a target."""
    if (outcome := outcome_of(c)) is None:
        return ""
    word = "pass" if outcome.met else "fail"
    said = escape(printable(outcome.text))
    return f'<p class="outcome {word}">{_tag("strong", word.upper())} {said}</p>'


def _sign_off(claim: str) -> str:
    """It may be printed on a page of its own, so it repeats what is signed for."""
    lines = "Name", "Organisation", "Decision", "Date", "Signature"
    table = _table(
        ("", "Prepared by", "Assessed by"), [(line, "", "") for line in lines], "signing"
    )
    about = "The assessor has run the check, and has compared the assumptions with the model's use."
    claim = _tag("p", f"The claim is this. {claim}")
    return f"<section>{_tag('h2', 'Sign-off')}{claim}{_tag('p', about)}{table}</section>"


def _cover(c: Record) -> dict[str, str]:
    return {
        **_subject(c),
        "Target": outcome.text if (outcome := outcome_of(c)) else "None was stated.",
        **({"Author": c.source["author"]} if "author" in c.source else {}),
        "Date": f"{datetime.now(UTC):%Y-%m-%d} (UTC)",
        "Made with": f"pacjax {c.versions.get('pacjax', 'of an unknown version')}",
    }


def _hashes(c: Record, own: Mapping[str, bytes]) -> str:
    """Each file's own, and then those that are not of any one file."""
    bundled = bundle_entries(c.source)
    files = [
        (_in_words(role), name, sha256)
        for role, entry in c.source.get("files", {}).items()
        for name, sha256 in own_hashes(
            entry, "relative_path" if role in bundled else "name"
        ).items()
        if sha256
    ]
    files += [
        (f"{_in_words(role)}, as it was read", entry["name"], entry["sha256"])
        for role, entry in c.source.get(ORIGINALS, {}).items()
        if entry["sha256"] != bundled.get(role, {}).get("sha256")
    ]
    files += [("Regions", name, hashlib.sha256(data).hexdigest()) for name, data in own.items()]
    shown = {sha256 for _, _, sha256 in files}
    values = [(_in_words(k), h) for k, h in c.hashes.items() if k != "report" and h not in shown]
    parts = [_tag("h2", "Hashes")]
    if files:
        parts.append(_tag("p", "Each file's own SHA-256, as sha256sum gives it."))
        parts.append(_table(("Role", "File", "SHA-256"), files, "hashes"))
    if values:
        parts.append(_tag("p", "A check compares these, which are of contents and of no one file."))
        parts.append(_table(("Contents", "Hash"), values, "hashes"))
    return "".join(parts)


def page(
    c: Record,
    points: np.ndarray | None,
    own: Mapping[str, bytes] | None = None,
    draw: Draw | None = None,
) -> str:
    """Pass or fail; the claim and what it is about; what its kind reports; how to check it.

    Args:
        c: The certificate.
        points: Inputs to draw.
        own: The folder's other files, whose hashes it gives too.
        draw: Gives a figure's SVG, in place of Matplotlib.
    """
    claim, standing, body, settings, scope = kind_of(c).report(c, points)
    model, draw = originals(c).get("model"), draw or _svg
    title = c.source.get("title") or "Certificate" + (f" for {model['name']}" if model else "")
    settings = {name: value for name, value in settings.items() if value is not None}
    software = ", ".join(" ".join(pair) for pair in c.versions.items())
    notes = c.source.get("notes")
    parts = [
        _HEAD + _tag("title", title),
        _tag("h1", title),
        _banner(c),
        _tag("p", claim, "claim"),
        *(_tag("p", warning, "warning") for warning in c.warnings),
        _facts(_cover(c)),
        _tag("p", f"{standing} {scope}".strip()),
        *(_section(part, draw) for part in body),
        _section(Bullets("Notes on the files", notes), draw) if notes else "",
        _tag("h2", "Checking it"),
        _how_to_check(c),
        _hashes(c, own or {}),
        _tag("h2", "Settings"),
        _facts(settings | {"Software": software}),
        _sign_off(claim),
    ]
    return "\n".join(parts) + "\n</html>\n"
