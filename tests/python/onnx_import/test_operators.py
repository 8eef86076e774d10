"""What ONNX's test data leaves out: symbolic sizes, constant inputs, and other attributes and opsets."""

import math
import re

import numpy as np
import onnx
import pytest
from support import ROOT, agrees, command, floats, ints, model_of, session_of

import opsmith

IMAGES = [(1, 4, 9, 7), (2, 4, 6, 13)]
SEQUENCES = [(5, 3, 4), (1, 3, 4), (9, 3, 4)]


def f32(*values):
    return np.array(values, np.float32)


def case(nodes, opset=18, shapes=IMAGES, **weights):
    return pytest.param(nodes, opset, shapes, weights, id=re.sub(r"\W+", "_", nodes)[:70] + str(opset))


def recurrent(nodes, gates, directions, **more):
    weights = {
        "w": floats(directions, gates * 6, 4),
        "r": floats(directions, gates * 6, 6),
        "b": floats(directions, gates * 12),
    }
    return case(nodes, 14, SEQUENCES, **weights, **more)


def resize(attributes, inputs=", , s", opset=19, **weights):
    return case(f"y = Resize<{attributes}>(x{inputs})", opset, **(weights or {"s": f32(1, 1, 1.5, 0.75)}))


CASES = [
    case(
        'y = Conv<auto_pad="SAME_UPPER", strides=[2,3], group=2>(x, w, b)', w=floats(6, 2, 3, 2), b=floats(6)
    ),
    case('y = Conv<auto_pad="SAME_LOWER">(x, w)', w=floats(3, 4, 2, 4)),
    case(
        "y = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,2], dilations=[2,1], "
        "group=2>(x, w, b)",
        w=floats(4, 3, 3, 2),
        b=floats(6),
    ),
    case('y = ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', w=floats(4, 3, 3, 3)),
    case("y, z = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)"),
    case("y, z = MaxPool<kernel_shape=[2,2], storage_order=1>(x)"),
    case(
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, "
        "count_include_pad=1>(x)",
        19,
    ),
    case("y = LpPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1], p=3>(x)"),
    case("y = GlobalLpPool<p=3>(x)"),
    case("y = LRN<size=3, alpha=0.5>(x)"),
    case("y = Softmax<axis=2>(x)", 11),
    case("y = Softmax<axis=2>(x)", 13),
    case("y = Hardmax(x)", 11),
    case("y = Slice<starts=[1,-5], ends=[1000,-1], axes=[2,3]>(x)", 9),
    case("y = Slice(x, s, e, a, t)", s=ints(-2, 8), e=ints(-(2**63), 1), a=ints(-1, 2), t=ints(-2, -3)),
    case("y = Slice(x, s, e, a)", s=ints(8), e=ints(2**63 - 1), a=ints(3)),
    case('y = Pad<pads=[0,0,2,1,0,0,0,3], mode="reflect">(x)', 10),
    case("y = Pad<pads=[0,0,2,-1,0,0,-2,3], value=1.5>(x)", 10),
    case('y = Pad<mode="wrap">(x, p, , a)', 19, p=ints(2, 3), a=ints(-1)),
    case("y, z = Split<axis=3, num_outputs=2>(x)"),
    case("y, z = Split<axis=1, split=[1,3]>(x)", 11),
    case("y = Tile(x, r)", r=ints(2, 1, 1, 3)),
    case("y = Clip<min=-0.5>(x)", 10),
    case("y, z = TopK<k=3, axis=2>(x)", 9),
    case("y = CumSum<reverse=1, exclusive=1>(x, a)", a=np.int32(-2)),
    case("y = ArgMax<axis=2, select_last_index=1>(x)"),
    case("y = Trilu<upper=0>(x, k)", k=np.int64(-1)),
    case("y = Gather<axis=3>(x, i)", i=ints([0, -1], [3, -7])),
    case("y = Gather<axis=2>(x, i)", i=np.int64(-1)),
    case('y = Einsum<equation="nchw,ndhw,de->nce">(x, x, w)', w=floats(4, 3)),
    case('y = Einsum<equation="...ij,...kj">(x, x)'),
    case("t = Mul(x, big) y = Mod<fmod=1>(t, d)", big=f32(1e20), d=f32(-3.3)),
    case("y = GroupNormalization<num_groups=2>(x, s, b)", 21, s=floats(4), b=floats(4)),
    case("y = DepthToSpace<blocksize=2>(x)"),
    case("r = Relu(x) y = NonZero(r)"),
    case("r = Round(x) y, z, u, v = Unique<sorted=0>(r)"),
    case("r = Sign(x) y, z, u, v = Unique<axis=3>(r)", shapes=[(1, 1, 2, 9), (1, 1, 2, 20)]),
    case("y = Det(x)", shapes=[(2, 5, 5), (7, 5, 5)]),
    case("y = DFT<onesided=1>(x, n)", 17, [(2, 9, 1), (3, 20, 1)], n=np.int64(12)),
    case("y = STFT(x, s, w)", 17, [(2, 30, 1), (1, 57, 1)], s=np.int64(4), w=floats(8)),
    case(
        "y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r)",
        r=f32([0, 1, 2, 9, 11], [0, 3, 3, 4, 30]),
    ),
    case(
        "y = RoiAlign<output_height=2, output_width=3>(x, r, i)",
        r=f32([1, 2, 5.5, 4], [0, 0, 9, 9]),
        i=ints(0, 0),
    ),
    case(
        "q, s, p = DynamicQuantizeLinear(x) y = ConvInteger<pads=[1,1,1,1]>(q, w, p)",
        w=np.arange(72, dtype=np.uint8).reshape(2, 4, 3, 3),
    ),
    case(
        "q = QuantizeLinear(x, s, p) y = DequantizeLinear(q, s, p)",
        s=f32(0.01, 0.02, 0.1, 1),
        p=np.array([0, -5, 9, 100], np.int8),
    ),
    case('y = Upsample<mode="linear">(x, s)', 9, s=f32(1, 1, 2, 3)),
    case("y = Resize(x, s)", 10, s=f32(1, 1, 0.5, 2.5)),
    resize('mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
    resize('mode="linear", coordinate_transformation_mode="pytorch_half_pixel"'),
    resize('mode="cubic", exclude_outside=1'),
    resize('mode="linear"', s=f32(1, 1, 0.7, 1.3)),
    resize('mode="linear", antialias=1, axes=[2,3]', ", , , n", n=ints(4, 20)),
    resize(
        'mode="linear", coordinate_transformation_mode="align_corners", axes=[3,2]', ", , , n", n=ints(5, 11)
    ),
    *[
        case(
            f'y = GridSample<mode="{mode}", padding_mode="{outside}", align_corners={corners}>(x, g)',
            20,
            [(1, 2, 5, 4), (1, 2, 3, 8)],
            g=floats(1, 3, 5, 2),
        )
        for mode, outside, corners in [
            ("linear", "reflection", 0),
            ("nearest", "border", 1),
            ("cubic", "zeros", 0),
            ("cubic", "reflection", 1),
        ]
    ],
    recurrent(
        'y, z, u = LSTM<hidden_size=6, direction="bidirectional">(x, w, r, b, , , , p)', 4, 2, p=floats(2, 18)
    ),
    recurrent("y, z, u = LSTM<hidden_size=6, input_forget=1, clip=0.7>(x, w, r, b)", 4, 1),
    recurrent(
        'y, z = GRU<hidden_size=6, direction="reverse", linear_before_reset=1>(x, w, r, b, , h)',
        3,
        1,
        h=floats(1, 3, 6),
    ),
    recurrent(
        'y, z = RNN<hidden_size=6, direction="bidirectional", activations=["LeakyRelu","Softsign"], '
        "activation_alpha=[0.3]>(x, w, r, b)",
        1,
        2,
    ),
    case(
        'y, z = GRU<hidden_size=6, direction="bidirectional">(x, w, r, , n)',
        14,
        [(5, 3, 4), (7, 3, 4)],
        w=floats(2, 18, 4),
        r=floats(2, 18, 6),
        n=np.array([5, 1, 3], np.int32),
    ),
]


@pytest.mark.parametrize(("nodes", "opset", "shapes", "weights"), CASES)
def test_one_compile_agrees_with_onnxruntime_at_each_size(nodes, opset, shapes, weights):
    sizes = [
        str(axis[0]) if len(set(axis)) == 1 else f"n{i}" for i, axis in enumerate(zip(*shapes, strict=True))
    ]
    model = model_of(f"g (float[{','.join(sizes)}] x) => () {{ {nodes} }}", opset, **weights)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[-1].output)
    agrees(model, *[{"x": floats(*shape)} for shape in shapes])


def test_non_max_suppression_of_many_boxes():
    text = """g (float[2,n,4] boxes, float[2,3,n] scores) => (int64[?,3] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    model = model_of(text, most=ints(20), overlap=f32(0.3), least=f32(0.1))
    agrees(model, *[{"boxes": floats(2, n, 4), "scores": floats(2, 3, n)} for n in (200, 1, 33)])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_take_only_their_own_samples(mode):
    text = f"""g (float[2,5,30,40] x, float[n,4] regions, int64[n] images) => (float[n,5,2,3] y) {{
        y = RoiAlign <mode = "{mode}", output_height = 2, output_width = 3> (x, regions, images) }}"""
    regions = f32(0, 0, 39, 29, 3, 4, 5, 6.5, 7, 7, 7, 7, -5, 20, 9, 45, 1, 1, 2, 2).reshape(5, 4)
    feeds = {"x": floats(2, 5, 30, 40), "regions": regions, "images": ints(1, 0, 0, 1, 1)}
    agrees(model_of(text), feeds, feeds | {"regions": regions[:1], "images": ints(0)})


def test_unique_rows_of_any_width_are_sorted_once():
    model = model_of(
        "g (float[n,w] x) => (float[?,w] y, int64[?] first) { y, first = Unique <axis = 0> (x) }"
    )
    agrees(model, *[{"x": np.sign(floats(n, w) + 1)} for n, w in ((200, 4), (50, 300), (1, 1))])


def test_a_loop_does_not_carry_what_never_changes():
    text = """g (float[1,40] x) => (float[40,40] kept, float[1,40] y) {
        kept, y = Loop(n, yes, w, x) <body = b (int64 i, bool c, float[40,40] k, float[1,40] h)
            => (bool d, float[40,40] same, float[1,40] o) {
            d = Identity(c) p = MatMul(h, k) o = Tanh(p) same = Identity(k) }> }"""
    model = model_of(text, n=np.int64(5), yes=np.array(True), w=floats(40, 40) / 9)
    temporaries = agrees(model, {"x": floats(1, 40)}).explain()["temporaries"]
    assert temporaries
    assert not any("40, 40" in each["type"] for each in temporaries)


def test_a_scale_of_open_length_may_be_one_for_all_or_one_for_each():
    model = model_of("g (float[2,4] x, float[n] s) => (uint8[2,4] y) { y = QuantizeLinear(x, s) }")
    agrees(model, {"x": floats(2, 4), "s": f32(0.01)}, {"x": floats(2, 4), "s": f32(0.01, 0.1, 0.02, 0.5)})


def test_an_index_out_of_range_names_the_node():
    session = session_of("g (float[5] x, int64[n] i) => (float[n] y) { [lookup] y = Gather(x, i) }")
    for index in (5, -6):
        with pytest.raises(opsmith.Error, match="`lookup`.*out of range"):
            session.run(None, {"x": floats(5), "i": ints(0, index)})
    assert session.run(None, {"x": floats(5), "i": ints(-5)})[0] == floats(5)[0]


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomUniformLike<low=2.0, high=5.0>(x)", 3.5, math.sqrt(0.75)),
        ("RandomNormal<shape=[100000], mean=1.0, scale=3.0>()", 1, 3),
        ("Bernoulli(x)", 0.25, math.sqrt(3) / 4),
        ("Dropout(x, half, yes)", 0.25, 0.25),
        ("Multinomial<sample_size=100000>(logits)", 0.75, math.sqrt(3) / 4),
    ],
)
def test_random_operators_have_their_distribution_and_differ_by_node_and_by_run(node, mean, deviation):
    model = model_of(
        f"g (float[n] x) => () {{ y = {node} z = {node} }}",
        half=np.float32(0.5),
        yes=True,
        logits=np.log(f32([1, 3])),
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "yz")
    session = opsmith.InferenceSession(model.SerializeToString())
    draws = [y.ravel() for _ in range(2) for y in session.run(None, {"x": np.full(100000, 0.25, np.float32)})]
    for y in draws:
        assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=deviation / 50)
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.02


def test_each_turn_of_a_loop_draws_anew():
    text = """g () => (float[3,8] y) { y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[8] r) {
        d = Identity(c) r = RandomUniform<shape=[8], seed=1.0>() }> }"""
    assert len(np.unique(session_of(text, n=np.int64(3)).run(None, {})[0])) == 24


def test_a_loop_that_chance_stops_keeps_the_draws_that_stopped_it():
    text = """g () => (float[?,1] y) { y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[1] r) {
        r = RandomUniform<shape=[1]>() d = Less(r, limit) }> }"""
    session = session_of(text, n=np.int64(1000), yes=True, limit=f32(0.8))
    for _ in range(20):
        (draws,) = session.run(None, {})
        assert (draws[:-1] < 0.8).all() and draws[-1] >= 0.8


def supported_operators():
    """Asks the importer about each operator of the standard."""
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    with pytest.raises(opsmith.Error) as refusal:
        session_of("g () => () {" + " ".join(f"y{name} = {name}()" for name in names) + "}", 29)
    return {name: f"  {name}, in" not in str(refusal.value) for name in names}


def operator_table():
    listed = command("ops")
    rows = ["| Operator | How | Its meaning changes at opset |", "|---|---|---|"]
    for name, is_supported in supported_operators().items():
        later = re.findall(rf"^ai\.onnx::{name}\(.*from opset (\d+)$", listed, re.MULTILINE)
        how = "formula" if f"ai.onnx::{name}(" in listed else "importer" if is_supported else "**refused**"
        rows.append(f"| `{name}` | {how} | {', '.join(later)} |")
    return "\n".join(rows) + "\n"


def test_the_docs_list_the_operators(request):
    page = ROOT / "docs/reference/onnx-operators.md"
    text = page.read_text()
    expected = text[: text.index("| Operator")] + operator_table()
    if request.config.getoption("--update-docs"):
        page.write_text(expected)
    assert page.read_text() == expected
