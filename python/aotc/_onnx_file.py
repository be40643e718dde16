"""The little that must be known of an ONNX file without compiling it.

This reads the wire format itself. The `onnx` package would be a large dependency, and would copy every weight.
Nothing here refuses a damaged file: it gives what it can, and the compiler then names the cause.
"""

import contextlib
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

DeclaredShape = list[int | str | None]

_VARINT = 0
_LENGTH_PREFIXED = 2
_FIXED_BYTES = {1: 8, 5: 4}

# For each message of onnx.proto, the numbers of the fields through which it can hold a tensor's external data.
_LEADS_TO_DATA = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse tensor", 23: "sparse tensor"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
    "entry": {},
}
_MODEL_GRAPH = 7
_GRAPH_INPUT = 11
_GRAPH_OUTPUT = 12
_VALUE_NAME = 1
# ValueInfoProto.type, TypeProto.tensor_type, Tensor.shape, TensorShapeProto.dim
_VALUE_DIMENSIONS = (2, 1, 2, 1)
_DIMENSION_SIZE = 1
_DIMENSION_NAME = 2
_ENTRY_KEY = 1
_ENTRY_VALUE = 2


class _Message:
    def __init__(self, contents: bytes | mmap.mmap, start: int, end: int) -> None:
        self._contents = contents
        self._start = start
        self._end = end

    def __bytes__(self) -> bytes:
        return self._contents[self._start : self._end]

    def fields(self) -> Iterator[tuple[int, "int | _Message"]]:
        """Each field's number and value, up to the first that is damaged."""
        at = self._start
        while at < self._end:
            tag, at = self._varint(at)
            kind = tag & 7
            if kind in _FIXED_BYTES:
                at += _FIXED_BYTES[kind]
                continue
            value, at = self._varint(at)
            if tag >> 3 and kind == _VARINT:
                yield tag >> 3, value
            elif tag >> 3 and kind == _LENGTH_PREFIXED and at + value <= self._end:
                yield tag >> 3, _Message(self._contents, at, at + value)
                at += value
            else:
                return

    def find(self, *path: int) -> "list[_Message]":
        """The messages or strings at the end of a path of field numbers."""
        if not path:
            return [self]
        children = (value for number, value in self.fields() if number == path[0] and isinstance(value, _Message))
        return [found for child in children for found in child.find(*path[1:])]

    def text(self, number: int) -> str:
        found = self.find(number)
        return bytes(found[-1]).decode(errors="replace") if found else ""

    def _varint(self, start: int) -> tuple[int, int]:
        value = 0
        for at in range(start, min(start + 10, self._end)):
            byte = self._contents[at]
            value |= (byte & 0x7F) << 7 * (at - start)
            if byte < 0x80:
                return value, at + 1
        return 0, self._end


@contextlib.contextmanager
def _opened(model: Path | bytes) -> Iterator[_Message]:
    if isinstance(model, bytes):
        yield _Message(model, 0, len(model))
    elif not model.is_file() or model.stat().st_size == 0:
        yield _Message(b"", 0, 0)
    else:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            yield _Message(contents, 0, len(contents))


def external_locations(model: Path) -> list[str]:
    """The files that hold tensors of the model, relative to its folder."""
    locations = set()
    with _opened(model) as root:
        pending = [("model", root)]
        while pending:
            kind, message = pending.pop()
            if kind == "entry" and message.text(_ENTRY_KEY) == "location":
                locations.add(message.text(_ENTRY_VALUE))
            leads = _LEADS_TO_DATA[kind]
            for number, value in message.fields():
                if number in leads and isinstance(value, _Message):
                    pending.append((leads[number], value))
    return sorted(locations)


@dataclass
class Interface:
    """The shapes that a graph declares, by name. An extent is `None` if it has neither a size nor a name."""

    inputs: dict[str, DeclaredShape] = field(default_factory=dict)
    outputs: dict[str, DeclaredShape] = field(default_factory=dict)

    def dimension_names(self) -> set[str]:
        """Those of the inputs."""
        return {extent for shape in self.inputs.values() for extent in shape if isinstance(extent, str)}


def interface(model: Path | bytes) -> Interface:
    found = Interface()
    lists = {_GRAPH_INPUT: found.inputs, _GRAPH_OUTPUT: found.outputs}
    with _opened(model) as root:
        for graph in root.find(_MODEL_GRAPH):
            for number, port in graph.fields():
                if number in lists and isinstance(port, _Message):
                    lists[number][port.text(_VALUE_NAME)] = list(map(_extent, port.find(*_VALUE_DIMENSIONS)))
    return found


def _extent(dimension: _Message) -> int | str | None:
    size = dict(dimension.fields()).get(_DIMENSION_SIZE)
    if isinstance(size, int):
        is_negative = size >= 1 << 63
        return None if is_negative else size
    return dimension.text(_DIMENSION_NAME) or None
