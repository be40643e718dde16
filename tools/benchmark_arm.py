#!/usr/bin/env python3
"""Model the aarch64 cycles of whole models beside their peers', and print the table of docs/performance.md.

Each engine runs under qemu, which counts how often each block of code runs. llvm-mca gives a block's cycles on a core
as if it were a loop, with no cache miss and no mispredicted branch. A figure is the peer's cycles over aotc's.

ONNX Runtime runs every model. LiteRT and MNN run the float32 image classifiers, unless aotc's precision is reduced.
It needs arm/requirements.txt and Debian's qemu-user 7.2, gcc-aarch64-linux-gnu and llvm-19, and downloads Python and
the peers for aarch64.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from arm.c_engines import CEngines
from arm.cycles import cycles
from arm.emulator import Blocks, Emulator
from arm.python_engines import PythonEngines
from arm.to_litert import is_convertible
from benchmark import is_close, stored, tolerance_of

CORES = {"neoverse-n1": "Neoverse N1", "cortex-a55": "Cortex-A55"}
REDUCED_TOLERANCE = 0.03
# It reads the model as it is, and need only show that it did the work.
ONNXRUNTIME_TOLERANCE = 0.2


def checked(engine: str, run: tuple[bytes, Blocks], folder: Path, tolerance: float) -> Blocks:
    output, blocks = run
    expected = stored(folder, "output")[0]
    if not is_close(np.frombuffer(output, expected.dtype).reshape(expected.shape), expected, tolerance):
        raise SystemExit(f"{folder}: the first output of {engine} does not match")
    return blocks


class Benchmark:
    def __init__(self, root: Path, aotc: str, any_model: Path, reduced: bool) -> None:
        self.emulator = Emulator(root)
        self.c_engines = CEngines(self.emulator, aotc, any_model)
        self.reduced = reduced

    @cached_property
    def python_engines(self) -> PythonEngines:
        return PythonEngines(self.emulator)

    def run_aotc(self, folder: Path) -> Blocks:
        flags = ["--precision", "reduced"] if self.reduced else []
        tolerance = REDUCED_TOLERANCE if self.reduced else tolerance_of(folder)
        return checked("aotc", self.c_engines.run_aotc(folder, *flags), folder, tolerance)

    def run_peers(self, folder: Path) -> Iterator[tuple[str, Blocks]]:
        peers = [("ONNX Runtime", self.c_engines.run_onnxruntime, ONNXRUNTIME_TOLERANCE)]
        if not self.reduced and is_convertible(onnx.load(folder / "model.onnx")):
            peers.append(("LiteRT", self.python_engines.run_litert, tolerance_of(folder)))
            peers.append(("MNN", self.python_engines.run_mnn, tolerance_of(folder)))
        for peer, run, tolerance in peers:
            yield peer, checked(peer, run(folder), folder, tolerance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="of models, as fill_models.py makes them")
    parser.add_argument("--aotc", default="target/release/aotc")
    parser.add_argument("--reduced", action="store_true", help="compile with --precision reduced")
    options = parser.parse_args()
    print("| Model | Peer |", " | ".join(CORES.values()), "|\n| --- | --- |" + " ---: |" * len(CORES))
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), options.aotc, options.folders[0] / "model.onnx", options.reduced)
        for folder in options.folders:
            name = f"`{folder.name}`, reduced" if options.reduced else f"`{folder.name}`"
            ours = benchmark.run_aotc(folder)
            for peer, theirs in benchmark.run_peers(folder):
                ratios = [f"{cycles(theirs, core) / cycles(ours, core):.2f}" for core in CORES]
                print("|", " | ".join([name, peer, *ratios]), "|", flush=True)


if __name__ == "__main__":
    main()
