"""The operators of com.microsoft, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support import agrees, assert_same, floats, ints

import opsmith


def one_node(op, inputs, outputs=("y",), domain="com.microsoft", **attributes):
    """A model and its feeds. An input may be None."""
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, "the_node", domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs if name],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def i32(*values):
    return np.array(values, np.int32)


X, OTHER, ROW = floats(2, 5, 64), floats(2, 5, 65)[..., 1:].copy(), floats(64)
KEYS, VALUES = floats(2, 7, 64), floats(2, 7, 65)[..., 1:].copy()
PAST = floats(2, 2, 4, 3, 16)
ANGLES = [np.cos(floats(20, 8)), np.sin(floats(20, 8))]
FLAGS = np.array([[1] * 8, [0, 1, 1, 1, 1, 1, 0, 1]], np.int32)
CACHED = ("y", "keys", "values")
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
NEW = [X[:1], OTHER[:1, :, :32], OTHER[:1, :, 32:]]
ONE = [X[:, :1], OTHER[:, :1, :32], OTHER[:, :1, 32:]]
WEIGHTS = [X, floats(64, 192) / 8, floats(192)]

CASES = {
    "gelu": ("Gelu", [X], {}),
    "bias_gelu": ("BiasGelu", [X, ROW], {}),
    "fast_gelu": ("FastGelu", [X, ROW], {}),
    "quick_gelu": ("QuickGelu", [X], {}),
    "simplified_norm": ("SimplifiedLayerNormalization", [X, ROW], {"domain": "", "epsilon": 0.1}),
    "skip_norm": (
        "SkipLayerNormalization",
        [X, OTHER, ROW, -ROW, ROW / 2],
        {"outputs": ["y", "", "", "sum"]},
    ),
    "shared_skip": ("SkipLayerNormalization", [X, OTHER[0], ROW], {}),
    "skip_simplified_norm": (
        "SkipSimplifiedLayerNormalization",
        [X, OTHER, ROW, -ROW],
        {"outputs": ["y", "", "", "sum"]},
    ),
    "rotary_from_a_start": ("RotaryEmbedding", [X, ints(3), *ANGLES], {}),
    "rotary_interleaved": (
        "RotaryEmbedding",
        [PAST[0], ints(0, 5, 19, 2, 2, 1).reshape(2, 3), *ANGLES],
        {"interleaved": 1},
    ),
    "rotary_in_part": (
        "RotaryEmbedding",
        [X, ints(3), *ANGLES],
        {"num_heads": 2, "rotary_embedding_dim": 16},
    ),
    "attention": ("Attention", WEIGHTS, {"num_heads": 4}),
    "attention_lengths": ("Attention", [*WEIGHTS, i32(5, 2)], {"num_heads": 4, "scale": 0.5}),
    "attention_ends_and_starts": ("Attention", [*WEIGHTS, i32(5, 4, 1, 2)], {"num_heads": 4}),
    "attention_sizes": (
        "Attention",
        [*WEIGHTS, None, None, floats(1, 4, 5, 5)],
        {"num_heads": 4, "qkv_hidden_sizes": [48, 48, 96]},
    ),
    "attention_past": (
        "Attention",
        [*WEIGHTS, FLAGS, PAST],
        {"num_heads": 4, "unidirectional": 1, "outputs": ["y", "present"]},
    ),
    "cross_attention": ("MultiHeadAttention", [X, KEYS, VALUES, floats(192), FLAGS[:, :7]], {"num_heads": 4}),
    "keys_as_heads": ("MultiHeadAttention", [X, *PAST], {"num_heads": 4}),
    "heads_with_a_past": (
        "MultiHeadAttention",
        [X, OTHER, -X, None, None, floats(2, 1, 5, 8), *PAST],
        {"num_heads": 4, "unidirectional": 1, "outputs": CACHED},
    ),
    "grouped_prompt": (
        "GroupQueryAttention",
        [*NEW, None, None, i32(4), i32(5), *ANGLES],
        {**GROUPED, "do_rotary": 1, "outputs": CACHED},
    ),
    "grouped_packed": (
        "GroupQueryAttention",
        [floats(1, 5, 128), None, None, *PAST[:, :1, :2], i32(7), i32(8)],
        {**GROUPED, "softcap": 2.0, "local_window_size": 3, "outputs": CACHED},
    ),
    "grouped_prompt_with_positions": (
        "GroupQueryAttention",
        [*NEW, None, None, i32(4), i32(5), *ANGLES, ints([3, 9, 1, 1, 7])],
        {**GROUPED, "do_rotary": 1, "outputs": CACHED},
    ),
    "grouped_window_of_nothing": (
        "GroupQueryAttention",
        [*NEW, None, None, i32(4), i32(5)],
        {**GROUPED, "local_window_size": 0, "outputs": CACHED},
    ),
    "grouped_step": (
        "GroupQueryAttention",
        [*ONE, *PAST[:, :, :2], i32(3, 2), i32(4), *ANGLES],
        {**GROUPED, "do_rotary": 1, "rotary_interleaved": 1, "outputs": CACHED},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    op, inputs, options = CASES[name]
    agrees(*one_node(op, inputs, **options))


def test_grouped_attention_reads_its_past_with_no_present_outputs():
    """onnxruntime's answer changes when those are left out, so it is asked with them."""
    inputs = [*ONE, *PAST[:, :, :2], i32(3, 2), i32(4)]
    whole, feeds = one_node("GroupQueryAttention", inputs, CACHED, **GROUPED)
    alone, _ = one_node("GroupQueryAttention", inputs, **GROUPED)
    got = opsmith.InferenceSession(alone.SerializeToString()).run(None, feeds)
    assert_same(got, agrees(whole, feeds).run(["y"], feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("GroupQueryAttention", [*ONE, *PAST[:, :, :2], i32(3, 8), i32(9)], GROUPED, "the cache"),
        ("GroupQueryAttention", [*ONE, *PAST[:, :, :2], i32(3, 3), i32(2)], GROUPED, "total_sequence_length"),
        ("RotaryEmbedding", [X, ints(16), *ANGLES], {}, "outside `cos_cache`"),
    ],
)
def test_a_length_that_does_not_fit_names_its_node(op, inputs, options, message):
    model, feeds = one_node(op, inputs, **options)
    with pytest.raises(opsmith.Error, match=f"(?s)the_node.*{message}"):
        opsmith.InferenceSession(model.SerializeToString()).run(None, feeds)
