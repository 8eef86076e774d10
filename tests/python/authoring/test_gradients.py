"""Derived gradients: against finite differences, and what is promised beyond those."""

import runpy

import numpy as np
import pytest
from fuzz.gradients import check_gradient
from support import ROOT, assert_same, command, floats

import opsmith
from opsmith import dsl
from opsmith.dsl import compute, reduce_axis

RANDOM = np.random.default_rng(0)
IDS = np.array([2, 0, 2, 9, -1, 1])
OFFSETS = np.array([0, 3, 3, 4, 9])


def over(extent, term, reduction=dsl.sum):
    k = reduce_axis(extent)
    return reduction(term(k), k)


def bags(offsets, term, reduction=dsl.sum):
    return compute(
        [offsets.shape[0] - 1], lambda b: over((offsets[b], offsets[b + 1]), lambda k: term(b, k), reduction)
    )


def running_softmax(a, b):
    peak = dsl.max(a[0], b[0])
    return peak, a[1] * dsl.exp(a[0] - peak) + b[1] * dsl.exp(b[0] - peak)


def log_sum_exp(x):
    def element(i):
        k = reduce_axis(x.shape[1])
        peak, total = dsl.reducer(running_softmax, (-1e300, 0.0))((x[i, k], dsl.constant(1, x.dtype)), k)
        return peak + dsl.log(total)

    return compute(x.shape[:1], element)


def recurrent(x, h, w, **options):
    def step(h, x):
        h = dsl.tanh(h @ w + x)
        return h, h * h

    return list(dsl.scan(step, h, x, **options))


def wide_state(x, a, reverse=False):
    def step(h, x):
        h = h * dsl.sigmoid(a) + x[:, None]
        return h, dsl.sin(h).sum(-1)

    return list(dsl.scan(step, a, x, reverse=reverse))


def nested(x):
    def outer(total, rows):
        last, ys = dsl.scan(lambda h, row: (dsl.sin(h + row * total), h), total, rows)
        return last, ys

    return list(dsl.scan(outer, x[0, 0], x))


def gallery(name):
    return runpy.run_path(ROOT / f"examples/gallery/{name}.py")[name]


# A formula, and for each input its shape or else its integers.
CASES = {
    "a product": (lambda a, b: a @ b, (5, 7), (7, 3)),
    "batches that broadcast": (lambda a, b: dsl.matmul(a, b, True, True), (2, 1, 7, 5), (3, 4, 7)),
    "a broadcast": (lambda a, b: a * b / (2 + b * b), (4, 1, 3), (5, 1)),
    "a size that is 1 only at run time": (lambda a, b: a * b, (1, 3), (4, 3)),
    "one tensor twice": (lambda x: x @ x.T + x.sum(), (3, 4)),
    "a reshape": (lambda x: dsl.sin(x.reshape(-1, 2).T.reshape(3, -1)), (4, 6)),
    "slices": (lambda x: [x[1:, ::2], x[::-1, 1:5:3], x[2]], (4, 7)),
    "a diagonal": (lambda x: compute(x.shape[:1], lambda i: x[i, i]), (4, 4)),
    "repeats": (lambda x: compute([x.shape[0] * 3], lambda i: x[i // 3] * x[i % x.shape[0]]), (5,)),
    "a roll": (lambda x: compute(x.shape, lambda i: x[(i + 2) % x.shape[0]]), (5,)),
    "clamped edges": (lambda x: compute(x.shape, lambda i, j: x[i - 1, j] * x[i, j + 2]), (4, 5)),
    "a pad": (lambda x: dsl.pad(dsl.exp(x), [1, 0], [2, 3], 5.0), (3, 4)),
    "a dilation": (lambda x: dsl.dilation(x, [2, 3]), (3, 4)),
    "a concatenation": (lambda a, b: dsl.concat([a, b * b, a], 0), (2, 3), (4, 3)),
    "many pieces": (lambda a, b: dsl.concat([a, b] * 6, 1), (2, 3), (2, 1)),
    "extremes": (lambda x: [x.max(0), x.min(), dsl.max(x, x[:1])], (4, 5)),
    "products": (lambda x: [dsl.reduce_prod(x, 1), dsl.cumprod(x, 0, True, True)], (4, 5)),
    "running sums": (lambda x: [dsl.cumsum(x, 1), dsl.cumsum(x, 0, True, True)], (4, 5)),
    "a convolution": (lambda x, w: dsl.conv(x, w, pads=[1, 1, 1, 1]), (2, 3, 6, 5), (4, 3, 3, 3)),
    "a strided one": (
        lambda x, w: dsl.conv(x, w, strides=[2, 3], dilations=[1, 2], pads=[1, 0, 2, 1], group=2),
        (1, 4, 9, 11),
        (6, 2, 3, 2),
    ),
    "patches": (lambda x, w: dsl.conv(x, w, strides=[2, 3]), (1, 2, 7, 6), (3, 2, 2, 1)),
    "pools": (
        lambda x: [dsl.max_pool(x, [3, 2], strides=[2, 1], pads=[1] * 4), dsl.average_pool(x, [3, 3])],
        (1, 2, 7, 6),
    ),
    "gathers": (lambda x, ids: [dsl.gather(x, ids, 0), dsl.gather(x, ids, 1)], (4, 3), IDS),
    "labels": (lambda x, ids: compute(ids.shape, lambda i: x[i, ids[i]]), (6, 4), IDS),
    **{
        f"a scatter by {how}": (
            lambda x, ids, v, how=how: dsl.scatter(x, ids[:, None], v, how, is_ref=False),
            (4, 3),
            IDS,
            (6, 3),
        )
        for how in ("add", "sub", "mul", "div", "max", "min", "update")
    },
    "segments": (lambda x, ids: dsl.unsorted_segment_mean(x, ids, 3), (6, 2), IDS),
    "sorts": (lambda x: [*dsl.sort(x, 0), *dsl.topk(x, 2)], (5, 4)),
    "transforms": (lambda x: [dsl.rfft(x), dsl.irfft(x[:, :, None] * x[:1, :2], 1)], (2, 12)),
    "a long transform": (lambda x: dsl.fft(x, length=200), (131, 2)),
    "a triangle": (
        lambda x, w: compute(x.shape, lambda i: over(i + 1, lambda k: x[k] * w[i, k] * x[i])),
        (6,),
        (6, 6),
    ),
    "a band": (
        lambda x: compute(x.shape, lambda i: over((i - 2, i + 2), lambda k: dsl.sin(x[k]), dsl.maximum)),
        (9,),
    ),
    "bags": (lambda x, q, offsets: bags(offsets, lambda b, k: x[k] * q[b]), (9,), (4,), OFFSETS),
    "bags that overlap": (
        lambda x, offsets: bags(offsets, lambda b, k: x[k] * x[k]),
        (9,),
        np.array([2, 7, 0, 5, 20]),
    ),
    "bags of rows": (
        lambda x, ids, at: bags(at, lambda b, k: x[ids[k]] * x[k - at[b]]),
        (4,),
        IDS,
        np.array([0, 2, 6]),
    ),
    "lengths": (
        lambda x, n: compute(n.shape, lambda b: over(n[b], lambda k: x[b, k], dsl.product)),
        (5, 4),
        OFFSETS,
    ),
    "a reducer": (log_sum_exp, (3, 5)),
    "a scan": (recurrent, (5, 2, 3), (2, 3), (3, 3)),
    "a scan backwards": (lambda *xs: recurrent(*xs, axis=1, reverse=True), (2, 5, 3), (2, 3), (3, 3)),
    "no steps": (recurrent, (0, 2, 3), (2, 3), (3, 3)),
    "checkpoints": (wide_state, (96, 2), (2, 9)),
    "an odd number of steps": (wide_state, (71, 2), (2, 9)),
    "those backwards": (lambda *xs: wide_state(*xs, reverse=True), (71, 2), (2, 9)),
    "nested scans": (nested, (3, 4, 2)),
    "Mamba": (
        lambda u, dt, b, c, a: gallery("selective_scan")(u, dt * dt, b, c, -a * a),
        (80, 8),
        (80, 8),
        (80, 9),
        (80, 9),
        (8, 9),
    ),
}


def posed(name, is_symbolic):
    formula, *inputs = CASES[name]
    arrays = [x if isinstance(x, np.ndarray) else RANDOM.uniform(-1.5, 1.5, x) for x in inputs]
    shapes = [
        [f"n{size}" if is_symbolic and axis == 0 else size for axis, size in enumerate(x.shape)]
        for x in arrays
    ]
    tensors = [
        dsl.placeholder(shape, x.dtype, f"x{i}")
        for i, (shape, x) in enumerate(zip(shapes, arrays, strict=True))
    ]
    outputs = formula(*tensors)
    return outputs if isinstance(outputs, list) else [outputs], dict(zip(tensors, arrays, strict=True))


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_gradient_is_the_slope(name, is_symbolic):
    check_gradient(*posed(name, is_symbolic))


SLOW_TWICE = {"Mamba", "a long transform", "an odd number of steps", "those backwards", "nested scans"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_TWICE)) for name in CASES]
)
def test_so_is_the_gradient_of_a_gradient(name):
    outputs, feeds = posed(name, is_symbolic=False)
    inputs = [x for x in feeds if x.dtype == "float64"]
    check_gradient(dsl.vjp(outputs, inputs, [dsl.cos(y) for y in outputs]), feeds)


UNARY = "abs sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos tan asin acos atan sinh cosh asinh atanh"


def test_every_math_function():
    x, y = (dsl.placeholder([9], "float64", name) for name in "xy")
    outputs = [getattr(dsl, name)(x) for name in UNARY.split()]
    outputs += [
        dsl.acosh(x + 1),
        dsl.atan2(x, y),
        x**y,
        x**3.0,
        x % y,
        dsl.floor(x * 5, x.dtype) * y,
        dsl.min(x, y),
    ]
    for output in outputs:
        check_gradient([output], {x: RANDOM.uniform(0.1, 0.9, 9), y: RANDOM.uniform(0.1, 0.9, 9)})


def gradient_at(formula, values):
    x = dsl.placeholder([len(values)], "float32", "x")
    gradient = dsl.grad(formula(x), x)
    return (
        dsl.build(dsl.auto_schedule(gradient), tensor_list=[x, gradient], output_dir=None)
        .run(np.float32(values))[0]
        .tolist()
    )


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: dsl.where(x > 0, dsl.sqrt(x), 0),
        lambda x: compute(x.shape, lambda i: dsl.select(x[i] > 0, dsl.sqrt(x[i]), 0)),
        lambda x: dsl.where(x > 0, dsl.exp(dsl.log(x[::-1]) / 2)[::-1], 0),
    ],
)
def test_a_branch_that_is_not_taken_gives_exactly_0(formula):
    assert gradient_at(formula, [-1, 0, 4]) == pytest.approx([0, 0, 0.25], abs=0, rel=1e-5)


def test_ties_split_evenly():
    assert gradient_at(lambda x: x.max(), [3, 1, 3, 3, 3]) == [0.25, 0, 0.25, 0.25, 0.25]
    assert gradient_at(lambda x: dsl.max(x, 1.0), [0, 1, 2]) == [0, 0.5, 1]


def test_a_product_may_have_zeros():
    assert gradient_at(lambda x: dsl.reduce_prod(x, 0), [2, 0, 3]) == [0, 6, 0]
    assert gradient_at(lambda x: dsl.reduce_prod(x, 0), [0, 0, 3]) == [0, 0, 0]
    assert gradient_at(lambda x: dsl.grad(dsl.reduce_prod(x, 0), x), [2, 0, 3]) == [3, 5, 2]


def test_a_second_derivative_holds_where_the_first_is_0():
    assert gradient_at(lambda x: dsl.grad(dsl.where(x < 9, (dsl.exp(x) - 1) ** 2, 0), x), [0]) == [2]


def test_stop_gradient():
    assert gradient_at(lambda x: x * dsl.stop_gradient(x), [2, 3]) == [2, 3]


def test_half_floats_are_summed_in_f32():
    x, w = dsl.placeholder([5000], "float16", "x"), dsl.placeholder([], "float16", "w")
    gradient = dsl.grad(x * w, w)
    assert gradient.dtype == "float16"
    assert dsl.interpret(gradient, {x: np.ones(5000, np.float16), w: np.ones((), np.float16)}) == 5000


def test_integers_get_none_and_unused_inputs_zeros():
    x, ids, idle = (
        dsl.placeholder([3], name="x"),
        dsl.placeholder([2], "int64", "ids"),
        dsl.placeholder([2], name="idle"),
    )
    _, none, zeros = dsl.grad(dsl.gather(x, ids), [x, ids, idle])
    assert none is None
    assert dsl.interpret(zeros, {}).tolist() == [0, 0]


def test_what_has_no_gradient_is_refused_at_its_line():
    x = dsl.placeholder([3], name="x")
    y = compute([3], lambda i: dsl.bit_cast(dsl.bit_cast(x[i], "int32") + 1, "float32"))
    with pytest.raises(
        opsmith.Error, match=r"test_gradients.py:\d+.*got a gradient through the bits of a float"
    ):
        dsl.grad(y * 2, x)
    with pytest.raises(opsmith.Error, match=r"`outputs\[0\]`: got i64\[\], which has no gradient"):
        dsl.grad(dsl.argmax(x, 0), x)
    with pytest.raises(opsmith.Error, match=r"`cotangents\[0\]`: got shape \[2\]"):
        dsl.vjp(x * x, x, dsl.placeholder([2], name="c"))


@pytest.mark.parametrize(
    ("formula", "shapes", "rules"),
    [
        (lambda a, b: a @ b, [(40, 50), (50, 60)], {"contraction"}),
        (
            lambda x, w: dsl.conv(x, w, pads=[1] * 4),
            [(2, 32, 14, 14), (32, 32, 3, 3)],
            {"contraction", "stencil"},
        ),
    ],
)
def test_the_gradient_of_a_product_is_scheduled_as_one(formula, shapes, rules):
    inputs = [dsl.placeholder(shape, name=f"x{i}") for i, shape in enumerate(shapes)]
    y = formula(*inputs)
    for gradient in dsl.vjp(y, inputs, dsl.placeholder(y.shape, name="c")):
        described = str(dsl.auto_schedule(gradient))
        assert any(rule in described for rule in rules) and "scatter" not in described


def test_the_gradient_of_bags_takes_time_in_proportion():
    count = 300_000  # All positions for each bag would be 1e11 steps.
    x, offsets = dsl.placeholder([count], name="x"), dsl.placeholder([count + 1], "int64", "offsets")
    gradient = dsl.grad(bags(offsets, lambda b, k: x[k] * x[k]), x)
    kernel = dsl.build(dsl.auto_schedule(gradient), tensor_list=[x, offsets, gradient], output_dir=None)
    assert_same(kernel.run(floats(count), np.arange(count + 1)), [2 * floats(count)], tolerance=0)


def straight_through(cotangent, x, scale, slope):
    return cotangent * slope, None


@dsl.register_op_compute("Quantise", gradient=straight_through)
def quantise(x, scale, slope=1.0):
    return dsl.round(x / scale, x.dtype) * scale


def test_an_operator_may_give_its_own_gradient():
    def formula(x):
        return dsl.call_op("Quantise", [x * x, dsl.broadcast(0.5, [])], {"slope": 3})[0]

    assert gradient_at(formula, [1, 2]) == [6, 12]
    in_a_scan = gradient_at(lambda x: dsl.scan(lambda h, x: (h + formula(x), None), 0.0, x)[0], [1, 2])
    assert in_a_scan == [6, 12]


def test_check_op_finds_a_gradient_that_is_not_the_slope():
    assert "from finite differences" in str(dsl.check_op("Quantise", dtypes=["float32"]))
    assert dsl.check_op("Quantise", dtypes=["float32"], gradient=False)
    assert "its gradient" in str(dsl.check_op("Softmax", dtypes=["float32"]))


def test_the_command_builds_a_backward_kernel(tmp_path):
    command(
        "build",
        "Mul",
        "--gradient",
        "--input",
        "x=f32[n,3]",
        "--input",
        "y=f32[3]",
        "--kernel-name",
        "mul_grad",
        "-o",
        tmp_path,
    )
    x, y, cotangent = floats(5, 3), floats(3), floats(5, 3) + 1
    got = dsl.Kernel.load(tmp_path / "mul_grad").run(x, y, cotangent)
    assert_same(got, [cotangent * y, (cotangent * x).sum(0)])


def network():
    g = opsmith.GraphBuilder()
    x, w = g.input("x", ["n", 4]), g.weight("w", floats(4, 4))
    g.weight("idle", floats(2))
    with g.scope("dense"):
        h = g.call("Tanh", g.call("MatMul", [x, w]))
    g.output("y", g.call("Add", [h, x]))
    return g


def test_a_graph_is_differentiated_whole(tmp_path):
    options = opsmith.SessionOptions(save_graphs=2, save_graphs_path=tmp_path)
    session = opsmith.InferenceSession(network().differentiate(["x", "w", "idle"]), options)
    x, w, cotangent = floats(3, 4), floats(4, 4), floats(3, 4) + 1
    inner = cotangent * (1 - np.tanh(x @ w) ** 2)
    expected = [np.tanh(x @ w) + x, inner @ w.T + cotangent, x.T @ inner, np.zeros(2, np.float32)]
    assert_same(session.run(None, {"x": x, "y_cotangent": cotangent}), expected)
    listing = "".join(path.read_text() for path in tmp_path.rglob("*.ir"))
    assert 'g.call("Tanh"' in listing.split("TanhGrad")[1].split("MatMulGrad")[0]


def test_a_graph_refuses_what_it_cannot_differentiate():
    with pytest.raises(opsmith.Error, match="got the name `z`"):
        network().differentiate(["z"])
    g = opsmith.GraphBuilder()
    x = g.input("x", [2])
    g.output("y", g.if_else(g.input("c", [], "bool"), lambda: g.call("Neg", x), lambda: x))
    with pytest.raises(opsmith.Error, match=r"test_gradients.py:\d+.*through control flow"):
        g.differentiate(["x"])


def test_the_gradient_of_long_causal_attention_stores_no_scores(capfd):
    def attention(q, k, v):
        scores = dsl.matmul(q, k, trans_b=True)
        weights = dsl.exp(compute(scores.shape, lambda h, i, j: dsl.select(j <= i, scores[h, i, j], -np.inf)))
        return weights / weights.sum(-1, keepdims=True) @ v

    inputs = [dsl.placeholder([3, 1500, 16]) for _ in range(4)]
    gradients = dsl.vjp(attention(*inputs[:3]), inputs[:3], inputs[3])
    schedule = dsl.auto_schedule(gradients)
    kernel = dsl.build(schedule, tensor_list=[*inputs, *gradients], output_dir=None, print_ir=True)
    temporaries = [line for line in "".join(capfd.readouterr()).splitlines() if line.startswith("temporary")]
    assert temporaries and not any("1500, 1500" in line for line in temporaries)

    q, k, v, dy = arrays = RANDOM.standard_normal((4, 3, 1500, 16), np.float32) / 2
    p = np.tril(np.exp(np.float64(q) @ k.mT))
    p /= p.sum(-1, keepdims=True)
    dp = dy @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    assert_same(kernel.run(*arrays), list(np.float32([ds @ k, ds.mT @ q, p.mT @ dy])))


def test_the_rest_of_an_open_axis_that_is_never_1_gets_zeros():
    x, cotangent = dsl.placeholder(["n"]), dsl.placeholder(["n"])
    [n] = x.shape
    longer = dsl.compute([n + 2], lambda i: x[dsl.min(i, n - 1)] * 3)
    [gradient] = dsl.vjp([dsl.compute([n], lambda i: longer[i])], [x], [cotangent])
    got = dsl.interpret(gradient, {x: np.ones(3, np.float32), cotangent: np.float32([1, 2, 4])})
    assert got.tolist() == [3, 6, 12]


@pytest.mark.parametrize("length", [1, 4, 7])
def test_the_gradient_of_an_fft_of_any_length(length):
    x = dsl.placeholder(["n"])
    y = dsl.rfft(x, axis=0)
    cotangent = dsl.placeholder(y.shape)
    given = np.random.default_rng(0).standard_normal((length // 2 + 1, 2), np.float32)
    rows = np.fft.rfft(np.eye(length))
    got = dsl.interpret(dsl.vjp([y], [x], [cotangent])[0], {x: np.ones(length, np.float32), cotangent: given})
    np.testing.assert_allclose(got, rows.real @ given[:, 0] + rows.imag @ given[:, 1], atol=1e-5)
