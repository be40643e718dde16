"""Recurrence, loops and Fourier transforms."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from ..graph import Graph, Results, layer


def lstm(g: Graph, x: str, width: int, hidden: int, directions: int = 1) -> str:
    weights = g.noise(directions, 4 * hidden, width) / np.float32(width**0.5)
    recurrence = g.noise(directions, 4 * hidden, hidden) / np.float32(hidden**0.5)
    bias = g.noise(directions, 8 * hidden) / np.float32(10)
    direction = "forward" if directions == 1 else "bidirectional"
    return g.LSTM(x, weights, recurrence, bias, hidden_size=hidden, direction=direction)


def loop(
    g: Graph, trips: str, state: str, shape: list[int], step: Callable[[Graph, str, str], str], scan: bool = False
) -> list[str]:
    """A Loop whose next state is `step(body, iteration, state)`. With `scan` it also gives every state."""
    body = Graph("body", prefix="b")
    new = step(body, "i", "s")
    info = helper.make_tensor_value_info
    arguments = [info("i", TensorProto.INT64, []), info("c", TensorProto.BOOL, []), info("s", TensorProto.FLOAT, shape)]
    results = [info(body.Identity("c"), TensorProto.BOOL, []), info(new, TensorProto.FLOAT, shape)]
    if scan:
        results.append(info(body.Identity(new), TensorProto.FLOAT, shape))
    graph = helper.make_graph(body.nodes, "body", arguments, results, body.constants)
    return g.node("Loop", len(results) - 1, trips, True, state, body=graph)


@layer
def lstm_b1(g: Graph) -> Results:
    return lstm(g, g.input("t=200", 1, 256), 256, 256, 2)


@layer
def lstm_b32(g: Graph) -> Results:
    return lstm(g, g.input("t=50", "b=32", 128), 128, 256)


@layer
def stft_400(g: Graph) -> Results:
    return g.STFT(g.input(1, 160000, 1), 160, np.hanning(400).astype(np.float32), 400)


@layer
def stft_512(g: Graph) -> Results:
    return g.STFT(g.input(1, "n=160000", 1), 128, np.hanning(512).astype(np.float32), 512)


@layer
def dft_512(g: Graph) -> Results:
    return g.DFT(g.input(256, 512, 2))


@layer
def dft_dyn(g: Graph) -> Results:
    return g.DFT(g.input(8, "n=4096", 2))


@layer
def loop_small(g: Graph) -> Results:
    return loop(
        g,
        g.input(dtype=np.int64, data=10000),
        g.input(1, 16),
        [1, 16],
        lambda b, i, s: b.Tanh(b.MatMul(s, b.weight(16, 16))),
    )


@layer
def loop_scan(g: Graph) -> Results:
    return loop(g, g.input(dtype=np.int64, data=5000), g.input(256), [256], lambda b, i, s: b.Add(s, 1.0), scan=True)


@layer
def loop_scatter(g: Graph) -> Results:
    return loop(
        g,
        g.input(dtype=np.int64, data=500),
        g.input(500, 256),
        [500, 256],
        lambda b, i, s: b.ScatterND(s, b.Reshape(i, [1, 1]), b.noise(1, 256)),
    )


@layer
def dft_2d_56(g: Graph) -> Results:
    return g.DFT(g.DFT(g.input(64, 56, 56, 2), "", 1), "", 2)
