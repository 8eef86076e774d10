"""Reductions with bounds from indices or data, and with a combiner."""

import itertools

import numpy as np
import pytest
from support import assert_same, floats, ints, kernel_of

import opsmith
from opsmith import dsl

OFFSETS = ints(0, 3, 3, 4, 90, 131)
RANGES = list(itertools.pairwise(OFFSETS))


def over_ranges(shape, term, reduce=dsl.sum):
    def formula(offsets, *inputs):
        def element(b, *rest):
            k = dsl.reduce_axis((offsets[b], offsets[b + 1]))
            return reduce(term(*inputs, b, k, *rest), k)

        return dsl.compute((offsets.shape[0] - 1, *shape), element)

    return formula


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("columns", [1, 37])
def test_bags(is_symbolic, columns):
    table, ids = floats(11, columns), np.arange(131, dtype=np.int32) * 7 % 11
    formula = over_ranges([columns], lambda table, ids, b, k, d: table[ids[k], d])
    shapes = [["b"], ["v", columns], ["n"]] if is_symbolic else None
    kernel, got = kernel_of(formula, OFFSETS, table, ids, shapes=shapes)
    assert_same(got, [np.array([table[ids[a:b]].sum(0) for a, b in RANGES])])
    assert kernel.launch_count == 1


def test_offsets_that_decrease_or_leave_the_tensor_are_cut():
    x, far = floats(20), np.iinfo(np.int64)
    _, got = kernel_of(
        over_ranges([], lambda x, b, k: x[k]), ints(-5, 4, 2, 99, far.max, far.min, far.max), x
    )
    assert_same(got, [np.float32([x[:4].sum(), 0, x[2:].sum(), 0, 0, x.sum()])])
    kernel, _ = kernel_of(over_ranges([], lambda x, b, k: x[2 * k + 1]), ints(0, 3), x)
    assert np.isfinite(kernel.run(ints(far.min, far.max), x)[0]).all()


def test_an_empty_range_gives_the_identity():
    _, got = kernel_of(over_ranges([], lambda x, b, k: x[k], dsl.maximum), OFFSETS, floats(131))
    assert_same(got, [np.float32([floats(131)[a:b].max(initial=-np.inf) for a, b in RANGES])], tolerance=0)


def test_a_bound_may_be_a_symbols_name():
    def total(x):
        whole, rest = dsl.reduce_axis("n"), dsl.reduce_axis((1, "n"))
        return dsl.compute([], lambda: dsl.sum(x[whole], whole) + dsl.sum(x[rest], rest))

    assert kernel_of(total, ints(1, 10, 100), shapes=[["n"]])[1][0] == 221


def test_a_loaded_range_may_be_negative():
    def blur(x, radius):
        def element(i):
            k = dsl.reduce_axis((-radius[i], radius[i] + 1))
            return dsl.sum(x[i + k], k)

        return dsl.compute(x.shape, element)

    assert kernel_of(blur, ints(1, 10, 100, 1000), ints(1, 1, 0, 2))[1][0].tolist() == [12, 111, 100, 3110]


@pytest.mark.parametrize(
    "bounds",
    [
        lambda i: (0, i + 1),
        lambda i: (i, 50),
        lambda i: (i - 3, i + 4),
        lambda i: (i // 8 * 8, i),
        lambda i: (2, 9),
    ],
)
@pytest.mark.parametrize("shape", [(50, 19), ("n", 1)])
def test_bounds_from_indices(bounds, shape):
    def formula(x):
        def element(i, d):
            k = dsl.reduce_axis(bounds(i))
            return dsl.sum(x[k, d], k)

        return dsl.compute(x.shape, element)

    x = floats(50, shape[1])
    expected = [x[max(bounds(i)[0], 0) : bounds(i)[1]].sum(0) for i in range(50)]
    assert_same(kernel_of(formula, x, shapes=[shape])[1], [np.array(expected)])


def test_reductions_nest():
    x, q = floats(131, 6), floats(5, 6)
    j = dsl.reduce_axis(6)
    own = over_ranges([], lambda x, q, b, k: dsl.exp(dsl.sum(x[k, j] * q[b, j], j) / 4))
    expected = [np.exp(x[a:b] @ row / 4).sum() for (a, b), row in zip(RANGES, q, strict=True)]
    assert_same(kernel_of(own, OFFSETS, x, q)[1], [np.array(expected)])
    shared = over_ranges([], lambda x, b, k: abs(dsl.sum(x[k, j], j)))
    assert_same(kernel_of(shared, OFFSETS, x)[1], [np.array([abs(x[a:b].sum(1)).sum() for a, b in RANGES])])

    def pairs(x):
        def element(i):
            k = dsl.reduce_axis((dsl.max(i - 4, 0), i + 1))
            m = dsl.reduce_axis(k)
            return dsl.sum(x[k] * x[m], [k, m])

        return dsl.compute(x.shape, element)

    y = floats(20)
    expected = [sum(y[k] * y[:k].sum() for k in range(max(i - 4, 0), i + 1)) for i in range(20)]
    assert_same(kernel_of(pairs, y)[1], [np.float32(expected)])


def rules_of(formula, *arrays):
    return dsl.auto_schedule(formula(*(dsl.placeholder(x.shape, x.dtype) for x in arrays))).describe()


def test_a_product_over_each_range_is_a_matmul():
    x, y = floats(131, 14), floats(131, 40)
    formula = over_ranges([14, 40], lambda x, y, b, k, i, j: x[k, i] * y[k, j])
    assert_same(kernel_of(formula, OFFSETS, x, y)[1], [np.array([x[a:b].T @ y[a:b] for a, b in RANGES])])
    assert "rule: contraction" in rules_of(formula, OFFSETS, x, y)


@pytest.mark.parametrize("rows", [45, "t"])
def test_rows_that_pick_their_matrix_run_as_matmuls(rows):
    def formula(x, w, chosen):
        k = dsl.reduce_axis(x.shape[1])
        return dsl.compute((x.shape[0], 40), lambda t, n: dsl.sum(x[t, k] * w[chosen[t], k, n], k))

    x, w, chosen = floats(45, 30), floats(4, 30, 40), np.arange(45) ** 2 % 7
    kernel, got = kernel_of(formula, x, w, chosen, shapes=[(rows, 30), w.shape, (rows,)])
    assert_same(got, [np.einsum("tk,tkn->tn", x, w[np.minimum(chosen, 3)])])
    assert "rule: contraction" in rules_of(formula, x, w, chosen)
    for count in [0, 1] if rows == "t" else []:
        assert_same(kernel.run(x[:count], w, chosen[:count]), [got[0][:count]])


def merge_moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count


welford = dsl.reducer(merge_moments, (0.0, 0.0, 0.0))
# Matrices [[a, b], [0, 1]] of integers that wrap: any change of order shows.
compose = dsl.reducer(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (1, 0))


@pytest.mark.parametrize("shape", [(3, 2500), (40, 3), (5, 21), (1, 140_001)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_reducer_keeps_its_terms_in_order(shape, axis):
    def formula(x):
        k = dsl.reduce_axis(x.shape[axis])
        at = (lambda i: x[i, k]) if axis else (lambda i: x[k, i])
        return dsl.compute([x.shape[1 - axis]], lambda i: compose((at(i) | 1, at(i)), k))

    x = (floats(*shape) * 100).astype(np.int32)
    x = x if axis else x.T.copy()
    rows = np.moveaxis(x, axis, 0)
    later = np.cumprod((rows | 1)[:0:-1], 0, np.int32)[::-1]
    offset = (rows[:-1] * later).sum(0, np.int32) + rows[-1]
    kernel, got = kernel_of(formula, x)
    assert_same(got, [(rows | 1).prod(0, np.int32), offset])
    assert kernel.launch_count == (2 if x.size > 100_000 else 1)


def test_a_reducer_fuses_with_what_reads_it():
    def normalised(x):
        k = dsl.reduce_axis(x.shape[1])
        count, mean, squares = dsl.compute([x.shape[0]], lambda i: welford((1.0, x[i, k], 0.0), k))
        return (x - mean[:, None]) * dsl.rsqrt(squares / count)[:, None]

    x = floats(6, 77) + 3
    kernel, got = kernel_of(normalised, x, shapes=[("m", "n")])
    assert_same(got, [(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)])
    assert kernel.launch_count == 1


def test_a_reducer_takes_ragged_ranges():
    x = floats(131)
    _, got = kernel_of(over_ranges([], lambda x, b, k: (1.0, x[k], 0.0), welford), OFFSETS, x)
    assert_same(got[1:2], [np.float32([x[a:b].mean() if b > a else 0 for a, b in RANGES])])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, k: dsl.reduce_axis((0, x[0])), "bound of dtype f32"),
        (lambda x, k: dsl.reduce_axis((1, 2, 3)), "a pair of bounds"),
        (lambda x, k: dsl.sum(x[j := dsl.reduce_axis((1, 9))], j), "extent of its index"),
        (lambda x, k: welford((x[k], x[k]), k), "got 2 values and an identity of 3"),
        (
            lambda x, k: dsl.reducer(lambda a, b: a > b, 0.0)(x[k], k),
            "got boolean from `combine`, expected f32",
        ),
        (
            lambda x, k: dsl.reducer(lambda a, b: a + b * x[0], 0.0)(x[k], k),
            "only its arguments and constants",
        ),
    ],
)
def test_bad_input_is_an_error_at_the_users_line(formula, message):
    with pytest.raises(opsmith.Error, match=rf"test_ragged.py:\d+.*{message}"):
        dsl.compute([], lambda: formula(dsl.placeholder([8]), dsl.reduce_axis(8)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_reduction_that_turns_out_to_have_one_term_takes_it_once(order):
    def formula(x, y, z):
        return dsl.vadd(*[dsl.vadd(x, y).sum(0), z.sum(0)][::order])

    arrays = floats(1, 40), floats(1, 40), floats(5, 40)
    _, got = kernel_of(formula, *arrays, shapes=[("n", 40), (1, 40), (5, 40)])
    assert_same(got, [2 * floats(1, 40)[0] + floats(5, 40).sum(0)])


def test_components_pass_between_the_parts_of_a_kernel():
    x = floats(2, 5, 16, 14)
    _, got = kernel_of(lambda x: dsl.argmax(x, 1).max(1), x, shapes=[(2, "n", 16, 14)])
    assert_same(got, [x.argmax(1).max(1)])


@pytest.mark.parametrize("length", [3, 6])
def test_bounds_from_indices_are_cut_even_where_they_come_out_constant(length):
    def blocks(x):
        def of_block(i):
            k = dsl.reduce_axis((i // 4 * 4, i // 4 * 4 + 4))
            return dsl.sum(x[k], k)

        return dsl.compute(x.shape, of_block)

    x = floats(length)
    assert_same(kernel_of(blocks, x)[1], [np.float32([x[i // 4 * 4 :][:4].sum() for i in range(length)])])
