"""The C interface of a compiled model, through ctypes, which releases the GIL during each call."""

import ctypes
import os
import platform
import struct
import sys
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
    def over(cls, memory: NDArray[Any], shape: Sequence[int], dtype: int) -> Self:
        """The caller keeps `memory` alive."""
        return cls(memory.ctypes.data, memory.nbytes, (ctypes.c_int64 * len(shape))(*shape), len(shape), dtype)


class Library:
    """A loaded library and its functions. It is unloaded when nothing refers to it."""

    def __init__(self, path: Path, prefix: str) -> None:
        try:
            if sys.platform == "linux":
                _check_header(path)
            self._library = ctypes.CDLL(_unique_name(path.resolve()))
        except OSError as error:
            raise LoadError(f"cannot load {path}: {error.strerror or error}") from None
        unloading = weakref.finalize(self, _host.unload, self._library._handle)
        unloading.atexit = False  # a daemon thread may still be inside a call
        try:
            self.create, self.run, self.error, self.destroy, self.info = (
                self._library[f"{prefix}_{name}"] for name in ("create", "run", "error", "destroy", "info")
            )
        except AttributeError:
            unloading()
            raise LoadError(f"cannot load {path}: it has no model with the prefix {prefix!r}") from None
        context, tensors, count = ctypes.c_void_p, ctypes.POINTER(Tensor), ctypes.c_size_t
        self.create.argtypes, self.create.restype = [ctypes.c_int32], context
        self.run.argtypes, self.run.restype = [context, tensors, count, tensors, count], ctypes.c_int32
        self.error.argtypes, self.error.restype = [context], ctypes.c_char_p
        self.destroy.argtypes, self.destroy.restype = [context], None
        self.info.argtypes, self.info.restype = [], ctypes.c_char_p
        # Libraries from the first release lack these, and have no state.
        self.cancel = self._optional(f"{prefix}_cancel", [context], None)
        self.reset = self._optional(f"{prefix}_reset", [context], None)
        self.get_state = self._optional(f"{prefix}_get_state", [context, tensors, count], ctypes.c_int32)
        self.set_state = self._optional(f"{prefix}_set_state", [context, tensors, count], ctypes.c_int32)

    def _optional(self, name: str, parameters: Sequence[type], result: type | None) -> Callable[..., int] | None:
        function = getattr(self._library, name, None)
        if function is not None:
            function.argtypes = parameters
            function.restype = result
        return function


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
