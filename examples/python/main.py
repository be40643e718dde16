"""Compiles an edge detector, runs it on a picture of a square, and compares the result with ONNX's reference."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import aotc

image = np.zeros((1, 1, 8, 12), np.float32)
image[..., 2:6, 3:9] = 1
proto = onnx.load(Path(__file__).parent.parent / "models" / "edges.onnx")

with tempfile.TemporaryDirectory() as folder:
    library = aotc.compile(proto, Path(folder, "libmodel.so"))
    strength = aotc.load(library).run({"image": image})["strength"]

print(strength[0, 0].round(1))
(expected,) = ReferenceEvaluator(proto).run(None, {"image": image})
np.testing.assert_allclose(strength, np.asarray(expected), atol=1e-5)
