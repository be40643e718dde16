"""What the tests share."""

import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[2]
NOISE = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
NEGATE = "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"
# It takes `count` steps of about a millisecond.
SLOW = """g (int64 count, float[300, 300] x) => (float[300, 300] y) {
    y = Loop(count, "", x) <body = step (int64 i, bool go, float[300, 300] a) => (bool on, float[300, 300] b) {
        on = Identity(go)  product = MatMul(a, x)  b = Tanh(product)
    }>
}"""


def slow_inputs(count: int) -> dict[str, np.ndarray]:
    return {"count": np.array(count), "x": np.eye(300, dtype=np.float32)}


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> {graph}')


class InFolder(unittest.TestCase):
    """Each test has a folder of its own, which holds the cache too."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache = self.folder / "cache"
        self.set_environment(AOTC_CACHE_DIR=str(self.cache), AOTC_CACHE_SIZE="", AOTC_CPU="")

    def set_environment(self, **variables: str) -> None:
        self.enterContext(mock.patch.dict(os.environ, variables))

    def save(self, graph: str, name: str = "model.onnx") -> Path:
        onnx.save(parse(graph), self.folder / name)
        return self.folder / name
