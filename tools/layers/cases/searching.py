"""Sorting, searching and indexing by data."""

import numpy as np

from ..graph import Graph, Results, layer


def suppression(g: Graph, count: int, classes: int, keep: int, threshold: float) -> str:
    """Scores are distinct, since engines may break ties differently."""
    corner = g.rng.random((1, count, 2)) * 600
    opposite = corner + 20 + g.rng.random((1, count, 2)) * 80
    boxes = g.input(1, count, 4, data=np.concatenate([corner, opposite], -1))
    scores = g.input(1, classes, count, data=g.rng.permutation(classes * count) / (classes * count))
    return g.NonMaxSuppression(boxes, scores, [keep], [0.5], [threshold])


@layer
def topk_50(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(1, 150000), [50])


@layer
def topk_1000(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(1, 200000), [1000])


@layer
def topk_sort(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(1, 50000), [50000])


@layer
def topk_knn(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(1024, 1024), [20])


@layer
def topk_moe(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(16384, 8), [2])


@layer
def nms_5000(g: Graph) -> Results:
    return suppression(g, 5000, 1, 5000, 0.0)


@layer
def nms_80x8400(g: Graph) -> Results:
    return suppression(g, 8400, 80, 100, 0.99)


@layer
def nms_keep100(g: Graph) -> Results:
    return suppression(g, 25200, 1, 100, 0.0)


@layer
def nonzero(g: Graph) -> Results:
    return g.NonZero(g.Greater(g.input(1024, 1024), 2.0))


@layer
def compress(g: Graph) -> Results:
    return g.Compress(g.input(25200, 85), g.Greater(g.input(25200), 1.0), axis=0)


@layer
def unique(g: Graph) -> Results:
    return g.node("Unique", 4, g.input(100000, dtype=np.int64, high=5000))


@layer
def scatternd_add(g: Graph) -> Results:
    return g.ScatterND(
        g.input(5000, 64), g.input(20000, 1, dtype=np.int64, high=4999), g.input(20000, 64), reduction="add"
    )


@layer
def scatter_gnn(g: Graph) -> Results:
    index = g.Expand(g.input(20000, 1, dtype=np.int64, high=4999), [20000, 64])
    return g.ScatterElements(g.input(5000, 64), index, g.input(20000, 64), reduction="add")


@layer
def gather_embed(g: Graph) -> Results:
    return g.Gather(g.weight(8000, 384), g.input(8, "n=512", dtype=np.int64, high=7999))


@layer
def gather_bag(g: Graph) -> Results:
    return g.ReduceSum(g.Gather(g.weight(20000, 64), g.input(256, 50, dtype=np.int64, high=19999)), [1])


@layer
def gather_elements(g: Graph) -> Results:
    return g.GatherElements(g.input(1024, 1024), g.input(1024, 1024, dtype=np.int64, high=1023), axis=1)


@layer
def onehot(g: Graph) -> Results:
    return g.OneHot(g.input(2048, dtype=np.int64, high=999), 1000, [0.0, 1.0])


@layer
def topk_sorted_input(g: Graph) -> Results:
    return g.node("TopK", 2, g.input(1, 200000, data=np.arange(200000)), [1000])


@layer
def nms_20000(g: Graph) -> Results:
    return suppression(g, 20000, 1, 20000, 0.0)


@layer
def gathernd_points(g: Graph) -> Results:
    return g.GatherND(g.input(256, 256, 32), g.input("n=50000", 2, dtype=np.int64, high=255))
