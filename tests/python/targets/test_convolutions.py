"""Each form of convolution, pooling and sampling: the way that it is run, and the numbers."""

import numpy as np
import pytest
from support import TARGETS, floats, kernels_of, model_of

import opsmith

OPEN_SIZES = [{"n": 1, "h": 4, "w": 5}, {"n": 3, "h": 19, "w": 41}]


def layer(nodes, shape):
    return f"g (float[{shape}] x) => (float[] y) {{ {nodes} }}"


def session_of(text, **weights):
    return opsmith.InferenceSession(model_of(text, **weights).SerializeToString())


def formulas_of(text, **weights):
    session = session_of(text, **weights)
    return "".join(
        session.explain_kernel(kernel["name"], "formula") for kernel in session.explain()["kernels"]
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "window", "filters"),
    [
        ("n,40,h,w", "pads = [1, 1, 1, 1]", (1, 40, 3, 3)),
        ("2,7,30,37", "strides = [2, 3], dilations = [3, 2], pads = [3, 0, 1, 4]", (3, 7, 3, 5)),
        ("2,150,9,20", "strides = [1, 1]", (101, 150, 1, 1)),
        ("1,6,5,9,33", "group = 2, pads = [1, 0, 2, 1, 1, 0]", (4, 3, 3, 2, 4)),
        ("2,3,5000", "dilations = [40], pads = [9, 0]", (2, 3, 11)),
    ],
)
def test_few_filters_and_results_that_leave_run_along_the_pixels(shape, window, filters, target):
    text = layer(f"c = Conv <{window}> (x, f) y = Relu(c)", shape)
    assert kernels_of(text, *OPEN_SIZES, target=target, f=floats(*filters)) == ["stencil"]


def test_padded_channels_hold_nothing_of_the_channels_before_them():
    text = layer("p = Pad(x, pads) y = Conv(p, f)", "1,40,12,30")
    assert kernels_of(text, pads=np.array([0, 0, 1, 1, 0, 24, 1, 1]), f=floats(2, 64, 3, 3)) == ["stencil"]


@pytest.mark.parametrize(
    ("shape", "window", "filters"),
    [
        ("n,6,h,w", "strides = [2, 2], pads = [1, 1, 1, 1]", (6, 20, 4, 4)),
        ("2,6,7,9", "strides = [2, 3], output_padding = [1, 2], pads = [1, 0, 0, 2]", (6, 3, 3, 4)),
        ("1,4,5,40", "strides = [2, 2]", (4, 16, 2, 2)),
        ("1,4,6,7", "strides = [3, 2], dilations = [2, 3], group = 4", (4, 1, 2, 3)),
        ("1,4,6,7", "strides = [4, 2], dilations = [1, 2]", (4, 5, 2, 3)),
        ("1,2,3,4,5", "strides = [1, 2, 2], group = 2", (2, 9, 3, 2, 3)),
        ("n,30,w", "strides = [32]", (30, 1, 128)),
        ("n,70,h,w", "strides = [2, 2], pads = [1, 0, 0, 1]", (70, 1, 3, 3)),
        ("2,200,5,9", "strides = [2, 3], dilations = [3, 2], output_padding = [1, 0]", (200, 3, 3, 4)),
        ("1,300,6,7", "strides = [1, 2], group = 2, pads = [1, 2, 1, 0]", (300, 2, 3, 5)),
    ],
)
def test_a_transposed_convolution_gives_the_same_by_phases(shape, window, filters):
    kernels_of(layer(f"y = ConvTranspose <{window}> (x, f)", shape), *OPEN_SIZES, f=floats(*filters))


def test_a_transposed_convolution_multiplies_no_zeros():
    formulas = formulas_of(
        layer("y = ConvTranspose <strides = [128]> (x, f)", "1,50,10"), f=floats(50, 1, 512)
    )
    assert "M 13, N 128 and K 200" in formulas


def test_many_channels_are_multiplied_once_and_then_overlap():
    formulas = formulas_of(
        layer("y = ConvTranspose <strides = [2, 2]> (x, f)", "1,70,9,9"), f=floats(70, 1, 3, 3)
    )
    assert formulas.count("buffer x:") == 1


def test_a_padded_factor_is_stored_before_it_meets_packed_weights():
    text = layer("y = ConvTranspose <strides = [8]> (x, f)", "1,256,50")
    formulas = formulas_of(text, f=floats(256, 128, 16))
    assert "select" not in formulas[formulas.index("a matmul") :].split("\n\n")[0].split("#")[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", ["2,9,12,24", "2,9,5,13", "n,9,h,w"])
def test_a_stencils_vectors_skip_a_wide_halo(shape, target):
    text = layer("y = Conv <dilations = [2, 5], pads = [2, 5, 2, 5]> (x, f)", shape)
    assert kernels_of(text, *OPEN_SIZES, target=target, f=floats(3, 9, 3, 3)) == ["stencil"]


def test_parameters_of_each_channel_do_not_turn_a_norm_across_its_rows():
    nodes = "a = InstanceNormalization(x, p, q) y = BatchNormalization(a, q, p, p, v)"
    weights = {"p": floats(16), "q": floats(16) + 1, "v": np.ones(16, np.float32)}
    assert kernels_of(layer(nodes, "n,16,h,w"), *OPEN_SIZES, **weights) == ["rows"]


def test_small_windows_that_do_not_overlap_are_unrolled():
    text = layer("y = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (x)", "n,3,h,w")
    assert kernels_of(text, *OPEN_SIZES) == ["short reduction"]


def test_a_product_reads_a_norm_transposed_where_it_lies():
    text = layer("a = LayerNormalization(x, g) t = Transpose(a) y = MatMul(a, t)", "300,700")
    assert len(session_of(text, g=floats(700)).explain()["temporaries"]) == 1
    kernels_of(text, g=floats(700))


@pytest.mark.parametrize("rows", [3, 12, 31, "w"])
def test_short_rows_are_whole_at_any_count(rows):
    text = layer("t = Transpose <perm = [0, 2, 1]> (x) y = Tanh(t)", f"5,2,{rows}")
    kernels_of(text, {"w": 1}, {"w": 23})


def test_an_infinite_pixel_reaches_only_its_own_window_of_a_transposed_convolution():
    x = floats(1, 2, 9)
    x[0, 0, 4] = np.inf
    session = session_of(layer("y = ConvTranspose <strides = [2]> (x, f)", "1,2,9"), f=floats(2, 1, 3))
    [y] = session.run(None, {"x": x})
    assert np.flatnonzero(~np.isfinite(y)).tolist() == [8, 9, 10]


def test_blocks_are_added_up_into_an_image():
    text = layer("y = Col2Im <strides = [4, 3], pads = [1, 0, 1, 2]> (x, image, block)", "2,96,70")
    kernels_of(text, image=np.array([31, 31]), block=np.array([8, 6]))


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("MaxPool <kernel_shape = [13, 13], pads = [6, 6, 6, 6]>", "n,3,h,w"),
        ("AveragePool <kernel_shape = [5, 7, 5], strides = [1, 2, 1]>", "1,2,14,30,21"),
        ("AveragePool <kernel_shape = [401], pads = [200, 200]>", "2,3,900"),
        ("MaxPool <kernel_shape = [200], strides = [3]>", "2,3,900"),
        ("MaxPool <kernel_shape = [65], dilations = [2]>", "2,3,900"),
    ],
)
def test_a_wide_window_goes_in_steps(node, shape):
    assert " then ".join(kernels_of(layer(f"y = {node} (x)", shape), *OPEN_SIZES)).count(" then ") > 0


@pytest.mark.parametrize("shape", ["1,32,20,24", "1,16,5,12,16"])
def test_winograd_takes_channels_first_and_three_dimensions(shape):
    sizes = [int(size) for size in shape.split(",")]
    rank = len(sizes) - 2
    text = layer(f"y = Conv <pads = {[1] * 2 * rank}> (x, f)", shape)
    assert kernels_of(text, f=floats(48, sizes[1], *[3] * rank))[-1].startswith("Winograd")


def test_a_norm_reads_a_convolution_in_order():
    nodes = "c = Conv(x, f) g = Reshape(c, groups) y = InstanceNormalization(g, ones, ones)"
    weights = {"f": floats(64, 8, 3, 3), "groups": np.array([2, 16, -1]), "ones": np.ones(16, np.float32)}
    assert " then ".join(kernels_of(layer(nodes, "2,8,34,34"), **weights)).startswith("stencil then rows")


def test_convolutions_write_into_their_concatenation():
    text = layer(
        "a = Conv(x, u) b = Conv <pads = [1, 1, 1, 1]> (x, v) c = Concat <axis = 1> (a, b) y = Relu(c)",
        "n,8,h,w",
    )
    weights = {"u": floats(20, 8, 1, 1), "v": floats(7, 8, 3, 3)}
    assert len(kernels_of(text, *OPEN_SIZES, **weights)) == 2
    assert not session_of(text, **weights).explain()["temporaries"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("batch", [2, "n"])
def test_an_inverted_residual_runs_band_by_band(batch, target):
    nodes = """s = Conv(x, t) e = Conv(s, u) r = Relu(e)
        d = Conv <group = 96, pads = [1, 1, 1, 1], strides = [2, 2]> (r, v)
        p = Conv(d, w) y = GlobalAveragePool(p)"""
    weights = {
        "t": floats(16, 3, 1, 1),
        "u": floats(96, 16, 1, 1),
        "v": floats(96, 1, 3, 3),
        "w": floats(24, 96, 1, 1),
    }
    rules = kernels_of(layer(nodes, f"{batch},3,122,112"), {"n": 1}, {"n": 3}, target=target, **weights)
    assert any("contraction then window" in rule for rule in rules)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_sampler_reads_many_channels_at_once(mode):
    text = f"""g (float[2,20,9,11] x, float[2,13,17,2] grid) => (float[] y) {{
        y = GridSample <mode = "{"bi" + mode}"> (x, grid) }}"""
    kernels_of(text)
    assert "x with axis 1 last" in formulas_of(text)


def test_layers_that_each_find_their_own_size_share_their_code():
    layers = (
        f"p{i} = Greater(x{i}, zero) c{i} = Compress(x{i}, p{i}) x{i + 1} = Log(c{i})" for i in range(3)
    )
    text = f"g (float[n] x0) => (float[] x3) {{ {' '.join(layers)} }}"
    x = np.exp(floats(200) * 3)
    session = session_of(text, zero=np.float32(0))
    [y] = session.run(None, {"x0": x})
    for _ in range(3):
        x = np.log(x[x > 0])
    np.testing.assert_allclose(y, x, atol=1e-3)
    codes = [kernel["code"] for kernel in session.explain()["kernels"]]
    assert len(set(codes)) < len(codes) * 3 / 4


def test_layers_that_differ_only_in_a_size_share_their_code():
    nodes, weights = "x0 = Conv(x, first)", {"first": floats(32, 3, 1, 1)}
    for i in range(20):
        weights[f"w{i}"] = floats(64, 32 + 64 * i, 1, 1) / 20
        pieces = ", ".join(["x0", *(f"c{j}" for j in range(i))])
        nodes += f" j{i} = Concat <axis = 1> ({pieces}) r{i} = Relu(j{i}) c{i} = Conv(r{i}, w{i})"
    text = layer(f"{nodes} y = GlobalAveragePool(c19)", "1,3,14,14")
    kernels_of(text, **weights)
    products = [each for each in session_of(text, **weights).explain()["kernels"] if "Conv" in each["name"]]
    assert len(products) > 5 * len({each["code"] for each in products})
