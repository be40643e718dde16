"""Where ONNX Runtime keeps its exceptions."""

from aotc.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
