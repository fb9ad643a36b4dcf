"""A certificate as one HTML page, which needs no other file and runs no script."""

import base64
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from html import escape

import numpy as np

from pacjax._extras import MissingExtraError
from pacjax.certificates import Certificate
from pacjax.io import _figures
from pacjax.io._wording import bounds_side_by_side, class_name, evidence, plain_claim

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
figure { margin: 1rem 0; break-inside: avoid } img { width: 100% }
figcaption { font-size: 0.9rem; color: #4a5565 } li { margin: 0.3rem 0 }
</style>
"""
_PROTOCOLS = {
    "plain": "The model was run on labelled test points, and its errors were counted.",
    "labelled": (
        "The model's decision was proved constant over regions of inputs. Labelled test points "
        "then measured both how much of the data those regions hold, and the errors outside them. "
        "With every test point labelled, this has no real edge over plain Clopper-Pearson; what "
        "it adds is where the model's decision is proved."
    ),
    "screened": (
        "The model's decision was proved constant over regions of inputs. An unlabelled pool "
        "measured how much of the data they hold, and labels measured the errors outside them. "
        "Errors inside them are not measured but assumed, so the bound is only as true as the "
        "first assumption below."
    ),
}


def _tag(name: str, text: object, kind: str = "") -> str:
    return f"<{name}{f' class={kind}' if kind else ''}>{escape(str(text))}</{name}>"


def _list(items: Iterable[object]) -> str:
    return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_tag("th", cell) for cell in headings], *([_tag("td", c) for c in r] for r in rows)]
    return f"<table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines)}</table>"


def _figure(title: str, draw: Callable[[], bytes], caption: str) -> str:
    try:
        data = base64.b64encode(draw()).decode()
    except MissingExtraError:
        return _tag("h2", title) + _tag("p", "This figure needs pacjax's plot extra.")
    image = f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{data}">'
    return f"{_tag('h2', title)}<figure>{image}{_tag('figcaption', caption)}</figure>"


def _pictures(certificate: Certificate, points: np.ndarray | None) -> Iterable[str]:
    if max(certificate.curves.get("radius", [0])) > 0:
        caption = (
            "Each region is cut down to within ε of its centre, in every feature, and the bound is "
            "worked out again. The curves explain the certificate; no point but the last is one."
        )
        if certificate.screened is not None:
            caption += " They take the same number of labels, and no errors in what is cut off."
        draw = functools.partial(_figures.bound_against_radius, certificate)
        yield _figure("The bound against the radius", draw, caption)
    if certificate.curves.get("step"):
        caption = (
            "Counted on the design data, which overstates the mass. The certificate never uses it."
        )
        yield _figure("Fitting the regions", lambda: _figures.fitting(certificate), caption)
    if len(certificate.regions.labels):
        size = math.prod(certificate.regions.lower.shape[1:])
        named = certificate.source.get("layout", {}).get("features")
        features = named or [f"feature {i + 1}" for i in range(size)]
        caption = "At most 300 regions are drawn. The model's decision is proved throughout each."
        if size > 2:
            caption += (
                f" This shows 2 of {size} features, so regions can seem to overlap, and to hold "
                "points that lie outside them in another feature."
            )
        yield _figure(
            "The regions",
            lambda: _figures.regions(
                certificate, points, features, lambda i: class_name(certificate, i)
            ),
            caption,
        )


def _provenance(c: Certificate) -> list[tuple[str, object]]:
    files = c.source.get("files", {})
    rows: list[tuple[str, object]] = [
        (f"{role.title()} file", f["name"]) for role, f in files.items()
    ]
    rows += [(f"Hash of the {name}", value) for name, value in c.hashes.items() if name != "report"]
    split = f"{c.delta_mass:.6g} for the mass, {c.delta_risk:.6g} for the errors"
    versions = ", ".join(" ".join(pair) for pair in c.versions.items())
    return [
        *rows,
        ("Split of δ", split),
        ("Verifier", c.verifier or "none"),
        ("Seed", c.seed),
        ("Software", versions),
    ]


def report(certificate: Certificate, points: np.ndarray | None) -> str:
    model = certificate.source.get("files", {}).get("model", {}).get("name")
    title = "Certificate" + (f" for {model}" if model else "")
    confidence = (
        f"The procedure behind this claim gives a false one with probability at most "
        f"δ = {certificate.delta:.15g}, over the draw of its samples. It says nothing of inputs "
        "from another distribution, or of any one input."
    )
    notes = certificate.source.get("notes")
    parts = [
        _HEAD + _tag("title", title),
        _tag("h1", title),
        _tag("p", plain_claim(certificate), "claim"),
        *(_tag("p", warning, "warning") for warning in certificate.warnings),
        _tag("p", confidence),
        _tag("p", _PROTOCOLS[certificate.method]),
        _tag("h2", "What it assumes") + _list(certificate.assumptions),
        _tag("h2", "The evidence") + _table(("Count", "Value"), evidence(certificate)),
        _tag("h2", "Other bounds"),
        _tag("p", "These are for comparison. Picking the lowest would void the stated confidence."),
        _table(("Bound", "At most", "Standing"), bounds_side_by_side(certificate)),
        *_pictures(certificate, points),
        _tag("h2", "How the files were read") + _list(notes) if notes else "",
        _tag("h2", "Checking it"),
        "<p>Run <code>pacjax check</code> on this page's folder. It verifies the regions again, "
        "recomputes the bound, and recounts whatever data it is given.</p>",
        _table(("Item", "Value"), _provenance(certificate)),
    ]
    return "\n".join(parts) + "\n</html>\n"
