"""A bundle of what a claim rests on, and nothing else: functions, arrays and predictions.

Each becomes an NPZ file of plain arrays, whether it was given in Python or read from a command's
file. Before anything is saved, those files are read back as a check would read them, and must give
the certificate's own hashes.
"""

import inspect
import io
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pacjax._arguments import float_type
from pacjax._precision import has_x64, precision
from pacjax._progress import silent
from pacjax.certificates import Predictions, Record
from pacjax.certificates.internal import (
    Input,
    ModelUnderTest,
    Naming,
    as_certified,
    as_classes,
    as_column,
    as_predictions,
    check_inputs,
    inputs,
    kind_of,
    plan_of,
    sources_of,
)
from pacjax.io._bundles import Packed, copy_file, copy_onnx, pack, roles_of, unchanged_files
from pacjax.io._onnx import OnnxModel, load_onnx
from pacjax.io._onnx.files import MAX_BYTES
from pacjax.io._programs import as_arrays, as_function
from pacjax.io._reader import Reader, read_again
from pacjax.io._sheets import SHEET, bare_sheet
from pacjax.verify import trace

_PROGRAM, _EXPORT = "program.npz", "export it to ONNX, and certify that"


def npz(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    # Many long names are held as Python's strings, which NumPy would pickle.
    plain = {k: v.astype(str) if np.asarray(v).dtype == object else v for k, v in arrays.items()}
    np.savez_compressed(file, **plain)
    return file.getvalue()


def arrays_in(data: bytes, whose: object) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            plain = all(member.compress_type <= zipfile.ZIP_DEFLATED for member in members)
            if plain and sum(member.file_size for member in members) <= MAX_BYTES:
                files = {m.filename.removesuffix(".npy"): archive.read(m) for m in members}
                return {k: np.load(io.BytesIO(v), allow_pickle=False) for k, v in files.items()}
    except Exception:  # zipfile, zlib and NumPy each have several errors for damage
        raise ValueError(f"{whose} is damaged, or holds more than plain arrays") from None
    raise ValueError(f"{whose} is not an NPZ file of at most {MAX_BYTES >> 30} GiB")


def _in_its_precision(c: Record) -> AbstractContextManager:
    return precision(x64=has_x64() if c.x64 is None else c.x64)


def _as_traced(c: Record, one: Input, model: Any, given: Mapping[str, Any]) -> ModelUnderTest:
    """A model that only gave predictions took its shape and its precision from the rows."""
    for predictor in (other.made_by for other in kind_of(c).inputs(c)):
        if predictor and predictor.model == one:
            x = given[predictor.rows.role]
            return ModelUnderTest.of(
                model,
                x.shape[1:],
                float_type(x),
                verified=bool(predictor.options),
                arithmetic=predictor.options.get("arithmetic", "own"),
            )
    return as_certified(c, one, model)


def _program(c: Record, one: Input, model: Any, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    try:
        arrays = as_arrays((traced := _as_traced(c, one, model, given)).program)
    except ValueError as error:
        raise ValueError(f"cannot bundle the {one.role}: {error}; {_EXPORT}") from None
    if (like := traced.program.in_avals[0]).dtype != traced.example.dtype:
        arrays["traced_at"] = np.zeros(like.shape, like.dtype)
    return arrays


def _inputs(role: str, x: Any) -> np.ndarray:
    """In their own precision, which sets the model's, unless that would round them."""
    exact = inputs(role, x)
    narrow = exact.astype(float_type(x))
    return narrow if np.array_equal(narrow, exact) else exact


def _data(one: Input, value: Any, names: Any) -> dict[str, np.ndarray]:
    role = one.role
    if one.type == "predictions":
        said = as_predictions(role, value)
        wanted = ("classes", "names", *["confidence"] * one.scored)
        return {name: array for name in wanted if (array := getattr(said, name)) is not None}
    if one.type == "labels":
        listed = {} if names is None else {"names": as_classes("names", names)}
        return {"y": as_column(role, value), **listed}
    if not one.labelled:
        return {"x": _inputs(role, value[0] if isinstance(value, tuple) else value)}
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"to bundle it, {role} must be a pair (inputs, labels)")
    return {"x": _inputs(role, value[0]), "y": as_classes(f"{role} labels", value[1])}


def _object(c: Record, one: Input, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """What a check is given for these arrays, by role."""
    if one.is_a_model:
        # A `Graph` keeps the hash of the precision that it was traced in, whatever the data's is.
        with _in_its_precision(c):
            covered: Any = getattr(c, "arithmetic", None) or "own"
            function, like = as_function(arrays), arrays.get("traced_at")
            return {
                one.role: function if like is None else trace(function, like, arithmetic=covered)
            }
    if one.type == "predictions":
        said = Predictions(arrays["classes"], arrays.get("confidence"), names=arrays.get("names"))
        return {one.role: said}
    if one.type == "labels":
        return {one.role: arrays["y"], "names": arrays.get("names")}
    return {one.role: (arrays["x"], arrays["y"]) if one.labelled else arrays["x"]}


def object_in(c: Record, one: Input, path: Path) -> dict[str, Any]:
    """What a check is given for one of a bundle's NPZ files, by role."""
    try:
        return _object(c, one, arrays_in(path.read_bytes(), path))
    except KeyError as error:
        raise ValueError(f"{path} lacks the array {error}") from None


def _placeholder(one: Input) -> str:
    forms = {"classifier": "model", "code": "'FILE.py'"}
    forms["rows"] = "(inputs, labels)" if one.labelled else "inputs"
    return forms.get(one.type, one.type)


def _pack_objects(
    c: Record, objects: Mapping[str, Any]
) -> tuple[dict[str, Packed], dict[str, Any]]:
    """Each object's files, and what a check will make of them."""
    wanted = {role: one for role, one in sources_of(c).items() if one.type != "property"}
    if objects.keys() - {*["names"] * bool(roles_of(c, "labels"))} != wanted.keys():
        form = ", ".join(f"{role!r}: {_placeholder(one)}" for role, one in wanted.items())
        raise ValueError(f"this certificate needs bundle={{{form}}}, but has {[*objects]}")
    found, given = {}, dict[str, Any]()
    # The data comes first, since it gives some models their shape.
    for one in sorted(wanted.values(), key=lambda one: one.is_a_model):
        value = objects[role := one.role]
        is_a_path = isinstance(value, str | PathLike)
        if one.type == "code":
            if not is_a_path:
                raise TypeError(f"the {role} is code, not data; to bundle it, give its file's path")
            found[role] = copy_file(role, Path(value))
            continue
        value = load_onnx(value) if one.is_a_model and is_a_path else value
        network = inspect.unwrap(value) if one.is_a_model else None
        if isinstance(network, OnnxModel) and network.sha256 == c.hashes.get(one.name):
            found[role], given[role] = copy_onnx(role, network, network.sha256), network
            continue
        with _in_its_precision(c):
            if one.is_a_model:
                name, arrays = _PROGRAM, _program(c, one, value, given)
            else:
                value = Naming.of_record(c).arrange(value)
                name, arrays = f"{role}.npz", _data(one, value, objects.get("names"))
        found[role] = pack(role, name, content := npz(arrays))
        given |= _object(c, one, arrays_in(content, f"the {role} data"))
    return {role: found[role] for role in wanted}, given


def _confirm(c: Record, given: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
    """Refuse what a check would not take for the certificate's own inputs."""
    models = {one.name: role for role, one in sources_of(c).items() if one.is_a_model}
    for found in check_inputs(c, given, silent, count=False):
        if (role := models.get(found.name)) and found.status != "passed":
            again = check_inputs(c, {**given, role: objects[role]}, silent, count=False)
            if callable(objects[role]) and (found.name, "passed") in (one[:2] for one in again):
                raise ValueError(
                    f"cannot bundle the {role}, since as data it would have another hash; {_EXPORT}"
                )
            raise ValueError(f"cannot bundle the {role}, which is not the one certified")
        if found.status == "failed":
            raise ValueError(f"cannot bundle these: the check {found.name} fails. {found.detail}")


def from_objects(c: Record, objects: Mapping[str, Any]) -> dict[str, Packed]:
    found, given = _pack_objects(c, objects)
    _confirm(c, given, objects)
    return found


def extracts(c: Record) -> dict[str, Packed]:
    """From a command's files, without their other columns, sheets, notes and metadata."""
    paths = unchanged_files(c)
    whole = {role: paths[role] for role in roles_of(c, "code", "property")}
    objects, faults = read_again(Reader.again(c), paths, skip=whole)
    for role, error in faults.items():
        raise ValueError(f"cannot bundle the {role}: {error}")
    found, given = _pack_objects(c, objects | {role: paths[role] for role in roles_of(c, "code")})
    # The hashes of the files show that a model's rows are the same, so no radius is proved again.
    if not any(one.made_by for one in kind_of(c).inputs(c)):
        _confirm(c, given, objects)
    if "sheet" in paths and (plan := plan_of(c)):
        found["sheet"] = pack("sheet", SHEET, bare_sheet(plan._queue, plan._labels()))
    return found | {role: copy_file(role, path) for role, path in whole.items()}
