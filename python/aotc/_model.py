"""Calling a compiled model on NumPy arrays."""

import ctypes
import json
import operator
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aotc import _arrays, _entry, _ffi, _info
from aotc._errors import Error, RunError


def _destroy(library: _ffi.Library, context: int) -> None:
    library["destroy"](context)


class Model:
    """A loaded library and one context. Calls on one model take turns; `clone` it for each thread to run at once."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 0, prefix: str = "model") -> None:
        self._start(_ffi.Library(Path(path), prefix), threads)

    def _start(self, library: _ffi.Library, threads: int) -> None:
        self._library: _ffi.Library | None = library
        self._threads = threads
        self._context = library["create"](threads)
        if not self._context:
            raise RunError("out of memory", _ffi.OUT_OF_MEMORY)
        self._running = threading.Lock()
        # Keeps the context alive during `cancel`, which cannot wait for a run. A signal handler may enter it again.
        self._closing = threading.RLock()
        self._finalizer = weakref.finalize(self, _destroy, library, self._context)
        self._finalizer.atexit = False  # a daemon thread may still be inside a call
        info = json.loads(library["info"]())
        self.cpu: str = info["cpu"]
        self._callers = {each.get("name"): _entry.Caller(library, each) for each in info.get("entries", [info])}
        self.entries: Mapping[str, _info.Entry] = {name: each.entry for name, each in self._callers.items() if name}
        unnamed = _info.Entry() if self.entries else self._callers[None].entry
        self.inputs = unnamed.inputs
        self.outputs = unnamed.outputs
        self.metadata = unnamed.metadata
        self._state = _entry.Ports(info.get("state", []), "state")
        self.state = self._state.ports

    def clone(self, *, threads: int = 0) -> Self:
        """Another context on the same code and weights, which can run at the same time as this one."""
        model = object.__new__(type(self))
        model._start(self._open_library(), threads)
        return model

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        entry: str | None = None,
        out: Mapping[str, NDArray[Any]] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Run the model, or one of its `entries`, without the GIL. Raises `RunError`.

        An output that `out` names is written to the start of that array, and its result is a view of that part.
        No other result is ever changed by a later run.
        """
        caller = self._callers.get(entry)
        if caller is None:
            message = f"`entry` must be one of the model's entries {list(self.entries)}, not {entry!r}"
            raise RunError(message, _ffi.BAD_ARGUMENT)
        # That it is too small would show only after the run, when the state has moved on.
        if out and self.state and any(np.size(array) == 0 for array in out.values()):
            raise RunError("a model with state takes no empty array in `out`", _ffi.BAD_ARGUMENT)
        arrays = caller.arrays(inputs, out or {})
        with self._running:
            return caller.call(self._open_library(), self._context, arrays, out or {})

    def seed(self, seed: int) -> None:
        """Restart the random operators, so that the same seed and calls give the same numbers."""
        with self._running:
            self._open_library()["seed"](self._context, operator.index(seed) % 2**64)

    def reset(self) -> None:
        """Start the state again, and keep its memory."""
        with self._running:
            self._open_library()["reset"](self._context)

    def get_state(self) -> dict[str, NDArray[Any]]:
        """A copy of the state, by the names of its inputs."""
        tensors = (_ffi.Tensor * len(self.state))()
        with self._running:
            self._check(self._open_library()["get_state"](self._context, tensors, len(tensors)))
            return {port.name: _arrays.copy(each, port.dtype) for port, each in zip(self.state, tensors, strict=True)}

    def set_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Copy in what `get_state` gave, here or in a clone. Raises `RunError`, and then changes nothing."""
        tensors, _stored = self._state.tensors(self._state.in_order(state))
        with self._running:
            self._check(self._open_library()["set_state"](self._context, tensors, len(tensors)))

    def truncate_state(self, rows: int) -> None:
        """Keep the first rows of every state that grows. Raises `RunError`, and then changes nothing."""
        with self._running:
            self._check(self._open_library()["truncate_state"](self._context, _int64(rows)))

    def select_state(self, items: Iterable[SupportsIndex]) -> None:
        """Make the batch these items, in this order and with repeats. Raises `RunError`, and then changes nothing."""
        numbers = list(map(_int64, items))
        array = (ctypes.c_int64 * len(numbers))(*numbers)
        with self._running:
            self._check(self._open_library()["select_state"](self._context, array, len(array)))

    def _check(self, status: int) -> None:
        if status:
            raise RunError(self._open_library()["error"](self._context).decode(errors="replace"), status)

    def cancel(self) -> None:
        """From another thread, make the run that is in progress raise `RunError` soon."""
        with self._closing:
            self._open_library()["cancel"](self._context)

    def _open_library(self) -> _ffi.Library:
        if self._library is None:
            raise Error("the model is closed")
        return self._library

    def close(self) -> None:
        """Stop the threads and free the memory now, rather than when the model is collected."""
        with self._running, self._closing:
            self._library = None
            for caller in self._callers.values():
                caller.release()
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[_ffi.Library, int, dict[str, NDArray[Any]]]:
        """Like a clone, a copy has a random stream of its own."""
        return self._open_library(), self._threads, self.get_state() if self.state else {}

    def __setstate__(self, pickled: tuple[_ffi.Library, int, dict[str, NDArray[Any]]]) -> None:
        library, threads, state = pickled
        self._start(library, threads)
        if state:
            self.set_state(state)


def _int64(number: SupportsIndex) -> int:
    """Saturates, where ctypes would wrap a huge number into a valid one."""
    return max(-(2**63), min(operator.index(number), 2**63 - 1))


def load(path: str | os.PathLike[str], *, threads: int = 0, prefix: str = "model") -> Model:
    """Load a shared library that aotc wrote. `threads` counts the caller, and 0 means the fast cores.

    A library is native code, so load only one that you trust. Raises `LoadError`.
    """
    return Model(path, threads=threads, prefix=prefix)
