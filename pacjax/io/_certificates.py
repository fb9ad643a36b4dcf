"""A certificate as a folder: sealed JSON, regions and a report. `docs/saved.md` has the format."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import typing
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pacjax._arguments import as_numbers, require
from pacjax._outputs import require_free, write_folder
from pacjax.certificates import Finding, Plan
from pacjax.certificates.internal import (
    FORMAT_VERSION,
    digest,
    finding,
    kind_named,
    kind_of,
    migrate,
    require_known,
    upgrade_advice,
    waits,
)
from pacjax.io._bundles import (
    BUNDLE,
    FROM_FILES,
    FROM_OBJECTS,
    ORIGINALS,
    bundled_source,
    disclosure,
    from_files,
    models_of,
    originals,
    strangers,
)
from pacjax.io._files import read_bytes
from pacjax.io._objects import arrays_in, extracts, from_objects, npz
from pacjax.io._places import locate, with_paths, with_places
from pacjax.io._report import page

RECORD, REGIONS, REPORT = "certificate.json", "regions.npz", "report.html"
FILES = (RECORD, REGIONS, REPORT)
# A draft has defaults for these, which must not stand in for what a file has lost.
_CLAIM = ("risk_upper", "mass_lower", "assumptions", "warnings", "comparisons")


def _require_certificate(record: dict[str, Any], path: Path, *, with_regions: bool = True) -> Any:
    if "waiting" not in record:
        certificate = as_certificate(record, path, with_regions=with_regions)
        if not waits(certificate):
            return certificate
    raise ValueError(f"{path} waits for labels, so it is no certificate")


def save_certificate(
    certificate: Any,
    folder: str | PathLike[str],
    *,
    points: Any = None,
    overwrite: bool = False,
    bundle: Mapping[str, Any] | bool = False,
    title: str | None = None,
    author: str | None = None,
    target: float | None = None,
    whole_files: bool = False,
) -> None:
    """Write a certificate, its regions and an HTML report to a folder, whole or not at all.

    Args:
        certificate: Any kind of certificate.
        folder: A new or an empty folder.
        points: Inputs to draw among the regions in the report, which then shows two of their
            features. The report's figures need the `plot` extra.
        overwrite: Replace a certificate that is there. Other files are never replaced.
        bundle: The model and the data to put in the folder, as `{"model": model, "test": (x, y)}`,
            so that `pacjax check FOLDER --strict` needs nothing else. Whoever gets the folder can
            then read all the weights and every row. `docs/saved.md` lists what each kind needs.
            True takes them from the files of a certificate that a command made.
        title: The report's heading.
        author: Who made it, for the report.
        target: A bound that was wanted. The report says whether it was met.
        whole_files: With `bundle=True`, copy those files as they are, with all that is in them.

    Raises:
        ValueError: If a part of the bundle is not what was certified, or cannot be written as data.
    """
    cover = {"title": title, "author": author, "target": target}
    saved = write_certificate(
        certificate, Path(folder), points, overwrite, bundle, whole_files, **cover
    )
    if BUNDLE in saved.source:
        logging.getLogger("pacjax").warning(disclosure(saved))


def check_cover(**texts: Any) -> None:
    for name, text in texts.items():
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise ValueError(f"the {name} must be some text, but is {text!r:.40}")


def _with_cover(c: Any, target: Any, **texts: Any) -> Any:
    """With the title, the author and the target. One that was saved before keeps its own."""
    check_cover(**texts)
    if target is not None:
        if (least := kind_of(c).least_target) is None:
            raise ValueError("this certificate was made for a target of its own; leave out target")
        target = as_numbers("target", target)
        most = 1 if least > -np.inf else np.inf
        holds = least <= target <= most and abs(target) < np.inf
        require(holds, f"target must be from {least} to {most}", it=target)
        texts["target"] = float(target)
    # Any bundle that it had stays in its old folder.
    source = {k: v for k, v in c.source.items() if k not in (BUNDLE, ORIGINALS, "files")}
    source |= {"files": originals(c)} if originals(c) else {}
    c = replace(c, _places={} if c.source.get(BUNDLE) == FROM_OBJECTS else c._places)
    return replace(c, source=source | {k: v for k, v in texts.items() if v is not None})


def replaceable(folder: Path) -> tuple[str, ...]:
    """What an earlier certificate wrote there. It raises if other files were put in its bundle."""
    if not ((folder / RECORD).exists() and (folder / BUNDLE).is_dir()):
        return FILES
    if others := strangers(read_record(folder / RECORD).get("source", {}), folder):
        raise ValueError(f"{folder} also holds {others[0]}; move that, or choose a new folder")
    return (*FILES, BUNDLE)


def write_certificate(
    c: Any,
    folder: Path,
    points: Any,
    overwrite: bool,
    bundle: Any,
    whole_files: bool = False,
    **cover: Any,
) -> Any:
    """The work of `save_certificate`. It returns the certificate as it was saved."""
    if isinstance(c, Plan) or waits(c):
        raise ValueError("this plan waits for labels; give them to its certify, or use save_plan")
    kind, parts = kind_of(c), {}
    if not c.assumptions:
        raise ValueError(f"it claims nothing, so it is no certificate ({c})")
    if kind.regions and digest(*c.regions) != c.hashes.get("regions"):
        raise ValueError("this certificate has lost or changed its regions, so it cannot be saved")
    if not isinstance(bundle, Mapping | bool | None):
        raise TypeError("bundle must be True, or name its parts, as {'model': model, 'test': test}")
    require_free(folder, going := replaceable(folder) if overwrite else ())
    if BUNDLE in going and BUNDLE in c.source and not bundle:
        raise ValueError(f"replacing {folder} would delete its bundle; give bundle= again")
    c = _with_cover(c, **cover)
    if whole_files and not (bundle is True and originals(c)):
        raise ValueError("whole_files needs bundle=True, and a certificate that a command made")
    if whole_files:
        parts = from_files(c)
    elif bundle is True and originals(c):
        parts = extracts(c)
    elif bundle or bundle == {}:
        parts = from_objects(c, {} if bundle is True else bundle)
    for role in c._places if going else ():
        path, is_kept = locate(c, role), role in parts and (whole_files or role in models_of(c))
        if path and path.resolve().is_relative_to(folder.resolve()) and not is_kept:
            raise ValueError(
                f"replacing {folder} would delete the {role} file; choose a new folder"
            )
    if parts:
        c = replace(c, source=bundled_source(c, parts, FROM_FILES if whole_files else FROM_OBJECTS))
    else:
        c = with_paths(c, folder)

    files = {name: content for part in parts.values() for name, content in part.contents.items()}
    html = page(c, None if points is None else np.asarray(points, float), own := own_files(c))
    files[REPORT] = html.encode(errors="backslashreplace")
    c = replace(c, hashes=c.hashes | {"report": hashlib.sha256(files[REPORT]).hexdigest()})
    write_folder(folder, files | own | {RECORD: seal(c.to_dict())}, going)
    return c


def _report_finding(path: Path, certificate: Any) -> Finding:
    if not path.exists():
        return Finding("report", "unchecked", f"{REPORT} is absent.")
    same = hashlib.sha256(read_bytes(path)).hexdigest() == certificate.hashes.get("report")
    return finding("report", same, "It is as it was written.", f"{path} was changed.")


def examine(folder: Path) -> tuple[Any, list[Finding]]:
    """What a folder holds, if its parts can be put together, and whether each is unchanged."""
    path = folder / RECORD
    if not path.exists():
        raise ValueError(f"{folder} holds no {RECORD}; give the folder of a saved certificate")
    record = read_record(path)
    passed = "The JSON matches its checksum, which is no signature."
    changed = f"{path} was changed. {upgrade_advice(record.get('versions'))}".rstrip()
    findings = [finding("record", is_sealed(record), passed, changed)]
    try:
        certificate = _require_certificate(record, path)
    except ValueError as error:
        return None, [*findings, Finding("contents", "failed", f"{str(error).removesuffix('.')}.")]
    return certificate, [*findings, _report_finding(folder / REPORT, certificate)]


def load_certificate(path: str | PathLike[str]) -> Any:
    """Open a saved certificate. This does not verify it again: `pacjax.check` does.

    Args:
        path: Its folder. The JSON of `Certificate.to_dict` or `--json` opens too, but has no
            regions.

    Raises:
        ValueError: If its numbers or its regions were changed after it was saved.
    """
    path = Path(path)
    if path.is_file():
        record = read_record(path)
        bare = "checksum" not in record and "report" not in str(record.get("hashes"))
        if bare or "waiting" in record:
            return _require_certificate(record, path, with_regions=False)
        if path.name != RECORD:
            raise ValueError(f"{path} is not named {RECORD}; give the folder that it was saved in")
        path = path.parent
    certificate, findings = examine(path)
    failures = [f.detail for f in findings if f.status == "failed" and f.name != "report"]
    if failures or certificate is None:
        raise ValueError(" ".join(failures))
    return certificate


def _checksum(record: dict[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def seal(record: dict[str, Any]) -> bytes:
    return json.dumps(record | {"checksum": _checksum(record)}, indent=2, allow_nan=False).encode()


def is_sealed(record: dict[str, Any]) -> bool:
    return record.get("checksum") == _checksum(record)


def read_record(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}); restore it from a copy") from None
    version = record.get("format_version") if isinstance(record, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} has no format_version, so pacjax did not write it")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; upgrade pacjax to read it")
    if isinstance(schemes := record.get("schemes"), dict):
        require_known(schemes, path)
    return record


def own_files(c: Any) -> dict[str, bytes]:
    """What a record keeps beside its JSON."""
    return {REGIONS: npz(c.regions._asdict())} if kind_of(c).regions else {}


def _regions(path: Path, record: dict[str, Any], kind: Any) -> Any:
    """The arrays whose hash the record states."""
    arrays = arrays_in(read_bytes(path), path)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        regions = kind(*(arrays[name] for name in kind._fields))
        if (digest(*regions), len(regions[0])) == (
            record["hashes"]["regions"],
            record["n_regions"],
        ):
            return regions
    raise ValueError(f"{path} is damaged, or does not hold the regions that were certified")


def as_certificate(record: dict[str, Any], path: Path, *, with_regions: bool = True) -> Any:
    """The record at `path` as its own class, with the regions that lie beside it."""
    try:
        return with_places(_convert(migrate(record), path, with_regions), path.parent)
    except ValueError as error:
        if advice := upgrade_advice(record.get("versions")):
            raise ValueError(f"{error}. {advice}") from None
        raise


def _convert(record: dict[str, Any], path: Path, with_regions: bool) -> Any:
    kind, values = kind_named(str(record.get("method")), path), {}
    if kind.regions is not None and with_regions:
        values["regions"] = _regions(path.with_name(REGIONS), record, kind.regions)
    elif kind.regions is not None:
        # Corners with no features stand for regions of which only the number is known.
        count = record.get("n_regions")
        unknown = np.zeros((count if type(count) is int and count > 0 else 0, 0))
        values["regions"] = kind.regions(*[unknown] * len(kind.regions._fields))
    broken, types = f"{path} is not a whole certificate", typing.get_type_hints(kind.record)
    # Keys that the record's class does not know are ignored.
    for item in (
        item for item in dataclasses.fields(kind.record) if item.name not in (*values, "_places")
    ):
        if item.name in record:
            try:
                json.dumps(value := record[item.name], allow_nan=False)
                values[item.name] = msgspec.convert(value, types[item.name])
            except (ValueError, msgspec.ValidationError) as error:
                raise ValueError(
                    f"{broken}: {item.name} cannot be {value!r:.40} ({error})"
                ) from None
        elif item.name in _CLAIM or item.default is item.default_factory is dataclasses.MISSING:
            raise ValueError(f"{broken}: {item.name} is missing")
    return kind.record(**values)
