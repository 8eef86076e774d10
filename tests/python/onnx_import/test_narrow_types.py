import ml_dtypes
import numpy as np
import pytest
from support import agrees, floats, model_of

import opsmith
from opsmith import dsl

FLOATS = [
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]
INTEGERS = ["int2", "int4", "uint2", "uint4"]


def both_ways(array, dtype):
    """A cast by the interpreter, and by a kernel."""
    x = dsl.placeholder(array.shape, array.dtype.name, "x")
    y = dsl.cast_to(x, dtype)
    result = np.empty(array.shape, getattr(ml_dtypes, dtype, dtype))
    dsl.build(dsl.auto_schedule(y), name="k", tensor_list=[x, y], output_dir=None)(array, result)
    return dsl.interpret(y, {x: array}), result


def every_value(name):
    info = ml_dtypes.finfo(name) if name in FLOATS else ml_dtypes.iinfo(getattr(ml_dtypes, name))
    return np.arange(2**info.bits, dtype=np.uint8).view(getattr(ml_dtypes, name))


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_every_code_widens_as_in_ml_dtypes(name):
    for got in both_ways(every_value(name), "float32"):
        np.testing.assert_array_equal(got, every_value(name).astype(np.float32))


@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_nearest_as_in_ml_dtypes(name):
    values = every_value(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    beyond = np.array([1.05, 1.1, 1.2, 1.9, -1.9], np.float32) * np.float32(values[-1])
    x = np.concatenate(
        [values.astype(np.float32), ties, *near, beyond, np.float32([np.inf, -np.inf, 0, -0.0, 1e-30])]
    )
    if name == "float8_e8m0fnu":
        x = x[(np.abs(x) >= 2.0**-126) | (x == 0)]  # ml_dtypes rounds a subnormal up.
    if name != "float4_e2m1fn":
        x = np.append(x, np.float32("nan"))
    for got in both_ways(x, name):
        np.testing.assert_array_equal(got.astype(np.float32), x.astype(got.dtype).astype(np.float32))


@pytest.mark.parametrize("name", INTEGERS)
def test_a_float_saturates_and_an_integer_wraps(name):
    info, whole = ml_dtypes.iinfo(getattr(ml_dtypes, name)), np.arange(-40, 40, dtype=np.int32)
    for got in both_ways(whole, name):
        assert got.astype(int).tolist() == ((whole - info.min) % 2**info.bits + info.min).tolist()
    for got in both_ways(np.float32([-99, -1.9, 0.9, 1.5, np.inf, np.nan]), name):
        assert got.astype(int).tolist() == [info.min, max(info.min, -1), 0, 1, info.max, 0]


@pytest.mark.parametrize("name", ["i4", "f8e4m3fn"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x,
        lambda x: x < x,
        dsl.vexp,
        lambda x: dsl.reduce_max(x, 0),
        dsl.sort,
        lambda x: dsl.matmul(x, x),
    ],
)
def test_arithmetic_asks_for_a_cast(name, call):
    with pytest.raises(opsmith.Error, match=name):
        call(dsl.placeholder([4, 4], name, "x"))


def test_an_odd_number_of_packed_weights_is_read():
    codes = np.arange(-7, 8).reshape(3, 5).astype(ml_dtypes.int4)
    text = """g (float[3,5] x) => (float[3,5] y) {
        t = Transpose(q) w = DequantizeLinear(t, s) v = Transpose(w) y = Add(x, v) }"""
    agrees(model_of(text, 21, q=codes, s=np.float32(0.5)), {"x": floats(3, 5)})
