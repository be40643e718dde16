"""Resampling and pooling."""

import numpy as np

from ..graph import Graph, Results, layer


@layer
def resize_linear_x2(g: Graph) -> Results:
    return g.Resize(g.input(1, 64, 128, 128), "", [1.0, 1, 2, 2], mode="linear")


@layer
def resize_linear_dyn(g: Graph) -> Results:
    return g.Resize(g.input(1, 3, "h=720", "w=1280"), "", "", [1, 3, 640, 640], mode="linear")


@layer
def resize_nearest(g: Graph) -> Results:
    return g.Resize(
        g.input(1, 64, "h=80", "w=80"),
        "",
        [1.0, 1, 2, 2],
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )


@layer
def resize_cubic(g: Graph) -> Results:
    return g.Resize(g.input(1, 3, 256, 256), "", [1.0, 1, 2, 2], mode="cubic")


@layer
def resize_antialias(g: Graph) -> Results:
    return g.Resize(g.input(1, 3, 720, 1280), "", "", [1, 3, 224, 224], mode="cubic", antialias=1)


@layer
def gridsample(g: Graph) -> Results:
    return g.GridSample(g.input(1, 32, 128, 128), g.input(1, 128, 128, 2, data=g.rng.uniform(-1, 1, (128, 128, 2))))


@layer
def gridsample_cubic(g: Graph) -> Results:
    return g.GridSample(
        g.input(1, 3, 256, 256), g.input(1, 256, 256, 2, data=g.rng.uniform(-1, 1, (256, 256, 2))), mode="cubic"
    )


@layer
def roialign(g: Graph) -> Results:
    corner = g.rng.random((100, 2)) * 30
    boxes = g.input(100, 4, data=np.concatenate([corner, corner + 20], 1))
    return g.RoiAlign(
        g.input(1, 256, 50, 50), boxes, np.zeros(100, np.int64), output_height=7, output_width=7, sampling_ratio=2
    )


@layer
def maxpool_3s2(g: Graph) -> Results:
    return g.MaxPool(g.input(1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


@layer
def maxpool_13(g: Graph) -> Results:
    return g.MaxPool(g.input(1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)


@layer
def maxpool_indices(g: Graph) -> Results:
    return g.node("MaxPool", 2, g.input(1, 64, 128, 128), kernel_shape=[2, 2], strides=[2, 2])


@layer
def avgpool_31(g: Graph) -> Results:
    return g.AveragePool(g.input(1, 1, 352, 352), kernel_shape=[31, 31], pads=[15] * 4)


@layer
def resize_linear_fixed(g: Graph) -> Results:
    return g.Resize(g.input(1, 3, 720, 1280), "", "", [1, 3, 640, 640], mode="linear")


@layer
def resize_linear_up_dyn(g: Graph) -> Results:
    return g.Resize(g.input(1, 21, "h=64", "w=64"), "", [1.0, 1, 8, 8], mode="linear")


@layer
def resize_aa_dyn(g: Graph) -> Results:
    return g.Resize(g.input(1, 3, "h=720", "w=1280"), "", "", [1, 3, 224, 224], mode="cubic", antialias=1)


@layer
def avgpool_dyn(g: Graph) -> Results:
    return g.AveragePool(g.input(1, 64, "h=128", "w=128"), kernel_shape=[2, 2], strides=[2, 2])


@layer
def maxpool_heatmap(g: Graph) -> Results:
    return g.MaxPool(g.input(1, 1, "h=480", "w=640"), kernel_shape=[9, 9], pads=[4] * 4)


@layer
def maxpool1d(g: Graph) -> Results:
    return g.MaxPool(g.input(1, 64, "n=16000"), kernel_shape=[3], strides=[3])


@layer
def col2im(g: Graph) -> Results:
    return g.Col2Im(g.input(1, 32 * 9, 128 * 128), [128, 128], [3, 3], pads=[1] * 4)


@layer
def istft_overlap_add(g: Graph) -> Results:
    return g.Col2Im(g.input(1, 1024, 400), [1, 399 * 256 + 1024], [1, 1024], strides=[1, 256])


@layer
def upsample_between_convs(g: Graph) -> Results:
    y = g.Resize(
        g.conv(g.input(1, 64, 40, 40), 64, 64, 1, 1),
        "",
        [1.0, 1, 2, 2],
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    return g.conv(y, 64, 64, 1, 1)
