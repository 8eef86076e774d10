"""Operator files that are written for TBE build by `kernel_name`, and fuse in a model, as they are."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, command, floats, session_of

import opsmith
from opsmith import dsl

FILES = Path(__file__).parent / "tbe_files"
X, ROW = floats(3, 4), floats(4)


@pytest.fixture(autouse=True)
def with_tbe(tmp_path, monkeypatch):
    opsmith.replace_tbe()
    monkeypatch.chdir(tmp_path)


def desc(shape, dtype="float32", **more):
    return {"shape": shape, "dtype": dtype, "format": "ND", "ori_shape": shape, "ori_format": "ND"} | more


def definition(name):
    return runpy.run_path(str(FILES / f"{name}.py"))[name]


def root_shares(x, axis):
    roots = np.sqrt(x.clip(0.25, 1.5))
    return roots / roots.sum(axis, keepdims=True)


def test_a_static_operator_builds_by_its_kernel_name():
    definition("axpy")(desc((3, 4)), desc((4,)), desc((3, 4)), 2.0, kernel_name="mine")
    assert {path.name for path in Path("kernel_meta").iterdir()} == {"mine.o", "mine.json", "mine.h"}
    assert_same(dsl.Kernel.load("kernel_meta/mine").run(X, ROW[None]), [2 * X + ROW])


def test_the_earlier_namespace_builds_too():
    definition("root_share")({"shape": (3, 4), "dtype": "Float32"}, {"shape": (3, 4), "dtype": "float32"}, 0)
    assert_same(dsl.Kernel.load("kernel_meta/root_share").run(X), [root_shares(X, 0)])


def test_a_dynamic_operator_serves_every_size_in_its_range():
    x, y = desc((-1, -1), range=[(1, 5), (1, None)]), desc((-1,), range=[(1, None)])
    definition("squared_gap")(x, y, x, "gap")
    kernel = dsl.Kernel.load("kernel_meta/gap")
    for a, b in [(X, ROW), (X, ROW[:1]), (floats(5, 1), floats(19))]:
        assert_same(kernel.run(a, b), [(a - b) ** 2])
    with pytest.raises(opsmith.Error, match=r"squared_gap.py:\d+: .*range of `data_x`, axis 0"):
        kernel.run(floats(6, 4), ROW)


def test_build_op_calls_the_definition_function_with_whole_descriptors():
    definition("peak")
    kernel = dsl.build_op("Peak", {"x": {"shape": ("n", -1)}}, {"axes": [0, -1]}, name="all")
    assert [each.name for each in kernel.parameters] == ["data", "output"]
    assert_same(kernel.run(X), [abs(X).max().reshape(1)])


def test_build_op_keeps_the_padding_of_a_blocked_format_out_of_the_result():
    definition("root_share")
    x, stored = floats(1, 3, 2, 2), np.full((1, 1, 2, 2, 16), 9, np.float32)
    stored[:, 0, ..., :3] = x.transpose(0, 2, 3, 1)
    inputs = {"input_x": {"ori_shape": x.shape, "format": "NC1HWC0"}}
    (result,) = dsl.build_op("root_share", inputs, {"axis": 1}, name="blocked").run(stored)
    assert_same([result[:, 0, ..., :3]], [root_shares(x, 1).transpose(0, 2, 3, 1)])
    assert not result[..., 3:].any() and Path("kernel_meta/blocked.o").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((desc((4,), "int32"), desc((4,)), desc((4,)), 1.0), "`x`: got int32, expected one of float16"),
        ((desc((4,)), desc((3,)), desc((4,)), 1.0), "expected shapes that broadcast (E80013)"),
        ((desc((4,)), desc((4,)), desc((4,)), 1), "axpy: `alpha`: got 1, expected the type float (E80003)"),
        ((desc((4,)), None, desc((4,)), 1.0), "`y`: got None, expected a required input (E80001)"),
        (({"shape": (4,), "dtype": "float32"}, desc((4,)), desc((4,)), 1.0), "with no `format`"),
        ((desc((4,), format="nchw"), desc((4,)), desc((4,)), 1.0), "E80015"),
        ((desc((-1,)), desc((4,)), desc((4,)), 1.0), "got the range None"),
        ((desc((1,) * 9), desc((4,)), desc((4,)), 1.0), "expected a rank from 0 to 8"),
        ((desc((4,)), desc((4,)), desc((4,)), 1.0, "9lives"), "not starting with a digit"),
    ],
)
def test_a_bad_argument_is_an_error_in_the_operators_file(arguments, words):
    with pytest.raises(RuntimeError, match=rf"^{re.escape(str(FILES))}/axpy.py:\d+: .*{re.escape(words)}"):
        definition("axpy")(*arguments)


def test_the_compute_functions_fuse_in_a_model():
    text = """g (float[3,4] x) => (float[3,4] y, float[3,1] z) {
        p = MatMul(x, w)  a = my.Axpy<alpha = 0.5>(p, b)  y = my.SquaredGap(a, b)
        s = my.root_share(x)  z = my.Peak<axes = [1], keepdims = 1>(s) }"""
    options = opsmith.SessionOptions(ops=sorted(map(str, FILES.glob("*.py"))))
    session = session_of(text, options=options, w=floats(4, 4), b=ROW)
    expected = [(X @ floats(4, 4) / 2) ** 2, root_shares(X, -1).max(1, keepdims=True)]
    assert_same(session.run(None, {"x": X}), expected)
    assert len(session.explain()["kernels"]) == 2


def test_the_command_finds_tbe_for_a_neighbour_of_its_file():
    Path("gap.py").write_text((FILES / "squared_gap.py").read_text())
    Path("ops.py").write_text("import gap\n")
    inputs = ["--input", "x=f32[-1,4]", "--input", "y=f32[4]"]
    command("build", "SquaredGap", "--ops", "ops.py", *inputs, "--kernel-name", "gap", "-o", "out")
    assert_same(dsl.Kernel.load("out/gap").run(X, ROW), [(X - ROW) ** 2])


def test_a_neighbour_that_is_named_te_stays_the_files_own():
    Path("te.py").write_text("NAME = 'Neighbourly'\n")
    Path("ops.py").write_text("import opsmith, te\nopsmith.register_op_compute(te.NAME)(lambda x: -x)\n")
    assert "Neighbourly(x)" in command("ops", "--ops", "ops.py")


def signature_of(name):
    with pytest.raises(opsmith.Error) as raised:
        dsl.call_op(name, [], {"absent": 1})
    return str(raised.value).partition("expected those of ")[2]


def test_output_descriptors_show_by_their_use_where_no_flags_say():
    from tbe.common.register import register_op_compute

    def helper(x, y, z, kernel_name):
        return x + y

    @register_op_compute("A")
    def unused(x, y, z, axis, keep_dims=False, attrs={}, kernel_name="a"):  # noqa: B006
        return (x * y).sum(axis % x.rank, keepdims=keep_dims)

    @register_op_compute("B")
    def read_as_a_dict(x, bias, first, second, scale, dst_type=None, kernel_name="b"):
        total = x if bias is None else x + bias
        return [total.astype(dst_type or first.get("dtype")), (x * scale).astype(second["dtype"])]

    @register_op_compute("C")
    def handed_on(x, y, z, kernel_name="c"):
        return helper(x, y, z, kernel_name)

    signatures = ["A(x, y, axis, keep_dims = false)", "B(x, bias?, scale, dst_type?)", "C(x, y)"]
    assert [signature_of(name) for name in "ABC"] == signatures
    x = dsl.placeholder((3, 4), "float16")
    assert dsl.call_op("A", [x, x], {"axis": -1})[0].shape == (3,)
    results = dsl.call_op("B", [x], {"scale": 2, "dst_type": "int32"})
    assert [each.dtype for each in results] == ["int32", "float16"]


def test_flags_give_lists_optional_inputs_and_every_kind_of_attribute():
    from tbe import dsl as tbe
    from tbe import tvm
    from tbe.common.register import register_op_compute, register_operator
    from tbe.common.utils import para_check as check

    seen = []

    @register_op_compute("Joined", support_bfp16=True)
    def joined_compute(parts, mask, out, paddings, flips, dtype, kernel_name):
        seen.append((parts[0].dtype, mask and mask.dtype, paddings, flips, dtype, kernel_name))
        return tbe.concat(parts, 0)

    @register_operator("Joined")
    @check.check_op_params(
        *(check.DYNAMIC_INPUT, check.OPTION_INPUT, check.REQUIRED_OUTPUT),
        *(check.REQUIRED_ATTR_LIST_LIST_INT, check.OPTION_ATTR_LIST_BOOL, check.OPTION_ATTR_TYPE),
    )
    def joined(parts, mask, out, paddings, flips=(True,), dtype=None, kernel_name="joined"):
        data = [tvm.placeholder(each["shape"], each["dtype"]) for each in parts]
        result = joined_compute(data, None, out, paddings, flips, dtype, kernel_name)
        tbe.build(tbe.auto_schedule(result), {"name": kernel_name, "tensor_list": [*data, result]})

    inputs = {"parts": [{"shape": (2,), "dtype": "bf16"}] * 2}
    kernel = dsl.build_op("Joined", inputs, {"paddings": "[[1, 2]]"}, name="both", need_build=False)
    assert seen == [("float32", None, [[1, 2]], [True], None, name) for name in ("Joined", "both")]
    assert (kernel.parameters[-1].dtype, kernel.parameters[-1].shape) == ("bfloat16", (4,))


def test_a_launch_scalar_follows_the_inputs_and_keeps_its_bound():
    from tbe import dsl as tbe
    from tbe import tvm
    from tbe.common.utils import shape_util

    for (case,) in tbe.classify([desc([-2])], "elewise"):
        with tbe.compute():
            data = tvm.placeholder(shape_util.variable_shape([case])[0], "float32", "x")
            result = tbe.vmuls(data, tbe.var("rate", (0, 1), "float32"))
    config = {"tensor_list": [[data, result]], "kernel_meta_parent_dir": "elsewhere"}
    tbe.build([tbe.auto_schedule(result)], config)
    kernel = dsl.Kernel.load("elsewhere/kernel_meta/cce_op")
    assert_same(kernel.run(ROW, np.float32(0.5)), [ROW / 2])
    with pytest.raises(opsmith.Error, match="`rate` is above its bound, 1"):
        kernel.run(ROW, np.float32(2))


def test_the_dsls_own_decorators_take_an_output_descriptor_that_defaults_to_none():
    @dsl.register_op_compute("Carried")
    def carried_compute(x, y=None, factor=2.0, kernel_name="carried"):
        return x * factor

    @dsl.register_operator("Carried")
    def carried(x, y, factor, kernel_name="carried"):
        data = dsl.placeholder(x, "x")
        result = carried_compute(data, y, factor, kernel_name)
        dsl.build(dsl.auto_schedule(result), {"name": kernel_name, "tensor_list": [data, result]})

    assert_same(dsl.build_op("Carried", {"x": {"shape": (3, 4)}}).run(X), [2 * X])
    with pytest.raises(opsmith.Error, match=r"test_tbe_files.py:\d+: .*got a definition function with 3"):
        dsl.build_op("Carried", {"x": {"shape": (3, 4)}, "y": {"shape": (3, 4)}})
