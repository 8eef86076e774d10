import importlib
import json
import sys
from itertools import islice

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file
from support import ROOT, assert_same, command, floats, model_of, session_of

import opsmith

CONCATENATING = """g (float[b,2,n,16] x, float[b,2,p,16] past_k, float[b,2,p,16] past_v)
    => (float[b,2,n,16] y, float[b,2,?,16] present_k, float[b,2,?,16] present_v) {
    k = Tanh(x) v = Neg(x)
    present_k = Concat<axis=2>(past_k, k) present_v = Concat<axis=2>(past_v, v)
    t = Transpose<perm=[0,1,3,2]>(present_k) s = MatMul(x, t) w = Softmax(s) y = MatMul(w, present_v) }"""
STANDARD = """g (float[b,2,n,16] x, float[b,2,p,16] past_k, float[b,2,p,16] past_v)
    => (float[b,2,n,16] y, float[b,2,?,16] present_k, float[b,2,?,16] present_v) {
    k = Tanh(x) v = Neg(x) y, present_k, present_v = Attention(x, k, v, , past_k, past_v) }"""


def feeding_back(pairs=None):
    return opsmith.SessionOptions(feed_back=pairs or {"present_*": "past_*"})


def assert_follows_onnxruntime(decoder, model, lengths, batch=2):
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    keys = values = np.zeros((batch, 2, 0, 16), np.float32)
    for length in lengths:
        x = floats(batch, 2, length, 16) + len(keys[0, 0]) % 3
        expected, keys, values = peer.run(None, {"x": x, "past_k": keys, "past_v": values})
        assert_same([*decoder.step({"x": x}).values()], [expected])
        assert decoder.length == keys.shape[2]


@pytest.mark.parametrize("text", [CONCATENATING, STANDARD])
def test_one_compile_serves_the_prompt_and_every_step(text):
    model = model_of(text, 23)
    session = opsmith.InferenceSession(model.SerializeToString(), feeding_back())
    decoder = opsmith.Decoder(session)
    assert_follows_onnxruntime(decoder, model, [5, 1, 1, 2, 30, 1])
    decoder.reset()
    assert_follows_onnxruntime(decoder, model, [1, 3], batch=1)
    assert session.compile_count == 1


def test_a_cache_survives_its_moves():
    text = """g (float[n,4096] x, float[p,4096] past_) => (float[1,4096] y, float[?,4096] present_) {
        present_ = Concat<axis=0>(past_, x) y = ReduceMax(present_, axes) }"""
    decoder, rows = opsmith.Decoder(session_of(text, options=feeding_back(), axes=[0])), floats(300, 4096)
    for first in range(0, 300, 20):
        np.testing.assert_array_equal(
            decoder.step({"x": rows[first : first + 20]})["y"][0], rows[: first + 20].max(0)
        )


def test_no_kernel_reads_the_old_cache_or_writes_more_than_is_new(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_of(CONCATENATING).SerializeToString())
    command("compile", tmp_path / "m.onnx", "--feed-back", "present_*=past_*", "-o", tmp_path / "m.osm")
    session = opsmith.InferenceSession(tmp_path / "m.osm")
    assert_follows_onnxruntime(opsmith.Decoder(session), model_of(CONCATENATING), [4, 1])

    # A plain run takes the caches with their positions first, and copies them before its first kernel.
    past, read = floats(6, 1, 2, 16), set()
    _, keys, _ = session.run(
        None,
        {"x": floats(1, 2, 1, 16), "past_k": past, "past_v": past},
        after=lambda step: read.update(step.inputs),
    )
    np.testing.assert_array_equal(keys[:6], past)
    assert "x" in read and not read & {"past_k", "past_v"}


def test_a_state_of_one_size_starts_as_zeros():
    text = """g (float[n,n] x, float[n,n] state) => (float[n,n] y, float[n,n] next) {
        t = Transpose(state) next = Add(t, x) y = Neg(state) }"""
    decoder, x, state = (
        opsmith.Decoder(session_of(text, options=feeding_back({"next": "state"}))),
        floats(40, 40),
        np.zeros((40, 40), np.float32),
    )
    for _ in range(3):
        np.testing.assert_array_equal(decoder.step({"x": x})["y"], -state)
        state = state.T + x


def test_a_step_that_fails_is_not_taken():
    model = model_of(CONCATENATING)
    decoder = opsmith.Decoder(opsmith.InferenceSession(model.SerializeToString(), feeding_back()))
    for feeds, message in [
        ({}, "`x` is missing"),
        ({"x": floats(2, 3, 1, 16)}, "`x`"),
        ({"x": floats(2, 2, 1, 16), "past_k": floats(1)}, "not fed back"),
    ]:
        with pytest.raises(opsmith.Error, match=message):
            decoder.step(feeds)
    assert_follows_onnxruntime(decoder, model, [3])
    with pytest.raises(opsmith.Error, match="b"):
        decoder.step({"x": floats(3, 2, 1, 16)})
    assert decoder.length == 3


@pytest.mark.parametrize(
    ("text", "pairs", "message"),
    [
        (CONCATENATING, {"future_*": "past_*"}, "the output `future_.`"),
        (CONCATENATING, {"present_k": "gone"}, "feeding `present_k` back to `gone`"),
        (CONCATENATING, {"present_*": "past_k"}, "another pair"),
        (
            """g (bool[n] x, int64[1,p] past_) => (int64[1,?] present_) {
                places = NonZero(x) present_ = Concat<axis=1>(past_, places) }""",
            None,
            "depends on data",
        ),
        (CONCATENATING, {"present_v": "past_k"}, "does not begin with"),
        (CONCATENATING.replace("(past_k, k)", "(k, past_k)"), None, "`past_k` and does not begin with"),
    ],
)
def test_pairs_that_do_not_fit_are_refused(text, pairs, message):
    with pytest.raises(opsmith.Error, match=message):
        session_of(text, options=feeding_back(pairs))


def test_each_kind_of_session_says_how_it_is_run():
    with pytest.raises(opsmith.Error, match="expected one compiled with `feed_back`"):
        opsmith.Decoder(session_of(CONCATENATING))
    with pytest.raises(opsmith.Error, match="expected steps of a decoder"):
        session_of(CONCATENATING, options=feeding_back()).run(None, {})


def test_the_example_gives_onnxruntimes_tokens_for_a_small_llama(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "examples"), *sys.path])
    example = importlib.import_module("generate")
    config = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 64})
    )
    shapes = {"input_layernorm": [64], "post_attention_layernorm": [64]}
    shapes |= {
        f"self_attn.{part}_proj": [rows, 64] for part, rows in zip("qkvo", [64, 32, 32, 64], strict=True)
    }
    shapes |= {"mlp.gate_proj": [96, 64], "mlp.up_proj": [96, 64], "mlp.down_proj": [64, 96]}
    shapes = {f"layers.{i}.{name}": shape for name, shape in shapes.items() for i in range(2)}
    random = np.random.default_rng(0)
    save_file(
        {
            f"model.{name}.weight": random.standard_normal(shape, np.float32) / 2
            for name, shape in (shapes | {"embed_tokens": [300, 64], "norm": [64]}).items()
        },
        tmp_path / "model.safetensors",
    )
    example.write_model(tmp_path, tmp_path / "m.onnx")

    session = opsmith.InferenceSession(tmp_path / "m.onnx", feeding_back({"present.*": "past_key_values.*"}))
    steps = [
        example.opsmith_steps(session),
        example.onnxruntime_steps(onnxruntime.InferenceSession(tmp_path / "m.onnx")),
    ]
    ours, theirs = (list(islice(example.greedy(step, [5, 6, 7, 8]), 40)) for step in steps)
    assert ours == theirs and len(set(ours)) > 10


def test_work_that_layers_repeat_is_done_once():
    """The first two nodes differ, so no graph pass merges them, but both start with the rows' maxima."""
    text = """g (float[1,40] x, float[40,40] w) => (float[1,40] a, float[1,40] b) {
        p = my.Centred(x, w) q = my.Centred<scale=2.0>(x, w) a = Relu(p) b = Neg(q) }"""

    @opsmith.dsl.register_op_compute("Centred")
    def centred(x, w, scale=1.0):
        return opsmith.dsl.matmul(x - opsmith.dsl.reduce_max(x, 1, keepdims=True), w) * scale

    session, x, w = session_of(text), floats(1, 40), floats(40, 40)
    assert [kernel["schedule"] for kernel in session.explain()["kernels"]].count("rows") == 1
    product = (x - x.max(1, keepdims=True)) @ w
    assert_same(session.run(None, {"x": x, "w": w}), [np.maximum(product, 0), -2 * product])
