#!/usr/bin/env python3
"""Compile and run the node tests of the `onnx` package on this machine.

Fails on a wrong result or a crash, on a refusal that known_refusals.txt lacks, and on an entry
there whose case now passes or no longer exists.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

# NumPy would start threads, which a process that forks must not have.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

# The checkout's package, whether or not one is installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))
from aotc import RunError, load

ROOT = Path(__file__).resolve().parent.parent
KNOWN_REFUSALS = Path(__file__).with_name("known_refusals.txt")
TIME_LIMIT_S = 300

# Cases that no correct compiler need match.
UNJUDGED = re.compile(
    r"bernoulli|training_dropout(?!_zero_ratio)"  # they expect numpy's random numbers
    r"|small_log_probability.*_expanded"  # the graph as written loses the expected digits
)

# The expected values of 16-bit floats were rounded after every step, and aotc's only once.
LEAST_RTOL = {"float16": 2**-8, "bfloat16": 2**-6}

Arrays = list[np.ndarray]
Verdict = tuple[str, str]


class Refused(Exception):
    """aotc or the compiled model gave an error message."""


def run(library: Path, inputs: Arrays) -> Arrays:
    with load(library, threads=1) as model:
        try:
            results = model.run({port.name: array for port, array in zip(model.inputs, inputs, strict=True)})
        except RunError as error:
            raise Refused(str(error)) from None
        return [results[port.name] for port in model.outputs]


def outputs(aotc: Path, original: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """Runs the model. Inputs that give axes become constants, as exporters write them."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    variable = []
    for declared, array in zip(model.graph.input, inputs):
        if declared.name in ("axes", "axis"):
            model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
        else:
            variable.append(array)
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "model.onnx"), Path(folder, "libmodel.so")
        onnx.save(model, source)
        done = subprocess.run([aotc, source, "-o", library], capture_output=True, text=True, check=False)
        if done.returncode == 1:
            raise Refused(done.stderr)
        if done.returncode:
            raise RuntimeError(f"aotc ended with status {done.returncode}: {done.stderr}")
        return run(library, variable)


def assert_close(actual: np.ndarray, expected: np.ndarray, case: TestCase) -> None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}")
    if "float" in expected.dtype.name:
        rtol = max(case.rtol, LEAST_RTOL.get(expected.dtype.name, 0))
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def arrays(values: Sequence[object]) -> Arrays:
    return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else np.asarray(each) for each in values]


def judge(aotc: Path, case: TestCase, verdicts: Connection) -> None:
    assert case.model and case.data_sets
    try:
        for inputs, expected in case.data_sets:
            for actual, wanted in zip(outputs(aotc, case.model, arrays(inputs)), arrays(expected), strict=True):
                assert_close(actual, wanted, case)
        verdicts.send(("pass", ""))
    except Refused as refusal:
        verdicts.send(("refused", str(refusal)))
    except AssertionError as difference:
        verdicts.send(("wrong", str(difference)))


def judge_apart(aotc: Path, case: TestCase) -> Verdict:
    """In a process of its own, so that a crash is only this case's."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=judge, args=(aotc, case, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(TIME_LIMIT_S) else ("crash", f"no answer in {TIME_LIMIT_S} s")
    except EOFError:
        return "crash", "the process ended without a verdict"
    finally:
        child.kill()
        child.join()


def can_be_judged(case: TestCase) -> bool:
    """Strings, sequences and optionals cannot cross the C interface."""
    assert case.model
    ports = [port.type for port in (*case.model.graph.input, *case.model.graph.output)]
    is_numeric = all(
        port.HasField("tensor_type") and port.tensor_type.elem_type != onnx.TensorProto.STRING for port in ports
    )
    return is_numeric and not UNJUDGED.search(case.name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects cases by name")
    parser.add_argument("--aotc", type=Path, default=ROOT / "target" / "release" / "aotc")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    np.random.seed(0)
    selected = re.compile(options.pattern).search
    cases = [case for case in load_model_tests(kind="node") if selected(case.name) and can_be_judged(case)]
    if not cases:
        parser.error("the pattern selects no case")
    known = set(filter(selected, re.sub("#.*", "", KNOWN_REFUSALS.read_text()).split()))
    faults = [
        f"{name} is in {KNOWN_REFUSALS.name}, but is not a case"
        for name in sorted(known - {case.name for case in cases})
    ]
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        for case, (verdict, detail) in zip(cases, pool.map(judge_apart, [options.aotc.resolve()] * len(cases), cases)):
            counts[verdict] += 1
            if verdict == "pass" and case.name in known:
                faults.append(f"{case.name} passes; remove it from {KNOWN_REFUSALS.name}")
            elif verdict != ("refused" if case.name in known else "pass"):
                faults.append(f"{case.name}: {verdict}: {' '.join(detail.split())}")
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("pass", "refused", "wrong", "crash"))
    print(*faults, f"onnx {onnx.__version__}, {len(cases)} cases: {summary}", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
