"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

_EXTRAS = {
    "distributed": "dask",
    "matplotlib": "plot",
    "onnx": "onnx",
    "onnxscript": "torch",
    "openpyxl": "excel",
    "torch": "torch",
    "xarray": "sweep",
    "zarr": "sweep",
}


class MissingExtraError(ImportError):
    """A feature needs a package that pacjax does not install by default."""


def optional(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = _EXTRAS[package]
        raise MissingExtraError(
            f"this needs {package}, from the '{extra}' extra: in pacjax's folder, run "
            f'pip install ".[{extra}]"'
        ) from error
