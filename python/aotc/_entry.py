"""Calling one entry of a library."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from aotc import _arrays, _ffi, _info, _outputs, _strings
from aotc._errors import RunError


class Ports:
    """Those of the inputs or of the state, which turn a caller's arrays into tensors."""

    def __init__(self, infos: Sequence[Mapping[str, Any]], role: str) -> None:
        self.ports = tuple(map(_info.port, infos))
        self._role = role
        self._codes = {port.dtype: info["dtype"] for port, info in zip(self.ports, infos, strict=True)}

    def in_order(self, arrays: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        names = [port.name for port in self.ports]
        if not isinstance(arrays, Mapping):
            raise TypeError(f"the {self._role} must be a dict with the keys {names}, not {type(arrays).__name__}")
        if arrays.keys() != set(names):
            raise RunError(f"the model takes the {self._role} {names}, but got {list(arrays)}", _ffi.BAD_ARGUMENT)
        return [_arrays.dense(arrays[name]) for name in names]

    def tensors(self, arrays: Sequence[NDArray[Any]]) -> tuple[ctypes.Array[_ffi.Tensor], list[NDArray[Any]]]:
        """The arrays as the library takes them, and the memory that must be kept while it does."""
        tensors = (_ffi.Tensor * len(arrays))()
        stored = []
        for at, array in enumerate(arrays):
            code = self._codes.get(array.dtype, 0)
            memory = _arrays.packed(array, code)
            tensors[at] = _ffi.Tensor.over(memory, array.shape, code)
            stored.append(memory)
        return tensors, stored

    def listed(self, arrays: Sequence[NDArray[Any]]) -> str:
        pairs = zip(self.ports, arrays, strict=True)
        return ", ".join(f"{port.name!r} as {array.dtype}{list(array.shape)}" for port, array in pairs)


class Caller:
    """Calls one entry in one context, and keeps the memory of its outputs."""

    def __init__(self, library: _ffi.Library, info: Mapping[str, Any]) -> None:
        self._inputs = Ports(info["inputs"], "inputs")
        self.entry = _info.Entry(self._inputs.ports, tuple(map(_info.port, info["outputs"])), _info.metadata(info))
        suffix = f"_{info['name']}" if "name" in info else ""
        self._takes_offers = library.has(f"run_offering{suffix}")
        self._function = f"run_offering{suffix}" if self._takes_offers else f"run{suffix}"
        self._encoders = {
            at: _strings.Encoder(port.labels) for at, port in enumerate(self.entry.inputs) if port.labels is not None
        }
        self._output_codes = [each["dtype"] for each in info["outputs"]]
        self._places = list(map(_outputs.Output, self.entry.outputs, self._output_codes))

    def arrays(self, inputs: Mapping[str, ArrayLike], out: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """The inputs in order, once they and `out` have been checked."""
        arrays = self._inputs.in_order(inputs)
        for at, encoder in self._encoders.items():
            if _strings.holds_strings(arrays[at]) or arrays[at].size == 0:
                arrays[at] = encoder.positions(arrays[at])
        if out:
            _outputs.check_destinations(out, self.entry.outputs, self._output_codes, arrays)
        return arrays

    def call(
        self, library: _ffi.Library, context: int, arrays: Sequence[NDArray[Any]], out: Mapping[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        outputs = self.entry.outputs
        given, _stored = self._inputs.tensors(arrays)
        tensors = (_ffi.Tensor * len(outputs))()
        offers = (_ffi.Tensor * len(outputs))()
        memories = []
        for at, port in enumerate(outputs):
            memory = out[port.name] if port.name in out else self._places[at].offer() if self._takes_offers else None
            memories.append(memory)
            if memory is not None:
                tensor = tensors[at] if port.name in out else offers[at]
                tensor.data = _ffi.address(memory)
                tensor.capacity = memory.nbytes
        run = library[self._function]
        arguments = (context, given, len(given), tensors, len(tensors))
        status = run(*arguments, offers) if self._takes_offers else run(*arguments)
        if status:
            message = library["error"](context).decode(errors="replace")
            raise RunError(
                f"{message} (got {self._inputs.listed(arrays)})" if status == _ffi.BAD_ARGUMENT else message, status
            )
        results = {}
        for at, port in enumerate(outputs):
            tensor, memory = tensors[at], memories[at]
            if port.name in out:
                results[port.name] = _filled(port.name, out[port.name], tensor)
            else:
                results[port.name] = self._places[at].result(tensor, memory if tensor.data == offers[at].data else None)
        return results

    def release(self) -> None:
        """Let go of the outputs' memory."""
        self._places = []


def _filled(name: str, array: NDArray[Any], tensor: _ffi.Tensor) -> NDArray[Any]:
    # The library takes an empty array for a wish to use its own memory.
    if array.size == 0 and all(tensor.shape[: tensor.rank]):
        raise RunError(f"out[{name!r}] is empty, but the output is not", _ffi.OUTPUT_TOO_SMALL)
    return _outputs.front(array, tensor)
