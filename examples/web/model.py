"""Writes an ONNX model that finds the surfaces in a noisy volume with two 3-d convolutions."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
surfaces (float[1, 1, depth, height, width] volume) => (float[1, 1, depth, height, width] edges) {
    smooth = Conv<pads = [2, 2, 2, 2, 2, 2]>(volume, gaussian)
    gradient = Conv<pads = [1, 1, 1, 1, 1, 1]>(smooth, sobel)
    edges = ReduceL2<axes = [1]>(gradient)
}
"""


def main() -> None:
    bell, mean, slope = np.array([1, 4, 6, 4, 1]) / 16, np.array([1, 2, 1]) / 4, np.array([-1, 0, 1]) / 2
    along_depth = np.einsum("i,j,k->ijk", slope, mean, mean)
    weights = {
        "gaussian": np.einsum("i,j,k->ijk", bell, bell, bell)[None, None],
        "sobel": np.stack([np.moveaxis(along_depth, 0, axis) for axis in range(3)])[:, None],
    }
    model = onnx.parser.parse_model(GRAPH)
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), name))
    onnx.save(model, sys.argv[1])


if __name__ == "__main__":
    main()
