"""Convolutions."""

from ..graph import Graph, Results, layer


@layer
def conv_dyn_7(g: Graph) -> Results:
    return g.conv(g.input(1, 256, "h=7", "w=7"), 256, 256, 3, 3)


@layer
def conv_dyn_720p(g: Graph) -> Results:
    return g.conv(g.Relu(g.conv(g.input(1, 3, "h=720", "w=1280"), 3, 16, 3, 3)), 16, 3, 3, 3)


@layer
def conv_batch64(g: Graph) -> Results:
    return g.conv(g.input(64, 64, 14, 14), 64, 64, 3, 3)


@layer
def conv1d_long(g: Graph) -> Results:
    return g.conv(g.input(1, 32, 48000), 32, 32, 7)


@layer
def conv1d_fir(g: Graph) -> Results:
    return g.conv(g.input(1, 1, 160000), 1, 1, 255)


@layer
def conv1d_stft(g: Graph) -> Results:
    return g.conv(g.input(1, 1, 160000), 1, 514, 512, stride=160)


@layer
def conv1d_dw31(g: Graph) -> Results:
    return g.conv(g.input(1, 256, "n=1500"), 256, 256, 31, group=256)


@layer
def conv1d_posenc(g: Graph) -> Results:
    return g.conv(g.input(1, 768, 200), 768, 768, 128, group=16)


@layer
def convT2d_k4s2(g: Graph) -> Results:
    return g.ConvTranspose(g.input(1, 64, 64, 64), g.weight(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4)


@layer
def convT1d_k16s8(g: Graph) -> Results:
    return g.ConvTranspose(g.input(1, 256, "n=500"), g.weight(256, 128, 16), strides=[8], pads=[4, 4])


@layer
def convT1d_istft(g: Graph) -> Results:
    return g.ConvTranspose(g.input(1, 514, 500), g.weight(514, 1, 512), strides=[128])


@layer
def convT2d_dw(g: Graph) -> Results:
    return g.ConvTranspose(g.input(1, 21, 32, 32), g.weight(21, 1, 16, 16), strides=[8, 8], pads=[4] * 4, group=21)


@layer
def conv_group32(g: Graph) -> Results:
    return g.conv(g.input(1, 128, 56, 56), 128, 128, 3, 3, group=32)


@layer
def conv_dil12(g: Graph) -> Results:
    return g.conv(g.input(1, 256, 33, 33), 256, 256, 3, 3, dilation=12)


@layer
def conv_dw31(g: Graph) -> Results:
    return g.conv(g.input(1, 64, 56, 56), 64, 64, 31, 31, group=64)


@layer
def conv_blur(g: Graph) -> Results:
    return g.conv(g.input(1, 3, 512, 512), 3, 3, 11, 11, group=3)


@layer
def conv_runtime_w(g: Graph) -> Results:
    return g.Conv(g.input(1, 128, 32, 32), g.input(128, 128, 3, 3), pads=[1] * 4)


@layer
def conv_dw7(g: Graph) -> Results:
    return g.conv(g.input(1, 64, 56, 56), 64, 64, 7, 7, group=64)


@layer
def conv_dw9(g: Graph) -> Results:
    return g.conv(g.input(1, 64, 56, 56), 64, 64, 9, 9, group=64)


@layer
def conv_dw31_block(g: Graph) -> Results:
    return g.conv(
        g.Relu(g.conv(g.conv(g.input(1, 64, 28, 28), 64, 128, 1, 1), 128, 128, 31, 31, group=128)), 128, 64, 1, 1
    )


@layer
def conv_dw7_dil3(g: Graph) -> Results:
    return g.conv(g.input(1, 64, 56, 56), 64, 64, 7, 7, group=64, dilation=3)


@layer
def conv_sobel(g: Graph) -> Results:
    return g.conv(g.input(1, 1, "h=1080", "w=1920"), 1, 2, 3, 3)


@layer
def conv_to_1ch(g: Graph) -> Results:
    return g.conv(g.input(1, 32, 256, 256), 32, 1, 7, 7)


@layer
def conv1d_to_1ch(g: Graph) -> Results:
    return g.conv(g.input(1, 32, "n=100000"), 32, 1, 7)
