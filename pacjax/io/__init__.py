"""Readers for files that other programs write."""

from pacjax.io._onnx import OnnxError, OnnxModel, load_onnx

__all__ = ["OnnxError", "OnnxModel", "load_onnx"]
