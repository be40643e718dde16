#!/usr/bin/env python3
"""Measure the compiler's time and peak memory on graphs of several forms, each at two sizes."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        node = helper.make_node(operator, inputs, [f"v{len(self.nodes)}"])
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        self.nodes.append(node)
        return str(node.output[0])

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / 10)

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self.node("Add", self.node("MatMul", x, self.weight(rows, columns)), self.weight(columns))


def transformer(g: Graph, x: str) -> str:
    normal = g.node("LayerNormalization", x, g.weight(32), g.weight(32))
    query, key, value = (
        g.node(
            "Transpose", g.node("Reshape", g.linear(normal, 32, 32), g.constant(np.array([0, 0, 2, 16]))), perm=order
        )
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    heads = g.node("MatMul", g.node("Softmax", g.node("MatMul", query, key)), value)
    joined = g.node("Reshape", g.node("Transpose", heads, perm=[0, 2, 1, 3]), g.node("Shape", x))
    x = g.node("Add", x, g.linear(joined, 32, 32))
    return g.node("Add", x, g.linear(g.node("Gelu", g.linear(x, 32, 64)), 64, 32))


def convolution(g: Graph, x: str) -> str:
    return g.node("Add", x, g.node("Relu", g.node("Conv", x, g.weight(16, 16, 3, 3), g.weight(16), pads=[1] * 4)))


def elementwise(g: Graph, x: str) -> str:
    return g.node("Tanh", g.node("Add", x, g.weight(32)))


def branch(g: Graph, _: str) -> str:
    return g.node("Relu", g.node("Mul", "x", g.weight(32)))


Layer = Callable[[Graph, str], str]
SEQUENCE: list[int | str] = ["batch", "length", 32]
FORMS: list[tuple[Layer, list[int | str]]] = [
    (transformer, SEQUENCE),
    (convolution, [1, 16, 12, 12]),
    (elementwise, SEQUENCE),
    (branch, SEQUENCE),
]


def model(layer: Layer, shape: list[int | str], size: int) -> onnx.ModelProto:
    g, results = Graph(), ["x"]
    while len(g.nodes) < size:
        results.append(layer(g, results[-1]))
    y = g.node("Concat", *results, axis=0) if layer is branch else results[-1]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)] for name, dims in (("x", shape), (y, None))]
    graph = helper.make_graph(g.nodes, "large", ports[0], ports[1], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aotc", default="target/release/aotc")
    parser.add_argument("--nodes", type=int, nargs="+", default=[13_000, 130_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, report = Path(folder) / "model.onnx", Path(folder) / "time"
        for layer, shape in FORMS:
            for size in options.nodes:
                onnx.save(model(layer, shape, size), path)
                timer = ["time", "--output", report, "--format", "%e s, %M kB"]
                command = [*timer, options.aotc, path, "-o", path.with_name("libmodel.so")]
                subprocess.run([str(word) for word in command], check=True, capture_output=True)
                print(f"{layer.__name__:12} {size:7} nodes: {report.read_text().strip()}", flush=True)


if __name__ == "__main__":
    main()
