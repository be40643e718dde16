"""Compiling, by running the `aotc` command that came in the same wheel."""

import importlib.metadata
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from aotc._errors import CompileError


class ModelProto(Protocol):
    """What aotc needs of an `onnx.ModelProto`, so that it does not depend on `onnx`."""

    def SerializeToString(self) -> bytes: ...


def executable() -> Path:
    package = Path(__file__).parent
    installed = (file for each in importlib.metadata.distributions(name="aotc") for file in each.files or [])
    recorded = [Path(file.locate()) for file in installed if file.name == "aotc"]
    # `pip install --target` moves the command without recording where to.
    for path in [package.parent / "bin" / "aotc", *recorded]:
        if path.is_file():
            return path
    raise CompileError("the aotc command is missing from this installation; install the package again")


def compile(
    model: str | os.PathLike[str] | ModelProto,
    output: str | os.PathLike[str] = "libmodel.so",
    *,
    target: str | None = None,
    cpu: str | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    from_tensors: Sequence[str] = (),
    to_tensors: Sequence[str] = (),
    prefix: str = "model",
    winograd: bool = True,
) -> Path:
    """Compile an ONNX file or `onnx.ModelProto` to a .so, .a, .o or .wasm file, and return that file's absolute path.

    The header goes beside it. The keywords are the command's flags. Raises `CompileError`.
    """
    library = Path(output).absolute()
    flags = [f"--output={library}", f"--prefix={prefix}"]
    flags += [f"--{name}={value}" for name, value in [("target", target), ("cpu", cpu)] if value is not None]
    flags += [f"--dim={name}={size}" for name, size in (dims or {}).items()]
    flags += [f"--input-shape={name}={'x'.join(map(str, shape))}" for name, shape in (input_shapes or {}).items()]
    flags += [f"--from={name}" for name in from_tensors] + [f"--to={name}" for name in to_tensors]
    flags += [] if winograd else ["--no-winograd"]
    if isinstance(model, str | os.PathLike):
        _run(flags, model, folder=None)
    else:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.onnx").write_bytes(model.SerializeToString())
            _run(flags, "model.onnx", folder)
    return library


def _run(flags: Sequence[str], model: str | os.PathLike[str], folder: str | None) -> None:
    command = [executable().absolute(), "--quiet", *flags, "--", model]
    done = subprocess.run([os.fspath(word) for word in command], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
        raise CompileError(message or f"the compiler ended with status {done.returncode}")
