"""Compile ONNX models to standalone native libraries, and call those on NumPy arrays.

import aotc

library = aotc.compile("resnet.onnx", "libmodel.so")
scores = aotc.load(library).run({"image": image})["scores"]

A program that was written for ONNX Runtime needs only `import aotc.onnxruntime as onnxruntime`.
"""

from aotc._compare import Comparison, Parting, compare
from aotc._compiler import compile
from aotc._difference import Difference
from aotc._errors import CompileError, Error, LoadError, RunError
from aotc._info import Entry, Metadata, Port
from aotc._model import Model, load

__all__ = [
    "Comparison",
    "CompileError",
    "Difference",
    "Entry",
    "Error",
    "LoadError",
    "Metadata",
    "Model",
    "Parting",
    "Port",
    "RunError",
    "compare",
    "compile",
    "load",
]
