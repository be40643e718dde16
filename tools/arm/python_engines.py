"""Converts a model for LiteRT and MNN, and runs them in the emulator, through an arm64 Python and run_once.py."""

import sys
from pathlib import Path

import numpy as np
import onnx
from benchmark import stored

from .commands import output_of
from .downloads import PYTHON_VERSION, unpack_debian_packages, unpack_wheels
from .emulator import Blocks, Emulator
from .to_litert import to_litert

PYTHON = f"python{PYTHON_VERSION}"
# The C and C++ libraries are the cross compiler's.
PACKAGES = (f"{PYTHON}-minimal", f"lib{PYTHON}-minimal", f"lib{PYTHON}-stdlib", "libexpat1", "libffi8", "zlib1g")
# MNN's `mnnconvert` command reports usage over the network. The function that it wraps does not.
MNN_CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


class PythonEngines:
    """Each run gives the bytes of the output, and the blocks that computed it."""

    def __init__(self, emulator: Emulator) -> None:
        self.emulator = emulator
        self.python = emulator.root / "python"
        self.wheels = emulator.root / "wheels"
        unpack_debian_packages(self.python, *PACKAGES)
        unpack_wheels(self.wheels, "numpy", "ai-edge-litert", "MNN")

    def run_litert(self, folder: Path) -> tuple[bytes, Blocks]:
        converted = self.emulator.root / "model.tflite"
        converted.write_bytes(to_litert(onnx.load(folder / "model.onnx")))
        return self.run("litert", converted, folder)

    def run_mnn(self, folder: Path) -> tuple[bytes, Blocks]:
        converted = self.emulator.root / "model.mnn"
        # The converter's status does not show a failure, which must not leave the last model in place.
        converted.unlink(missing_ok=True)
        files = ["--modelFile", str(folder / "model.onnx"), "--MNNModel", str(converted)]
        output_of(sys.executable, "-c", MNN_CONVERTER, "--framework", "ONNX", *files)
        return self.run("mnn", converted, folder)

    def run(self, engine: str, model: Path, folder: Path) -> tuple[bytes, Blocks]:
        image = self.emulator.root / "input.npy"
        output = self.emulator.root / "output"
        np.save(image, stored(folder, "input")[0])
        environment = {
            "LD_LIBRARY_PATH": f"{self.python}/lib/aarch64-linux-gnu:{self.python}/usr/lib/aarch64-linux-gnu",
            "PYTHONHOME": self.python / "usr",
            "PYTHONPATH": self.wheels,
            "OPENBLAS_NUM_THREADS": 1,
        }
        settings = [word for name, value in environment.items() for word in ("-E", f"{name}={value}")]
        client = [self.python / "usr/bin" / PYTHON, Path(__file__).with_name("run_once.py")]
        _, blocks = self.emulator.run(*settings, *client, engine, model, image, output)
        return output.read_bytes(), blocks
