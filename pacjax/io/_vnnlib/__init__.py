"""VNN-LIB 1 files as properties: `syntax` parses, `terms` computes, and `assertions` interprets."""

import hashlib
import os
from pathlib import Path

from pacjax.io._files import encoding_of, read_bytes
from pacjax.io._vnnlib.assertions import Reader
from pacjax.io._vnnlib.syntax import LineError
from pacjax.properties import Property

MAX_BYTES = 32 * 2**20


def load_vnnlib(path: str | os.PathLike[str]) -> Property:
    """Read a VNN-LIB 1 file, whose assertions together describe the UNSAFE set.

    Arithmetic on the file's decimals is exact, and each bound, weight and limit is then rounded
    once to the nearest float64. Alternatives whose input bounds contradict each other are dropped.

    Raises:
        ValueError: With the line and the remedy, for a file that is malformed, non-linear, too
            large or of version 2, that compares strictly, or whose inputs are not bounded boxes.
    """
    path = Path(path)
    too_large = ValueError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; split the property")
    if os.path.isfile(path) and path.stat().st_size > MAX_BYTES:
        raise too_large
    data = read_bytes(path)
    if len(data) > MAX_BYTES:
        raise too_large
    # A replaced byte is harmless in a comment, and refused with its line anywhere else.
    text = data.decode(encoding_of(data), errors="replace")
    reader = Reader()
    try:
        return reader.read(text, hashlib.sha256(data).hexdigest())
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}, line {reader.line}: {error}") from None
