"""Matrix products and attention."""

from ..graph import Graph, Results, layer


def attention(g: Graph, *operands: str) -> str:
    queries, keys, values = operands
    scores = g.Mul(g.MatMul(queries, g.Transpose(keys, perm=[0, 1, 3, 2])), 0.125)
    return g.MatMul(g.Softmax(scores, axis=-1), values)


@layer
def mlp_dyn_1(g: Graph) -> Results:
    return g.MatMul(g.Relu(g.MatMul(g.input(1, "n=1", 768), g.weight(768, 2048))), g.weight(2048, 768))


@layer
def mlp_batch64(g: Graph) -> Results:
    return g.MatMul(g.Relu(g.MatMul(g.input(64, 768), g.weight(768, 2048))), g.weight(2048, 768))


@layer
def attn_dyn_8(g: Graph) -> Results:
    return attention(g, *[g.input(1, 12, "n=8", 64) for _ in range(3)])


@layer
def attn_decode(g: Graph) -> Results:
    return attention(g, g.input(1, 12, "q=1", 64), g.input(1, 12, "n=2048", 64), g.input(1, 12, "n=2048", 64))


@layer
def einsum_bhqk(g: Graph) -> Results:
    return g.Einsum(g.input(1, 512, 8, 64), g.input(1, 512, 8, 64), equation="bqhd,bkhd->bhqk")


@layer
def einsum_bilinear(g: Graph) -> Results:
    return g.Einsum(g.input(128, 128), g.noise(32, 128, 128), g.input(128, 128), equation="bi,oij,bj->bo")


@layer
def matmul_large_k(g: Graph) -> Results:
    return g.MatMul(g.input(32, 65536), g.input(65536, 32))


@layer
def matmul_runtime(g: Graph) -> Results:
    return g.MatMul(g.input(1024, 1024), g.input(1024, 1024))


@layer
def matmul_runtime_dyn(g: Graph) -> Results:
    return g.MatMul(g.input("m=1000", "k=1000"), g.input("k=1000", "n=1000"))


@layer
def matmul_gram(g: Graph) -> Results:
    x = g.input(64, 16384)
    return g.MatMul(x, g.Transpose(x))


@layer
def matvec_runtime(g: Graph) -> Results:
    return g.MatMul(g.input(10000, 384), g.input(384, 1))


@layer
def vecmat_runtime(g: Graph) -> Results:
    return g.Gemm(g.input(1, 384), g.input(10000, 384), transB=1)


@layer
def matmul_4x4(g: Graph) -> Results:
    return g.MatMul(g.input(20000, 4, 4), g.input(20000, 4, 4))


@layer
def attn_512(g: Graph) -> Results:
    return attention(g, *[g.input(1, 2, 512, 64) for _ in range(3)])


@layer
def attn_4096(g: Graph) -> Results:
    return attention(g, *[g.input(1, 2, 4096, 64) for _ in range(3)])


@layer
def matmul_dyn_k(g: Graph) -> Results:
    return g.MatMul(g.input(1000, "k=1000"), g.input("k=1000", 1000))


@layer
def matmul_dyn_2048(g: Graph) -> Results:
    return g.MatMul(g.input("m=256", "k=2048"), g.input("k=2048", "n=2048"))


@layer
def similarity_dyn(g: Graph) -> Results:
    return g.Gemm(g.input("m=2000", 256), g.input("n=2000", 256), transB=1)


@layer
def attn_dyn_512(g: Graph) -> Results:
    return attention(g, *[g.input(1, 2, "n=512", 64) for _ in range(3)])


@layer
def attn_dyn_4096(g: Graph) -> Results:
    return attention(g, *[g.input(1, 2, "n=4096", 64) for _ in range(3)])


@layer
def attn_op_causal(g: Graph) -> Results:
    g.opset = 23
    return g.Attention(*[g.input(1, 2, "n=2048", 64) for _ in range(3)], is_causal=1)


@layer
def conv_then_dyn_matmul(g: Graph) -> Results:
    x = g.Reshape(g.conv(g.input(1, 64, "h=64", "w=64"), 64, 32, 1, 1), [32, -1])
    return g.Sigmoid(g.MatMul(g.input("n=100", 32), x))
