#!/usr/bin/env python3
"""Compare what aotc's interpreter made of random graphs with ONNX Runtime. Exits 1 if a result differs.

FOLDER is what the differential tests keep under AOTC_KEEP. Where the two differ, ONNX's reference evaluator
decides. It has too many faults of its own to judge a graph that ONNX Runtime does not run.
"""

import argparse
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

# ONNX Runtime saturates these on AVX2, so only its agreement means something. The sweeps hold them to the spec.
BYTE_PRODUCTS = {"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"}

Arrays = list[np.ndarray]
Engine = Callable[[onnx.ModelProto, dict[str, np.ndarray]], Arrays]


def with_runtime(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs))


def with_reference(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> Arrays:
    return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, inputs)]


def arrays(case: Path, role: str) -> Arrays:
    files = sorted((case / "test_data_set_0").glob(f"{role}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape or ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=1)
    return bool(np.allclose(ours, theirs, rtol=0, atol=1e-4 * largest, equal_nan=True))


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def is_undecidable(model: onnx.ModelProto, outputs: Arrays) -> bool:
    """Whether the graph meets a known fault of the other engines, or an infinity, which either may turn into NaN."""
    for node in nodes(model.graph):
        given = {attribute.name: attribute for attribute in node.attribute}
        # ONNX Runtime leaves dilations out of a pool's automatic padding.
        if node.op_type.endswith("Pool") and "dilations" in given and max(given["dilations"].ints) > 1:
            return True
        # And it lets that padding be negative, where a stride is longer than the kernel.
        if "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME") and node.op_type != "Conv":
            steps = zip(given["strides"].ints, given["kernel_shape"].ints, strict=True)
            if any(stride > size for stride, size in steps):
                return True
    return not all(np.isfinite(output).all() for output in outputs)


def judge(case: Path) -> str:
    model, inputs, ours = onnx.load(case / "model.onnx"), arrays(case, "input"), arrays(case, "output")
    named = {port.name: value for port, value in zip(model.graph.input, inputs, strict=True)}
    if is_undecidable(model, ours):
        return "skipped"

    def agrees(engine: Engine) -> bool | None:
        try:
            theirs = engine(model, named)
        except Exception:  # noqa: BLE001  # each has many ways to refuse a graph
            return None
        return all(same(*pair) for pair in zip(ours, theirs, strict=True))

    match agrees(with_runtime):
        case None:
            return "ONNX Runtime refuses"
        case True:
            return "agrees"
        case _ if agrees(with_reference):
            return "agrees with the reference alone"
        case _ if any(node.op_type in BYTE_PRODUCTS for node in nodes(model.graph)):
            return "undecided"
        case _:
            return "differs"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    onnxruntime.disable_telemetry_events()
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    worker = ProcessPoolExecutor(1)
    for case in sorted(parser.parse_args().folder.iterdir()):
        try:
            verdict = worker.submit(judge, case).result()
        except BrokenProcessPool:
            worker.shutdown()
            verdict, worker = "ONNX Runtime crashes", ProcessPoolExecutor(1)
        counts[verdict] += 1
        if verdict == "differs":
            print(case.name, *(node.op_type for node in nodes(onnx.load(case / "model.onnx").graph)), flush=True)
    worker.shutdown()
    print(dict(counts))
    return bool(counts["differs"])


if __name__ == "__main__":
    raise SystemExit(main())
