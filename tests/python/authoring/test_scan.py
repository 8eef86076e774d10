"""Each step is written once, for NumPy's arrays and for tensors alike."""

import numpy as np
import pytest
from support import agrees, assert_same, floats, ints, kernel_of, model_of

import opsmith
from opsmith import dsl


def tanh(x):
    return np.tanh(x) if isinstance(x, np.ndarray) else dsl.tanh(x)


def scan(step, init, xs, axis=0, reverse=False):
    if isinstance(xs[0], dsl.Tensor):
        return dsl.scan(step, init, xs, axis, reverse)
    order = range(xs[0].shape[axis])[:: -1 if reverse else 1]
    ys = [None] * len(order)
    for t in order:
        init, ys[t] = step(init, tuple(np.take(x, t, axis) for x in xs))
    return init, np.stack(ys, axis)


def flat(results):
    last, ys = results
    return [*(last if isinstance(last, tuple) else [last]), ys]


def selective(u, b, a):
    def step(h, x):
        h = tanh(x[0][:, None] * a) * h + x[0][:, None] * x[1]
        return h, (h * x[1]).sum(-1)

    return scan(step, a * 0, (u, b))


def recurrent(x, w, r, h):
    return scan(lambda h, x: (tanh(x[0] @ w + h @ r / 8),) * 2, h, (x,))


def delays(x, z):
    return scan(lambda s, x: ((x[0] + s[0] / 2 - s[1] / 4, s[0]), s[1]), (z, z), (x,), axis=1)


def nested(x, h):
    def outer(h, rows):
        last, ys = scan(lambda g, x: (tanh(g + x[0] * h), g), h, rows)
        return last / 2, ys.sum(0)

    return scan(outer, h, (x,))


def counted(x, h, count):
    (h, _), ys = scan(
        lambda s, x: ((s[0] + (x[0] - s[0]) / (s[1] + 1), s[1] + 1), s[0]), (h, count * 0), (x,)
    )
    return h, ys


def summed(axis, reverse=False):
    return lambda x, h: scan(lambda h, x: (h / 2 + x[0], h * 2), h, (x,), axis, reverse)


def mixing(formula):
    return lambda x, h: scan(lambda h, x: (formula(h) / 2 + x[0],) * 2, h, (x,))


CASES = {
    "a state that is moved last": (selective, [(5, 70), (5, 6), (70, 6)], 1),
    "a state with long rows": (selective, [(5, 12), (5, 40), (12, 40)], 1),
    "a product is hoisted": (recurrent, [(6, 9, 7), (7, 20), (20, 20), (9, 20)], 2),
    "a large step is launched": (recurrent, [(2, 1, 3), (3, 520), (520, 520), (1, 520)], None),
    "states that shift, along rows": (delays, [(19, 23), (19,)], 3),
    "a scan in a step": (nested, [(4, 3, 40), (40,)], 1),
    "a counter beside the state": (counted, [(7, 100), (100,), ()], 1),
    "backwards along a middle axis": (summed(1, reverse=True), [(3, 5, 33), (3, 33)], 1),
    "a negative axis": (summed(-1), [(2, 5), (2,)], 1),
    "a scalar state": (summed(0), [(9,), ()], 1),
    "a reversed state": (mixing(lambda h: h[:, ::-1]), [(4, 10, 37), (10, 37)], 1),
    "a transposed state": (mixing(lambda h: h.T), [(4, 40, 40), (40, 40)], 1),
    "a normalised state": (mixing(lambda h: h - h.mean(0, keepdims=True)), [(4, 5, 70), (5, 70)], 1),
    "two states that swap": (
        lambda x, a: scan(lambda s, x: ((s[1], s[0] + x[0]), x[0]), (a, -a), (x,)),
        [(5, 35), (35,)],
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_loop(name):
    formula, shapes, launches = CASES[name]
    arrays = [np.asarray(floats(*shape) * (1 + i / 4) / 2) for i, shape in enumerate(shapes)]
    kernel, got = kernel_of(lambda *xs: flat(formula(*xs)), *arrays)
    assert_same(got, [np.asarray(x) for x in flat(formula(*arrays))])
    assert kernel.launch_count == launches if launches else kernel.launch_count > 4


@pytest.mark.parametrize("shapes", [[("t", "d"), ("t", "n"), ("d", "n")], [(-1, -1), (-1, 6), (-1, 6)]])
def test_one_kernel_takes_any_sizes(shapes):
    kernel, _ = kernel_of(
        lambda *xs: flat(selective(*xs)), floats(3, 5), floats(3, 6), floats(5, 6), shapes=shapes
    )
    assert kernel.launch_count == 1
    for t, d in [(1, 1), (4, 131)]:
        arrays = floats(t, d), floats(t, 6), floats(d, 6)
        assert_same(kernel.run(*arrays), flat(selective(*arrays)))
    assert_same(kernel.run(floats(0, 2), floats(0, 6), floats(2, 6)), [floats(2, 6) * 0, floats(0, 2)])


def test_no_steps_leave_the_first_state():
    _, got = kernel_of(lambda x, h: flat(summed(0)(x, h)), floats(0, 3), floats(3))
    assert_same(got, [floats(3), floats(0, 3)], tolerance=0)


def test_a_sum_of_products_in_a_step_passes_on_what_is_not_finite():
    def formula(x, h):
        def step(h, x):
            total = (h * x[:, None]).sum(0)
            return h, dsl.where(total != total, 1.0, dsl.where(total == np.inf, 2.0, total * 0))

        return dsl.scan(step, h, x)[1]

    x = np.ones((3, 40), np.float32)
    x[:2, 7] = np.nan, np.inf
    assert kernel_of(formula, x, np.ones((40, 32), np.float32))[1][0][:, 0].tolist() == [1, 2, 0]


def test_the_maps_before_it_are_in_its_kernel():
    kernel, _ = kernel_of(lambda x, h: summed(0)(dsl.exp(x) + 1, dsl.sin(h))[1], floats(6, 64), floats(64))
    assert kernel.launch_count == 1


def test_the_rows_of_launched_steps_outlast_the_later_steps():
    def ranked(x):
        return dsl.scan(lambda h, x: (h, dsl.sort(x + h)[0]), 1.0, x)[1] * 2

    assert_same(kernel_of(ranked, floats(3, 64))[1], [np.sort(floats(3, 64) + 1) * 2], tolerance=0)


def test_a_step_may_sort_and_scatter():
    def best_three(x):
        def step(best, x):
            return dsl.topk(dsl.concat([best, x], 0), 3, direction="descend")[0], None

        return dsl.scan(step, dsl.broadcast(-9.0, (3,)), x)[0]

    assert_same(kernel_of(best_three, floats(5, 4))[1], [np.sort(floats(5, 4), None)[:-4:-1]], tolerance=0)

    def histogram(ids):
        def step(counts, row):
            return dsl.scatter(counts, row[:, None], dsl.broadcast(1, row.shape), "add"), None

        return dsl.scan(step, dsl.broadcast(0, (4,)), ids)[0]

    assert kernel_of(histogram, ints([0, 3], [3, 3], [1, 0]))[1][0].tolist() == [2, 1, 0, 3]


def attending(h, x, keys):
    weights = dsl.exp(h @ keys.T / 4)
    return (weights / weights.sum(-1, keepdims=True)) @ keys + x


def sparse(h, x, starts):
    def element(i):
        k = dsl.reduce_axis((starts[i], starts[i + 1]))
        return dsl.sum(x[k] * h[k], k)

    return dsl.compute(h.shape, element)


@pytest.mark.parametrize(
    ("step", "shape", "other"),
    [
        (lambda h, x, w: dsl.tanh(dsl.conv(h, w, pads=[1] * 4) / 20 + x), (2, 8, 6, 7), floats(8, 8, 3, 3)),
        (attending, (9, 20), floats(12, 20)),
        (sparse, (5,), ints(0, 2, 2, 3, 9, 1)),
        (lambda h, x, w: dsl.irfft(dsl.rfft(h + x * w)) / 2, (6, 100), floats(100)),
        (lambda h, x, w: dsl.concat([dsl.cumsum(h, 1)[:, 1:] / 9, x[:, :1] * w], 1), (40, 6), floats(1)),
        (lambda h, x, w: w, (70,), floats(70)),
        (
            lambda h, x, w: dsl.scan(lambda g, row: (dsl.sort(g + row)[0] + x / 2, None), h, w)[0],
            (9,),
            floats(2, 9),
        ),
    ],
)
def test_a_step_may_use_any_call(step, shape, other):
    kernel_of(
        lambda xs, other: dsl.scan(lambda h, x: (step(h, x, other), h), xs[0], xs), floats(3, *shape), other
    )


def test_the_last_state_may_overwrite_the_first():
    x, h = dsl.placeholder([5, 40], name="x"), dsl.placeholder([40], name="h")
    y = dsl.in_place(h, dsl.scan(lambda s, x: (s[::-1] + x * h, None), h, x)[0])
    state, expected = floats(40), dsl.interpret(y, {x: floats(5, 40), h: floats(40)})
    dsl.build(dsl.auto_schedule(y), tensor_list=[x, h, y], output_dir=None)(floats(5, 40), state, state)
    assert_same([state], [expected])


def test_onnx_scans_are_recurrences():
    text = """g (float[b, 8] h, float[t, b, 4] x) => (float[b, 8] last, float[t, b, 8] y) {
        last, y = Scan<num_scan_inputs=1, body=s (float[b,8] p, float[b,4] r)
                       => (float[b,8] q, float[b,8] o) {
            a = MatMul(r, w)  c = MatMul(p, u)  d = Add(a, c)  q = Tanh(d)  o = Neg(q) }>(h, x) }"""
    feeds = [{"h": floats(b, 8), "x": floats(t, b, 4)} for t, b in [(5, 3), (2, 1)]]
    session = agrees(model_of(text, w=floats(4, 8), u=floats(8, 8) / 4), *feeds)
    assert [kernel["schedule"] for kernel in session.explain()["kernels"]][:2] == [
        "contraction",
        "recurrence",
    ]


def test_a_wide_lstm_shares_each_step_among_the_threads():
    text = """g (float[t, b, 16] x, int32[b] lengths) => (float[t, 2, b, 300] y, float[2, b, 300] h) {
        y, h = LSTM<hidden_size=300, direction="bidirectional">(x, w, r, , lengths) }"""
    model = model_of(text, w=floats(2, 1200, 16) / 4, r=floats(2, 1200, 300) / 17)
    session = agrees(model, {"x": floats(5, 3, 16), "lengths": np.int32([5, 2, 3])})
    assert "recurrence" not in [kernel["schedule"] for kernel in session.explain()["kernels"]]


def test_what_a_step_requires_is_checked():
    def total(x):
        return dsl.scan(lambda h, x: (h + dsl.require(x, x >= 0, "got a debt"), None), 0.0, x)[0]

    kernel, got = kernel_of(total, np.float32([1, 2, 3]))
    assert got[0] == 6
    with pytest.raises(opsmith.Error, match="got a debt"):
        kernel.run(np.float32([1, -2, 3]))


@pytest.mark.parametrize(
    ("step", "other", "message"),
    [
        (lambda h, x: (h[:2], None), (4, 3), r"state 0: got f32\[2\] from the step, expected f32\[3\]"),
        (lambda h, x: (h.astype("int32"), None), (4, 3), r"got i32\[3\] from the step, expected f32\[3\]"),
        (lambda h, x: ((h, h), None), (4, 3), "got 2 states from the step, expected 1"),
        (lambda h, x: ({"h": h}, None), (4, 3), r"got the keys \['h'\] from the step, expected \[\]"),
        (lambda h, x: h, (4, 3), r"expected \(state, y\)"),
        (
            lambda h, x: (h, None),
            (5, 3),
            r"sequence 1 \(f32\[5, 3\]\) against that of the first \(f32\[4, 3\]\)",
        ),
    ],
)
def test_a_bad_step_is_an_error_at_the_users_line(step, other, message):
    with pytest.raises(opsmith.Error, match=rf"test_scan.py:\d+.*{message}"):
        dsl.scan(step, dsl.placeholder([3]), (dsl.placeholder([4, 3]), dsl.placeholder(other)))


def test_lengths_that_differ_at_run_time_are_an_error():
    x, y = floats(4, 3), floats(5, 3)
    both = lambda x, y: dsl.scan(lambda h, x: (h, x[0] + x[1]), 0.0, (x, y))[1]  # noqa: E731
    kernel, _ = kernel_of(both, x, x, shapes=[("s", 3), ("t", 3)])
    with pytest.raises(opsmith.Error, match="length of sequence 1"):
        kernel.run(x, y)


def test_a_tensor_may_not_leave_its_step():
    x, kept = dsl.placeholder([4, 3], name="x"), []
    dsl.scan(lambda h, x: (kept.append(x) or h, None), 0.0, x)
    with pytest.raises(opsmith.Error, match="uses the inside of a step"):
        dsl.interpret(kept[0] + 1, {x: floats(4, 3)})
    with pytest.raises(opsmith.Error, match="uses the inside of a step"):
        dsl.build(dsl.auto_schedule(y := kept[0] + 1), tensor_list=[x, y], output_dir=None)


def test_a_product_as_large_as_the_state_stays_in_the_step():
    def formula(u, v, w, h):
        return scan(lambda h, x: (h / 2 + (x[0][:, None] * x[1]) @ w / 16, None), h, (u, v))[0]

    kernel, _ = kernel_of(formula, floats(50, 200), floats(50, 16), floats(16, 16), floats(200, 16))
    assert kernel.launch_count == 1


def test_a_slice_of_rank_0_is_an_index_and_a_bound():
    def formula(table, picks):
        def step(state, pick):
            k = dsl.reduce_axis(pick)
            before = dsl.compute((3,), lambda j: dsl.sum(table[k, j], k) + dsl.cast(j + pick, "float32"))
            return state + table[pick], before

        return dsl.scan(step, np.zeros(3, "float32"), picks)[::-1]

    table, picks = floats(5, 3), np.int64([4, 0, 2])
    _, got = kernel_of(formula, table, picks)
    assert_same(got, [np.float32([table[:p].sum(0) + np.arange(3) + p for p in picks]), table[picks].sum(0)])


def test_states_may_be_a_dict_whose_floats_take_the_sequences_dtype():
    def formula(x):
        step = lambda s, x: ({"total": s["total"] + x.sum(), "peak": dsl.max(s["peak"], x)}, None)  # noqa: E731
        last, _ = dsl.scan(step, {"peak": np.zeros(2), "total": 0.0}, x)
        return last["total"], last["peak"]

    for dtype in ("float32", "float64"):
        _, got = kernel_of(formula, np.array([[1, -2], [3, -4]], dtype))
        assert_same(got, [np.array(-2, dtype), np.array([3, 0], dtype)])


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_sequence_of_length_0_leaves_zeros(cell, gates):
    text = f"""g (float[4, 3, 5] x, int32[3] lengths) => (float[4, 1, 3, 6] y, float[1, 3, 6] h) {{
        y, h = {cell}<hidden_size=6>(x, w, r, , lengths, first) }}"""
    model = model_of(text, w=floats(1, gates * 6, 5), r=floats(1, gates * 6, 6) / 3, first=floats(1, 3, 6))
    agrees(model, {"x": floats(4, 3, 5), "lengths": np.int32([4, 0, 2])})
