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

from pacjax import _jaxprs
from pacjax._arguments import float_type
from pacjax._precision import has_x64, precision
from pacjax._progress import Progress, silent
from pacjax.certificates import (
    Finding,
    ModelComparison,
    PoolRecord,
    PredictionCertificate,
    Predictions,
    Record,
    check,
    predict,
)
from pacjax.certificates.internal import (
    Class,
    ModelUnderTest,
    Naming,
    Thresholded,
    as_classes,
    digest,
    inputs,
    kind_of,
    model_finding,
    scoring_of,
)
from pacjax.io._bundles import (
    Packed,
    code_of,
    copied,
    copied_onnx,
    model_hash,
    packed,
    roles_of,
    unchanged_files,
)
from pacjax.io._onnx import OnnxModel, load_onnx
from pacjax.io._onnx.files import MAX_BYTES
from pacjax.io._programs import as_arrays, as_function
from pacjax.io._recorded import objects_in, recorded_layout
from pacjax.io._sheets import SHEET, bare_sheet
from pacjax.verify import trace

_PROGRAM = "program.npz"


def npz(arrays: Mapping[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def _arrays(data: bytes, whose: object) -> dict[str, np.ndarray]:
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


def _speakers(c: Record) -> list[str]:
    """If it was made from predictions, the role of whatever gives each set of them."""
    if isinstance(c, ModelComparison):
        return ["old", "new"]
    if not isinstance(c, PoolRecord | PredictionCertificate):
        return []
    return [
        "model" if "model" in c.hashes else "pool" if isinstance(c, PoolRecord) else "predictions"
    ]


def object_roles(c: Record) -> dict[str, str]:
    """What a check needs, each with what it is."""
    if not (speakers := _speakers(c)):
        samples = kind_of(c).samples(c).items()
        return {"model": "model"} | {k: "(inputs, labels)" if y else "inputs" for k, y in samples}
    roles = {role: "model" if model_hash(c, role) else "predictions" for role in speakers}
    if "model" in roles.values():
        roles["pool" if isinstance(c, PoolRecord) else "test"] = "inputs"
    return roles | ({"labels": "labels"} if isinstance(c, PredictionCertificate) else {})


def _traced(c: Any, model: Any, given: Mapping[str, Any]) -> ModelUnderTest:
    """As it was traced to be certified."""
    if _speakers(c):
        x = given["pool" if isinstance(c, PoolRecord) else "test"]
        verified = bool(scoring_of(c))
        return ModelUnderTest.of(model, x.shape[1:], float_type(x), verified=verified)
    dtype, verified = getattr(c, "precision", None), getattr(c, "verifier", True) is not None
    return ModelUnderTest.of(model, c.input_shape, dtype or float_type(), verified=verified)


def _is_certified(c: Record, role: str, model: ModelUnderTest) -> bool:
    if _speakers(c):
        return _jaxprs.digest(model.program).sha256 == model_hash(c, role)
    return model_finding(c, model, all_recounted=False).status == "passed"


def _as_certified(c: Record) -> AbstractContextManager:
    return precision(x64=has_x64() if c.x64 is None else c.x64)


def _function(c: Record, arrays: Mapping[str, np.ndarray]) -> Any:
    """A `Graph` keeps the hash of the precision that it was traced in, whatever the data's is."""
    with _as_certified(c):
        function = as_function(arrays)
        return trace(function, arrays["traced_at"]) if "traced_at" in arrays else function


def _model(c: Record, role: str, model: Any, given: Mapping[str, Any]) -> tuple[Packed, Any]:
    """A model's files, and what a check will make of them."""
    model = load_onnx(model) if isinstance(model, str | PathLike) else model
    inner = inspect.unwrap(model)
    if isinstance(inner, OnnxModel) and inner.sha256 == model_hash(c, role):
        return copied_onnx(role, inner, inner.sha256), inner
    try:
        arrays = as_arrays((original := _traced(c, model, given)).program)
        if (like := original.program.in_avals[0]).dtype != original.example.dtype:
            arrays["traced_at"] = np.zeros(like.shape, like.dtype)
        rebuilt = _traced(c, function := _function(c, arrays), given)
    except ValueError as error:
        raise ValueError(
            f"cannot bundle the {role}: {error}; export it to ONNX, and certify that"
        ) from None
    if not _is_certified(c, role, original):
        raise ValueError(f"cannot bundle the {role}, which is not the one certified")
    if not _is_certified(c, role, rebuilt):
        raise ValueError(
            f"cannot bundle the {role}, since as data it would have another hash; export it to "
            "ONNX, and certify that"
        )
    return packed(role, _PROGRAM, npz(arrays)), function


def _inputs(role: str, x: Any) -> np.ndarray:
    """In their own precision, which sets the model's, unless that would round them."""
    exact = inputs(role, x)
    narrow = exact.astype(float_type(x))
    return narrow if np.array_equal(narrow, exact) else exact


def _data(role: str, what: str, value: Any, names: Any) -> dict[str, np.ndarray]:
    listed = {} if names is None else {"names": as_classes("names", names)}
    if what == "predictions":
        said = value if isinstance(value, Predictions) else Predictions(value)
        # Only a pool is stratified, and no other claim rests on a confidence.
        wanted = ("classes", "names", *["confidence"] * (role == "pool"))
        fields = {name: getattr(said, name) for name in wanted}
        return {name: array for name, array in fields.items() if array is not None}
    if what == "labels":
        return {"y": as_classes(role, value), **listed}
    if what == "inputs":
        return {"x": _inputs(role, value[0] if isinstance(value, tuple) else value)}
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"to bundle it, {role} must be a pair (inputs, labels)")
    return {"x": _inputs(role, value[0]), "y": as_classes(f"{role} labels", value[1])}


def _value(what: str, arrays: Mapping[str, np.ndarray]) -> Any:
    if what == "predictions":
        return Predictions(arrays["classes"], arrays.get("confidence"), names=arrays.get("names"))
    if what == "labels":
        return arrays["y"], arrays.get("names")
    return arrays["x"] if what == "inputs" else (arrays["x"], arrays["y"])


def _hash(sample: Mapping[str, np.ndarray], naming: Naming) -> str:
    """A certificate's is of the classes' numbers, whatever they are called."""
    labels = [naming.indices("labels", sample["y"])] if "y" in sample else []
    return digest(sample["x"], *labels)


def extracted(c: Record) -> dict[str, Packed]:
    """From a command's files, without their other columns, sheets, notes and metadata."""
    paths = unchanged_files(c)
    given, faults = objects_in(c, {role: paths[role] for role in roles_of(c)}, {})
    for role, error in faults.items():
        raise ValueError(f"cannot bundle the {role}: {error}")
    if "labels" in given:
        given["labels"], given["names"] = given["labels"]
    # The hashes of the files show that these are what was certified, so no radius is proved again.
    found = _packed(c, given | {role: paths[role] for role in code_of(c)})[0]
    if "sheet" in paths:
        found["sheet"] = packed("sheet", SHEET, bare_sheet(*sheet_labels(c)[:2]))
    return found | {role: copied(role, paths[role]) for role in paths if role == "property"}


def sheet_labels(c: Any) -> tuple[np.ndarray, list[Class], list[Class]]:
    """The rows of a pool that were labelled, the labels that were counted, and all the classes."""
    if isinstance(c, PoolRecord):
        return np.array(c.rows, int), [*c.labels], [*c.classes]
    rows, indices = (
        (c.screened.rows, c.screened.labels) if getattr(c, "screened", None) else ((), ())
    )
    classes = recorded_layout(c).known_classes().known if "layout" in c.source else None
    classes = classes or [*(Naming.recorded(c).classes or range(max(indices, default=0) + 1))]
    return np.array(rows, int), [classes[index] for index in indices], classes


def from_objects(c: Record, objects: Mapping[str, Any]) -> dict[str, Packed]:
    found, given = _packed(c, objects)
    # The hashes of predictions are those of what the models say, so only a check can compare them.
    for one in check_objects(c, given, silent) if _speakers(c) else ():
        if one.status == "failed":
            raise ValueError(f"cannot bundle these, since the check {one.name} fails. {one.detail}")
    return found


def _packed(c: Record, objects: Mapping[str, Any]) -> tuple[dict[str, Packed], dict[str, Any]]:
    """Each object's files, and what a check will make of them."""
    roles, found, given = object_roles(c), {}, dict[str, Any]()
    naming = Naming.recorded(c)
    wanted = roles | dict.fromkeys(code_of(c), "'FILE.py'")
    if objects.keys() - {*["names"] * ("labels" in roles)} != wanted.keys():
        form = ", ".join(f"{role!r}: {what}" for role, what in wanted.items())
        raise ValueError(f"this certificate needs bundle={{{form}}}, but has {[*objects]}")
    for role in code_of(c):
        if not isinstance(objects[role], str | PathLike):
            raise TypeError(
                f"the {role} is code, not data; to bundle it, give the path of its file"
            )
        found[role] = copied(role, Path(objects[role]))
    with _as_certified(c):
        # The data comes first, since it gives some models their shape.
        for role, what in sorted(roles.items(), key=lambda pair: pair[1] == "model"):
            if what == "model":
                found[role], given[role] = _model(c, role, objects[role], given)
                continue
            content = npz(_data(role, what, naming.arranged(objects[role]), objects.get("names")))
            given[role] = _value(what, arrays := _arrays(content, f"the {role} data"))
            found[role] = packed(role, f"{role}.npz", content)
            if not _speakers(c) and c.hashes.get(role) not in (None, _hash(arrays, naming)):
                raise ValueError(f"cannot bundle the {role} data, which is not the one certified")
    return {role: found[role] for role in wanted}, given


def _said(c: Any, role: str, given: Mapping[str, Any], progress: Progress) -> Predictions | None:
    """A model's predictions: made again if it is given, or else any that are given for it."""
    x = given.get("pool", given.get("test"))
    for found in (given.get(role), given.get("predictions"), x):
        if isinstance(found, Predictions):
            return found
    if role not in given or x is None:
        return None
    model, threshold = given[role], getattr(c, "threshold", None)
    model = model if threshold is None else Thresholded(model, threshold)
    with _as_certified(c):
        if isinstance(c, PoolRecord):
            # Any classes that the labels added come after the model's own.
            names = c.classes[: _traced(c, model, given).classes]
        else:
            names = given.get("labels", (None, None))[1]
        return predict(model, x, names=names, progress=progress, **scoring_of(c))


def check_objects(c: Record, given: Mapping[str, Any], progress: Progress) -> list[Finding]:
    """`pacjax.check`, with whatever is given by role."""
    if not (speakers := _speakers(c)):
        others = {role: value for role, value in given.items() if role != "model"}
        return check(c, given["model"], progress=progress, **others)
    said = [_said(c, role, given, progress) for role in speakers]
    if isinstance(c, ModelComparison):
        return check(c, None if None in said else said)
    return check(c, said[0], **({"labels": given["labels"][0]} if "labels" in given else {}))


def object_in(c: Record, role: str, path: Path) -> Any:
    """What one of the NPZ files that `from_objects` made holds."""
    what, arrays = object_roles(c)[role], _arrays(path.read_bytes(), path)
    try:
        return _function(c, arrays) if what == "model" else _value(what, arrays)
    except KeyError as error:
        raise ValueError(f"{path} lacks the array {error}") from None
