import numpy as np
import pytest
from support import assert_same, floats, kernel_of

import opsmith
from opsmith import dsl


def expected(name, x, axis=-1, length=None):
    wide = x.astype(np.float64)
    y = getattr(np.fft, name)(wide if name == "rfft" else wide[..., 0] + 1j * wide[..., 1], length, axis)
    return (y if name == "irfft" else np.stack([y.real, y.imag], -1)).astype(x.dtype)


@pytest.mark.parametrize(
    ("name", "shape", "axis", "length"),
    [
        ("fft", (3, 1, 2), -1, None),
        ("fft", (3, 7, 2), -1, None),
        ("ifft", (60, 3, 2), 0, None),
        ("fft", (2, 45, 2), -1, 70),
        ("fft", (131, 2), 0, None),
        ("rfft", (2, 3, 100), -1, None),
        ("rfft", (2, 50), -1, 35),
        ("irfft", (2, 33, 2), -1, None),
        ("irfft", (2, 20, 2), 1, 51),
    ],
)
def test_it_is_numpys(name, shape, axis, length):
    _, got = kernel_of(lambda x: getattr(dsl, name)(x, axis, length), floats(*shape))
    assert_same(got, [expected(name, floats(*shape), axis, length)], tolerance=2e-6)


@pytest.mark.parametrize(
    ("length", "dtype", "tolerance"), [(1 << 17, np.float32, 2e-6), (1500, np.float64, 1e-14)]
)
def test_a_long_one_is_accurate(length, dtype, tolerance):
    x, samples = dsl.placeholder([length], dtype), floats(length).astype(dtype)
    kernel = dsl.build(dsl.auto_schedule(y := dsl.rfft(x)), tensor_list=[x, y], output_dir=None)
    assert_same(kernel.run(samples), [expected("rfft", samples)], tolerance)


def test_one_kernel_takes_any_length():
    kernel, _ = kernel_of(dsl.rfft, floats(2, 6), shapes=[("rows", "n")])
    for shape in [(1, 1), (0, 2), (3, 17), (2, 64), (1, 100_003)]:
        assert_same(kernel.run(floats(*shape)), [expected("rfft", floats(*shape))], tolerance=4e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dsl.fft(dsl.placeholder([4, 8])), "rfft takes a real tensor"),
        (lambda: dsl.rfft(dsl.placeholder([8], "int32")), "expected a float"),
        (lambda: dsl.rfft(dsl.placeholder([8]), length=0), "the length"),
        (lambda: dsl.ifft(dsl.placeholder([8, 2]), axis=1), "got axis 1"),
    ],
)
def test_bad_input_is_an_error_at_the_users_line(call, message):
    with pytest.raises(opsmith.Error, match=rf"test_fft.py:\d+.*{message}"):
        call()
