"""Writes the two image filters that the examples compile. Both take float32[1, 1, height, width]."""

from pathlib import Path

import onnx
import onnx.parser

GRAPHS = {
    "blur": """
        blur (float[1, 1, height, width] image) => (float[1, 1, height, width] blurred)
        <float[1, 1, 3, 3] gauss = {0.0625, 0.125, 0.0625, 0.125, 0.25, 0.125, 0.0625, 0.125, 0.0625}> {
            blurred = Conv<pads = [1, 1, 1, 1]>(image, gauss)
        }""",
    "edges": """
        edges (float[1, 1, height, width] image) => (float[1, 1, height, width] strength)
        <float[2, 1, 3, 3] sobel = {-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1}> {
            gradients = Conv<pads = [1, 1, 1, 1]>(image, sobel)
            strength = ReduceL2<axes = [1]>(gradients)
        }""",
}

for name, graph in GRAPHS.items():
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
