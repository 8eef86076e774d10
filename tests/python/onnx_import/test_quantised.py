import re
import runpy

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, agrees, assert_same, floats, model_of, session_of

import opsmith

K, N = 320, 200


def whole(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return np.random.default_rng([2, *shape]).integers(info.min, info.max + 1, shape).astype(dtype)


def loops_of(session):
    return "".join(session.explain_kernel(kernel["name"], "loops") for kernel in session.explain()["kernels"])


def saved_bytes(session, folder):
    session.save(folder / "m.osm")
    return (folder / "m.osm").stat().st_size


@pytest.mark.parametrize(("depth", "product"), [(K, "dot_bytes("), (77, "dot_bytes("), (21, "widen_pair(")])
@pytest.mark.parametrize(
    ("left", "right", "zero"),
    [
        (np.uint8, np.int8, np.zeros(N, np.int8)),
        (np.uint8, np.uint8, np.uint8(117)),
        (np.int8, np.int8, whole(np.int8, N)),
    ],
)
def test_an_integer_product_is_exact_at_the_ends_of_its_range(depth, product, left, right, zero):
    b = whole(right, depth, N)
    b[:, 0], b[:, 1] = np.iinfo(right).min, np.iinfo(right).max
    name = np.dtype(left).name
    session = session_of(
        f"g ({name}[m,{depth}] a, {name} z) => (int32[m,?] y) {{ y = MatMulInteger(a, b, z, bz) }}",
        b=b,
        bz=zero,
    )
    assert product in loops_of(session)
    for rows, own_zero in [(1, 0), (13, np.iinfo(left).min), (0, 1), (50, np.iinfo(left).max)]:
        a = whole(left, rows, depth)
        a[:1] = np.iinfo(left).max
        expected = (a.astype(np.int64) - own_zero) @ (b.astype(np.int64) - zero)
        np.testing.assert_array_equal(session.run(None, {"a": a, "z": np.array(own_zero, left)})[0], expected)


@pytest.mark.parametrize("depth", [16, 64, 2080])
def test_a_lone_pair_of_terms_that_overflows_16_bits_is_found(depth):
    """Each column has one pair of weights at the limit, and each row one of activations."""
    pairs = [(64, 64), (64, 65), (-64, -64), (-65, -64), (127, 127), (-128, -128), (127, -128), (2, 127)]
    random = np.random.default_rng(depth)
    b = random.integers(-20, 20, (depth, 16 * len(pairs) + 3)).astype(np.int8)
    places = 2 * random.integers(0, depth // 2, len(pairs))
    for panel, (place, pair) in enumerate(zip(places, pairs, strict=True)):
        b[place : place + 2, 16 * panel + random.integers(16)] = pair
    session = session_of(f"g (uint8[m,{depth}] a) => (int32[m,?] y) {{ y = MatMulInteger(a, b) }}", b=b)
    for row, place in enumerate(places):
        for large in [(255, 255), (127, 127), (128, 129), (255, 2), (2, 255)]:
            a = np.full((11, depth), 127, np.uint8)
            a[row + 3, place : place + 2] = large
            np.testing.assert_array_equal(session.run(None, {"a": a})[0], a.astype(np.int64) @ b)


def test_an_integer_product_of_two_inputs_is_exact():
    session = session_of("g (uint8[2,m,k] a, int8[2,k,n] b) => (int32[2,m,n] y) { y = MatMulInteger(a, b) }")
    assert "dot(" in loops_of(session)
    for m, k, n in [(1, 1, 1), (7, 0, 3), (1, 33, 40), (20, 301, 19)]:
        a, b = whole(np.uint8, 2, m, k), whole(np.int8, 2, k, n)
        np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a.astype(np.int64) @ b)


@pytest.mark.parametrize(
    ("channels", "filters", "attributes"),
    [
        (3, (24, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]"),
        (32, (40, 32, 3, 3), "pads=[1,1,1,1]"),
        (33, (16, 33, 1, 1), "strides=[2,2]"),
        (32, (32, 8, 3, 3), "group=4, pads=[1,0,1,2]"),
        (16, (16, 1, 3, 3), "group=16"),
        (1, (16, 1, 2, 2), "group=1"),
    ],
)
def test_an_integer_convolution_pads_with_its_zero_point(channels, filters, attributes):
    text = f"""g (uint8[n,{channels},h,11] x) => (int32[?,?,?,?] y) {{
        y = ConvInteger<{attributes}>(x, w, xz, wz) }}"""
    model = model_of(text, w=whole(np.uint8, *filters), xz=np.uint8(99), wz=np.uint8(131))
    agrees(model, {"x": whole(np.uint8, 2, channels, 9, 11)})


@pytest.mark.parametrize(
    ("node", "x", "w", "axis"),
    [("MatMul", (9, K), (K, N), 1), ("Conv<pads=[1,1,1,1]>", (1, 32, 8, 8), (48, 32, 3, 3), 0)],
)
def test_dequantised_factors_are_multiplied_as_integers(node, x, w, axis):
    text = f"""g (float{list(x)} x) => (float{["?"] * len(x)} y) {{
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear<axis={axis}>(w, ws, wz)
        y = {node}(a, b) }}""".replace("'", "")
    weights = {
        "s": np.float32(0.02),
        "z": np.uint8(120),
        "w": whole(np.int8, *w),
        "ws": floats(w[axis]),
        "wz": np.zeros(w[axis], np.int8),
    }
    session, feeds = session_of(text, **weights), {"x": floats(*x)}
    precise = session_of(text, options=opsmith.SessionOptions(impl_mode="high_precision"), **weights)
    assert "dot_bytes(" in loops_of(session) and "dot_bytes(" not in loops_of(precise)
    assert_same(session.run(None, feeds), precise.run(None, feeds), 1e-6)
    assert session.verify(feeds)


def test_a_sum_that_could_overflow_stays_in_floats():
    text = """g (uint8[4,70000] q) => (float[4,16] y) {
        a = DequantizeLinear(q, s) b = DequantizeLinear(w, s) y = MatMul(a, b) }"""
    session = session_of(
        text, s=np.float32(1), w=np.full((70000, 16), 255, np.uint8) - np.eye(70000, 16, dtype=np.uint8)
    )
    np.testing.assert_allclose(
        session.run(None, {"q": np.full((4, 70000), 255, np.uint8)})[0], 70000 * 255.0**2, 1e-5
    )


DEPTH, COLUMNS = 1024, 1000
BLOCKED = "w = DequantizeLinear<axis=0, block_size=32>"
NARROW = {
    "f16": (16, "w = Cast<to=1>(q)", lambda: {"q": floats(DEPTH, COLUMNS).astype(np.float16)}),
    "bf16": (16, "w = Cast<to=1>(q)", lambda: {"q": floats(DEPTH, COLUMNS).astype(ml_dtypes.bfloat16)}),
    "f8": (
        8,
        "w = DequantizeLinear(q, s)",
        lambda: {"q": floats(DEPTH, COLUMNS).astype(ml_dtypes.float8_e4m3fn), "s": np.float32(3)},
    ),
    "f4": (4, "w = Cast<to=1>(q)", lambda: {"q": floats(DEPTH, COLUMNS).astype(ml_dtypes.float4_e2m1fn)}),
    "i8": (
        8,
        "w = DequantizeLinear(q, s, z)",
        lambda: {"q": whole(np.int8, DEPTH, COLUMNS), "s": floats(COLUMNS), "z": whole(np.int8, COLUMNS)},
    ),
    "i4": (
        5,
        f"{BLOCKED}(q, s)",
        lambda: {"q": whole(ml_dtypes.int4, DEPTH, COLUMNS), "s": floats(32, COLUMNS)},
    ),
    "u4": (
        5.125,
        f"{BLOCKED}(q, s, z)",
        lambda: {
            "q": whole(ml_dtypes.uint4, DEPTH, COLUMNS),
            "s": floats(32, COLUMNS),
            "z": whole(ml_dtypes.uint4, 32, COLUMNS),
        },
    ),
    "i2": (
        3,
        f"{BLOCKED}(q, s)",
        lambda: {"q": whole(ml_dtypes.int2, DEPTH, COLUMNS), "s": floats(32, COLUMNS)},
    ),
}


def assert_stays_narrow(session, matrix, bits, folder):
    for rows in (1, 2, 37):
        x = floats(rows, DEPTH)
        assert_same(session.run(None, {"x": x}), [(x.astype(np.float64) @ matrix).astype(np.float32)])
    assert len(session.explain()["kernels"]) == 1
    assert saved_bytes(session, folder) < DEPTH * COLUMNS * bits / 8 + 100_000


@pytest.mark.parametrize("kind", NARROW)
def test_narrow_weights_are_unpacked_in_the_kernel(kind, tmp_path):
    bits, widen, make = NARROW[kind]
    weights = make()

    def spread(name, default):
        array = np.asarray(weights.get(name, default)).astype(np.float32)
        return array.repeat(32, 0) if array.ndim == 2 else array

    matrix = (weights["q"].astype(np.float32) - spread("z", 0)) * spread("s", 1)
    session = session_of(
        f"g (float[m,{DEPTH}] x) => (float[m,?] y) {{ {widen} y = MatMul(x, w) }}", 25, **weights
    )
    assert_stays_narrow(session, matrix, bits, tmp_path)


def test_a_packing_of_ones_own_stays_narrow_too(tmp_path):
    runpy.run_path(str(ROOT / "examples/nf4_matmul.py"))
    codes, table, scales = whole(np.uint8, COLUMNS, DEPTH // 2), floats(16), floats(COLUMNS, DEPTH // 64)
    matrix = table[np.stack([codes >> 4, codes & 15], -1).reshape(COLUMNS, DEPTH)] * scales.repeat(64, 1)
    text = f"g (float[m,{DEPTH}] x) => (float[m,?] y) {{ y = my.Nf4MatMul(x, codes, table, scales) }}"
    assert_stays_narrow(session_of(text, codes=codes, table=table, scales=scales), matrix.T, 4.5, tmp_path)


def test_a_convolution_in_f16_keeps_its_filters_so(tmp_path):
    w, x = floats(200, 128, 3, 3).astype(np.float16) / 30, floats(1, 128, 7, 9).astype(np.float16)
    model = model_of(
        "g (float16[1,128,7,9] x) => (float16[?,?,?,?] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=w
    )
    assert saved_bytes(agrees(model, {"x": x}, tolerance=2e-3), tmp_path) < 1.3 * w.nbytes


def fields_model(bits, block, depth, zero_points=None, level=0, **changes):
    blocks = -(-depth // block)
    weights = {"b": whole(np.uint8, 50, blocks, block * bits // 8), "s": floats(50, blocks), "c": floats(50)}
    if zero_points:
        weights["z"] = (
            floats(50, blocks) if zero_points == "float" else whole(np.uint8, 50, -(-blocks * bits // 8))
        )
    text = f"""g (float[2,m,{depth}] x) => (float[2,m,50] y) {{ [product] y = com.microsoft.MatMulNBits
        <K={depth}, N=50, bits={bits}, block_size={block}, accuracy_level={level}>
        (x, b, s, {"z" if zero_points else ""}, , c) }}"""
    return model_of(text, **weights | changes)


@pytest.mark.parametrize(
    "layout",
    [(4, 32, 96), (4, 16, 85, "packed"), (4, 128, 256, "float"), (8, 32, 70, "packed"), (2, 64, 192)],
)
def test_matmul_nbits(layout):
    agrees(fields_model(*layout), *({"x": floats(2, rows, layout[2])} for rows in (1, 20)))


@pytest.mark.parametrize(
    "layout", [(4, 32, 2080), (4, 16, 85, "packed"), (4, 128, 384, "float"), (2, 64, 192), (4, 32, 32)]
)
def test_matmul_nbits_rounds_its_activations_where_that_is_allowed(layout):
    """Blocks of whole numbers that reach 127 lose nothing by it."""
    _, block, depth = layout[:3]
    model = fields_model(*layout, level=4)
    precise = opsmith.SessionOptions(impl_mode="high_precision")
    rounding, exact = (opsmith.InferenceSession(model.SerializeToString(), each) for each in (None, precise))
    products = re.compile("dot_bytes|add_byte_pairs")
    assert products.search(loops_of(rounding)) and not products.search(loops_of(exact))
    for rows in (0, 1, 20):
        x = np.maximum(whole(np.int8, 2, rows, depth), -127).astype(np.float32)
        x[..., ::block], x[:, :1] = -127, 127
        x *= np.repeat(np.resize([1, 0.25, 0], depth), block)[:depth].astype(np.float32)
        assert_same(rounding.run(None, {"x": x}), exact.run(None, {"x": x}), 2e-6)
    feeds = {"x": floats(2, 5, depth)}
    assert_same(rounding.run(None, feeds), exact.run(None, feeds), 2e-2)
    feeds["x"][1, 2, 3] = np.nan
    assert np.array_equal(np.isnan(rounding.run(None, feeds)[0]), np.isnan(exact.run(None, feeds)[0]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: fields_model(4, 32, 96, s=floats(50, 2)), "`scales`: got f32.50, 2."),
        (lambda: fields_model(4, 32, 96, "packed", z=whole(np.uint8, 50, 3)), "`zero_points`: got u8.50, 3."),
        (lambda: fields_model(4, 24, 96), "`block_size`: got 24"),
        *(
            (
                lambda options=options, scales=scales: model_of(
                    f"""g (int8[64,8] q) => (float[64,8] y) {{
        [product] y = DequantizeLinear<{options}>(q, s) }}""",
                    21,
                    s=floats(*scales),
                ),
                "a scale or zero point",
            )
            for options, scales in [("axis=1", [7]), ("axis=0, block_size=16", [3, 8])]
        ),
    ],
)
def test_parameters_that_do_not_fit_name_their_node(model, message):
    with pytest.raises(opsmith.Error, match=f"(?s){message}.*node `product`"):
        opsmith.InferenceSession(model().SerializeToString())


def test_a_product_of_one_pair_of_terms():
    a, b = whole(np.uint8, 2, 2), whole(np.int8, 2, 3)
    session = session_of("g (uint8[2,2] a, int8[2,3] b) => (int32[2,3] y) { y = MatMulInteger(a, b) }")
    np.testing.assert_array_equal(session.run(None, {"a": a, "b": b})[0], a.astype(np.int64) @ b)
