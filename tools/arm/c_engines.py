"""Runs aotc's libraries and ONNX Runtime in the emulator, through run_once.c."""

from pathlib import Path

import numpy as np
import onnx
from benchmark import stored

from .commands import output_of
from .downloads import unpack_wheels
from .emulator import Blocks, Emulator


def integers(*values: int) -> bytes:
    return np.array(values, "<i8").tobytes()


def job_of(folder: Path) -> bytes:
    inputs = stored(folder, "input")
    outputs = stored(folder, "output")
    job = integers(outputs[0].nbytes, len(outputs), len(inputs))
    for array in inputs:
        job += integers(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.ndim, *array.shape, array.nbytes)
        job += array.tobytes()
    return job


class CEngines:
    """Each run gives the bytes of the first output, and the blocks that computed it."""

    def __init__(self, emulator: Emulator, aotc: str, any_model: Path) -> None:
        root = emulator.root
        self.emulator = emulator
        self.aotc = aotc
        self.library = root / "libmodel.so"
        self.client = root / "run_once"
        # The client needs a header.
        output_of(aotc, any_model, "--quiet", "--target", "aarch64", "-o", self.library)
        output_of("aarch64-linux-gnu-gcc", "-O1", "-I", root, Path(__file__).with_name("run_once.c"), "-o", self.client)
        unpack_wheels(root / "onnxruntime", "onnxruntime")
        self.onnxruntime = next(root.glob("onnxruntime/**/libonnxruntime.so*"))

    def run_aotc(self, folder: Path, *flags: str) -> tuple[bytes, Blocks]:
        output_of(self.aotc, folder / "model.onnx", "--quiet", "--cpu", "cortex-a76", *flags, "-o", self.library)
        return self.emulator.run(self.client, self.library, given=job_of(folder))

    def run_onnxruntime(self, folder: Path) -> tuple[bytes, Blocks]:
        model = folder / "model.onnx"
        graph = onnx.load(model).graph
        weights = {weight.name for weight in graph.initializer}
        names = [port.name for port in (*graph.input, *graph.output) if port.name not in weights]
        return self.emulator.run(self.client, self.onnxruntime, model, *names, given=job_of(folder))
