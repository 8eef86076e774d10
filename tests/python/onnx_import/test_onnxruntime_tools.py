"""What onnxruntime's optimiser and quantisers write, from those tools where a small model can show it."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.capi import _pybind_state
from support import agrees, command, floats, ints, model_of

import opsmith

NETWORK = model_of(
    """g (float[2,3,12,12] x) => (float[2,5] y) {
    a = Conv <pads = [1,1,1,1]> (x, u, bias) b = LeakyRelu <alpha = 0.1> (a)
    c = Conv <pads = [1,1,1,1]> (b, v) d = Add(c, b) e = Clip(d, low, high)
    s = Sigmoid(e) m = Mul(e, s) p = AveragePool <kernel_shape = [2,2], strides = [2,2]> (m)
    q = MaxPool <kernel_shape = [2,2], strides = [2,2]> (b) j = Concat <axis = 1> (p, q)
    k = GlobalAveragePool(j) f = Flatten(k) h = Gemm <transB = 1> (f, w, bias) r = Tanh(h)
    t = Transpose(last) o = MatMul(r, t) z = Mul(o, high) y = Softmax(z) }""",
    u=floats(16, 3, 3, 3) / 4,
    v=floats(16, 16, 3, 3) / 12,
    w=floats(16, 32) / 4,
    bias=floats(16),
    last=floats(5, 16) / 9,
    low=np.float32(-1),
    high=np.float32(3),
)
FEEDS = {"x": floats(2, 3, 12, 12)}


def operators_of(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def optimised(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)
    return path


def test_an_optimised_network(tmp_path):
    path = optimised(NETWORK.SerializeToString(), tmp_path / "m.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul"} <= operators_of(path)
    agrees(path, FEEDS)


@pytest.mark.parametrize("kind", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
def test_a_network_of_quantised_operators(kind, tmp_path):
    onnx.save(NETWORK, tmp_path / "m.onnx")
    samples = iter([FEEDS])
    reader = type("Reader", (), {"get_next": lambda self: next(samples, None)})()
    path = tmp_path / "q.onnx"
    quantization.quantize_static(
        tmp_path / "m.onnx",
        path,
        reader,
        quantization.QuantFormat.QOperator,
        reduce_range=True,
        activation_type=kind,
    )
    names = ["Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Concat", "Softmax"]
    assert {"QGemm", *(f"QLinear{name}" for name in names)} <= operators_of(path)
    agrees(
        path, FEEDS, tolerance=0.03
    )  # A rounding that falls the other way moves a probability by a few steps of 1/256.


def test_a_dynamically_quantised_recurrent_network(tmp_path):
    text = """g (float[t,2,32] x) => (float[] y, float[] z) {
        all = LSTM <hidden_size = 32, direction = "bidirectional"> (x, w, r)
        p = MatMul(all, u) y = Add(p, bias) z = MatMul(all, v)
        }"""
    weights = {
        "w": floats(2, 128, 32) / 6,
        "r": floats(2, 128, 33)[..., 1:] / 6,
        "u": floats(32, 9),
        "v": floats(32, 7),
        "bias": floats(9),
    }
    onnx.save(model_of(text.replace("float[]", "float[t,2,2,?]"), **weights), tmp_path / "m.onnx")
    quantization.quantize_dynamic(
        tmp_path / "m.onnx", tmp_path / "q.onnx", per_channel=True, reduce_range=True
    )
    path = optimised(tmp_path / "q.onnx", tmp_path / "o.onnx")
    assert {"DynamicQuantizeLSTM", "MatMulIntegerToFloat"} <= operators_of(path)
    agrees(path, {"x": floats(5, 2, 32)}, tolerance=0.03)  # onnxruntime rounds each step's activations too.


def whole(dtype, *shape, most=None):
    info = ml_dtypes.iinfo(dtype)
    return (
        np.random.default_rng([3, *shape])
        .integers(info.min if most is None else max(info.min, -most), (most or info.max) + 1, shape)
        .astype(dtype)
    )


SCALE, ZERO = np.float32(0.05), np.uint8(100)
IDS = {
    "ids": np.int32([[3, 0, 7], [1, 1, 9]]),
    "kinds": np.int32([[0, 1, 1], [0, 0, 1]]),
    "mask": np.int32([[1, 1, 1], [1, 1, 0]]),
}
EXPERTS = {"x": floats(5, 16), "router": floats(5, 4)}

# The node, its inputs and its weights.
NODES = {
    "embeddings": (
        "y, count, sum = EmbedLayerNormalization(ids, kinds, w, p, s, g, b, mask)",
        IDS,
        {"w": floats(10, 8), "p": floats(5, 8), "s": floats(2, 8), "g": floats(8), "b": floats(9)[1:]},
    ),
    "embeddings at positions": (
        "y, count = EmbedLayerNormalization(ids, , w, p, , g, g, mask, kinds)",
        IDS,
        {"w": floats(10, 8), "p": floats(5, 8), "g": floats(8)},
    ),
    "embeddings of bytes": (
        "y, count = QEmbedLayerNormalization(ids, kinds, w, p, e, g, g, mask, s, s, s, s, s, z, z, z, z, z)",
        IDS,
        {
            "w": whole(np.uint8, 10, 8),
            "p": whole(np.uint8, 5, 8),
            "e": whole(np.uint8, 2, 8),
            "g": whole(np.uint8, 8),
            "s": SCALE,
            "z": ZERO,
        },
    ),
    "attention of bytes": (
        "y = QAttention <num_heads = 2> (x, w, b, s, each, mask, z)",
        {"x": whole(np.uint8, 2, 3, 16), "mask": IDS["mask"]},
        {
            "w": whole(np.int8, 16, 48, most=60),
            "b": floats(48),
            "s": SCALE,
            "each": np.abs(floats(48)) / 900,
            "z": ZERO,
        },
    ),
    "dynamic product": (
        "y = DynamicQuantizeMatMul(x, w, s, , b)",
        {"x": floats(3, 64)},
        {"w": whole(np.int8, 64, 20, most=60), "s": floats(20), "b": floats(20)},
    ),
    "product to floats": (
        "y = QGemm <transA = 1, transB = 1, alpha = 0.5> (x, s, z, w, s, z, c)",
        {"x": whole(np.uint8, 32, 3)},
        {"w": whole(np.uint8, 5, 32), "s": SCALE, "z": ZERO, "c": np.int32([1, 2, 300, 4, 5])},
    ),
    "batches inside": (
        "y = FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1, alpha = 2.0> (x, w)",
        {"x": floats(3, 2, 5), "w": floats(4, 2, 5)},
        {},
    ),
    "convolution with a sum": (
        'y = FusedConv <activation = "HardSigmoid", activation_params = [0.3, 0.4]> (x, w, , z)',
        {"x": floats(1, 3, 5, 5), "z": floats(1, 4, 3, 3)},
        {"w": floats(4, 3, 3, 3)},
    ),
    "choice": (
        "y = QLinearWhere(c, x, s, z, w, s, z, s, z)",
        {"c": floats(4, 1) > 0, "x": whole(np.uint8, 4, 6)},
        {"w": whole(np.uint8, 6), "s": SCALE, "z": ZERO},
    ),
    "pool with channels last": (
        "y = NhwcMaxPool <kernel_shape = [2, 2]> (x)",
        {"x": whole(np.uint8, 1, 5, 4, 3)},
        {},
    ),
    "quantising": ("y = QuantizeLinear(x, s, z)", {"x": floats(7)}, {"s": SCALE, "z": np.int16(3)}),
    "dequantising": (
        "y = DequantizeLinear <axis = 0> (x, s, z)",
        {"x": whole(np.int8, 3, 2)},
        {"s": floats(3), "z": whole(np.int8, 3)},
    ),
    **{
        f"codes of kind {kind}": (
            f"y = MatMulBnb4 <K = {depth}, N = 9, block_size = 16, quant_type = {kind}> (x, w, s)",
            {"x": floats(3, depth)},
            {"w": whole(np.uint8, (9 * depth + 1) // 2), "s": floats(-(-9 * depth // 16))},
        )
        for kind, depth in [(0, 64), (1, 21)]
    },
    "gather of fields": (
        "y = GatherBlockQuantized <block_size = 16> (w, ids, s, z)",
        {"ids": ints(3, -1)},
        {"w": whole(np.uint8, 5, 24), "s": floats(5, 3), "z": whole(np.uint8, 5, 2)},
    ),
    "gather of bytes": (
        "y = GatherBlockQuantized <block_size = 16, bits = 8> (w, ids, s)",
        {"ids": ints(3, 0)[None]},
        {"w": whole(np.uint8, 5, 32), "s": floats(5, 2)},
    ),
    **{
        f"gather along {axis}": (
            f"y = GatherBlockQuantized <block_size = 16, gather_axis = {axis}> (w, ids, s, z)",
            {"ids": ints(3, -1)},
            {"w": whole(ml_dtypes.int4, 5, 40), "s": floats(5, 3), "z": whole(ml_dtypes.int4, 5, 3)},
        )
        for axis in (0, 1)
    },
    **{
        f"experts with {name}": (
            f'y = MoE <k = 2, activation_type = "{name}", {more}> (x, router, u, b, v, c)',
            EXPERTS,
            {"u": floats(4, width, 16), "b": floats(4, width), "v": floats(4, 16, 12), "c": floats(4, 16)},
        )
        for name, width, more in [
            ("relu", 12, "normalize_routing_weights = 1"),
            ("gelu", 12, "swiglu_fusion = 0"),
            ("silu", 12, "use_sparse_mixer = 0"),
            (
                "swiglu",
                24,
                "swiglu_fusion = 1, swiglu_limit = 3.0, activation_alpha = 1.7, activation_beta = 1.0",
            ),
        ]
    },
}
EXPERIMENTAL = [
    "Affine <alpha = 2.0, beta = 1.0>",
    "Scale <scale = 3.0>",
    "ScaledTanh <alpha = 2.0, beta = 0.5>",
    "ParametricSoftplus <alpha = 2.0, beta = 0.5>",
    "ImageScaler <scale = 0.5, bias = [1.0, 2.0]>",
    "Crop <border = [1, 0, 2, 1]>",
    "Crop <border = [1, 2, 0, 0], scale = [2, 3]>",
]


def type_name(x):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()


def node_model(node, feeds, weights, opset=21):
    inputs = ", ".join(f"{type_name(x)}{list(x.shape)} {name}" for name, x in feeds.items())
    return model_of(f"g ({inputs}) => ({node.partition(' =')[0]}) {{ {node} }}", opset, **weights)


@pytest.mark.parametrize("name", NODES)
def test_a_node(name):
    node, feeds, weights = NODES[name]
    agrees(node_model(node.replace(" = ", " = com.microsoft.", 1), feeds, weights), feeds)


@pytest.mark.parametrize("op", EXPERIMENTAL)
def test_an_experimental_node(op):
    feeds = {"x": floats(1, 2, 5, 6)}
    agrees(node_model(f"y = {op} (x)", feeds, {}, opset=8), feeds)


def test_no_attribute_is_refused_at_its_own_default():
    """Each is tried on a node with no inputs, whose attributes are checked first."""
    ours = set(re.findall(r"^onnxruntime::(\w+)", command("ops"), re.MULTILINE))
    schemas = [
        each
        for each in _pybind_state.get_all_operator_schema()
        if each.domain == "com.microsoft" and each.name in ours
    ]
    assert len(schemas) > 30
    for schema in schemas:
        model = model_of(f"g (float[1] x) => (y) {{ y = com.microsoft.{schema.name}() }}")
        defaults = [
            onnx.AttributeProto.FromString(each._default_value) for each in schema.attributes.values()
        ]
        model.graph.node[0].attribute.extend(each for each in defaults if each.type)
        with pytest.raises(opsmith.Error, match="required input"):
            opsmith.InferenceSession(model.SerializeToString())


def test_a_feature_that_is_on_is_refused_by_name():
    node, feeds, weights = NODES["experts with silu"]
    model = node_model(
        node.replace(" = ", " = com.microsoft.", 1).replace("mixer = 0", "mixer = 1"), feeds, weights
    )
    with pytest.raises(opsmith.Error, match="unsupported attribute `use_sparse_mixer` = 1, expected 0"):
        opsmith.InferenceSession(model.SerializeToString())
