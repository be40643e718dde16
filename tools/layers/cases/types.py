"""Element types other than float32, and costly functions.

int8 weights have seven bits, since ONNX Runtime saturates on larger ones where the CPU lacks VNNI.
"""

import numpy as np
from onnx import TensorProto

from ..graph import Graph, Results, layer


@layer
def f64_matmul(g: Graph) -> Results:
    return g.MatMul(g.input(512, 512, dtype=np.float64), g.weight(512, 512, dtype=np.float64))


@layer
def f64_exp(g: Graph) -> Results:
    return g.Exp(g.input(500000, dtype=np.float64))


@layer
def f64_arith(g: Graph) -> Results:
    x = g.input(500000, dtype=np.float64)
    return g.ReduceSum(g.Mul(x, x))


@layer
def i64_matmul(g: Graph) -> Results:
    return g.MatMul(g.input(256, 256, dtype=np.int64, high=100), g.input(256, 256, dtype=np.int64, high=100))


@layer
def i64_divmod(g: Graph) -> Results:
    x = g.input(500000, dtype=np.int64, high=1e6)
    return [g.Div(x, 80), g.Mod(x, 80)]


@layer
def f16_matmul(g: Graph) -> Results:
    return g.MatMul(g.input(128, 768, dtype=np.float16), g.weight(768, 768, dtype=np.float16))


@layer
def f16_cast(g: Graph) -> Results:
    return g.Cast(g.input(2000000), to=TensorProto.FLOAT16)


@layer
def f16_add(g: Graph) -> Results:
    return g.Add(g.input(2000000, dtype=np.float16), g.input(2000000, dtype=np.float16))


@layer
def pow_gamma(g: Graph) -> Results:
    return g.Pow(g.input(1, 3, 512, 512, high=1), 2.2)


@layer
def softplus_mish(g: Graph) -> Results:
    return g.Mish(g.input(1, 32, 160, 160))


@layer
def u8_normalize(g: Graph) -> Results:
    x = g.Transpose(
        g.Cast(g.input(1, "h=1080", "w=1920", 3, dtype=np.uint8, high=256), to=TensorProto.FLOAT), perm=[0, 3, 1, 2]
    )
    return g.Div(g.Sub(x, np.full((3, 1, 1), 120, np.float32)), 58.0)


@layer
def u8_output(g: Graph) -> Results:
    return g.Cast(
        g.Transpose(g.Clip(g.Mul(g.input(1, 3, 720, 1280, high=1), 255.0), 0.0, 255.0), perm=[0, 2, 3, 1]),
        to=TensorProto.UINT8,
    )


@layer
def u8_transpose(g: Graph) -> Results:
    return g.Transpose(g.input(1, 1080, 1920, 3, dtype=np.uint8, high=256), perm=[0, 3, 1, 2])


@layer
def u8_bgr(g: Graph) -> Results:
    return g.Gather(g.input(1080, 1920, 3, dtype=np.uint8, high=256), [2, 1, 0], axis=2)


@layer
def i8_matmul(g: Graph) -> Results:
    return g.MatMulInteger(
        g.input(128, 768, dtype=np.uint8, high=256), g.rng.integers(-63, 64, (768, 3072), np.int8), np.uint8(128)
    )


@layer
def f64_mlp(g: Graph) -> Results:
    return g.MatMul(
        g.Relu(g.MatMul(g.input("b=1000", 30, dtype=np.float64), g.weight(30, 100, dtype=np.float64))),
        g.weight(100, 10, dtype=np.float64),
    )


@layer
def i32_matmul(g: Graph) -> Results:
    return g.MatMul(g.input(256, 256, dtype=np.int32, high=100), g.input(256, 256, dtype=np.int32, high=100))


@layer
def f16_to_f32(g: Graph) -> Results:
    return g.Cast(g.input(2000000, dtype=np.float16), to=TensorProto.FLOAT)


@layer
def f16_decode(g: Graph) -> Results:
    return g.MatMul(g.input(1, 2048, dtype=np.float16), g.weight(2048, 2048, dtype=np.float16))


@layer
def pow_runtime_2(g: Graph) -> Results:
    return g.Pow(g.input(1000000), g.input(data=2.0))


@layer
def quantize_dynamic(g: Graph) -> Results:
    return g.node("DynamicQuantizeLinear", 3, g.input(512, 3072))


@layer
def i8_conv_dw(g: Graph) -> Results:
    return g.QLinearConv(
        g.input(1, 96, 112, 112, dtype=np.uint8, high=256),
        0.02,
        np.uint8(128),
        g.rng.integers(-63, 64, (96, 1, 3, 3), np.int8),
        0.01,
        np.int8(0),
        0.1,
        np.uint8(128),
        group=96,
        pads=[1] * 4,
    )


@layer
def i8_conv(g: Graph) -> Results:
    return g.QLinearConv(
        g.input(1, 64, 56, 56, dtype=np.uint8, high=256),
        0.02,
        np.uint8(128),
        g.rng.integers(-63, 64, (64, 64, 3, 3), np.int8),
        0.01,
        np.int8(0),
        1.0,
        np.uint8(128),
        pads=[1] * 4,
    )


@layer
def i8_matmul_runtime(g: Graph) -> Results:
    return g.MatMulInteger(
        g.input("m=256", "k=512", dtype=np.uint8, high=256),
        g.input("k=512", "n=512", dtype=np.int8, high=64),
        np.uint8(3),
    )


@layer
def u8_maxpool(g: Graph) -> Results:
    return g.MaxPool(g.input(1, 1, 720, 1280, dtype=np.uint8, high=256), kernel_shape=[5, 5], pads=[2] * 4)


@layer
def bool_masks(g: Graph) -> Results:
    a = g.input(100, 160, 160, dtype=bool, high=1)
    b = g.input(100, 160, 160, dtype=bool, high=1)
    return g.And(a, g.Not(b))
