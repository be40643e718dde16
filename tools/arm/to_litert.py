"""Writes a float32 image classifier, as PyTorch exports one to ONNX, as a LiteRT file in NHWC.

The usual converters need TensorFlow. This one knows only the forms of layers that MobileNetV2 and ResNet-50 have, so
its result must be checked against the model's outputs.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

Operator = schema.BuiltinOperator
Activation = schema.ActivationFunctionType
TYPES = {"float32": schema.TensorType.FLOAT32, "int32": schema.TensorType.INT32}
CLIPS = {(0, 6): Activation.RELU6}
NHWC = (0, 2, 3, 1)
KNOWN = {"Add", "Clip", "Constant", "Conv", "Flatten", "Gemm", "GlobalAveragePool", "MaxPool", "Relu"}


def is_convertible(model: onnx.ModelProto) -> bool:
    is_float32 = all(weight.data_type == onnx.TensorProto.FLOAT for weight in model.graph.initializer)
    operators = {node.op_type for node in model.graph.node}
    return is_float32 and "Conv" in operators and operators <= KNOWN


class Writer:
    """Tensors are positions in `graph.tensors`."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        # The first buffer is the empty one, of all tensors that are not constant.
        self.buffers = [schema.BufferT()]
        self.codes: list[int] = []
        self.producers: dict[int, Any] = {}

    def tensor(self, shape: Sequence[int], dtype: str = "float32", buffer: int = 0) -> int:
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=TYPES[dtype], buffer=buffer))
        return len(self.graph.tensors) - 1

    def constant(self, array: NDArray[Any]) -> int:
        self.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(array.shape, array.dtype.name, len(self.buffers) - 1)

    def shape(self, tensor: int) -> list[int]:
        return self.graph.tensors[tensor].shape

    def operator(self, code: int, inputs: list[int], shape: Sequence[int], options: Any) -> int:
        if code not in self.codes:
            self.codes.append(code)
        output = self.tensor(shape)
        operator = schema.OperatorT(self.codes.index(code), inputs, [output], builtinOptions=options)
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(operator)
        self.producers[output] = operator
        return output

    def finish(self, source: int, result: int) -> bytes:
        self.graph.inputs = [source]
        self.graph.outputs = [result]
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in self.codes]
        model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[self.graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def window(writer: Writer, x: int, attributes: dict[str, Any]) -> tuple[int, list[int], dict[str, int]]:
    """Gives the input of a convolution or a pool, its output's shape without the channels, and its options."""
    size = attributes["kernel_shape"][0]
    stride = attributes["strides"][0]
    pad = attributes["pads"][0]
    batch, height, width, channels = writer.shape(x)
    padded = [height + 2 * pad, width + 2 * pad]
    shape = [batch, *((extent - size) // stride + 1 for extent in padded)]
    is_same = stride == 1 and 2 * pad + 1 == size
    # With a stride, LiteRT's SAME pads one side more than the other.
    if pad and not is_same:
        pads = writer.constant(np.array([[0, 0], [pad, pad], [pad, pad], [0, 0]], np.int32))
        x = writer.operator(Operator.PAD, [x, pads], [batch, *padded, channels], schema.PadOptionsT())
    padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    return x, shape, {"padding": padding, "strideH": stride, "strideW": stride}


def convolution(writer: Writer, x: int, weight: NDArray[Any], bias: NDArray[Any], attributes: dict[str, Any]) -> int:
    x, shape, steps = window(writer, x, attributes)
    if attributes["group"] == 1:
        code = Operator.CONV_2D
        options = schema.Conv2DOptionsT(**steps)
        weight = weight.transpose(NHWC)
    else:
        code = Operator.DEPTHWISE_CONV_2D
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **steps)
        weight = weight.transpose(1, 2, 3, 0)
    return writer.operator(code, [x, writer.constant(weight), writer.constant(bias)], [*shape, len(bias)], options)


def max_pool(writer: Writer, x: int, attributes: dict[str, Any]) -> int:
    """Pads with zeros, which is right after a Relu."""
    x, shape, steps = window(writer, x, attributes)
    height, width = attributes["kernel_shape"]
    options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **steps)
    return writer.operator(Operator.MAX_POOL_2D, [x], [*shape, writer.shape(x)[-1]], options)


def layer(writer: Writer, kind: str, inputs: list[Any], attributes: dict[str, Any]) -> int:
    """Each input is a tensor of the writer's, or a constant's array."""
    x = inputs[0]
    shape = writer.shape(x)
    match kind:
        case "Conv":
            return convolution(writer, x, inputs[1], inputs[2], attributes)
        case "MaxPool":
            return max_pool(writer, x, attributes)
        case "Relu" | "Clip":
            activation = Activation.RELU if kind == "Relu" else CLIPS[inputs[1].item(), inputs[2].item()]
            writer.producers[x].builtinOptions.fusedActivationFunction = activation
            return x
        case "Add":
            return writer.operator(Operator.ADD, inputs, shape, schema.AddOptionsT())
        case "GlobalAveragePool":
            axes = writer.constant(np.array([1, 2], np.int32))
            return writer.operator(Operator.MEAN, [x, axes], [shape[0], shape[-1]], schema.ReducerOptionsT())
        case "Flatten":
            # The mean before it has dropped its axes.
            return x
        case "Gemm":
            weight, bias = inputs[1:]
            operands = [x, writer.constant(weight), writer.constant(bias)]
            options = schema.FullyConnectedOptionsT()
            return writer.operator(Operator.FULLY_CONNECTED, operands, [shape[0], len(bias)], options)
    raise ValueError(f"{kind} has no LiteRT form here")


def to_litert(model: onnx.ModelProto) -> bytes:
    graph = model.graph
    writer = Writer()
    image = graph.input[0]
    source = writer.tensor([image.type.tensor_type.shape.dim[axis].dim_value for axis in NHWC])
    values: dict[str, Any] = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    values[image.name] = source
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Constant":
            values[node.output[0]] = onnx.numpy_helper.to_array(attributes["value"])
        else:
            values[node.output[0]] = layer(writer, node.op_type, [values[name] for name in node.input], attributes)
    return writer.finish(source, values[graph.output[0].name])
