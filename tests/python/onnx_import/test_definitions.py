"""Corners of ONNX's operators that its own cases leave out, with values worked out from the definitions."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from support import agrees, floats, ints, model_of, session_of

import opsmith


def f32(*values):
    return np.array(values, np.float32)


def result_of(text, *inputs, opset=18, **weights):
    """The first output, which has to be the same with the sizes as they are written and with them fixed."""
    source = model_of(text, opset, **weights).SerializeToString()
    session = opsmith.InferenceSession(source)
    feeds = {given.name: np.asarray(x) for given, x in zip(session.get_inputs(), inputs, strict=True)}
    shapes = {name: x.shape for name, x in feeds.items()}
    result = session.run(None, feeds)[0]
    fixed = opsmith.InferenceSession(source, opsmith.SessionOptions(shapes=shapes)).run(None, feeds)[0]
    np.testing.assert_allclose(fixed.astype(np.float64), result.astype(np.float64), rtol=1e-5, strict=True)
    return result


def attended(attributes, values, queries=None, extra="", opset=25, **weights):
    """With equal scores, each query gets the mean of the values that it sees."""
    text = f"""g (float[1,1,t,1] q, float[1,1,s,1] v) => (float[] y) {{
        y = Attention<{attributes}>(q, v, v{extra}) }}"""
    q = np.zeros((1, 1, queries or len(values), 1), np.float32)
    return result_of(text, q, f32(*values).reshape(1, 1, -1, 1), opset=opset, **weights).ravel().tolist()


def test_a_soft_cap_does_not_undo_a_mask():
    assert attended("is_causal=1, softcap=2.0", [0, 100], opset=23) == [0, 50]


def test_queries_are_the_last_of_the_keys_in_use():
    assert attended("is_causal=1", [1, 3, 8, 99], 2, ", , , , used", used=ints(3)) == pytest.approx([2, 4])


def test_a_query_that_sees_no_key_gives_zero():
    padded = np.array([[False, False], [False, True]])
    assert attended("scale=1.0", [5, 7], extra=", mask", mask=padded) == [0, 7]
    assert attended("scale=1.0", [5, 7], extra=", mask", mask=np.where(padded, f32(0), -np.inf)) == [0, 7]


def test_attention_keeps_to_its_window():
    assert attended("is_causal=1, left_window_size=1", [1, 3, 7]) == [1, 2, 5]
    assert attended("left_window_size=0, right_window_size=1", [1, 3, 7]) == [2, 5, 7]


@pytest.mark.parametrize("width", [5, 7, 8])
def test_aligned_corners_keep_both_ends(width):
    text = """g (float[w] x) => (float[] y) {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , scales) }"""
    got = result_of(text, f32(*range(width)), scales=f32(0.5))
    np.testing.assert_allclose(got, np.linspace(0, width - 1, width // 2), rtol=1e-6)


@pytest.mark.parametrize(("mode", "tie"), [("round_prefer_ceil", 15), ("round_prefer_floor", 14)])
def test_nearest_sees_an_exact_tie(mode, tie):
    text = f'g (float[w] x) => (float[] y) {{ y = Resize<nearest_mode="{mode}">(x, , , sizes) }}'
    assert result_of(text, f32(*range(20)), sizes=ints(6)).tolist() == [1, tie - 10, 8, 11, tie, 18]


def test_a_row_of_zeros_normalises_to_zeros():
    for p, expected in [(1, [3 / 7, 4 / 7]), (2, [0.6, 0.8])]:
        text = f"g (float[n,2] x) => (float[] y) {{ y = LpNormalization<p={p}>(x) }}"
        np.testing.assert_allclose(result_of(text, f32([3, 4], [0, 0])), [expected, [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_a_negative_pad_crops_first(mode):
    text = f'g (float[n] x) => (float[] y) {{ y = Pad<mode="{mode}">(x, pads) }}'
    x = f32(1, 2, 3, 4, 5)
    assert result_of(text, x, opset=19, pads=ints(-2, 2)).tolist() == np.pad(x[2:], (0, 2), mode).tolist()
    assert result_of(text, x, opset=19, pads=ints(2, -1)).tolist() == np.pad(x[:-1], (2, 0), mode).tolist()


@pytest.mark.parametrize("side", [4, 5])
def test_unpooling_puts_each_peak_back(side):
    text = """g (float[1,2,h,w] x) => (float[] y) {
        p, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, at, s) }"""
    x = np.zeros((1, 2, side, side), np.float32)
    x[0, 0, 1, 0], x[0, 0, 2, 3], x[0, 1, 3, 1] = 7, 8, 9
    np.testing.assert_array_equal(result_of(text, x), x)


@pytest.mark.parametrize(("name", "dtype"), [("double", "f8"), ("float", "f4"), ("float16", "f2")])
@pytest.mark.parametrize(("fmod", "remainder"), [(1, np.fmod), (0, np.mod)])
def test_a_remainder_of_floats_is_exact(name, dtype, fmod, remainder):
    bits = np.random.default_rng(0).integers(0, 256, 4000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    special = np.array(
        [0, -0.0, 0.1, 1, -1, 3, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal], dtype
    )
    a = np.concatenate([np.repeat(special, special.size), bits[:2000]])
    b = np.concatenate([np.tile(special, special.size), bits[2000:]])
    text = f"g ({name}[n] a, {name}[n] b) => ({name}[n] y) {{ y = Mod<fmod={fmod}>(a, b) }}"
    with np.errstate(all="ignore"):
        got, expected = result_of(text, a, b, opset=29), remainder(a, b)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize(("opset", "first"), [(28, 2 / 23), (29, 0.08)])
def test_the_hamming_window_follows_its_opset(opset, first):
    [window] = session_of("g () => (float[] y) { y = HammingWindow(n) }", opset, n=np.int64(8)).run(None, {})
    assert window[0] == pytest.approx(first, rel=1e-5)


@pytest.mark.parametrize("length", [7, 8])
def test_half_a_spectrum_gives_its_signal_back(length):
    text = """g (float[1,n,1] x) => (float[] y) {
        s = DFT<axis=1, onesided=1>(x) y = DFT<axis=1, onesided=1, inverse=1>(s, length) }"""
    x = floats(1, length, 1)
    np.testing.assert_allclose(result_of(text, x, length=np.int64(length)), x, atol=1e-6)


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_packed_blocks_decode_as_in_the_reference(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    text = f"""g (uint8[{40 * size}] x) => (float[] y) {{
        y = DequantizePacked<format="{name}", shape=[20, {2 * elements}]>(x) }}"""
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(opsmith.Error, match=f"unsupported `{name}`"):
            session_of(text, 29)
        return
    feeds = {"x": np.random.default_rng(0).integers(0, 256, 40 * size, np.uint8)}
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(model_of(text, 29)).run(None, feeds)
    np.testing.assert_array_equal(session_of(text, 29).run(None, feeds)[0], expected)


@pytest.mark.parametrize("count", [65, 300])
@pytest.mark.parametrize(
    "nodes",
    [
        "{pieces} = Split<axis=1>(x) y = Sub(p1, p{last})",
        "{pieces} = Split<axis=1>(x, ones) y = Sub(p1, p{last})",
        "s = SplitToSequence<axis=1>(x) a = SequenceAt(s, one) b = SequenceAt(s, last) y = Sub(a, b)",
    ],
)
def test_a_split_may_have_more_pieces_than_a_tensor_has_axes(nodes, count):
    nodes = nodes.format(pieces=", ".join(f"p{k}" for k in range(count)), last=count - 1)
    weights = {"ones": np.ones(count, np.int64), "one": np.int64(1), "last": np.int64(-1)}
    x = floats(2, count)
    got = result_of(f"g (float[n,{count}] x) => (float[] y) {{ {nodes} }}", x, opset=13, **weights)
    np.testing.assert_array_equal(got, x[:, 1:2] - x[:, -1:])


def test_a_tensor_of_many_axes_can_be_padded():
    text = f"g (float[{'1,' * 39}n] x) => (float[] y) {{ y = Pad(x, pads) }}"
    got = result_of(text, f32(1, 2).reshape([1] * 39 + [2]), pads=ints(*[0] * 79, 1))
    assert got.ravel().tolist() == [1, 2, 0]


def test_concat_leaves_out_only_an_empty_input():
    text = "g (float[a,b] past, float[c,d] x) => (float[] y) { y = Concat<axis=0>(past, x) }"
    np.testing.assert_array_equal(result_of(text, floats(0, 0), floats(2, 3)), floats(2, 3))
    with pytest.raises(opsmith.Error, match="Concat"):
        session_of(text).run(None, {"past": floats(1, 0), "x": floats(2, 3)})


WRITTEN_OUT_NORM = """g ({0}[n,8] x) => ({0}[n,8] y) {{
    m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[-1]>(q)
    s = Sqrt(v) y = Div(d, s) }}"""


@pytest.mark.parametrize("no_fusion", [False, True])
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_sixteen_bit_models_are_worked_in_f32(name, dtype, no_fusion):
    x = f32([800, 1, -2, 3, 0, 1, -1, 2])
    session = session_of(WRITTEN_OUT_NORM.format(name), 14, opsmith.SessionOptions(no_fusion=no_fusion))
    [y] = session.run(None, {"x": x.astype(dtype)})
    np.testing.assert_array_equal(y, ((x - x.mean()) / x.std()).astype(dtype), strict=True)
    assert session.verify({"x": x.astype(dtype)})


def test_casts_outputs_and_users_operators_see_sixteen_bits():
    @opsmith.dsl.register_op_compute("TakesHalves")
    def takes_halves(x):
        assert x.dtype == "float16"
        return x * 1

    text = """g (float16[1] x) => (float16[1] big, float16[1] back, float[1] cast, float16[1] own) {
        big = Mul(x, x) back = Div(big, x) cast = Cast<to=1>(big)
        seen = my.TakesHalves(big) own = Div(seen, x) }"""
    outputs = session_of(text).run(None, {"x": np.float16([800])})
    assert [y.item() for y in outputs] == [math.inf, 800, math.inf, math.inf]


def test_a_half_precision_layer_agrees_with_onnxruntime():
    text = """g (float16[n,64] x) => (float16[n,64] y) {
        p = MatMul(x, w) q = Mul(p, p) y = Sqrt(q) }"""
    model = model_of(text, w=floats(64, 64).astype(np.float16))
    agrees(model, {"x": (100 * floats(5, 64)).astype(np.float16)}, tolerance=1e-3)
