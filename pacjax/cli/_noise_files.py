"""The files behind a noise certificate: data that may lack labels, and the user's codec."""

import contextlib
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacjax.certificates import NoiseCertificate
from pacjax.certificates._noise_counting import Codec
from pacjax.io._datasets import Dataset, Layout, read_dataset


def read_with_any_labels(path: Path, layout: Layout, *, required: bool) -> Dataset:
    try:
        return read_dataset(path, layout)
    except ValueError as error:
        if required:
            raise
        data = read_dataset(path, layout, labelled=False)
        return replace(data, notes=(*data.notes, f"Found no usable labels: {error}."))


def read_again(certificate: NoiseCertificate, role: str, path: Path, layout: Layout) -> Any:
    """A sample as the certificate used it."""
    data = read_dataset(path, layout, labelled=role == "test" and certificate.errors is not None)
    x = data.x.reshape(len(data.x), *certificate.input_shape)
    return x if data.y is None else (x, data.y)


def load_codec(text: str) -> Codec:
    """The function that FILE.py:NAME names. What it prints goes to standard error."""
    file, _, name = text.rpartition(":")
    if not Path(file).is_file():
        raise ValueError(f"--codec {text} names no file; give it as codec.py:function")

    def run(what: str, function: Any, *arguments: Any) -> Any:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                return function(*arguments)
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            raise ValueError(f"{what} raised {error!r}; correct the codec") from None

    function = run(file, runpy.run_path, file).get(name)
    if not callable(function):
        raise ValueError(f"{file} defines no function {name!r}; give it as codec.py:function")

    def codec(x: np.ndarray, rate: float) -> Any:
        return run(f"{text} at rate {rate}", function, x, rate)

    codec.__name__ = name
    return codec
