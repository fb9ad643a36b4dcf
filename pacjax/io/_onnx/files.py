"""From disk to tensors. This is the only module that opens a file."""

import hashlib
import math
import re
import stat
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from pacjax._extras import optional
from pacjax.io._files import RefusedError, compression_of, decompress
from pacjax.io._onnx.errors import EXPORT_AGAIN, OnnxError

MAX_BYTES = 2**31

_COPY_AGAIN = "copy or export the model again"
_INTEGERS = {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_MISTAKES = {
    rb"version https://git-lfs": "is a Git LFS pointer; run git lfs pull",
    rb"\x1f\x8b": "is compressed twice; unpack it once with gunzip",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "is compressed, but not by gzip; unpack it first",
    rb"PK\x03\x04|\x89HDF|7z\xbc\xaf|.{257}ustar": (
        "is an archive or a checkpoint, not ONNX; unpack it or export to ONNX"
    ),
}


def element_type(code: int, owner: str) -> np.dtype:
    """The NumPy type for an ONNX type code. `owner` is what an error says has that type."""
    onnx = optional("onnx")
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    name = names.get(code, f"number {code}")
    if name not in {"FLOAT", "DOUBLE", "BOOL", *_INTEGERS}:
        raise OnnxError(
            f"{owner} has type {name.lower()}, which is not supported; export the model in float32"
        )
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


class ModelFiles:
    """A parsed model and its external data. Each file is read once, so what is hashed is used."""

    def __init__(self, path: Path) -> None:
        onnx = optional("onnx")
        self._bytes_read = self._bytes_decoded = 0
        self._external: dict[str, bytes] = {}
        content = self._read(path, "the file")
        self._name, self._folder = path.name, path.parent.resolve()
        self._digest = hashlib.sha256(content)
        if compression_of(content) == "gzip":
            try:
                content = decompress(path, content, "gzip", MAX_BYTES)
            except RefusedError:
                problem = "the file is a truncated or damaged gzip file"
                raise OnnxError(f"{problem}; {_COPY_AGAIN}") from None
            self._bytes_read = len(content)
            _check_total(self._bytes_read)
        self.model = onnx.ModelProto()
        try:
            self.model.ParseFromString(content)
        except Exception as error:  # protobuf's back ends raise different types
            for signature, complaint in _MISTAKES.items():
                if re.match(signature, content, re.DOTALL):
                    raise OnnxError(f"the file {complaint}") from None
            raise OnnxError(f"the file is truncated, damaged or not ONNX; {_COPY_AGAIN}") from error
        # A file that is cut between two fields still parses.
        if not (self.model.HasField("graph") and self.model.opset_import):
            raise OnnxError(
                f"the file is truncated or not ONNX, as it lacks a graph or an opset; {_COPY_AGAIN}"
            )

    def sha256(self) -> str:
        """The digest of the file as it is stored, or with external data, of all the digests."""
        if not self._external:
            return self._digest.hexdigest()
        others = (hashlib.sha256(self._external[name]).digest() for name in sorted(self._external))
        return hashlib.sha256(self._digest.digest() + b"".join(others)).hexdigest()

    def hashes(self) -> dict[str, str]:
        """Each file's own digest, by its path from the model's folder. The model's is first."""
        others = {name: hashlib.sha256(data).hexdigest() for name, data in self._external.items()}
        return {self._name: self._digest.hexdigest(), **others}

    def tensor(self, proto: Any) -> np.ndarray:
        """The value of a `TensorProto`, wherever it is stored."""
        owner = f"tensor {proto.name!r}"
        dtype, shape = element_type(proto.data_type, owner), tuple(proto.dims)
        damaged = OnnxError(f"{owner} does not hold data of its shape {list(shape)}; {_COPY_AGAIN}")
        if min(shape, default=0) < 0 or proto.HasField("segment"):
            raise damaged
        try:
            if proto.data_location != proto.EXTERNAL:
                return optional("onnx").numpy_helper.to_array(proto)
            content = self._external_bytes(proto, owner, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
        except OnnxError:
            raise
        except (TypeError, ValueError) as error:
            raise damaged from error

    def _external_bytes(self, proto: Any, owner: str, size: int) -> memoryview:
        entries = {entry.key: entry.value for entry in proto.external_data}
        # Some writers record a basepath. It is never followed.
        known = entries.keys() <= {"location", "offset", "length", "checksum", "basepath"}
        if not known or len(entries) < len(proto.external_data) or not entries.get("location"):
            raise OnnxError(f"{owner} has a damaged reference to external data; {EXPORT_AGAIN}")
        location = entries["location"]
        source = f"the external data file {location!r}"
        if location not in self._external:
            self._external[location] = self._read(self._locate(location), source)
        content = self._external[location]

        offset = int(entries.get("offset", 0))
        if offset < 0 or offset + size > len(content):
            raise OnnxError(
                f"{source} is truncated or belongs to another model, as {owner} needs bytes "
                f"{offset:,} to {offset + size:,} of its {len(content):,}; {_COPY_AGAIN}"
            )
        length = int(entries.get("length", len(content) - offset))
        if length != size:
            raise OnnxError(f"{owner} needs {size:,} bytes but has {length:,}; {EXPORT_AGAIN}")
        checksum = entries.get("checksum", "").lower()
        if checksum and checksum != hashlib.sha1(content, usedforsecurity=False).hexdigest():
            raise OnnxError(f"{source} does not match its checksum; {_COPY_AGAIN}")
        # Tensors may overlap, so the files' sizes do not limit their total.
        self._bytes_decoded += size
        _check_total(self._bytes_decoded)
        return memoryview(content)[offset : offset + size]

    def _locate(self, location: str) -> Path:
        spelled = PureWindowsPath(location)  # knows drives and both separators
        if not spelled.anchor and ".." not in spelled.parts:
            try:
                path = (self._folder / location).resolve()
            except (OSError, RuntimeError, ValueError) as error:
                raise OnnxError(
                    f"the external data file {location!r} is not a usable path; {EXPORT_AGAIN}"
                ) from error
            if path.is_relative_to(self._folder):
                return path
        raise OnnxError(
            f"the external data file {location!r} is an absolute path, uses '..' or links outside "
            "the model's folder; save the model with its data beside it"
        )

    def _read(self, path: Path, source: str) -> bytes:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise OnnxError(f"{source} is a folder, pipe or device; give a regular file")
            self._bytes_read += status.st_size
            _check_total(self._bytes_read)
            return path.read_bytes()
        except OSError as error:
            raise OnnxError(
                f"{source} cannot be read ({error.strerror}); check that it is in {path.parent}"
            ) from error


def _check_total(size: int) -> None:
    if size > MAX_BYTES:
        raise OnnxError(f"the model is over the limit of {MAX_BYTES:,} bytes; use a smaller one")
