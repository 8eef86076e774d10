"""NumPy's arrays as constants, and `where`."""

import numpy as np
import pytest
from support import assert_same, floats, ints, kernel_of

import opsmith
from opsmith import dsl


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint16", "int64", "bool"])
def test_a_table_keeps_its_elements(dtype):
    small, large = ((abs(floats(count)) * 40 * (floats(count) > -1)).astype(dtype) for count in (7, 301))
    ids = ints(6, 0, 300, 3)

    def formula(ids):
        return [
            dsl.compute([4], lambda i, table=table: dsl.constant(table)[ids[i]]) for table in (small, large)
        ]

    assert_same(kernel_of(formula, ids)[1], [small[np.minimum(ids, 6)], large[ids]], tolerance=0)


def test_an_array_takes_the_dtype_of_the_tensor_beside_it():
    x, row, matrix = floats(3, 5), np.linspace(0, 1, 5), floats(5, 20)
    _, got = kernel_of(lambda x: [row - x, x @ matrix, dsl.where(row > 0.3, x, row)], x)
    assert_same(got, [np.float32(row - x), x @ matrix, np.float32(np.where(row > 0.3, x, row))])
    with pytest.raises(opsmith.Error, match=r"element 0\.25, expected values that i32 holds"):
        dsl.placeholder([5], "int32") * row


def test_a_table_is_a_copy():
    table, x = np.float32([1, 2]), dsl.placeholder([2])
    y = x * table
    table[:] = 0
    assert dsl.interpret(y, {x: np.float32([3, 4])}).tolist() == [3, 8]


def test_where_broadcasts():
    a, b = floats(4, 1), floats(6)
    _, got = kernel_of(
        lambda a, b: [dsl.where(a > 0, b, -1), dsl.where(a > b, 1.5, 0), dsl.where(False, a, b)], a, b
    )
    assert_same(
        got, [np.where(a > 0, b, -1), np.float32(np.where(a > b, 1.5, 0)), np.where(False, a, b)], tolerance=0
    )
    with pytest.raises(opsmith.Error, match="expected a boolean"):
        dsl.where(dsl.placeholder([2]), 1, 0)
