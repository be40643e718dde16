"""Runs a model in float32 on one thread, between the two markers that count_blocks.c waits for.

    run_once.py litert|mnn MODEL INPUT.npy OUTPUT

The input is an NCHW image. The output's bytes go to a file, since MNN prints to stdout.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# MNN reports usage from this package alone. LiteRT's wheel has no reports.
sys.modules["MNN.tools"] = None  # type: ignore[assignment]

Engine = Callable[[], NDArray[Any]]


def litert(model: str, image: NDArray[Any]) -> Engine:
    from ai_edge_litert.interpreter import Interpreter

    # It hands the graph to XNNPACK by default.
    interpreter = Interpreter(model, num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]
    channels_last = image.transpose(0, 2, 3, 1).copy()

    def run() -> NDArray[Any]:
        interpreter.set_tensor(source, channels_last)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def mnn(model: str, image: NDArray[Any]) -> Engine:
    from MNN import expr, nn

    runtime = nn.create_runtime_manager(({"backend": "CPU", "numThread": 1, "precision": "high"},))
    module = nn.load_module_from_file(model, [], [], runtime_manager=runtime, shape_mutable=False)
    source = expr.const(image, list(image.shape), expr.NCHW, expr.float)
    return lambda: np.array(module.forward([source])[0].read())


def main() -> None:
    engine, model, image, output = sys.argv[1:]
    run = {"litert": litert, "mnn": mnn}[engine](model, np.load(image))
    # Both engines finish their setup in the first call.
    run()
    os.getppid()
    result = run()
    os.getppid()
    result.tofile(output)


if __name__ == "__main__":
    main()
