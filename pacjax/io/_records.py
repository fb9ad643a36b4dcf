"""Sealed JSON records, and the regions that go with them. `docs/files.md` has the format."""

import dataclasses
import hashlib
import io
import json
import types
import typing
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pacjax.certificates import Certificate
from pacjax.certificates._record import FORMAT_VERSION
from pacjax.certificates._samples import digest
from pacjax.io._files import MAX_BYTES, read_bytes
from pacjax.regions import Boxes

REGIONS = "regions.npz"


def _checksum(record: dict[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def sealed(record: dict[str, Any]) -> bytes:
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
    return record


def typed(value: Any, kind: Any, place: str) -> Any:
    """Data from JSON as the type of an annotation. Keys that a record does not know are ignored."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        listed = [part for part in parts if typing.get_origin(part) is tuple]
        if value is None and types.NoneType in parts:
            return None
        return typed(value, listed[0] if listed and isinstance(value, list) else parts[0], place)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        hints, known = typing.get_type_hints(kind), {}
        for item in dataclasses.fields(kind):
            if item.name in value:
                known[item.name] = typed(value[item.name], hints[item.name], item.name)
            elif item.default is item.default_factory is dataclasses.MISSING:
                raise ValueError(f"{item.name} is missing")
        return kind(**known)
    if origin in (tuple, list) and isinstance(value, list):
        return origin(typed(item, parts[0], place) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: typed(item, parts[1], key) for key, item in value.items()}
    if kind is float and type(value) in (int, float) and abs(value) < 1e308:
        return float(value)
    if kind is Any or (type(value) is kind and kind is not float):
        return value
    raise ValueError(f"{place} cannot be {value!r:.40}")


def packed_regions(regions: Boxes) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **regions._asdict())
    return file.getvalue()


def read_regions(path: Path, record: dict[str, Any]) -> Boxes:
    """The boxes whose hash the record states."""
    data = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [archive.getinfo(f"{name}.npy") for name in Boxes._fields]
            if any(
                m.file_size > MAX_BYTES or m.compress_type > zipfile.ZIP_DEFLATED for m in members
            ):
                raise ValueError("too large")
            boxes = Boxes(
                *(np.load(io.BytesIO(archive.read(m)), allow_pickle=False) for m in members)
            )
        if (
            digest(*boxes) == record["hashes"]["regions"]
            and len(boxes.labels) == record["n_regions"]
        ):
            return boxes
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise ValueError(f"{path} is damaged; restore it from a copy") from None
    raise ValueError(f"{path} does not hold the regions that were certified")


def as_certificate(record: dict[str, Any], regions: Boxes, path: Path) -> Certificate:
    try:
        return typed(record | {"regions": regions}, Certificate, "the certificate")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole certificate: {error}") from None
