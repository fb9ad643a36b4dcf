"""The bytes of a data file, unpacked within limits, and the formats that are given by mistake."""

import bz2
import codecs
import hashlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_VALUES = 100_000_000

NPY, PARQUET, ZIP = b"\x93NUMPY", b"PAR1", (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS + 16),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": (
        "is an old .xls workbook, or has a password; save it as .xlsx with no password, or as CSV"
    ),
    rb"PARE[\0-\x08\x0e-\x1f]|PARE.{1,3}\0": "is an encrypted Parquet file; save it unencrypted",
    rb"ARROW1": "is an Arrow or Feather file; save it as Parquet or CSV",
    rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ][0 ]": "is a tar, 7z or RAR archive; unpack it",
    b"|".join(_COMPRESSIONS.values()): "is compressed; unpack it first",
    rb"\x89HDF|MATLAB \d\.\d MAT": "is an HDF5 or MATLAB file; save its arrays with numpy.savez",
    rb"\x80[\x02-\x05]|\([dl]p\d+\n|c(numpy|pandas|copy_reg)[\w.]*\n": (
        "is a pickle, which could run code and is never loaded; save the data as CSV or NPZ"
    ),
}
# What a folder of Parquet parts has beside them if they are not simply its rows.
_NOT_JUST_PARTS = {
    "_temporary": "is still being written, or its job failed; write it again",
    "_delta_log": "is a Delta table, whose parts include old rows; export it as Parquet",
    ".hoodie": "is a Hudi table, whose parts include old rows; export it as Parquet",
}

# A file's bytes once unpacked, or those of a folder's Parquet parts by their paths in it.
Contents = bytes | Mapping[str, bytes]


class RefusedError(ValueError):
    """A complaint of ours about a file, which is not to be taken for a library's."""


@contextmanager
def explaining_damage(where: object, kind: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, MemoryError):
        raise
    except Exception as error:  # each library raises many types, from its parsers and its codecs
        cause = " ".join(str(error).split())[:80] or "it ends too soon"
        raise RefusedError(
            f"{where} is a damaged or unfinished {kind} ({cause}); if it was cut short, copy it "
            "again, or else save it again"
        ) from None


def read_contents(path: Path) -> tuple[Contents, str]:
    """What a data file or a folder of Parquet parts holds, and its SHA-256 as it is stored."""
    if not path.is_dir():
        stored = read_bytes(path, packed=True)
        return unpack(path, stored), hashlib.sha256(stored).hexdigest()
    parts = read_parts(path)
    return parts, _sha256_of_parts(parts)


def read_parts(folder: Path) -> dict[str, bytes]:
    """The Parquet files in a folder and below it, in the order of the numbers in their paths."""
    found, size = {}, 0
    for name, complaint in _NOT_JUST_PARTS.items():
        if (folder / name).exists():
            raise ValueError(f"{folder} {complaint}")
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        # Markers and checksums start with _ or a point. A partition, such as _day=1, may too.
        if re.search(r"(^|/)[_.][^/=]*(/|$)", name) or (path.is_dir() and not path.is_symlink()):
            continue
        found[name] = read_bytes(path) if path.is_file() else b""
        if not found[name].startswith(PARQUET):
            raise ValueError(
                f"{folder} is a folder, and {name!r} in it is no Parquet file; give one file, or "
                "a folder of nothing but Parquet parts"
            )
        check_unpacked(folder, size := size + len(found[name]))
    if not found:
        raise ValueError(f"{folder} is a folder with no Parquet parts; give a file")
    padded = {name: re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in found}
    return {name: found[name] for name in sorted(found, key=lambda name: (padded[name], name))}


def _sha256_of_parts(parts: Mapping[str, bytes]) -> str:
    """That of the lines which `sha256sum` prints for them."""
    lines = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in parts.items())
    return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


def sha256_of(path: Path) -> str | None:
    """That of a file, or of a folder of Parquet parts. None if it cannot be read."""
    try:
        if path.is_dir():
            return _sha256_of_parts(read_parts(path))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None


def read_bytes(
    path: Path, limit: int | None = None, remedy: str = "use fewer rows", *, packed: bool = False
) -> bytes:
    """Read once, so that the rows and the hash come from the same bytes.

    With `packed` the file may be compressed, and the caller gives its bytes to `unpack`.
    """
    limit = limit or MAX_BYTES
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            # A pipe has no size until it is read.
            data = _read_past(file, limit) if size <= limit else b""
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror}); check the path") from None
    if max(size, len(data)) > limit:
        raise ValueError(f"{path} is over the limit of {limit >> 20} MiB; {remedy}")
    return data if packed and compression_of(data) else _readable(path, data)


def _readable(path: Path, data: bytes) -> bytes:
    for signature, complaint in _UNREADABLE.items():
        if re.match(signature, data):
            raise ValueError(f"{path} {complaint}")
    return data


def compression_of(data: bytes) -> str | None:
    return next((name for name, start in _COMPRESSIONS.items() if re.match(start, data)), None)


def decompress(where: object, data: bytes, compression: str, limit: int) -> bytes:
    """Stops once it has more than `limit` bytes."""
    with explaining_damage(where, f"{compression} file"):
        file = io.BytesIO(data)
        if compression == "zstd":
            return _read_past(pa.input_stream(file, "zstd"), limit)
        # A file may hold several streams. The modules' own `open` would take a later one that is
        # damaged or zeroed for padding, and give the rows before it without a word.
        found, stream, rest = io.BytesIO(), _DECOMPRESSORS[compression](), b""
        while found.tell() <= limit and (part := rest or file.read(2**16)):
            stream = _DECOMPRESSORS[compression]() if stream.eof else stream
            found.write(stream.decompress(part, limit + 1 - found.tell()))
            rest = stream.unused_data
        if found.tell() <= limit and not stream.eof:
            raise EOFError
        return found.getvalue()


def _read_past(stream: Any, limit: int) -> bytes:
    found = io.BytesIO()
    with stream:
        while found.tell() <= limit and found.write(stream.read(2**22)):
            pass
    return found.getvalue()


def unpack(
    path: Path, data: bytes, limit: int | None = None, remedy: str = "use fewer rows"
) -> bytes:
    """What a compressed file or a ZIP archive of one file holds, or any other file's own bytes.

    If the result is still a ZIP archive, it is a workbook or an NPZ file.
    """
    limit = limit or MAX_BYTES
    if compression := compression_of(data):
        data = decompress(path, data, compression, limit)
    elif _holds_files(path, data):
        with explaining_damage(path, "ZIP file"):
            data = _read_past(_only_file(path, zip_of(path, data)), limit)
    if len(data) > limit:
        raise ValueError(f"{path} unpacks to over {limit >> 20} MiB; {remedy}")
    if _holds_files(path, data):
        raise ValueError(f"{path} holds a ZIP archive; unpack it first")
    return _readable(path, data)


def zip_of(path: Path, data: bytes) -> zipfile.ZipFile:
    with explaining_damage(path, "ZIP, NPZ or Excel file"):
        return zipfile.ZipFile(io.BytesIO(data))


def check_compression(where: object, members: Iterable[zipfile.ZipInfo], remedy: str) -> None:
    """The other methods unpack without regard to the size that is declared, or asked for."""
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise RefusedError(f"{where} has an unusual compression; {remedy}")


def is_npz(path: Path, data: bytes) -> bool:
    names = zip_of(path, data).namelist() if data.startswith(ZIP) else []
    return any(name.endswith(".npy") for name in names)


def _holds_files(path: Path, data: bytes) -> bool:
    """Whether it is a ZIP archive, and neither an NPZ file nor a workbook."""
    if not data.startswith(ZIP) or is_npz(path, data):
        return False
    return {"[Content_Types].xml", "mimetype"}.isdisjoint(zip_of(path, data).namelist())


def _only_file(path: Path, archive: zipfile.ZipFile) -> Any:
    # macOS adds hidden files of its own.
    files = (member for member in archive.infolist() if not member.is_dir())
    members = [file for file in files if not PurePosixPath(file.filename).name.startswith(".")]
    if len(members) != 1:
        some = ", ".join(repr(member.filename) for member in members[:4]) or "none"
        raise RefusedError(
            f"{path} is a ZIP archive of {len(members):,} files ({some}), and no NPZ file; unpack "
            "it, and give one table"
        )
    if members[0].flag_bits & 0x41:
        raise RefusedError(f"{path} has a password; unpack it first")
    check_compression(path, members, "unpack it first")
    return archive.open(members[0])


def encoding_of(data: bytes) -> str:
    """The first encoding that fits every byte. If none does, UTF-8 will fail where it is used."""
    # No text is sampled: judged by how they look, tables in UTF-8 can pass for Windows-1252.
    known = ["utf_8", "utf_16", "cp1252"]
    found = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=known, preemptive_behaviour=False
    ).best()
    return "utf_8_sig" if found is None or data.startswith(codecs.BOM_UTF8) else found.encoding


def check_unpacked(path: object, size: int) -> None:
    if size > MAX_BYTES:
        raise RefusedError(f"{path} unpacks to over {MAX_BYTES >> 20} MiB; use fewer rows")


def check_size(path: object, rows: int, values: int) -> None:
    if rows > MAX_ROWS:
        raise RefusedError(
            f"{path} has {rows:,} rows, over the limit of {MAX_ROWS:,}; use fewer rows"
        )
    if values > MAX_VALUES:
        each = values // rows
        raise RefusedError(
            f"{path} has {values:,} values, over the limit of {MAX_VALUES:,}; at {each:,} values a "
            f"row, use at most {MAX_VALUES // each:,} rows"
        )
