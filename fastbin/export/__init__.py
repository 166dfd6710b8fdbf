"""Writes a model as ONNX. `to_onnx` needs the [export] extra; every module in here is private."""

from fastbin.export._api import ExportReport, to_onnx

__all__ = ["ExportReport", "to_onnx"]
