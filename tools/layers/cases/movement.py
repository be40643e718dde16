"""Layers that only move data."""

from ..graph import Graph, Results, layer


@layer
def transpose_2d(g: Graph) -> Results:
    return g.Transpose(g.input(2048, 2048))


@layer
def pad_reflect(g: Graph) -> Results:
    return g.Pad(g.input(1, 32, 256, 256), [0, 0, 3, 3] * 2, mode="reflect")


@layer
def concat_64(g: Graph) -> Results:
    return g.Concat(*[g.input(4096, 4) for _ in range(64)], axis=1)


@layer
def pixelshuffle(g: Graph) -> Results:
    return g.DepthToSpace(g.input(1, 48, 256, 256), blocksize=4, mode="CRD")


@layer
def kv_append(g: Graph) -> Results:
    return g.Concat(g.input(1, 12, "n=2048", 64), g.input(1, 12, 1, 64), axis=2)


@layer
def tile_dyn(g: Graph) -> Results:
    return g.Tile(g.input("n=64", "m=100"), [16, 16])


@layer
def flip_dyn(g: Graph) -> Results:
    return g.Slice(g.input(3, "h=720", "w=1280"), [-1], [-(1 << 62)], [2], [-1])


@layer
def reshape_dyn_mix(g: Graph) -> Results:
    x = g.Transpose(g.input(1, 64, "h=100", "w=120"), perm=[0, 2, 3, 1])
    return g.Relu(g.Reshape(x, [1, -1, 4]))


@layer
def concat_50_dyn(g: Graph) -> Results:
    return g.Softmax(g.Concat(*[g.input(1, f"n{i}=20", 64) for i in range(50)], axis=1), axis=1)
