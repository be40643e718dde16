"""Calling a compiled model on NumPy arrays."""

import contextlib
import ctypes
import importlib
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

from aotc import _ffi
from aotc._errors import Error, LoadError, RunError

_BAD_ARGUMENT, _OUT_OF_MEMORY = 1, 4
# By their numbers in ONNX. Those from 16 on come from the ml_dtypes package.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}


@dataclass(frozen=True)
class Port:
    """An input or output. An extent is a number, or the name or formula of a dynamic one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def _port(info: Mapping[str, Any]) -> Port:
    name, code = info["name"], info["dtype"]
    if code not in _DTYPES:
        raise LoadError(f"{name!r} has a type of under 8 bits, which NumPy does not pack; cast it inside the model")
    if code >= 16:
        with contextlib.suppress(ImportError):
            importlib.import_module("ml_dtypes")
    try:
        return Port(name, np.dtype(_DTYPES[code]), tuple(info["shape"]))
    except TypeError:
        raise LoadError(f"{name!r} is {_DTYPES[code]}, which needs the ml_dtypes package") from None


def _dense(value: ArrayLike) -> NDArray[Any]:
    """The same memory, unless it is strided, misaligned or byte-swapped."""
    array = np.asarray(value)
    if array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)  # a view of other bytes; kernels count on 0 and 1
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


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

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Run the model, without the GIL. The results are new arrays. Raises `RunError`."""
        names = [port.name for port in self.inputs]
        if inputs.keys() != set(names):
            raise RunError(f"the model takes the inputs {names}, but got {list(inputs)}", _BAD_ARGUMENT)
        arrays = [_dense(inputs[name]) for name in names]
        given, results = (_ffi.Tensor * len(arrays))(), (_ffi.Tensor * len(self.outputs))()
        for tensor, array in zip(given, arrays, strict=True):
            tensor.data, tensor.capacity, tensor.rank = array.ctypes.data, array.nbytes, array.ndim
            tensor.shape, tensor.dtype = (ctypes.c_int64 * array.ndim)(*array.shape), self._codes.get(array.dtype, 0)
        # An output of a fixed shape is written in place. Any other is copied out of the context.
        ready = [_allocate(port, tensor) for port, tensor in zip(self.outputs, results, strict=True)]
        with self._lock:
            if not self._finalizer.alive:
                raise Error("the model is closed")
            if status := self._library.run(self._context, given, len(given), results, len(results)):
                message = self._library.error(self._context).decode(errors="replace")
                got = ", ".join(f"{name!r} as {a.dtype}{list(a.shape)}" for name, a in zip(names, arrays, strict=True))
                raise RunError(f"{message} (got {got})" if status == _BAD_ARGUMENT else message, status)
            return {
                port.name: _copy(port, tensor) if array is None else array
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


def _allocate(port: Port, tensor: _ffi.Tensor) -> NDArray[Any] | None:
    fixed = [extent for extent in port.shape if isinstance(extent, int)]
    if len(fixed) < len(port.shape):
        return None
    array = np.empty(fixed, port.dtype)
    tensor.data, tensor.capacity = array.ctypes.data, array.nbytes
    return array


def _copy(port: Port, tensor: _ffi.Tensor) -> NDArray[Any]:
    array = np.empty(tensor.shape[: tensor.rank], port.dtype)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array


def load(path: str | os.PathLike[str], *, threads: int = 0, prefix: str = "model") -> Model:
    """Load a shared library that aotc wrote. `threads` counts the caller, and 0 means every usable core.

    A library is native code, so load only one that you trust. Raises `LoadError`.
    """
    return Model(path, threads=threads, prefix=prefix)
