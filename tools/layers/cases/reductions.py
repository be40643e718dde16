"""Normalizations and reductions."""

from ..graph import Graph, Results, layer


@layer
def softmax_dyn_3(g: Graph) -> Results:
    return g.Softmax(g.input(100000, "n=3"))


@layer
def instancenorm(g: Graph) -> Results:
    return g.InstanceNormalization(g.input(1, 32, "h=256", "w=256"), g.noise(32), g.noise(32))


@layer
def groupnorm(g: Graph) -> Results:
    g.opset = 21
    return g.GroupNormalization(g.input(1, 320, 64, 64), g.noise(320), g.noise(320), num_groups=32)


@layer
def lrn(g: Graph) -> Results:
    return g.LRN(g.input(1, 96, 55, 55), size=5)


@layer
def sum_axis0(g: Graph) -> Results:
    return g.ReduceSum(g.input(4096, 1024), [0])


@layer
def mean_nhwc3(g: Graph) -> Results:
    return g.ReduceMean(g.input(1, 720, 1280, 3), [1, 2])


@layer
def max_all(g: Graph) -> Results:
    return g.ReduceMax(g.input(4000000))


@layer
def softmax_axis1(g: Graph) -> Results:
    return g.Softmax(g.input(1, 21, 256, 256), axis=1)


@layer
def logsoftmax_vocab(g: Graph) -> Results:
    return g.LogSoftmax(g.input(16, 50257))


@layer
def argmax_vocab(g: Graph) -> Results:
    return g.ArgMax(g.input(16, 50257), axis=1)


@layer
def argmax_axis1(g: Graph) -> Results:
    return g.ArgMax(g.input(1, 21, 512, 512), axis=1)


@layer
def cumsum_last(g: Graph) -> Results:
    return g.CumSum(g.input(64, 16000), 1)


@layer
def cumsum_axis0(g: Graph) -> Results:
    return g.CumSum(g.input(2048, 512), 0)


@layer
def sum_axis0_x10(g: Graph) -> Results:
    return g.ReduceSum(g.input(20480, 1024), [0])


@layer
def mean_tokens(g: Graph) -> Results:
    return g.ReduceMean(g.input("b=8", "n=512", 768), [1])


@layer
def cdist(g: Graph) -> Results:
    d = g.Sub(g.input("n=1024", 1, 3), g.input(1, "m=1024", 3))
    return g.ReduceSum(g.Mul(d, d), [2])
