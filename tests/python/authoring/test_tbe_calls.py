"""Through TBE's modules, TBE's conventions hold where those of `opsmith.dsl` differ."""

import importlib
import re

import numpy as np
import pytest
from support import assert_same, floats

import opsmith
from opsmith import dsl

opsmith.replace_tbe()
tbe, cce, tvm, platform, shape_util, para_check = map(
    importlib.import_module,
    [
        *("tbe.dsl", "te.lang.cce", "tbe.tvm", "tbe.common.platform"),
        *("te.utils.shape_util", "te.utils.para_check"),
    ],
)

X, Y = floats(3, 8), floats(3, 8)[::-1]
WHOLE, IDS = np.arange(6, dtype=np.int32).reshape(3, 2) - 2, np.array([1, 1, 0], np.int32)
IMAGE, FILTERS, VOLUME = floats(1, 19, 4, 4), floats(18, 19, 2, 3), floats(1, 2, 4, 4, 4)


def results_of(formula, *arrays):
    inputs = [tvm.placeholder(array.shape, array.dtype.name) for array in arrays]
    results = formula(*inputs)
    results = list(results) if isinstance(results, list | tuple) else [results]
    return dsl.interpret(results, dict(zip(inputs, arrays, strict=True)))


def product(a, b):
    k = tvm.reduce_axis((0, a.shape[1]), name="k")
    return tvm.compute((3, 3), lambda i, j: tvm.sum(a[i, k] * b[j, k], axis=k), name="product")


def chosen(x):
    return tvm.compute(
        x.shape, lambda i, j: tvm.select(tvm.all(i > 0, j < 4), x[i, j], tvm.min_value("float32"))
    )


CASES = [
    (lambda x: tbe.reduce_sum(x, [0, 1]), [X], [X.sum().reshape(1)]),
    (lambda x: cce.sum(raw_tensor=x, axis=-1), [X], [X.sum(-1)]),
    (lambda x: cce.reduce_min(x, 0, False, priority_flag=True), [X], [X.min(0)]),
    (lambda x, y: tbe.tuple_sum([x, x], [0, 1]), [X, Y], [X.sum().reshape(1)] * 2),
    (lambda x: cce.vlog(cce.vabs(x), 1), [X], [np.log(abs(X))]),
    (lambda x: cce.cast_to_round(x, "int32"), [np.float32([2.5, -0.5])], [np.int32([3, -1])]),
    (lambda x: tbe.broadcast(0.5, x.shape), [X], [np.full((3, 8), 0.5, np.float16)]),
    (lambda x: tbe.broadcast(tvm.const(2.5, "int8"), [2]), [X], [np.int8([2, 2])]),
    (lambda n: tbe.vmuls(n, -2.75), [WHOLE], [WHOLE * -2]),
    (lambda n: tbe.vsel(tbe.vcmp(n, 0.5, "gt"), n, 7.5), [WHOLE], [np.where(WHOLE > 0, WHOLE, 7)]),
    (lambda x: tbe.vsel(tbe.vcmp(x, 0, mode="bit"), 1, 0), [X], [(X < 0).astype(np.float16)]),
    (lambda c, x: tbe.vsel(c, x, 0), [(X > 0).astype(np.int8), X], [X.clip(0)]),
    (lambda x: tbe.sort(x, return_type="both", indices_dtype="int64"), [X], [np.sort(X), X.argsort()]),
    (lambda x: tbe.vabs(tbe.topk(x, 2)), [X], [abs(np.sort(X)[:, :2])]),
    (lambda x: cce.split(x, 1, [3, 5])[1], [X], [X[:, :3], X[:, 3:]]),
    (lambda x: tbe.slice(x, [1, 0], [3, 2]), [X], [X[1:, :2]]),
    (lambda n, i: cce.unsorted_segment_min(n, i, 2, 0), [WHOLE, IDS], [np.int32([[0, 0], [-2, -1]])]),
    (lambda n, i: tbe.scatter(n, i, n, ""), [WHOLE, IDS[:, None]], [np.int32([[0, 2], [-2, 1], [2, 3]])]),
    (lambda a, b: tbe.matmul(a, b, False, True, "ND", "ND", 9.0), [X, Y], [(X @ Y.T).astype(np.float16)]),
    (
        lambda a, b, alpha: tbe.gemm(a, b, {"alpha": alpha, "trans_a": True, "dst_dtype": "float32"}),
        [X, Y, np.float32([2])],
        [2 * X.T @ Y],
    ),
    (lambda x: tvm.compute([3], lambda i: tvm.min(x[i, (k := tvm.reduce_axis((0, 8)))], k)), [X], [X.min(1)]),
    (product, [X, Y], [X @ Y.T]),
    (chosen, [X], [np.pad(X[1:, :4], [(1, 0), (0, 4)], constant_values=np.finfo(np.float32).min)]),
]


@pytest.mark.parametrize(("formula", "arrays", "expected"), CASES)
def test_a_call_means_what_it_does_in_tbe(formula, arrays, expected):
    assert_same(results_of(formula, *arrays), expected)


def blocked(x):
    """NCHW as NC1HWC0, or NCDHW as NDC1HWC0."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % 16), *[(0, 0)] * (x.ndim - 2)])
    blocks = np.moveaxis(padded.reshape(len(x), -1, 16, *x.shape[2:]), 2, -1)
    return np.ascontiguousarray(blocks if x.ndim == 4 else blocks.swapaxes(1, 2))


def test_convolution_takes_stored_shapes_or_logical_ones():
    fractal = (
        np.pad(blocked(FILTERS), [(0, 14), *[(0, 0)] * 4]).transpose(1, 2, 3, 0, 4).reshape(12, 2, 16, 16)
    )
    keys = {"pad_h": [1, 0], "pad_w": [0, 1], "stride_h": 2, "filter_h": 2, "filter_w": 3, "offset_x": 0}

    def convolved(x, w, b):
        return tbe.conv(x, w, keys | {"bias_tensor": b, "res_dtype": "float32"})

    def own(x, w, b):
        return dsl.conv(x, w, pads=[1, 0, 0, 1], strides=[2, 1], bias_tensor=b)

    (expected,) = results_of(own, IMAGE, FILTERS, floats(18))
    assert_same(results_of(convolved, IMAGE, FILTERS, floats(18)), [expected])
    stored = results_of(convolved, blocked(IMAGE), fractal, floats(18))
    assert_same(stored, [blocked(expected).reshape(1, 2, -1, 16)])


def test_the_other_convolutions_read_their_dicts():
    x, w, dy = (tvm.placeholder(shape, "float32") for shape in [(1, 2, 8, 6), (4, 2, 3, 3), (1, 4, 3, 4)])
    keys = {"strides": (2, 1), "padding": (1, 1, 0, 0), "dilations": (1, 1, 2, 1)}
    assert str(tbe.conv2d_backprop_input(w, dy, w.shape, x.shape, keys)) == "f16[1, 2, 8, 6]"
    assert str(tbe.conv2d_backprop_filter(x, dy, w.shape, keys | {"res_dtype": "float32"})) == str(w)
    x, w = tvm.placeholder((1, 2, 8, 6, 4), "float16"), tvm.placeholder((4, 2, 2, 3, 1), "float16")
    dy = tbe.conv3d(x, w, w.shape, {"strides": (2, 1, 1), "pads": (0, 0, 1, 1, 0, 0)})
    keys = {"strides": (1, 2, 1, 1, 1), "pads": (0, 0, 1, 1, 0, 0), "dilations": (1,) * 5}
    assert dy.shape == [1, 4, 4, 6, 4]
    assert tbe.conv3d_backprop_input(w, dy, w.shape, (1, 8, 6, 4, 2), keys).shape == x.shape
    assert tbe.conv3d_backprop_filter(x, dy, w.shape, keys).shape == w.shape


def test_pooling_takes_stored_shapes():
    peaks = IMAGE.reshape(1, 19, 2, 2, 2, 2).max((3, 5))
    pooled = results_of(lambda x: tbe.pooling2d(x, (2, 2), (2, 2), "MAX", pad=(1,) * 4), blocked(IMAGE))
    pooled += results_of(lambda x: tbe.pooling2d(x, (2, 2), (2, 2), "MAX", data_mode=0), IMAGE)
    pooled += results_of(
        lambda x: tbe.reduce_window(x, "MAX", [2, 3], [2, 2], [2, 2], [1, 1], "CALCULATED", [[0, 0]] * 2),
        IMAGE,
    )
    assert_same(pooled, [blocked(peaks), peaks, peaks])
    peaks, window = VOLUME.reshape(1, 2, 2, 2, 2, 2, 2, 2).max((3, 5, 7)), (1, 2, 2, 2, 1)
    pooled = results_of(lambda x: tbe.pooling3d(x, (2, 2, 2), (2, 2, 2), pads=(0,) * 6), blocked(VOLUME))
    for x in (blocked(VOLUME), np.moveaxis(VOLUME, 1, -1)):
        pooled += results_of(lambda x: tbe.max_pooling3d_grad_grad(x, None, x, None, window, window), x)
    assert_same(pooled, [blocked(peaks), blocked(peaks), np.moveaxis(peaks, 1, -1)])


def test_a_dynamic_operator_gets_the_unified_forms():
    x = tvm.placeholder((3, 8), "float16")
    assert (tbe.split(x, 1, [3, 5])[0], str(tbe.vcmp(x, x, "lt", "bit"))) == ([[3, 3], [3, 5]], "u8[3, 1]")
    with tbe.compute():
        assert [piece.shape for piece in tbe.split(x, 1, [3, 5])] == [[3, 3], [3, 5]]
        assert tbe.vcmp(x, x, "lt", "bit").shape == [3, 8]


def test_shapes_are_lists():
    x = tbe.vexp(tvm.placeholder((2, 3), name="x", attrs={"format": "ND"}))
    assert x.shape[:1] + [1] == [2, 1] and x.shape[1].value == 3 and isinstance(x.shape[0], tvm.expr.IntImm)
    assert shape_util.produce_shapes((2, 1), [3]) == ([2, 1], [1, 3], [2, 3])
    assert shape_util.unify_broadcast_shapes([[2, 1], [3]]) == ([2, 1], [1, 3], [2, 3])
    assert shape_util.refine_shapes_for_broadcast((2, 3, 1, 4, 5), (1, 4, 5)) == ([6, 20], [1, 20])
    assert (shape_util.axis_check(3, -1), shape_util.axis_check(3, (-1, 0, 2))) == (2, [0, 2])
    assert shape_util.shape_refine((1, 2, 3), [2]) == ([2, 3], [1])
    assert shape_util.simplify_axis_shape((2, 3, 4, 5), [1, 2]) == ([2, 12, 5], [1])
    assert shape_util.refine_shape_axes((2, 3, 1, 4, 5), [3, 4]) == ([6, 20], [3])
    assert shape_util.scalar2tensor_one(()) == [1]


def test_elementwise_inputs_share_their_symbols():
    x = {"shape": [-1, 4], "range": [(1, None), (4, 4)]}
    for mode, count in [("elewise", 1), ("broadcast", 2)]:
        (case,) = tbe.classify([x, x], mode)
        assert len({shape_util.variable_shape([each])[0][0] for each in case}) == count


def test_checks_enforce_only_what_tbe_does():
    para_check.check_shape((9, 9), max_dim=2, max_size=2)
    assert para_check.is_scalar([1]) and not para_check.is_scalar([])
    assert platform.api_check_support("te.lang.cce.sum", "float32")
    assert platform.api_check_support("tbe.dsl.cast_to", "s322f32")
    assert platform.intrinsic_check_support("Intrinsic_vln", "float16")
    assert not any(platform.api_check_support(*each) for each in [("vexp", "int32"), ("tik.vadd", "float16")])


REFUSALS = [
    (lambda x: importlib.import_module("te").tik.Tik(), "got `te.tik.Tik`, which programs Ascend hardware"),
    (lambda x: tvm.create_schedule(x.op), "got `tvm.create_schedule`"),
    (lambda x: tvm.ir_builder.create(), "got `tbe.tvm.ir_builder.create`"),
    (lambda x: platform.get_soc_spec(platform.UB_SIZE), "got `UB_SIZE`, which describes Ascend hardware"),
    (lambda x: platform.scope_ubuf, "got `tbe.common.platform.scope_ubuf`"),
    (lambda x: tbe.complex(x, x), "there are no complex dtypes"),
    (lambda x: tbe.matmul(x, x, format_a="FRACTAL_NZ"), "`format_a`: got FRACTAL_NZ, expected ND"),
    (lambda x: tbe.conv(x, x, {"offset_x": 3}), "got `offset_x`"),
    (lambda x: tbe.vadd(x, 1), "vadd: `b`: got 1, expected a Tensor"),
    (lambda x: tbe.classify([{"shape": [-2]}], "broadcast"), "expected a -1 for each axis"),
    (lambda x: tbe.classify([{"rel_pos_to_reduce": "axis"}], "reduce", {"keepdims": True}), "run time"),
    (lambda x: tbe.build(tbe.auto_schedule(-x), {}), "no `tensor_list`"),
    (lambda x: para_check.check_shape_rule([2, 0]), "each size to be at least 1"),
]


@pytest.mark.parametrize(("use", "words"), REFUSALS)
def test_what_is_left_out_is_refused_by_name(use, words):
    line = use.__code__.co_firstlineno
    with pytest.raises(opsmith.Error, match=f"^{re.escape(__file__)}:{line}: .*{re.escape(words)}"):
        use(tvm.placeholder((2, 2)))
