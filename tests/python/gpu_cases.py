"""A model for each of the GPU's rules, with feeds at their edges."""

import numpy as np
from support import floats, ints, model_of


def case(rule, text, *shapes, **weights):
    def make():
        model = model_of(text, 20, **weights)
        names = [each.name for each in model.graph.input]
        return (
            rule,
            model,
            [{name: floats(*shape) for name, shape in zip(names, each, strict=True)} for each in shapes],
        )

    return make


def quantised_product():
    random = np.random.default_rng(0)
    b, a = (
        random.integers(-128, 128, (80, 70)).astype(np.int8),
        random.integers(0, 128, (19, 80)).astype(np.uint8),
    )
    return (
        "contraction",
        model_of("g (uint8[m,80] a) => (int32[m,70] y) { y = MatMulInteger(a, b) }", b=b),
        [{"a": a}],
    )


RULES = {
    "map": case(
        "map",
        "g (float[m,70] x, float[70] b) => (float[m,70] y) { t = Add(x, b) u = Tanh(t) y = Div(u, b) }",
        *([(rows, 70), (70,)] for rows in (0, 1, 1001)),
    ),
    "wide map": case(
        "map",
        "g (float[m,72] x, float[72] b, float[m,1] c) => (float[m,72] y) { t = Add(x, b) y = Mul(t, c) }",
        *([(rows, 72), (72,), (rows, 1)] for rows in (3, 1001)),
    ),
    "transpose": case(
        "transpose",
        "g (float[2,m,n] x) => (float[2,n,m] y) { t = Transpose<perm=[0,2,1]>(x) y = Relu(t) }",
        *([(2, m, n)] for m, n in [(1, 1), (33, 300), (64, 32)]),
    ),
    "softmax": case(
        "rows", "g (float[m,n] x) => (float[m,n] y) { y = Softmax(x) }", [(1, 1)], [(33, 300)], [(2, 20000)]
    ),
    "norm": case(
        "rows",
        "g (float[m,768] x) => (float[m,768] y) { y = LayerNormalization(x, s) }",
        [(5, 768)],
        s=floats(768),
    ),
    "columns": case(
        "columns",
        "g (float[m,300] x) => (float[1,300] y) { y = ReduceSum(x, a) }",
        [(3, 300)],
        [(700, 300)],
        a=ints(0),
    ),
    "pool": case(
        "short reduction",
        "g (float[1,5,h,30] x) => (float[1,5,?,?] y) { y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) }",
        [(1, 5, 17, 30)],
    ),
    "scan": case(
        "scan", "g (float[m,2000] x) => (float[m,2000] y) { y = CumSum(x, a) }", [(9, 2000)], a=np.int64(0)
    ),
    "block scan": case(
        "block scan",
        "g (float[m,n] x) => (float[m,n] y) { y = CumSum<reverse=1, exclusive=1>(x, a) }",
        [(3, 9)],
        [(2, 5000)],
        a=np.int64(1),
    ),
    "recurrence": case(
        "recurrence",
        "g (float[t,n,8] x) => (float[t,1,n,12] y) { y = GRU<hidden_size=12>(x, w, r) }",
        [(5, 1, 8)],
        [(3, 9, 8)],
        w=floats(1, 36, 8),
        r=floats(1, 36, 12) / 4,
    ),
    "attention": case(
        "attention",
        """g (float[2,l,24] q, float[2,24,r] k, float[2,r,80] v) => (float[2,l,80] y) {
            s = MatMul(q, k) w = Softmax(s) y = MatMul(w, v) }""",
        *([(2, rows, 24), (2, 24, keys), (2, keys, 80)] for rows, keys in [(1, 1), (70, 200), (64, 64)]),
    ),
    "in order": case(
        "in order",
        "g (float[m,300] x) => (int64[1,300] y) { y = ArgMax(x) }",
        [(1, 300)],
        [(70, 300)],
    ),
    "scatter": case(
        "map then scatter",
        'g (float[4,n] x, float[3,n] u) => (float[4,n] y) { y = ScatterND<reduction="add">(x, i, u) }',
        [(4, 300), (3, 300)],
        i=np.array([[3], [0], [3]]),
    ),
    "product": case(
        "contraction",
        "g (float[m,k] x, float[k,n] w) => (float[m,n] y) { t = MatMul(x, w) y = Gelu(t) }",
        *([(m, k), (k, n)] for m, k, n in [(1, 1, 1), (70, 50, 130), (3, 0, 2), (5, 2500, 7)]),
    ),
    "large product": case(
        "contraction",
        "g (float[2000,20] x, float[1100,20] w) => (float[2000,1100] y) { y = Gemm<transB=1>(x, w) }",
        [(2000, 20), (1100, 20)],
    ),
    "convolution": case(
        "contraction",
        "g (float[n,32,14,14] x) => (float[n,40,14,14] y) { t = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(t) }",
        [(2, 32, 14, 14)],
        w=floats(40, 32, 3, 3),
        b=floats(40),
    ),
    "bytes": quantised_product,
}


def split_model():
    """A sort lies between its two parts."""
    text = "g (float[m,24] x) => (float[m,3] y) { p = MatMul(x, w) t, i = TopK(p, k) y = Softmax(t) }"
    return model_of(text, w=floats(24, 40), k=ints(3))
