"""Compile ONNX models to standalone native libraries, and call those on NumPy arrays.

import aotc

library = aotc.compile("resnet.onnx", "libmodel.so")
scores = aotc.load(library).run({"image": image})["scores"]
"""

from aotc._compiler import compile
from aotc._errors import CompileError, Error, LoadError, RunError
from aotc._model import Model, Port, load

__all__ = ["CompileError", "Error", "LoadError", "Model", "Port", "RunError", "compile", "load"]
