"""Packed weights, layouts, Winograd's method, windows and attention: the decision, and the numbers."""

import numpy as np
import onnx
import pytest
from support import TARGETS, assert_same, command, floats, kernels_of, model_of, session_of

import opsmith


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("depth", "columns"), [(2, 4), (33, 21), (70, 80), (901, 200), (2100, 17)])
def test_packed_weights_serve_any_number_of_rows(depth, columns, target):
    text = f"g (float[n,{depth}] x) => (float[n,{columns}] y) {{ p = MatMul(x, w) y = Tanh(p) }}"
    sizes = [{"n": n} for n in (1, 2, 7, 50, 700)]
    assert kernels_of(text, *sizes, target=target, w=floats(depth, columns) / 30) == ["contraction"]


@pytest.mark.parametrize(
    ("nodes", "x", "w", "rules"),
    [
        ("y = MatMul(w, x)", "37,9", (50, 37), ["contraction"]),
        ("y = Gemm <transB = 1> (x, w)", "1,300", (70, 300), ["contraction"]),
        ("y = MatMul(x, w)", "3,5,19", (3, 19, 40), ["contraction"]),
        ("y = MatMul(x, w)", "5,19", (3, 19, 24), ["contraction"]),
        ("p = MatMul(x, w) q = Relu(p) y = MatMul(q, w)", "9,40", (40, 40), ["contraction"] * 2),
    ],
)
def test_weights_are_packed_on_either_side_and_in_batches(nodes, x, w, rules):
    assert kernels_of(f"g (float[{x}] x) => (float[] y) {{ {nodes} }}", w=floats(*w)) == rules


@pytest.mark.parametrize("size", [8, 24, 32])
def test_a_product_writes_its_heads_apart(size):
    text = """g (float[n,20] x) => (float[] y) {
        p = MatMul(x, w) r = Reshape(p, heads) t = Transpose <perm = [1, 0, 2]> (r) y = Abs(t) }"""
    weights = {"w": floats(20, 6 * size), "heads": np.array([0, 6, size])}
    assert kernels_of(text, {"n": 13}, **weights) == ["contraction"]


def test_equal_weights_are_packed_once(tmp_path):
    text = "g (float[9,256] x) => (float[] y) { p = MatMul(x, w) q = MatMul(p, w) y = MatMul(q, w) }"
    (tmp_path / "m.onnx").write_bytes(model_of(text, w=floats(256, 256)).SerializeToString())
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.osm")
    assert (tmp_path / "m.osm").stat().st_size < 1.5 * 256 * 256 * 4


def block(shape, rank=2):
    """A convolution whose image comes from another, with a residual and a relu after it."""
    pads = [1] * 2 * rank
    return f"""g (float[{shape}] x) => (float[] y) {{
        a = Conv(x, u) b = Conv <pads = {pads}> (a, w, bias) s = Conv(x, v) c = Add(b, s) y = Relu(c) }}"""


def block_weights(channels, filters, rank=2):
    return {
        "u": floats(channels, 3, *[1] * rank),
        "v": floats(filters, 3, *[1] * rank) + 1,
        "w": floats(filters, channels, *[3] * rank) / 10,
        "bias": floats(filters),
    }


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "channels", "filters", "side"),
    [("1,3,32,32", 32, 64, 4), ("2,3,23,38", 40, 70, 4), ("1,3,10,10", 96, 100, 2), ("1,3,401", 128, 130, 4)],
)
def test_winograd_takes_any_edges(shape, channels, filters, side, target):
    rank = shape.count(",") - 1
    rules = kernels_of(block(shape, rank), target=target, **block_weights(channels, filters, rank))
    assert len(rules) == 3
    assert f"Winograd F({side}, 3)" in rules


def test_winograd_takes_symbolic_sizes():
    sizes = [{"n": 1, "h": 1, "w": 1}, {"n": 3, "h": 9, "w": 14}, {"n": 1, "h": 40, "w": 27}]
    assert "Winograd F(4, 3)" in kernels_of(block("n,3,h,w"), *sizes, **block_weights(64, 80))


def test_high_precision_has_no_winograd():
    rules = kernels_of(block("1,3,32,32"), impl_mode="high_precision", **block_weights(32, 64))
    assert not any("Winograd" in rule for rule in rules)


@pytest.mark.parametrize("nodes", ["b = Conv(a, w)", "b = Conv <group = 32> (a, d)", "b = Conv(a, p)"])
def test_a_nan_passes_through_a_convolution_and_its_relu(nodes):
    text = f"g (float[1,3,34,34] x) => (float[] y) {{ a = Conv(x, u) {nodes} y = Relu(b) }}"
    weights = block_weights(32, 64) | {"d": floats(32, 1, 3, 3), "p": floats(16, 32, 1, 1)}
    x = floats(1, 3, 34, 34)
    x[0, 0, 9, 9] = np.nan
    [y] = opsmith.InferenceSession(model_of(text, **weights).SerializeToString()).run(None, {"x": x})
    assert np.isnan(y[0, :, 9, 9]).all()
    assert not np.isnan(y[0, :, 16:]).any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", ["2,3,21,30", "n,3,h,w"])
def test_a_network_of_convolutions_has_no_transposes(shape, target):
    text = f"""g (float[{shape}] x) => (float[] y) {{
        a = Conv <strides = [2, 2]> (x, first) b = Relu(a)
        c = Conv <group = 40, pads = [2, 2, 2, 2]> (b, depthwise) d = HardSwish(c)
        e = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (d)
        f = Conv <group = 2> (e, grouped) y = Conv(f, last) }}"""
    weights = {
        "first": floats(40, 3, 3, 3),
        "depthwise": floats(40, 1, 5, 5),
        "grouped": floats(24, 20, 1, 1),
        "last": floats(9, 24, 1, 1),
    }
    rules = kernels_of(text, {"n": 1, "h": 5, "w": 3}, {"n": 2, "h": 37, "w": 90}, target=target, **weights)
    steps = " then ".join(rules).replace(", block by block", "")
    assert steps == "contraction then window then window then contraction then contraction"


@pytest.mark.parametrize("shape", ["1,5,13,37", "2,5,h,w"])
@pytest.mark.parametrize(
    "window",
    [
        "pads = [1, 1, 1, 1]",
        "strides = [2, 1], pads = [0, 2, 1, 0]",
        "dilations = [2, 3], pads = [2, 3, 2, 3]",
    ],
)
def test_a_window_pads_as_it_goes(shape, window):
    text = f"g (float[{shape}] x) => (float[] y) {{ y = Conv <group = 5, {window}> (x, f) }}"
    assert kernels_of(text, {"h": 3, "w": 3}, {"h": 70, "w": 19}, f=floats(5, 1, 3, 3)) == ["stencil"]


ATTENTION = """g (float[b,{0},3,{2}] q, float[b,{1},3,{2}] k, float[b,{1},3,20] v,
    float[{0},{1}] mask) => (float[] y) {{
    qt = Transpose <perm = [0, 2, 1, 3]> (q) kt = Transpose <perm = [0, 2, 3, 1]> (k)
    vt = Transpose <perm = [0, 2, 1, 3]> (v)
    p = MatMul(qt, kt) s = Div(p, scale) m = Add(s, mask) {3}
    o = MatMul(weights, vt) y = Transpose <perm = [0, 2, 1, 3]> (o) }}"""
SOFTMAX = "weights = Softmax(m)"
WRITTEN_OUT = "e = Softplus(m) t = ReduceSum(e, last) weights = Div(e, t)"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("queries", "keys", "size", "weights"),
    [(50, 77, 16, SOFTMAX), (9, 5, 7, WRITTEN_OUT), (400, 600, 32, SOFTMAX), ("l", "r", 24, SOFTMAX)],
)
def test_attention_is_one_kernel_whoever_wrote_it(queries, keys, size, weights, target):
    sizes = [{"b": 1, "l": 1, "r": 40}, {"b": 2, "l": 3, "r": 1}, {"b": 2, "l": 230, "r": 301}]
    text = ATTENTION.format(queries, keys, size, weights)
    rules = kernels_of(text, *sizes, target=target, scale=np.float32(9), last=np.array([-1]))
    assert rules == (["rows", "attention"] if weights == SOFTMAX else ["attention"])  # Those are the mask's.


def test_attention_whose_weights_are_wanted_stores_them():
    text = ATTENTION.format(30, 40, 16, SOFTMAX).replace("(float[] y)", "(float[] y, float[] weights)")
    assert kernels_of(text, {"b": 2}, scale=np.float32(9)) == ["attention"]


SIBLINGS = {
    "q, k and v": (
        "float[] q, float[] k, float[] v",
        "q = MatMul(x, wide) k = MatMul(x, narrow) p = MatMul(x, other) v = Relu(p)",
    ),
    "SwiGLU": (
        "float[] y",
        "a = MatMul(x, wide) b = MatMul(x, other) s = Sigmoid(a) t = Mul(a, s) y = Mul(t, b)",
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", SIBLINGS)
def test_products_of_one_input_share_a_launch(kind, target):
    outputs, nodes = SIBLINGS[kind]
    weights = {"wide": floats(70, 300), "narrow": floats(70, 37), "other": floats(71, 300)[1:]}
    sizes = [{"n": n} for n in (0, 1, 2, 7, 50, 700)]
    rules = kernels_of(f"g (float[n,70] x) => ({outputs}) {{ {nodes} }}", *sizes, target=target, **weights)
    assert rules == ["contraction, with its siblings"]


def test_a_product_that_needs_all_of_its_sibling_waits_for_it():
    text = """g (float[n,70] x) => (float[] y) {
        a = MatMul(x, u) s = Softmax <axis = 0> (a) b = MatMul(x, v) y = Mul(s, b) }"""
    kernels_of(text, {"n": 1}, {"n": 400}, u=floats(70, 300), v=floats(71, 300)[1:])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [7, 8, 13, 64, 128, 197])
def test_the_last_rows_take_lower_tiles(rows, target):
    text = f"g (float[{rows},300] x) => (float[] y) {{ p = MatMul(x, w) y = Relu(p) }}"
    assert kernels_of(text, target=target, w=floats(300, 530)) == ["contraction"]


NORMED = {
    "convolution": ("1,40,9,9", "Conv <pads = [1,1,1,1]> (x, w, beta)", (40, 40, 3, 3)),
    "depthwise": ("n,40,9,9", "Conv <group = 40> (x, w)", (40, 1, 3, 3)),
    "product": ("n,30", "Gemm <transB = 1> (x, w, beta)", (40, 30)),
}


@pytest.mark.parametrize("kind", NORMED)
def test_a_batch_norm_folds_into_the_weights_where_the_mode_allows(kind):
    shape, node, filters = NORMED[kind]
    text = f"""g (float[{shape}] x) => (float[] y) {{
        c = {node} b = BatchNormalization(c, gamma, beta, mean, variance) y = Relu(b) }}"""
    weights = {
        "w": floats(*filters),
        "gamma": floats(40),
        "beta": floats(41)[1:],
        "mean": floats(42)[2:],
        "variance": floats(43)[3:] ** 2,
    }
    for mode, has_folded in [("high_performance", True), ("high_precision", False)]:
        kernels_of(text, {"n": 1}, {"n": 7}, impl_mode=mode, **weights)
        session = session_of(text, options=opsmith.SessionOptions(impl_mode=mode), **weights)
        formulas = "".join(session.explain_kernel(each["name"]) for each in session.explain()["kernels"])
        assert ("buffer gamma" not in formulas) == has_folded


def test_a_product_that_is_wanted_twice_is_worked_out_once():
    text = "g (float[9,30] x) => (float[] p, float[] y) { p = MatMul(x, w) y = Mul(p, scales) }"
    assert kernels_of(text, w=floats(30, 40), scales=floats(40)) == ["contraction"]


@pytest.mark.parametrize("narrow", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 64, 48), (13, 700, 37), (100, 33, 200)])
def test_narrow_operands_are_widened_inside_the_product(narrow, m, k, n):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(narrow)
    name = onnx.TensorProto.DataType.Name(narrow).lower()
    text = f"""g ({name}[{m},{k}] a, {name}[{k},{n}] b) => (float[] y) {{
        p = Cast <to = 1> (a) q = Cast <to = 1> (b) y = MatMul(p, q) }}"""
    a, b = floats(m, k).astype(dtype), floats(k, n).astype(dtype)
    session = opsmith.InferenceSession(model_of(text).SerializeToString())
    want = a.astype(np.float32) @ b.astype(np.float32)
    assert_same(session.run(None, {"a": a, "b": b}), [want])
    assert len(session.explain()["kernels"]) == 1


def test_filters_made_of_sines_are_worked_out_once():
    text = """g (float[n,300] x) => (float[] y) { t = Mul(rows, columns) w = Sin(t) y = MatMul(x, w) }"""
    assert kernels_of(text, {"n": 9}, rows=floats(300, 1), columns=floats(400)) == ["contraction"]
