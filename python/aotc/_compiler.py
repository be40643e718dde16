"""Compiling, by running the `aotc` command."""

import importlib.metadata
import json
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Unpack

from aotc import _flags, _host
from aotc._errors import CompileError

DeclaredShape = list[int | str | None]


class ModelProto(Protocol):
    """What aotc needs of an `onnx.ModelProto`, so that it does not depend on `onnx`."""

    def SerializeToString(self) -> bytes: ...


Source = str | os.PathLike[str] | bytes | ModelProto


def executable() -> Path:
    """The command that came in the same wheel, or else the one on the PATH."""
    package = Path(__file__).parent
    installed = (file for each in importlib.metadata.distributions(name="aotc") for file in each.files or [])
    recorded = [Path(file.locate()) for file in installed if file.name == _host.COMMAND_NAME]
    # `pip install --target` moves the command without recording where to.
    for path in [package.parent / "bin" / _host.COMMAND_NAME, *recorded]:
        if path.is_file():
            return path
    if found := shutil.which("aotc"):
        return Path(found)
    raise CompileError("the aotc command is neither in this installation nor on the PATH; install the wheel")


def compile(
    model: Source | Mapping[str, Source],
    output: str | os.PathLike[str] = _host.LIBRARY_NAME,
    **keywords: Unpack[_flags.Keywords],
) -> Path:
    """Compile an ONNX file, its bytes or an `onnx.ModelProto` to a library, and return the library's absolute path.

    A dict of those gives a library with an entry of each name. The header goes beside it. The keywords are the
    command's flags, and `Keywords` gives their types. Raises `CompileError`.
    """
    library = Path(output).absolute()
    # For macOS the compiler writes only static libraries, which that system's linker then makes shared.
    needs_linking = sys.platform == "darwin" and library.suffix == ".dylib"
    if needs_linking and not _is_replaceable(library):
        raise CompileError(f"cannot write {library}: it exists and is not a library that aotc wrote")
    compiled = library.with_suffix(".a") if needs_linking else library
    flags = [f"--output={compiled}", *_flags.arguments(keywords)]
    if isinstance(model, str | os.PathLike):
        # The command would take a missing file with a "=" for an entry.
        _run(flags, [Path(model).absolute() if "=" in os.fspath(model) else model], folder=None)
    else:
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(model, Mapping):
                files = [_file(each, folder, f"entry{at}.onnx") for at, each in enumerate(model.values())]
                _run(flags, [f"{name}={file}" for name, file in zip(model, files, strict=True)], folder)
            else:
                _run(flags, [_file(model, folder, "model.onnx")], folder)
    if needs_linking:
        _execute(["cc", "-dynamiclib", "-Wl,-all_load", compiled, "-o", library])
    return library


def _file(model: Source, folder: str, name: str) -> Path:
    """The model's path from `folder`, where it is saved under `name` if it has no file."""
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute()
    Path(folder, name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return Path(name)


def _is_replaceable(library: Path) -> bool:
    """The compiler's rule, for the one file that another program writes. The mark starts what `model_info` returns."""
    if not library.exists() or library.stat().st_size == 0:
        return True
    if not library.is_file():
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(b'{"abi":1,"cpu":"') >= 0


@dataclass(frozen=True)
class Identity:
    """What the compiler says of a model without compiling it. A file that is no model has no outputs."""

    digest: str
    """Of the model's content, that of its external data and the compiler's own."""
    external: list[str]
    """The files of its external data, from its folder."""
    inputs: dict[str, DeclaredShape]
    """The shapes that the graph declares. An extent is `None` if it has neither a size nor a name."""
    outputs: dict[str, DeclaredShape]

    def dimension_names(self) -> set[str]:
        """Those of the inputs."""
        return {extent for shape in self.inputs.values() for extent in shape if isinstance(extent, str)}


def identify(model: Path | bytes) -> Identity:
    command: list[str | Path] = [executable().absolute(), "identify"]
    answer = _execute(command, stdin=model) if isinstance(model, bytes) else _execute([*command, "--", model])
    return Identity(**json.loads(answer))


def _run(flags: Sequence[str], models: Sequence[str | os.PathLike[str]], folder: str | None) -> None:
    _execute([executable().absolute(), "--quiet", *flags, "--", *models], folder)


def _execute(command: Sequence[str | os.PathLike[str]], folder: str | None = None, stdin: bytes = b"") -> bytes:
    words = [os.fspath(word) for word in command]
    try:
        done = subprocess.run(words, cwd=folder, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"cannot start {command[0]}: {error.strerror}") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
        raise CompileError(message or f"the compiler ended with status {done.returncode}")
    return done.stdout
