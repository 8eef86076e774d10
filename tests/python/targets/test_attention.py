"""Attention in its many forms: one kernel that skips what a mask hides, and takes a long cache in pieces."""

import numpy as np
import pytest
from support import TARGETS, assert_same, floats, kernel_of, kernels_of, model_of, session_of

import opsmith
from opsmith import dsl

LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "width": np.int64(40),
    "last": np.array([-1]),
    "scale": np.float32(0.2),
    "cap": np.float32(3),
    "never": np.float32(-np.inf),
    "lowest": LOWEST,
    "slopes": np.float32([0.5, 0.1]).reshape(2, 1, 1),
}


def attention(nodes, queries="l", keys="r", size=16, inputs="", outputs="float[] y"):
    """`nodes` make y from the scores s, with i a query's position, j a key's, and gap their difference."""
    return f"""g (float[2,{queries},{size}] q, float[2,{keys},{size}] k, float[2,{keys},{size}] v
        {inputs}) => ({outputs}) {{
        t = Transpose <perm = [0, 2, 1]> (k) p = MatMul(q, t) s = Mul(p, scale)
        sizes = Shape(s) rows = Gather(sizes, one) columns = Gather(sizes, two)
        j = Range(zero, columns, one) each = Range(zero, rows, one) i = Unsqueeze(each, last) gap = Sub(i, j)
        {nodes} }}"""


MIX = "w = Softmax(m) y = MatMul(w, v)"
PARTS = "peak = ReduceMax(s, last) d = Sub(s, peak) e = Exp(d) sum = ReduceSum(e, last)"
VARIANTS = {
    "plain": "w = Softmax(s) y = MatMul(w, v)",
    "division after": f"{PARTS} o = MatMul(e, v) y = Div(o, sum)",
    "log-sum-exp too": "w = Softmax(s) y = MatMul(w, v) z = ReduceLogSumExp(s, last)",
    "both by hand": f"{PARTS} o = MatMul(e, v) y = Div(o, sum) log = Log(sum) z = Add(log, peak)",
    "sigmoid": "w = Sigmoid(s) y = MatMul(w, v)",
    "ALiBi": f"far = Abs(gap) f = Cast <to = 1> (far) bias = Mul(f, slopes) m = Sub(s, bias) {MIX}",
    "soft cap": f"a = Div(s, cap) b = Tanh(a) m = Mul(b, cap) {MIX}",
}


@pytest.mark.parametrize(("queries", "keys", "size"), [("l", "r", 16), (800, 400, 320), (700, 700, 5)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_is_one_kernel(variant, queries, keys, size):
    outputs = "float[] y, float[] z" if " z = " in VARIANTS[variant] else "float[] y"
    text = attention(VARIANTS[variant], queries, keys, size, outputs=outputs)
    sizes = [{"l": 1, "r": 333}, {"l": 2, "r": 1}, {"l": 130, "r": 201}]
    assert len(kernels_of(text, *sizes, **CONSTANTS | {"scale": np.float32(0.5 / size**0.5)})) == 1


CAUSAL = "seen = GreaterOrEqual(gap, zero)"
MASKS = {
    "causal": f"{CAUSAL} m = Where(seen, s, never) {MIX}",
    "the other way round": f"hidden = Less(i, j) m = Where(hidden, lowest, s) {MIX}",
    "window": f"{CAUSAL} near = Less(gap, width) both = And(seen, near) m = Where(both, s, never) {MIX}",
    "band": f"far = Abs(gap) near = Less(far, width) m = Where(near, s, never) {MIX}",
    "blocks": f"a = Div(i, width) b = Div(j, width) same = Equal(a, b) m = Where(same, s, never) {MIX}",
    "added": f"{CAUSAL} bias = Where(seen, scale, lowest) m = Add(s, bias) {MIX}",
    "Trilu": "w = Trilu <upper = 0> (s) y = MatMul(w, v)",
    "folded into a constant": f"m = Add(s, folded) {MIX}",
    "folded into bools": f"m = Where(lower, s, lowest) {MIX}",
}
LENGTH = 330
LOWER = np.tri(LENGTH, dtype=bool)
FOLDED = {"lower": LOWER, "folded": np.where(LOWER, 0, -np.inf).astype(np.float32)}


def heads(queries, keys):
    return {"q": floats(2, queries, 16), "k": floats(2, keys, 16) * 2, "v": floats(2, keys, 16) + 1}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mask", MASKS)
def test_what_a_mask_hides_is_never_read(mask, target):
    """A value that was multiplied by its weight of 0 would spread its NaN."""
    text = attention(MASKS[mask], LENGTH, LENGTH)
    assert len(kernels_of(text, target=target, **CONSTANTS, **FOLDED)) <= 2
    session = session_of(text, options=opsmith.SessionOptions(target=target), **CONSTANTS, **FOLDED)
    feeds = heads(LENGTH, LENGTH)
    [expected] = session.run(None, feeds)
    feeds["v"][:, -1] = np.nan
    [got] = session.run(None, feeds)
    np.testing.assert_array_equal(got[:, :96], expected[:, :96])
    assert np.isnan(got[:, -1]).all()


@pytest.mark.parametrize("mask", ["causal", "window", "band", "added"])
def test_a_mask_serves_any_lengths(mask):
    sizes = [
        {"l": 1, "r": 1},
        {"l": 2, "r": 300},
        {"l": 97, "r": 97},
        {"l": 260, "r": 270},
        {"l": 50, "r": 17},
    ]
    kernels_of(attention(MASKS[mask]), *sizes, **CONSTANTS)


def softmax_mix(scores, v):
    with np.errstate(invalid="ignore"):
        weights = np.exp((scores - scores.max(-1, keepdims=True)).astype(np.float64))
        return (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float32)


@pytest.mark.parametrize("queries", [1, 2, 150])
@pytest.mark.parametrize("hiding", [-np.inf, LOWEST, -1e4])
def test_padding_may_be_anywhere_and_everywhere(hiding, queries):
    """A row that is all masked is NaN, or with a finite mask some mean of all the values."""
    session = session_of(attention(f"m = Add(s, bias) {MIX}", inputs=", float[2,1,r] bias"), **CONSTANTS)
    feeds = heads(queries, 500)
    scores = feeds["q"] @ feeds["k"].swapaxes(1, 2) * np.float32(0.2)
    for shown in [slice(0, 100), slice(317, 500), slice(200, 201), slice(0, 500, 170), slice(0, 0)]:
        bias = np.full((2, 1, 500), hiding, np.float32)
        bias[0, 0, shown] = bias[1, 0, 30:] = 0
        got = session.run(None, feeds | {"bias": bias})
        assert_same(got, [softmax_mix(scores + bias, feeds["v"])], 2e-3 if hiding == -1e4 else 2e-5)


@pytest.mark.parametrize("queries", [1, 150])
def test_padding_is_never_read(queries):
    session = session_of(
        attention(f"m = Where(shown, s, lowest) {MIX}", inputs=", bool[2,1,r] shown"), **CONSTANTS
    )
    feeds = heads(queries, 500) | {"shown": np.arange(500) < np.array([100, 300]).reshape(2, 1, 1)}
    expected = session.run(None, feeds)
    feeds["v"][0, 128:] = feeds["v"][1, 320:] = np.nan
    assert_same(session.run(None, feeds), expected, tolerance=0)


def test_a_mask_that_leaves_a_term_is_not_skipped():
    """softplus(0) is not 0, and a mean counts the hidden columns."""
    for nodes in ("m = Where(seen, s, scale) w = Softplus(m)", "m = Where(seen, s, cap) w = Softmax(m)"):
        kernels_of(attention(f"{CAUSAL} {nodes} y = MatMul(w, v)", LENGTH, LENGTH), **CONSTANTS)


@pytest.mark.parametrize("place", [0, 63, 64, 700, 999])
@pytest.mark.parametrize("score", [80, 1e30, np.inf, np.nan])
def test_pieces_of_a_cache_agree_on_a_peak(place, score):
    session = session_of(attention(f"m = Add(s, bias) {MIX}", inputs=", float[2,1,r] bias"), **CONSTANTS)
    feeds = heads(1, 1000) | {"bias": np.zeros((2, 1, 1000), np.float32)}
    feeds["bias"][0, 0, place] = score
    scores = feeds["q"] @ feeds["k"].swapaxes(1, 2) * np.float32(0.2) + feeds["bias"]
    assert_same(session.run(None, feeds), [softmax_mix(scores, feeds["v"])])


def test_a_users_own_mask_is_skipped_too():
    def prefix_attention(q, k, v):
        scores = dsl.matmul(q, k, trans_b=True)
        masked = dsl.compute(
            scores.shape, lambda i, j: dsl.select((j <= i) | (j < 20), scores[i, j], -np.inf)
        )
        weights = dsl.exp(masked - masked.max(-1, keepdims=True))
        return dsl.matmul(weights, v) / weights.sum(-1, keepdims=True)

    q, k, v = floats(400, 24), floats(401, 24)[1:], floats(400, 8)
    kernel, [expected] = kernel_of(prefix_attention, q, k, v)
    v[-1] = np.nan
    np.testing.assert_array_equal(kernel.run(q, k, v)[0][:96], expected[:96])


def test_flex_attention_is_one_kernel_with_its_score_graph():
    text = f"""g (float[1,2,{LENGTH},16] q, float[1,2,{LENGTH},16] k, float[1,2,{LENGTH},16] v)
        => (float[] y) {{
        y = ai.onnx.preview.FlexAttention <scale = 0.2, score_mod = causal (float[] s) => (float[] m) {{
            j = Range(zero, length, one) i = Unsqueeze(j, last) seen = GreaterOrEqual(i, j)
            m = Where(seen, s, never) }}> (q, k, v) }}"""
    model = model_of(text, length=np.int64(LENGTH), **CONSTANTS)
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    session = opsmith.InferenceSession(model.SerializeToString())
    feeds = {name: x[None] for name, x in heads(LENGTH, LENGTH).items()}
    scores = feeds["q"] @ feeds["k"].swapaxes(2, 3) * np.float32(0.2) + FOLDED["folded"]
    expected = softmax_mix(scores, feeds["v"])
    feeds["v"][:, :, -1] = np.nan
    assert_same([session.run(None, feeds)[0][:, :, :96]], [expected[:, :, :96]])
    assert [kernel["schedule"] for kernel in session.explain()["kernels"]] == ["attention"]
