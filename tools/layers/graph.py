"""Building one layer's model and its inputs."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Results = str | list[str]


class Graph:
    """`g.Op(inputs..., attribute=...)` adds a node and names its result. Inputs that are not names become constants."""

    def __init__(self, seed: str, prefix: str = "t") -> None:
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.feeds: dict[str, NDArray[Any]] = {}
        self.opset = 20
        self._prefix = prefix
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def noise(self, *shape: int) -> NDArray[np.float32]:
        return self.rng.standard_normal(shape, np.float32)

    def input(
        self, *shape: int | str, dtype: DTypeLike = np.float32, high: float | None = None, data: ArrayLike | None = None
    ) -> str:
        """Holds `data`, or values from 0 to `high`, or noise. An extent "n=7" is dynamic, and 7 in the data."""
        sizes = [int(extent.partition("=")[2]) if isinstance(extent, str) else extent for extent in shape]
        declared = [extent.partition("=")[0] if isinstance(extent, str) else extent for extent in shape]
        if data is None:
            data = self.noise(*sizes) if high is None else self.rng.random(sizes, np.float32) * high
        name = f"x{len(self.inputs)}"
        self.feeds[name] = np.asarray(data).astype(dtype).reshape(sizes)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, declared))
        return name

    def weight(self, *shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Scaled so that a product with it keeps its operand's magnitude."""
        depth = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        return (self.noise(*shape) / np.sqrt(depth)).astype(dtype)

    def _operand(self, value: ArrayLike) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32)
        name = self._name()
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, results: int, *inputs: ArrayLike, **attributes: Any) -> list[str]:
        operands = [self._operand(value) for value in inputs]
        names = [self._name() for _ in range(results)]
        self.nodes.append(helper.make_node(operator, operands, names, name=f"{operator}_{names[0]}", **attributes))
        return names

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return lambda *inputs, **attributes: self.node(operator, 1, *inputs, **attributes)[0]

    def conv(
        self, x: str, channels: int, filters: int, *kernel: int, group: int = 1, dilation: int = 1, stride: int = 1
    ) -> str:
        """With a bias, and padded on both sides by half its window."""
        weights = self.weight(filters, channels // group, *kernel)
        bias = self.weight(filters)
        pads = [dilation * (size - 1) // 2 for size in kernel] * 2
        rank = len(kernel)
        return self.Conv(x, weights, bias, group=group, dilations=[dilation] * rank, strides=[stride] * rank, pads=pads)

    def model(self, results: Results) -> onnx.ModelProto:
        names = [results] if isinstance(results, str) else results
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "case", self.inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


Layer = Callable[[Graph], Results]
LAYERS: dict[str, Layer] = {}


def layer(build: Layer) -> Layer:
    """Registers a layer under its function's name."""
    LAYERS[build.__name__] = build
    return build
