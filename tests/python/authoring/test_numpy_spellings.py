"""NumPy's spellings on a tensor mean what they do on an array, and its other habits are answered."""

import itertools
import math
import re

import numpy as np
import pytest
from support import assert_same, floats, kernel_of

import opsmith
from opsmith import dsl

X = floats(3, 4, 5)
BYTES = np.arange(200, 224, dtype=np.uint8).reshape(2, 3, 4)

SPELLINGS = [
    (X, lambda x: x[1]),
    (X, lambda x: x[-1, -2]),
    (X, lambda x: x[...]),
    (X, lambda x: x[..., -1]),
    (X, lambda x: x[0, 1, 2, ...]),
    (X, lambda x: x[None, :, None, ..., None]),
    (X, lambda x: x[::-1, np.int64(2), 1:-1:2]),
    (X, lambda x: x[2:1, 1 : 2**70]),
    (X, lambda x: x[1:] - x[:-1]),
    (X, lambda x: x[x.shape[0] - 1, : x.shape[1] // 2, -x.shape[0] :]),
    (X, lambda x: x[-x.shape[0]]),
    (X, lambda x: x.T),
    (X, lambda x: x.transpose(1, -1, 0) + x.transpose((1, 2, 0))),
    (X, lambda x: x.reshape(-1, x.shape[2]) + x.reshape((12, 5))),
    (X, lambda x: (x * 9).astype(np.int32)),
    (X, lambda x: x.sum()),
    (X, lambda x: x.sum(-1) + x.mean(axis=2)),
    (X, lambda x: x.max((0, 2), keepdims=True) - x.min(keepdims=True)),
    (X, lambda x: x.sum(())),
    (X, lambda x: (x > 0).sum(1)),
    (X, lambda x: x @ x[0, 0]),
    (X, lambda x: x[0, :, 0] @ x),
    (X, lambda x: x[0, 0] @ x[1, 1]),
    (X, lambda x: (np.float32(0.5) < +x) & (np.float32(2) - x > 1)),
    (BYTES, lambda x: x.sum(0)),
    (BYTES, lambda x: x.sum(0, dtype=np.uint8)),
    (BYTES, lambda x: x.mean((1, 2))),
]


@pytest.mark.parametrize("shape", [None, ("a", "b", "c")], ids=["static", "symbolic"])
@pytest.mark.parametrize(("array", "spelling"), SPELLINGS)
def test_a_spelling_agrees_with_numpy(array, spelling, shape):
    x = dsl.placeholder(shape or array.shape, array.dtype)
    assert_same([dsl.interpret(spelling(x), {x: array})], [np.asarray(spelling(array))])


def test_every_slice_agrees_at_every_length():
    bounds = [None, -4, -1, 0, 2, 5]
    keys = [slice(*key) for key in itertools.product(bounds, bounds, [None, 2, -1, -3])]
    symbolic = dsl.placeholder(["n"], dsl.i32)
    parts = [symbolic[key] for key in keys]
    for length in (0, 1, 3, 6):
        array, static = np.arange(length, dtype=np.int32), dsl.placeholder([length], dsl.i32)
        expected = [array[key] for key in keys]
        assert_same(dsl.interpret(parts, {symbolic: array}), expected)
        assert_same(dsl.interpret([static[key] for key in keys], {static: array}), expected)


def test_a_symbolic_bound_counts_from_the_end_where_it_is_negative():
    def parts(x, k):
        n = x.shape[0]
        return [x[-k:], x[:k], x[: n - 1], x[n - 1 :: -1], x[n - 3 :], x[k - 2 : n - k], x[k:-k:-2]]

    x, other = dsl.placeholder(["n"], dsl.i32), dsl.placeholder(["k"], dsl.i32)
    formulas = parts(x, other.shape[0])
    for n, k in itertools.product(range(5), range(5)):
        array = np.arange(n, dtype=np.int32)
        assert_same(dsl.interpret(formulas, {x: array, other: np.zeros(k, np.int32)}), parts(array, k))


def test_slices_fuse_into_one_kernel_for_every_size():
    def formula(x):
        return ((x[1:] - x[:-1])[:, None, ::-2] * x[0, :, None]).sum(-1)

    x = dsl.placeholder(("n", "m"))
    assert x[1:].shape == x[:-1].shape == x[: x.shape[0] - 1].shape
    y = formula(x)
    kernel = dsl.build(dsl.auto_schedule(y), tensor_list=[x, y], output_dir=None)
    assert kernel.launch_count == 1
    for array in (floats(9, 21), floats(1, 3), floats(2, 0)):
        assert_same(kernel.run(array), [formula(array)])
    with pytest.raises(opsmith.Error, match=r"test_numpy_spellings.py:\d+: .*axis 0.*index 0"):
        dsl.interpret(x[0], {x: floats(0, 3)})


def test_a_scalar_for_each_axis_is_an_element():
    x, ids = dsl.placeholder(X.shape), dsl.placeholder([1], dsl.i32)
    assert isinstance(x[0, -1, 2], dsl.Expr) and isinstance(x.sum()[()], dsl.Expr)
    copy = dsl.compute(x.shape, lambda *i: x[list(i)] + i[0].astype(dsl.f32))
    results = dsl.interpret([copy, x[ids[0], 1:]], {x: X, ids: np.array([2], np.int32)})
    assert_same(results, [X + np.arange(3, dtype=np.float32)[:, None, None], X[2, 1:]])


def assign(x):
    x[0] = 1


HABITS = [
    (lambda x: x[::0], "got 0 as the step of a slice"),
    (lambda x: x[:: x.shape[0]], "got Dim(n) as the step of a slice"),
    (lambda x: x[: 4 / 2], "got 2.0 as the bound of a slice"),
    (lambda x: x[: x[0, 0]], "dsl.reduce_axis"),
    (lambda x: x[:, 4], "Tensor(f32[n, 4]), axis 1: got the index 4, expected one in [-4, 4)"),
    (lambda x: x[0, 0, :], "got 3 indices, expected at most 2"),
    (lambda x: x[..., 0, ...], "got `...` 2 times"),
    (lambda x: x[0.5], "got the index 0.5"),
    (lambda x: x[True], "got the index True"),
    (lambda x: dsl.compute(x.shape, lambda i, j: x[i][j]), "expected 2 scalar indices"),
    (lambda x: x[x > 0], "dsl.where"),
    (lambda x: x[[0, 1]], "dsl.gather"),
    (lambda x: x[:, x.astype("int32")], "dsl.gather"),
    (assign, "dsl.set_value"),
    (lambda x: np.exp(x), "got `np.exp` on Tensor(f32[n, 4]), expected dsl.exp(x)"),
    (lambda x: np.maximum(x[0, 0], 0), "dsl.max(x, y)"),
    (lambda x: np.sum(x, axis=0), "x.sum(axis)"),
    (lambda x: np.concatenate([x, x]), "dsl.concat"),
    (lambda x: np.median(x), "dsl.compute"),
    (lambda x: np.asarray(x), "dsl.interpret"),
    (lambda x: np.ones(4, np.float32).__iadd__(x), "`a = a + x`"),
    (lambda x: math.exp(x[0, 0]), "dsl.sqrt in place of math's"),
    (lambda x: len(x), "x.shape[0]"),
    (lambda x: list(x), "dsl.scan"),
    (lambda x: range(x.shape[0]), "dsl.scan"),
    (lambda x: x if x.max() > 0 else -x, "dsl.where"),
    (lambda x: x.sum().item(), "x[()]"),
    (lambda x: x.unsqueeze(1), "x[:, None]"),
    (lambda x: dsl.zeros(x.shape), "dsl.broadcast(value, shape, dtype)"),
    (lambda x: dsl.vexp(x[0, 0]), "dsl.broadcast(x, ())"),
    (lambda x: x.view(-1), "x.reshape"),
    (lambda x: x.float(), "x.astype"),
    (lambda x: x[0, 0].exp(), "dsl.exp(x)"),
    (lambda x: x.sum(dim=0), "got the keyword `dim`, expected `axis`"),
    (lambda x: x.sum((1, -1)), "at most once"),
    (lambda x: x.mean(2), "got axis 2, expected one in [-2, 2)"),
    (lambda x: x.max(x), "dsl.max(x, y)"),
    (lambda x: x[None].transpose(1, 2), "expected all 3"),
]


@pytest.mark.parametrize(("habit", "words"), HABITS)
def test_a_habit_is_answered_at_its_line(habit, words):
    line = habit.__code__.co_firstlineno + (habit is assign)
    with pytest.raises(opsmith.Error, match=f"^{re.escape(__file__)}:{line}: .*{re.escape(words)}"):
        habit(dsl.placeholder(("n", 4)))


def test_libraries_can_still_probe_a_tensor_and_count_with_sizes():
    x = dsl.placeholder(("n", 4))
    assert not hasattr(x, "numpy") and not hasattr(x, "anything")
    assert np.prod(x.shape) == math.prod(x.shape) == np.int64(4) * x.shape[0] and np.int64(4) != x.shape[0]


@pytest.mark.parametrize("exponent", [2, 3, 16, -1, -7])
def test_a_whole_power_is_rounded_once(exponent):
    x = np.concatenate(
        [floats(1000) * 9, np.float32([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -1e-45, 1e-20])]
    )
    with np.errstate(all="ignore"):
        expected = (x.astype("float64") ** exponent).astype("float32")
    (got,) = kernel_of(lambda x: x**exponent, x)[1]
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[~np.isnan(x)]), np.signbit(expected[~np.isnan(x)]))
