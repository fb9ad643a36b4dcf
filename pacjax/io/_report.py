"""A certificate's report: one page that needs no other file and runs no script.

A kind of certificate gives plain text, and all of it is escaped here.
"""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from pacjax._extras import MissingExtraError, optional
from pacjax.certificates import Record
from pacjax.certificates.internal import Bullets, Figure, Section, Table, kind_of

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
.warning { background: #fff4e0; border-left: 4px solid #d97706; padding: 0.6rem 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 0.3rem 1rem 0.3rem 0;
  border-bottom: 1px solid #dde2e8; min-width: 5rem }
pre { background: #f4f6f8; padding: 0.6rem 1rem; white-space: pre-wrap }
figure { margin: 1rem 0; break-inside: avoid } img { width: 100% }
figcaption { font-size: 0.9rem; color: #4a5565 } li { margin: 0.3rem 0 }
</style>
"""


def _tag(name: str, text: object, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' if kind else ''}>{escape(str(text))}</{name}>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_tag("th", cell) for cell in headings], *([_tag("td", c) for c in r] for r in rows)]
    return f"<table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines)}</table>"


def _svg(drawing: Figure) -> bytes:
    figure, file = drawing.drawn(), io.BytesIO()
    # The browser draws the text, so it has the letters that Matplotlib's font lacks.
    style = {"svg.fonttype": "none", "svg.hashsalt": "pacjax"}
    with optional("matplotlib").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _section(part: Section) -> str:
    if isinstance(part, str):
        return _tag("p", part)
    title = _tag("h2", part.title)
    if isinstance(part, Figure):
        try:
            data = base64.b64encode(_svg(part)).decode()
        except MissingExtraError:
            return title + _tag("p", "This figure needs pacjax's plot extra.")
        image = f'<img alt="{escape(part.title)}" src="data:image/svg+xml;base64,{data}">'
        return f"{title}<figure>{image}{_tag('figcaption', part.caption)}</figure>"
    title += _tag("p", part.preface) if part.preface else ""
    if isinstance(part, Table):
        return title + _table(part.headings, part.rows)
    return f"{title}<ul>{''.join(_tag('li', item) for item in part.items)}</ul>"


def _how_to_check(certificate: Record, arguments: str | None) -> str:
    """By the command if it was made from files, and otherwise from Python."""
    samples = kind_of(certificate).samples(certificate)
    own = [name for name in ("codec", "noise") if getattr(certificate, name, None)]
    does = (
        "It verifies any regions again, recomputes the bound, and lists whatever it cannot check."
    )
    if certificate.source.get("files"):
        command = "pacjax check FOLDER --strict" + " --codec FILE.py:FUNCTION" * bool(own)
        return (
            _tag("p", f"Run this on the folder that holds this page. {does}")
            + _tag("pre", command)
            + _tag("p", "With --strict it fails if a file is absent; --help says how to name one.")
        )
    given = [
        f"{name}=({name}_x, {name}_y)" if labelled else f"{name}={name}_x"
        for name, labelled in samples.items()
    ]
    needs = "predictions" if arguments else "model" + " and data" * bool(given)
    arguments = arguments or ", ".join(["model", *given, *(f"{name}={name}" for name in own)])
    program = (
        'import pacjax\n\ncertificate = pacjax.load_certificate("FOLDER")\n'
        f"findings = pacjax.check(certificate, {arguments})\nprint(findings)\nassert findings"
    )
    opening = f"It was made in Python. With the same {needs}, run this on this page's folder."
    return _tag("p", f"{opening} {does}") + _tag("pre", program)


def page(certificate: Record, points: np.ndarray | None) -> str:
    """The claim, any warnings and how sure it is; what its kind reports; then its origins."""
    report = kind_of(certificate).report(certificate, points)
    claim, standing, body, settings, arguments, scope = report
    files, notes = certificate.source.get("files", {}), certificate.source.get("notes")
    title = "Certificate" + (f" for {files['model']['name']}" if "model" in files else "")
    origins = [
        *(
            (f"{role.replace('_', ' ').capitalize()} file", entry["name"])
            for role, entry in files.items()
        ),
        *(
            (f"{name.replace('_', ' ').capitalize()} hash", h)
            for name, h in certificate.hashes.items()
            if name != "report"
        ),
        *settings.items(),
        ("Software", ", ".join(" ".join(pair) for pair in certificate.versions.items())),
    ]
    parts = [
        _HEAD + _tag("title", title),
        _tag("h1", title),
        _tag("p", claim, "claim"),
        *(_tag("p", warning, "warning") for warning in certificate.warnings),
        _tag("p", f"{standing} {scope}".strip()),
        *map(_section, body),
        _section(Bullets("How the files were read", notes)) if notes else "",
        _tag("h2", "Checking it"),
        _how_to_check(certificate, arguments),
        f"<small>{_table(('Item', 'Value'), origins)}</small>",
    ]
    return "\n".join(parts) + "\n</html>\n"
