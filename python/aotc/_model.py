"""Calling a compiled model on NumPy arrays."""

import json
import os
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aotc import _arrays, _ffi
from aotc._errors import Error, RunError

_BAD_ARGUMENT, _OUT_OF_MEMORY = 1, 4


@dataclass(frozen=True)
class Port:
    """An input or output. An extent is a number, or the name or formula of a dynamic one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def _port(info: Mapping[str, Any]) -> Port:
    return Port(info["name"], _arrays.dtype(info["dtype"], info["name"]), tuple(info["shape"]))


def _release(library: _ffi.Library, context: int) -> None:
    library.destroy(context)
    library.unload()


class Model:
    """A loaded library and one context. Calls on one model take turns; load it once per thread to run at once."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 0, prefix: str = "model") -> None:
        self._library = _ffi.Library(Path(path), prefix)
        self._context = self._library.create(threads)
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _release, self._library, self._context)
        self._finalizer.atexit = False  # a daemon thread may still be inside a call
        if not self._context:
            raise RunError("out of memory", _OUT_OF_MEMORY)
        info = json.loads(self._library.info())
        self.cpu: str = info["cpu"]
        self.inputs = tuple(map(_port, info["inputs"]))
        self.outputs = tuple(map(_port, info["outputs"]))
        self._codes = {port.dtype: each["dtype"] for port, each in zip(self.inputs, info["inputs"], strict=True)}
        self._output_codes = [each["dtype"] for each in info["outputs"]]

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Run the model, without the GIL. The results are new arrays. Raises `RunError`."""
        names = [port.name for port in self.inputs]
        if not isinstance(inputs, Mapping):
            raise TypeError(f"the inputs must be a dict with the keys {names}, not {type(inputs).__name__}")
        if inputs.keys() != set(names):
            raise RunError(f"the model takes the inputs {names}, but got {list(inputs)}", _BAD_ARGUMENT)
        arrays = [_arrays.dense(inputs[name]) for name in names]
        codes = [self._codes.get(array.dtype, 0) for array in arrays]
        stored = list(map(_arrays.packed, arrays, codes))
        given = (_ffi.Tensor * len(arrays))(*map(_ffi.Tensor.over, stored, (array.shape for array in arrays), codes))
        results = (_ffi.Tensor * len(self.outputs))()
        # An output of a fixed shape is written in place. Any other is copied out of the context.
        ready = list(map(_allocate, self.outputs, self._output_codes, results))
        with self._lock:
            if not self._finalizer.alive:
                raise Error("the model is closed")
            if status := self._library.run(self._context, given, len(given), results, len(results)):
                message = self._library.error(self._context).decode(errors="replace")
                got = ", ".join(f"{name!r} as {a.dtype}{list(a.shape)}" for name, a in zip(names, arrays, strict=True))
                raise RunError(f"{message} (got {got})" if status == _BAD_ARGUMENT else message, status)
            return {
                port.name: _arrays.copy(tensor, port.dtype) if array is None else array
                for port, tensor, array in zip(self.outputs, results, ready, strict=True)
            }

    def close(self) -> None:
        """Stop the threads and free the memory now, rather than when the model is collected."""
        with self._lock:
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> object:
        raise TypeError("a loaded model cannot be copied or pickled; load its library again")


def _allocate(port: Port, code: int, tensor: _ffi.Tensor) -> NDArray[Any] | None:
    fixed = [extent for extent in port.shape if isinstance(extent, int)]
    if len(fixed) < len(port.shape) or _arrays.is_packed(code):
        return None
    array = np.empty(fixed, port.dtype)
    tensor.data, tensor.capacity = array.ctypes.data, array.nbytes
    return array


def load(path: str | os.PathLike[str], *, threads: int = 0, prefix: str = "model") -> Model:
    """Load a shared library that aotc wrote. `threads` counts the caller, and 0 means every usable core.

    A library is native code, so load only one that you trust. Raises `LoadError`.
    """
    return Model(path, threads=threads, prefix=prefix)
