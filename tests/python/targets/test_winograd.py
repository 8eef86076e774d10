"""What the docs promise of a fast convolution: each output depends on its own window alone."""

import platform

import numpy as np
import pytest
from support import floats, session_of

import opsmith

SLOW_BYTES = "x86-64-v2" if platform.machine() == "x86_64" else "aarch64"
CHANNELS = 96
ROUNDING = 2.0**-24
MOST_ROUNDINGS = 4 * 9 * CHANNELS  # A direct sum could have one for each term.
FILTERS = floats(80, CHANNELS, 3, 3)
IDENTITY = np.eye(CHANNELS, dtype=np.float32)[..., None, None]  # It puts the channels last.


@pytest.fixture(params=[(4, 30, True), (4, 30, False), (2, 10, False)], ids=["symbolic", "F4", "F2"])
def convolution(request):
    """A function of the image and the filters, and an image of noise."""
    tile, side, is_symbolic = request.param
    shape = f"1,{CHANNELS},h,w" if is_symbolic else f"1,{CHANNELS},{side},{side}"
    text = f"""g (float[{shape}] x) => (float[] y) {{
        t = Conv(x, identity) y = Conv<pads=[1,1,1,1]>(t, filters) }}"""

    def convolved(x, filters):
        session = session_of(text, filters=filters, identity=IDENTITY)
        assert f"Winograd F({tile}, 3)" in [kernel["schedule"] for kernel in session.explain()["kernels"]]
        return session.run(None, {"x": x})[0]

    return convolved, floats(1, CHANNELS, side, side)


def exact(x, filters):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxab,ocab->noyx", windows, filters, optimize=True)


def roundings(got, x, filters):
    """The largest error, in roundings of its own window's terms. A window of zeros may have none."""
    scale = ROUNDING * exact(np.abs(x), np.abs(filters))
    return (np.abs(got - exact(x, filters)) / (scale + 1e-300)).max()


@pytest.mark.parametrize("factor", [0, 1e-6, 1, 10, 30, 100, 300, 1e3, 1e6, 1e30])
def test_a_patch_of_another_scale_stays_in_its_windows(convolution, factor):
    convolved, x = convolution
    x[:, :, 3, 4] *= factor
    x[:, :, 5:, 6:] *= factor
    x[:, 7, 1, 1] *= factor
    assert roundings(convolved(x, FILTERS), x, FILTERS) <= MOST_ROUNDINGS


def test_a_huge_element_in_every_window_does_not_drown_a_weight_of_zero(convolution):
    convolved, x = convolution
    filters = FILTERS.copy()
    filters[::2, 7, 0, 0] = 0
    x[:, 7, 2, 2] = x[:, 7, -1, -1] = 1e9
    assert roundings(convolved(x, filters), x, filters) <= MOST_ROUNDINGS


def test_a_loud_channel_with_small_weights_does_not_hide_a_peak_in_another(convolution):
    convolved, x = convolution
    filters = FILTERS.copy()
    x[:, 0] *= 1e6
    filters[:, 0] *= 1e-6
    x[:, 1, 4, 4] = 1e6
    assert roundings(convolved(x, filters), x, filters) <= MOST_ROUNDINGS


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_a_value_that_overflows_reaches_only_its_windows(convolution, value):
    convolved, x = convolution
    expected = exact(x, FILTERS)
    x[0, 5, 4, 3] = value
    got = convolved(x, FILTERS)
    inside = np.zeros(got.shape, bool)
    inside[:, :, 3:6, 2:5] = True
    np.testing.assert_allclose(got[~inside], expected[~inside], atol=1e-3)
    assert not (np.abs(got[inside]) < 1e30).any()


def test_small_integers_stay_exact(convolution):
    convolved, x = convolution
    for filters in (np.ones_like(FILTERS), np.rint(3 * FILTERS)):
        np.testing.assert_array_equal(convolved(np.rint(4 * x), filters), exact(np.rint(4 * x), filters))


def test_a_sum_of_squares_is_not_negative(convolution):
    convolved, x = convolution
    filters = FILTERS.copy()
    filters[3] = 0
    filters[3, 0] = np.abs(FILTERS[3, 0])
    x[:, 0] = (x[:, 0] * (x[:, 1] > 1.5)) ** 2
    got = convolved(x, filters)[:, 3]
    assert (got >= 0).all()
    np.testing.assert_array_equal(got == 0, exact(x, filters)[:, 3] == 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "side"), [(64, 28), (128, 23), (256, 14)])
def test_a_convolution_of_bytes_is_exact_at_the_ends_of_their_range(dtype, channels, side):
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    filters = random.integers(-128, 128, (80, channels, 3, 3)).astype(np.int8)
    filters[0], filters[1], filters[2, :, 1] = -128, 127, -128
    text = f"""g ({info.dtype}[2,{channels},{side},{side}] x) => (int32[] y) {{
        y = ConvInteger<pads=[1,1,1,1]>(x, filters, zero) }}"""
    options = opsmith.SessionOptions(target=SLOW_BYTES)
    session = session_of(text, options=options, filters=filters, zero=dtype(info.min + 3))
    assert "Winograd F(2, 3)" in [kernel["schedule"] for kernel in session.explain()["kernels"]]
    x = random.integers(info.min, info.max + 1, (2, channels, side, side)).astype(dtype)
    x[1] = info.max
    x[1, :, ::3, ::2] = info.min
    np.testing.assert_array_equal(
        session.run(None, {"x": x})[0], exact(x - np.float64(info.min + 3), filters)
    )
