"""An index or a bound that cannot be meant is an error."""

import numpy as np
import pytest

import opsmith
from opsmith import dsl

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(params=["fixed", "symbolic"])
def result_of(request):
    def run(formula, *arrays):
        inputs = [
            dsl.placeholder(x.shape if request.param == "fixed" else [-1] * x.ndim, x.dtype, name)
            for name, x in zip("ab", arrays, strict=False)
        ]
        y = formula(*inputs)
        kernel = dsl.build(dsl.auto_schedule(y), tensor_list=[*inputs, y], output_dir=None)
        [result] = kernel.run(*arrays)
        np.testing.assert_array_equal(dsl.interpret(y, dict(zip(inputs, arrays, strict=True))), result)
        return result.tolist()

    return run


def column(position):
    return lambda x: dsl.compute([x.shape[0]], lambda i: x[i, position])


def dot(a, b):
    k = dsl.reduce_axis(a.shape[0])
    return dsl.compute([1], lambda _: dsl.sum(a[k] * b[k], k))


@pytest.mark.parametrize("position", [-4, -1, 0, 3])
def test_a_negative_constant_counts_from_the_end(result_of, position):
    assert result_of(column(position), X) == X[:, position].tolist()


@pytest.mark.parametrize("position", [-5, 4])
def test_a_constant_past_either_end_is_refused(result_of, position):
    with pytest.raises(opsmith.Error, match=f"test_indices.py:.*`a`.*axis 1.*index {position}"):
        result_of(column(position), X)


def test_an_index_may_be_shorter_than_its_axis_but_not_longer(result_of):
    assert result_of(dot, X[0, :2], X[1]) == [5]
    with pytest.raises(opsmith.Error, match="`b`.*axis 0.*got .*4, expected at most .*2"):
        result_of(dot, X[1], X[0, :2])
    with pytest.raises(opsmith.Error, match="`b`.*axis 0"):
        result_of(lambda a, b: dsl.compute(a.shape, lambda i: a[i] + b[i]), X[1], X[0, :2])


def test_computed_and_guarded_indices_clamp(result_of):
    assert result_of(lambda x: dsl.compute(x.shape, lambda i: x[i - 1]), X[1]) == [4, 4, 5, 6]
    assert result_of(lambda x: dsl.compute([2], lambda i: x[i // 8 - 1] + x[i - i + 9]), X[1]) == [11, 11]
    padded = result_of(lambda x: dsl.compute([6], lambda i: dsl.select(i < x.shape[0], x[i], 0)), X[1])
    assert padded == [4, 5, 6, 7, 0, 0]


def test_clip_refuses_reversed_bounds(result_of):
    assert result_of(lambda x: dsl.clip(x, 6, 5), X[1]) == [5, 5, 6, 6]
    with pytest.raises(opsmith.Error, match="upper bound comes first"):
        result_of(lambda x: dsl.clip(x, 2, 5), X)
    assert result_of(lambda x, b: dsl.clip(x, b[1], b[0]), X[1], X[1, 1:]) == [5, 5, 6, 6]
    with pytest.raises(opsmith.Error, match="upper bound comes first"):
        result_of(lambda x, b: dsl.clip(x, b[0], b[1]), X[1], X[1, 1:])


def test_a_fraction_beside_integers_is_refused(result_of):
    whole = X[1].astype(np.int32)
    assert result_of(lambda x: dsl.vmuls(x, 2.0), whole) == [8, 10, 12, 14]
    with pytest.raises(opsmith.Error, match="got 2.5 beside i32"):
        result_of(lambda x: dsl.vmuls(x, 2.5), whole)
