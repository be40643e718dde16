"""The C interface of a compiled model, through ctypes, which releases the GIL during each call."""

import ctypes
import functools
import os
import pickle
import platform
import struct
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from aotc import _host
from aotc._errors import LoadError

BAD_ARGUMENT = 1
BAD_VALUE = 2
OUTPUT_TOO_SMALL = 3
OUT_OF_MEMORY = 4
CANCELLED = 6

_SHARED_OBJECT = 3
_MACHINES = {"x86_64": 62, "aarch64": 183}


class Tensor(ctypes.Structure):
    """`aotc_tensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    )

    @classmethod
    def over(cls, memory: NDArray[Any], shape: tuple[int, ...], dtype: int) -> Self:
        """The caller keeps `memory` alive."""
        return cls(address(memory), memory.nbytes, _extents(shape), len(shape), dtype)


def address(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, which takes longer than a small model does."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        # It is read-only or empty, or the buffer protocol lacks its type.
        return array.ctypes.data


@functools.lru_cache(maxsize=256)
def _extents(shape: tuple[int, ...]) -> ctypes.Array[ctypes.c_int64]:
    """Tensors can share these, since a library only reads them."""
    return (ctypes.c_int64 * len(shape))(*shape)


_CONTEXT = ctypes.c_void_p
_TENSORS = (ctypes.POINTER(Tensor), ctypes.c_size_t)
_STATUS = ctypes.c_int32
# The parameters and the result of each function, by its name without the prefix.
_SIGNATURES: dict[str, tuple[Sequence[Any], Any]] = {
    "create": ([ctypes.c_int32], _CONTEXT),
    "run": ([_CONTEXT, *_TENSORS, *_TENSORS], _STATUS),
    "run_offering": ([_CONTEXT, *_TENSORS, *_TENSORS, ctypes.POINTER(Tensor)], _STATUS),
    "cancel": ([_CONTEXT], None),
    "seed": ([_CONTEXT, ctypes.c_uint64], None),
    "reset": ([_CONTEXT], None),
    "get_state": ([_CONTEXT, *_TENSORS], _STATUS),
    "set_state": ([_CONTEXT, *_TENSORS], _STATUS),
    "truncate_state": ([_CONTEXT, ctypes.c_int64], _STATUS),
    "select_state": ([_CONTEXT, ctypes.POINTER(ctypes.c_int64), ctypes.c_size_t], _STATUS),
    "error": ([_CONTEXT], ctypes.c_char_p),
    "destroy": ([_CONTEXT], None),
    "info": ([], ctypes.c_char_p),
}


def _signature(name: str) -> tuple[Sequence[Any], Any]:
    """The functions that run a named entry end in its name."""
    family = next((each for each in ("run_offering", "run") if name.startswith(each)), name)
    return _SIGNATURES[family]


class Library:
    """A loaded library and its functions. It is unloaded when nothing refers to it."""

    def __init__(self, path: Path, prefix: str) -> None:
        try:
            if sys.platform == "linux":
                _check_header(path)
            self._path = path.resolve()
            self._version = _version(self._path)
            self._library = ctypes.CDLL(_unique_name(self._path))
        except OSError as error:
            raise LoadError(f"cannot load {path}: {error.strerror or error}") from None
        unloading = weakref.finalize(self, _host.unload, self._library._handle)
        unloading.atexit = False  # a daemon thread may still be inside a call
        self._prefix = prefix
        # The file's bytes, if it was unpickled and so has no file any more.
        self._contents: bytes | None = None
        self._functions: dict[str, Callable[..., Any]] = {}
        if not self.has("info"):
            unloading()
            raise LoadError(f"cannot load {path}: it has no model with the prefix {prefix!r}")

    def has(self, name: str) -> bool:
        return hasattr(self._library, f"{self._prefix}_{name}")

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """The function of this name, which is looked up when it is first used."""
        if name not in self._functions:
            if not self.has(name):
                raise LoadError(f"the library has no function {name}; compile the model again")
            function = self._library[f"{self._prefix}_{name}"]
            function.argtypes, function.restype = _signature(name)
            self._functions[name] = function
        return self._functions[name]

    def __getstate__(self) -> tuple[bytes, str]:
        if self._contents is not None:
            return self._contents, self._prefix
        if not self._path.exists() or _version(self._path) != self._version:
            raise pickle.PicklingError(f"{self._path} has changed or is gone since the model was loaded")
        return self._path.read_bytes(), self._prefix

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        contents, prefix = state
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, _host.LIBRARY_NAME)
            path.write_bytes(contents)
            Library.__init__(self, path, prefix)
        self._contents = contents


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_header(path: Path) -> None:
    """dlopen maps a file that is cut short without complaint, and the first run then kills the interpreter."""
    with path.open("rb") as file:
        magic, kind, machine, table, count = struct.unpack("<4s12xHH12xQ16xH", file.read(58).ljust(58, b"\0"))
        if (magic, kind) != (b"\x7fELF", _SHARED_OBJECT):
            raise OSError("it is not a shared library")
        if machine != _MACHINES.get(platform.machine()):
            raise OSError(f"it was compiled for another architecture than {platform.machine()}")
        length = file.seek(0, os.SEEK_END)
        file.seek(min(table, length))
        segments = struct.iter_unpack("<8xQ16xQ16x", file.read(56 * count).ljust(56 * count, b"\xff"))
        if any(offset + size > length for offset, size in segments):
            raise OSError("the file is cut short; copy it again")


def _unique_name(path: Path) -> str:
    """Spell the inode number into the path, as "/" for a 0 bit and "/." for a 1.

    dlopen knows a library by its path's text, so it would answer with the old code after a model has been
    compiled again.
    """
    bits = f"{path.stat().st_ino:b}".replace("0", "/").replace("1", "/.")
    return f"{path.parent}{bits}/{path.name}"
