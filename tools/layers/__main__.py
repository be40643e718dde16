"""Write the layers as model folders for tools/benchmark.py. The stored outputs are ONNX Runtime's."""

import argparse
import os
from pathlib import Path

# ONNX Runtime reports usage over the network unless this comes before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime

from . import cases  # noqa: F401 (importing the cases registers them)
from .graph import LAYERS, Graph


def write(name: str, folder: Path) -> None:
    graph = Graph(seed=name)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(graph.model(LAYERS[name](graph)), folder / "model.onnx")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    for role, arrays in ("input", graph.feeds.values()), ("output", session.run(None, graph.feeds)):
        for number, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{role}_{number}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.layers", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the layers to write, if not all")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in LAYERS]:
        parser.error(f"no layer is named {unknown[0]}; the names are {', '.join(LAYERS)}")
    for name in options.names or LAYERS:
        write(name, options.folder / name)


if __name__ == "__main__":
    main()
