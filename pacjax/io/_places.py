"""Where the files are that a command read. What is saved of that names no place on the machine.

A record holds the places in `_places`, which is never saved. Its JSON has each file's path from the
certificate's folder and from the working folder, unless that would lead through the root.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pacjax.certificates import Record
from pacjax.io._files import sha256_of
from pacjax.io._onnx.model import OnnxModel, files_of

AnyRecord = TypeVar("AnyRecord", bound=Record)
_PATHS = ("relative_path", "path")


def onnx_hashes(network: OnnxModel) -> dict[str, Any]:
    """For its entry. With external data or a chosen output, the model's hash is no file's own."""
    (_, own), *others = files_of(network)[1].items()
    parts: dict[str, Any] = {"sha256": network.sha256, "own_sha256": own != network.sha256 and own}
    parts |= {"external": dict(others), "output": network.output}
    return {key: value for key, value in parts.items() if value}


def entries(c: Record) -> dict[str, dict[str, Any]]:
    """Each role's in `source["files"]`, with no paths."""
    files = c.source.get("files", {})
    return {role: {k: v for k, v in files[role].items() if k not in _PATHS} for role in files}


def locate(c: Record, role: str) -> Path | None:
    """A recorded file. A stranger of the same name does not hide the one that has its hash."""
    found = [
        path for path in c._places.get(role, ()) if os.path.isfile(path) or os.path.isdir(path)
    ]
    if len({path.resolve() for path in found}) > 1:
        entry = c.source["files"][role]
        found.sort(key=lambda path: sha256_of(path) != entry.get("own_sha256", entry.get("sha256")))
    return found[0] if found else None


def with_places(c: AnyRecord, folder: Path) -> AnyRecord:
    """A record from this folder. Its files may have moved with it, be in it, or have stayed put."""
    starts = {"relative_path": folder.absolute(), "name": folder.absolute(), "path": Path.cwd()}
    try:
        places = {
            role: tuple(start / entry[key] for key, start in starts.items() if key in entry)
            for role, entry in c.source.get("files", {}).items()
        }
    except (AttributeError, TypeError):
        raise ValueError(f"{folder} has a damaged list of files; restore it from a copy") from None
    return replace(c, _places=places)


def _way_to(path: Path, start: Path) -> str | None:
    """None if it would spell out an absolute path, or the name of a home folder."""
    path, start = path.parent.resolve() / path.name, start.resolve()
    shared = next((parent for parent in path.parents if start.is_relative_to(parent)), None)
    if shared is None or shared == shared.parent or shared in Path(os.path.expanduser("~")).parents:
        return None
    return Path(os.path.relpath(path, start)).as_posix()


def with_paths(c: AnyRecord, folder: Path) -> AnyRecord:
    """A record as it is to be saved in this folder."""
    files = entries(c)
    for role, entry in files.items():
        if path := locate(c, role):
            ways = zip(_PATHS, (_way_to(path, folder), _way_to(path, Path.cwd())), strict=True)
            entry |= {key: way for key, way in ways if way}
    return replace(c, source=c.source | {"files": files}) if files else c
