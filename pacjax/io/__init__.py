"""Files: models from other programs, and pacjax's own certificates."""

from pacjax.io._certificates import load_certificate, save_certificate
from pacjax.io._onnx import OnnxError, OnnxModel, load_onnx
from pacjax.io._plans import load_plan, save_plan
from pacjax.io._torch import from_torch
from pacjax.io._vnnlib import load_vnnlib

# A screening is a plan.
load_screening, save_screening = load_plan, save_plan

__all__ = [
    "OnnxError",
    "OnnxModel",
    "from_torch",
    "load_certificate",
    "load_onnx",
    "load_plan",
    "load_screening",
    "load_vnnlib",
    "save_certificate",
    "save_plan",
    "save_screening",
]
