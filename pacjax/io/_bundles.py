"""The model and the data in a certificate's own folder, so that a check needs nothing else.

Each lies in `bundle/ROLE/`, so two files of one name stay apart, and an ONNX model keeps its
external data beside it. Data is written afresh by `_objects`, with only what the claim rests on,
unless the user asks for a command's whole files. Whoever receives a bundle trusts none of it: no
path may lead out, and no code is run.
"""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pacjax.certificates import Finding, Record
from pacjax.certificates.internal import sources_of
from pacjax.io._files import read_contents, sha256_of
from pacjax.io._onnx.model import OnnxModel, files_of
from pacjax.io._places import entries, locate, onnx_hashes
from pacjax.io._reader import Reader

BUNDLE = "bundle"
# What `source["bundle"]` can say that the bundle was made from.
FROM_FILES, FROM_OBJECTS = "files", "objects"
# The key in `source` of the files that such objects were read from.
ORIGINALS = "originals"

_OF_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")

Entry = dict[str, Any]


class Packed(NamedTuple):
    """What has one role: its entry in `source["files"]`, and its files, by their paths."""

    entry: Entry
    contents: dict[str, bytes]


def roles_of(c: Record, *types: str) -> list[str]:
    """Those of its inputs that have one of these types. Code is copied, but never run."""
    return [role for role, one in sources_of(c).items() if one.type in types]


def models_of(c: Record) -> dict[str, str]:
    """The hash of each of its models, by role."""
    sources = sources_of(c).items()
    return {role: c.hashes.get(one.name, "") for role, one in sources if one.is_a_model}


def own_hashes(entry: Entry, key: str) -> dict[str, str]:
    """What `sha256sum` gives for each of an entry's files, by its "name" or "relative_path"."""
    main = PurePosixPath(entry[key])
    external = {str(main.parent / name): h for name, h in entry.get("external", {}).items()}
    return {str(main): entry.get("own_sha256", entry.get("sha256")), **external}


def pack(role: str, name: str, content: bytes) -> Packed:
    place = f"{BUNDLE}/{role}/{name}"
    entry = {"name": name, "sha256": hashlib.sha256(content).hexdigest(), "relative_path": place}
    return Packed(entry, {place: content})


def copy_file(role: str, path: Path, sha256: str | None = None) -> Packed:
    """A file, which must still have any hash that it had when it was read."""
    if path.is_dir():
        (parts, own), entry = read_contents(path), pack(role, path.name, b"").entry
        assert not isinstance(parts, bytes)
        contents = {f"{entry['relative_path']}/{name}": data for name, data in parts.items()}
        found = Packed(entry | {"sha256": own, "parts": [*parts]}, contents)
    elif path.is_file():
        found = pack(role, path.name, path.read_bytes())
    else:
        raise ValueError(f"cannot bundle {path}, which has gone or is a pipe; give a regular file")
    if sha256 not in (None, found.entry["sha256"]):
        raise ValueError(f"cannot bundle {path}, which has changed since it was read; restore it")
    return found


def copy_onnx(role: str, network: OnnxModel, sha256: str | None) -> Packed:
    path, hashes = files_of(network)
    if network.sha256 != sha256:
        raise ValueError(f"cannot bundle {path}, which is not the model that was certified")
    parts = {name: copy_file(role, path.parent / name, h) for name, h in hashes.items()}
    contents = {
        str(PurePosixPath(BUNDLE, role, name)): content
        for name, part in parts.items()
        for content in part.contents.values()
    }
    return Packed(parts[path.name].entry | onnx_hashes(network), contents)


def unchanged_files(c: Record) -> dict[str, Path]:
    """Those that a command recorded, if a check reads them, with any sheet and any code."""
    files, found = c.source.get("files", {}), {}
    # A command finds the labels in the file of the predictions.
    roles = (role for role, one in sources_of(c).items() if one.type != "labels")
    for role in [*roles, *["sheet"] * ("sheet" in files)]:
        if (path := locate(c, role)) is None:
            raise ValueError(
                f"cannot bundle the {role}, since its file has gone, is a pipe, or is not where "
                "the certificate can say; name it to the command again, or in Python give "
                "save_certificate the objects, as bundle={'model': model, ...}"
            )
        if sha256_of(path) != files[role].get("own_sha256", files[role]["sha256"]):
            raise ValueError(
                f"cannot bundle {path}, which has changed since it was read; restore it"
            )
        found[role] = path
    return found


def from_files(c: Record) -> dict[str, Packed]:
    """A command's files, whole."""
    files, found = entries(c), {}
    for role, path in unchanged_files(c).items():
        if stated := models_of(c).get(role):
            part = copy_onnx(role, Reader.again(c).read(sources_of(c)[role], path), stated)
        else:
            part = copy_file(role, path, files[role]["sha256"])
        found[role] = part._replace(entry=files[role] | part.entry)
    return found


def bundled_source(c: Record, parts: Mapping[str, Packed], made_from: str) -> dict[str, Any]:
    """A certificate's `source`, in which no path is left of the machine that made it."""
    recorded, files = entries(c), {role: part.entry for role, part in parts.items()}
    if made_from == FROM_FILES:
        return c.source | {"files": recorded | files, BUNDLE: made_from}
    return (
        c.source | {"files": files, BUNDLE: made_from} | ({ORIGINALS: recorded} if recorded else {})
    )


def originals(c: Record) -> dict[str, Entry]:
    """The entries of the files that a command read; none if it was made in Python."""
    return c.source.get(ORIGINALS if c.source.get(BUNDLE) == FROM_OBJECTS else "files", {})


def bundle_entries(source: Mapping[str, Any]) -> dict[str, Entry]:
    """The entries of what is in the bundle; none if there is no bundle."""
    files = source.get("files", {}) if BUNDLE in source else {}
    return {role: entry for role, entry in files.items() if "relative_path" in entry}


def disclosure(c: Record) -> str:
    """What whoever gets the folder can read."""
    roles = [*bundle_entries(c.source)]
    code, models = ([r for r in roles if r in own] for own in (roles_of(c, "code"), models_of(c)))
    data = [role for role in roles if role not in (*code, *models, "property", "sheet")]
    columns = " and column" * (c.source[BUNDLE] == FROM_FILES)
    what = [
        *[f"all the weights of the model{'s' * (len(models) > 1)}"] * bool(models),
        *[f"every row{columns} of the data ({', '.join(data)})"] * bool(data),
        *["the whole sheet of labels" if columns else "the labels"] * ("sheet" in roles),
        *["the property's file"] * ("property" in roles),
        *(f"the code of the {role}" for role in code),
    ]
    listed = " and ".join(filter(None, [", ".join(what[:-1]), what[-1]]))
    return f"The folder is a bundle. Whoever gets it can read {listed}."


def _files_in(c: Record, folder: Path) -> Iterator[tuple[str, str, Path, str]]:
    """Each file's role, its name in the folder, its path and its hash."""
    if c.source[BUNDLE] not in (FROM_FILES, FROM_OBJECTS):
        raise ValueError(f"{folder} is a bundle of an unknown form; upgrade pacjax")
    try:
        for role, entry in bundle_entries(c.source).items():
            for name, sha256 in own_hashes(entry, "relative_path").items():
                yield role, name, folder / name, sha256
    except (AttributeError, TypeError):
        raise ValueError(f"{folder} has a damaged list of files; restore it from a copy") from None


def examine_bundle(c: Record, folder: Path) -> tuple[Finding, dict[str, Path]]:
    """Whether a bundle's files are as they were written, and by role those that are there."""
    inside, paths, absent = folder.resolve() / BUNDLE, dict[str, Path](), {}
    for role, name, path, sha256 in _files_in(c, folder):
        try:
            is_inside = all(p.resolve().is_relative_to(inside) for p in (path, *path.rglob("*")))
        except (RuntimeError, ValueError):  # a loop of links, or a null byte
            is_inside = False
        if not is_inside:
            return Finding(BUNDLE, "failed", f"{name!r:.200} leads out of the bundle."), {}
        if not (path.is_file() or path.is_dir()):
            absent[role] = name
        elif sha256_of(path) != sha256:
            return Finding(BUNDLE, "failed", f"{name!r:.200} was changed, or cannot be read."), {}
        paths.setdefault(role, path)
    paths = {role: path for role, path in paths.items() if role not in absent}
    if absent:
        return Finding(BUNDLE, "unchecked", f"It lacks {', '.join(absent.values())}."), paths
    if others := strangers(c.source, folder):
        name = others[0].relative_to(folder).as_posix()
        return Finding(BUNDLE, "unchecked", f"The certificate does not name {name!r:.200}."), paths
    return Finding(BUNDLE, "passed", "Each of its files has the stated SHA-256."), paths


def strangers(source: Mapping[str, Any], folder: Path) -> list[Path]:
    """The files in a folder's bundle that its certificate did not put there."""
    ours = {
        name
        for entry in bundle_entries(source).values()
        for name in own_hashes(entry, "relative_path")
    }
    ours |= {
        f"{e['relative_path']}/{p}"
        for e in bundle_entries(source).values()
        for p in e.get("parts", ())
    }
    files = (path for path in sorted((folder / BUNDLE).rglob("*")) if not path.is_dir())
    files = (path for path in files if path.name not in _OF_FILE_BROWSERS)
    return [path for path in files if path.relative_to(folder).as_posix() not in ours]
