"""What crosses between the DSL in Python and in C++. The calls' own behaviour is tested in C++."""

import inspect
import re
from typing import Literal

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, assert_same, floats, session_of

import opsmith
from opsmith import dsl
from opsmith.dsl import Dim, Tensor, para_check, placeholder, shape_util

X, Y, IMAGE, FILTER = floats(3, 4), floats(3, 4)[::-1], floats(1, 2, 5, 5), floats(3, 2, 3, 3)
WHOLE, ROWS = np.arange(12, dtype=np.int32).reshape(3, 4) - 5, np.array([2, 0, 2], np.int32)


def kernel_of(formula, *arrays, **config):
    inputs = [placeholder(array.shape, array.dtype) for array in arrays]
    results = formula(*inputs)
    results = results if isinstance(results, list) else [results]
    return dsl.build(dsl.auto_schedule(results), tensor_list=inputs + results, output_dir=None, **config)


def interpreted(formula, *arrays):
    inputs = [placeholder(array.shape, array.dtype) for array in arrays]
    return dsl.interpret(formula(*inputs), dict(zip(inputs, arrays, strict=True)))


def raises_here(words):
    """For a statement on the next line."""
    line = inspect.currentframe().f_back.f_lineno + 1
    return pytest.raises(opsmith.Error, match=f"^{re.escape(__file__)}:{line}: .*{re.escape(words)}")


def test_it_has_every_call_of_the_headers():
    public = (ROOT / "cmake/install.cmake").read_text()
    missing, count = [], 0
    for header in (path for path in (ROOT / "dsl").glob("*.h") if f"dsl/{path.name}" in public):
        module = {"para_check": para_check, "shape_util": shape_util}.get(header.stem, dsl)
        text = re.sub(r"namespace detail \{(\n.*\n\}\n|(?s:.*?)// namespace detail)", "", header.read_text())
        for name in re.findall(r"^(?:inline )?[\w:]+(?:<.*?>)? (\w+)\(", text, re.M):
            count += 1
            missing += [] if hasattr(module, name) else [name]
    assert count > 200 and set(missing) == {"to_string"}


def test_its_defaults_are_those_of_the_headers():
    """C++ cannot be asked for a default argument, so the declarations repeat them."""
    text = "".join(re.sub(r"//.*", "", path.read_text()) for path in (ROOT / "dsl").glob("*.h"))
    fields = dict(re.findall(r"struct (\w+) \{(.*?)\n\};", text, re.S))
    literals = {
        "i32": "int32",
        "f32": "float32",
        "CompareMode::boolean": "bool",
        "true": True,
        "false": False,
        "std::nullopt": None,
        "INT64_MAX": 2**63 - 1,
        "INT32_MAX": 2**31 - 1,
    }
    count = 0
    for name, parameters in re.findall(r"^[\w:<>]+ (\w+)\(([^;]*?)Location caller = \{\}\);", text, re.M):
        function = next(
            (vars(each)[name] for each in (dsl, para_check, shape_util) if name in vars(each)), None
        )
        for struct in re.findall(r"const (\w+)& \w+ = \{\}", parameters):
            parameters += fields.get(struct, "") + (fields["Window"] if struct == "ConvOptions" else "")
        declared = inspect.signature(function).parameters if hasattr(function, "__wrapped__") else {}
        for parameter, value in re.findall(r"(\w+) = ([\w:.-]+)[,;]", parameters):
            if parameter in declared:
                default = declared[parameter].default
                expected = literals[value] if value in literals else value.split("::")[-1]
                assert str(default).lower() == str(expected).lower(), f"{name}({parameter})"
                count += 1
    assert count > 100


SAMPLES = {
    "Tensor": placeholder((2, 2)),
    "Operand": placeholder((2, 2)),
    "DType": "f32",
    "TensorDesc": {"shape": [2]},
    "Expr | Sequence[Expr]": dsl.reduce_axis(2),
    "Sequence[Tensor]": [placeholder((2, 2))],
    "Sequence[Tensor | None]": [None],
    "Sequence[TensorDesc]": [{"shape": [2]}],
    "Collection[DType]": ["f32"],
    "Collection[str]": ["ND"],
    "Mapping[Axes, Axes] | Sequence[tuple[Axes, Axes]]": {0: 0},
    "Tensor | Sequence[Tensor]": placeholder((2, 2)) + 1,
    "str": "x",
}
NAMED_SAMPLES = {"pooling_mode": "MAX", "reduction": "max", "format": "ND", "key": "shape"}


@pytest.mark.parametrize("module", [dsl, para_check, shape_util])
def test_every_declaration_fits_its_cpp_function(module):
    declared = {name: value for name, value in vars(module).items() if hasattr(value, "__wrapped__")}
    assert len(declared) > 8
    for name, function in declared.items():
        parameters = inspect.signature(function).parameters.values()
        required = [each for each in parameters if each.default is each.empty]
        values = [NAMED_SAMPLES.get(each.name, SAMPLES.get(each.annotation, 1)) for each in required]
        try:
            function(*([dsl.thread_count()] if name == "set_thread_count" else values))
        except opsmith.Error as error:  # It may refuse the values, but not their types.
            assert not re.search(
                rf": {name}: `({'|'.join(each.name for each in parameters)})`: "
                r"got .*, expected (an? |one of|True)",
                str(error),
            )


CASES = [
    (lambda x, y: (2 - x) / (abs(y) + 1) ** 2 * -x, (X, Y), (2 - X) / (abs(Y) + 1) ** 2 * -X),
    (lambda x, y: np.float32(3) * x // 0.5 + y % 0.75, (X, Y), 3 * X // 0.5 + Y % 0.75),
    (lambda x, y: (x > 0) & ~(y <= x) | (x == y), (X, Y), (X > 0) & ~(Y <= X) | (X == Y)),
    (lambda n: (n // 2 << 1) ^ (7 % (n >> 1 | 1)), (WHOLE,), (WHOLE // 2 << 1) ^ (7 % (WHOLE >> 1 | 1))),
    (lambda x, y: x @ dsl.transpose(y, [1, 0]), (X, Y), X @ Y.T),
    (lambda x, y: dsl.gemm(x, y, alpha=2, trans_a=True), (X, Y), 2 * X.T @ Y),
    (lambda x: dsl.vsel(dsl.vcmp(x, 0, "gt"), x, 0.5), (X,), np.where(X > 0, X, np.float32(0.5))),
    (lambda x: dsl.clip(x, 0.5, -0.25), (X,), X.clip(-0.25, 0.5)),
    (lambda x: dsl.floor(x), (X,), np.floor(X).astype(np.int32)),
    (lambda x: dsl.cast_to(x, np.float16), (X,), X.astype(np.float16)),
    (lambda x: dsl.reduce_sum(x, axis=(0, -1), keepdims=True), (X,), X.sum(keepdims=True)),
    (lambda x: dsl.topk(x, 2, direction="descend")[0], (X,), -np.sort(-X)[:, :2]),
    (lambda x, rows: dsl.gather(x, rows), (X, ROWS), X[ROWS]),
    (lambda x: dsl.unsorted_segment_sum(x, [1, 0, 1], 2), (X,), np.stack([X[1], X[0] + X[2]])),
    (lambda x: dsl.set_value(x, lambda i, j: j > i, 0), (X,), np.tril(X)),
    (lambda x: dsl.transdata(x, (3, 2, 2), {0: 0, 1: (1, 2)}), (X,), X.reshape(3, 2, 2)),
    (lambda x: dsl.compute((4, 3), lambda i, j: dsl.max(x[j, i], 0)), (X,), X.T.clip(0)),
    (lambda x: dsl.compute(x.shape, lambda *i: dsl.floor(dsl.exp(x[i]))), (X,), np.floor(np.exp(X))),
    (lambda x: dsl.compute(3, lambda i: dsl.sum(x(i, k := dsl.reduce_axis(4)), k)), (X,), X.sum(1)),
    (
        lambda x: dsl.max_pool(x, (2, 2), strides=(3, 3)),
        (IMAGE,),
        np.lib.stride_tricks.sliding_window_view(IMAGE, (2, 2), (2, 3))[:, :, ::3, ::3].max((4, 5)),
    ),
    (
        lambda x, w: dsl.conv(x, w, strides=[2, 2]),
        (IMAGE, FILTER),
        np.einsum(
            "nchwij,ocij->nohw",
            np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), (2, 3))[:, :, ::2, ::2],
            FILTER,
        ),
    ),
]


@pytest.mark.parametrize(("formula", "arrays", "expected"), CASES)
def test_formulas_agree_with_numpy(formula, arrays, expected):
    assert_same(kernel_of(formula, *arrays).run(*arrays), [expected])
    assert_same([interpreted(formula, *arrays)], [expected])


def test_sizes_are_ints_or_symbols():
    n = Dim("n")
    x = placeholder([n, "2*m", -1, np.int64(4)], dsl.f16, "x")
    assert x.shape == (n, 2 * Dim("m"), Dim("x_2"), 4) and type(x.shape[3]) is int
    assert (x.dtype, x.rank, x.name, repr(x)) == ("float16", 4, "x", "Tensor(f16[n, 2*m, x_2, 4])")
    assert (n + 1) * 2 - n - n == 2 and dsl.ceil_div(n, 4).evaluate({"n": 9}) == 3 and n != Dim("m")
    assert shape_util.broadcast_shapes((n, 1), [8]) == ((n, 1), (1, 8), (n, 8))
    assert (shape_util.axis_check(3, -1), shape_util.axis_check(3, [-1, 0])) == (2, (0, 2))


def test_a_kernel_is_written_and_read_back(tmp_path):
    x = placeholder(("n", 4), "float32", name="x")
    mean = dsl.reduce_sum(x, 0) / x.shape[0]
    schedule = dsl.auto_schedule(mean)
    with raises_here("absent"):
        dsl.build(dsl.auto_schedule(mean).set("absent", 1), tensor_list=[x, mean])
    dsl.build(schedule, {"name": "mean", "tensor_list": [x, mean], "output_dir": tmp_path})
    kernel, result = dsl.Kernel.load(tmp_path / "mean"), np.zeros(4, np.float32)
    assert (kernel.name, kernel.symbols) == ("mean", ["n"])
    assert [(each.shape, each.is_output) for each in kernel.parameters] == [
        ((Dim("n"), 4), False),
        ((4,), True),
    ]
    kernel([X, result])
    assert_same([result, *kernel.run(X.tolist())], [X.mean(0)] * 2)


class OnlyDLPack:
    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device, 0


def test_kernels_and_sessions_take_dlpack_tensors():
    kernel, result = kernel_of(lambda x: x + 1, X), np.zeros((3, 4), np.float32)
    kernel(OnlyDLPack(Y), OnlyDLPack(result))
    session = session_of("g (float[n,m] x) => (float[n,m] y) { y = Neg(x) }")
    frozen = np.broadcast_to(X[0], (2, 4))
    outputs = [session.run(None, {"x": OnlyDLPack(x)})[0] for x in (X.T, frozen)]
    assert_same([result, *outputs], [Y + 1, -X.T, -frozen])
    with pytest.raises(opsmith.Error, match="input `x`: got a tensor on another device"):
        session.run(None, {"x": OnlyDLPack(X, device=2)})


def test_bfloat16_crosses_both_ways():
    x = X.astype(ml_dtypes.bfloat16)
    kernel, result = kernel_of(lambda x: -x, x), np.zeros_like(x)
    kernel(x, result)
    assert (result == -x).all() and kernel.run(x)[0].dtype == x.dtype


def test_an_output_that_cannot_be_written_in_place_is_refused():
    kernel = kernel_of(lambda x: x + 1, X)
    for output, words in [
        (np.zeros((4, 3), np.float32).T, "not contiguous"),
        (np.broadcast_to(X, X.shape), "read-only"),
        (X.tolist(), "got a list"),
        (np.zeros((3, 4)), "f64"),
    ]:
        with pytest.raises(opsmith.Error, match=words):
            kernel(X, output)


def test_errors_lead_with_the_python_line():
    x, whole = placeholder((3, 8)), placeholder((3, 8), dsl.i32)
    with raises_here("vadd: argument `b`: got shape [8], expected that of `a`, [3, 8]"):
        dsl.vadd(x, placeholder([8]))
    with raises_here("vadd: `b`: got 1.5, expected a Tensor"):
        dsl.vadd(x, 1.5)
    with raises_here("got 'greater', expected one of lt | gt"):
        dsl.vcmp(x, 0, "greater")
    with raises_here("cast_to"):
        x + whole
    with raises_here("expected `//`"):
        whole / 2
    with raises_here("got a formula of 1 indices, expected 2"):
        dsl.compute(x.shape, lambda i: x[i, 0])
    with raises_here("got the key `tensorlist`"):
        dsl.build(dsl.auto_schedule(-x), tensorlist=[])
    with raises_here("expected one of"):
        para_check.check_dtype(x.dtype, ("float16",), param_name="x")
    with pytest.raises(opsmith.Error, match="no value until the kernel runs"):
        dsl.compute(x.shape, lambda i, j: max(x[i, j], 0))
    with pytest.raises(ZeroDivisionError):
        dsl.compute(x.shape, lambda i, j: 1 / 0)


def test_a_signature_declares_the_operator():
    seen = {}

    @dsl.register_op_compute("Declared")
    def declared(x, bias=None, *rest, axes: list[int], scale=2, mode: Literal["a", "b"] = "a", impl_mode):
        seen.update(bias=bias, rest=len(rest), axes=axes, scale=scale, mode=mode, impl_mode=impl_mode)
        return [dsl.reduce_sum(x, axes) * scale, x]

    x = placeholder((3, 4))
    results = dsl.call_op("Declared", [x, None, x, x], {"axes": [1], "scale": 0.5}, "high_precision")
    assert [result.shape for result in results] == [(3,), (3, 4)]
    assert seen == {
        "bias": None,
        "rest": 2,
        "axes": [1],
        "scale": 0.5,
        "mode": "a",
        "impl_mode": "high_precision",
    }
    for attributes, words in [
        ({}, "the required attribute `axes` is missing"),
        ({"axes": [0.5]}, "attribute `axes`: got `0.5`"),
        ({"axes": 0, "mode": "c"}, "got `c`, expected one of a, b"),
        ({"axes": 0, "other": 1}, "unknown attribute `other`"),
    ]:
        with pytest.raises(opsmith.Error, match=re.escape(words)):
            dsl.call_op("Declared", [x], attributes)
    with raises_here("`options`: got the type dict"):
        dsl.register_op_compute("Faulty")(lambda x, options={}: x)  # noqa: B006


def test_a_name_is_registered_once_unless_it_is_replaced():
    dsl.register_op_compute("Repeated")(lambda x: x + 1)
    with raises_here("got a second registration of `Repeated`"):
        dsl.register_op_compute("Repeated")(lambda x: x + 2)
    dsl.register_op_compute("Repeated", replace=True)(lambda x: x + 3)
    assert_same([interpreted(lambda x: dsl.call_op("Repeated", [x])[0], X)], [X + 3])


def test_an_operator_fuses_into_a_model_and_passes_its_check():
    @opsmith.register_op_compute("Snake")
    def snake(x: Tensor, alpha: float = 1.0) -> Tensor:
        return x + dsl.vsin(alpha * x) ** 2 / alpha

    text = "g (float[n,4] x) => (float[n,4] y) { p = MatMul(x, w) s = my.Snake<alpha = 2>(p) y = Relu(s) }"
    session, product = session_of(text, w=floats(4, 4)), X @ floats(4, 4)
    assert_same(session.run(None, {"x": X}), [(product + np.sin(2 * product) ** 2 / 2).clip(0)])
    assert len(session.explain()["kernels"]) == 1
    report = dsl.check_op("Snake", dtypes=[dsl.f32])
    assert report and report.comparisons > 10


def test_an_exception_in_an_operator_names_its_line_and_its_node():
    @dsl.register_op_compute("Broken")
    def broken(x):
        return {}["absent"]

    line = broken.__code__.co_firstlineno + 2
    with pytest.raises(
        opsmith.Error, match=rf"test_dsl.py:{line}: node `culprit` \(Broken\): KeyError: 'absent'"
    ):
        session_of("g (float[2] x) => (float[2] y) { [culprit] y = my.Broken(x) }")


def test_a_definition_function_builds_its_kernel(tmp_path):
    @dsl.register_op_compute("Scaled")
    def scaled_compute(x, factor=1.0, kernel_name="scaled"):
        return dsl.vmuls(x, factor)

    @dsl.register_operator("Scaled")
    def scaled(x, y, factor, kernel_name="scaled"):
        para_check.check_dtype(x["dtype"], ["float32"], "x")
        data = placeholder(x, "x")
        result = scaled_compute(data, factor + 1)
        para_check.check_output(y, result, "y")
        dsl.build(dsl.auto_schedule(result), {"name": kernel_name, "tensor_list": [data, result]})

    desc = {"shape": (-1, 4), "dtype": "float32", "range": [(1, None), (4, 4)]}
    kernel = dsl.build_op("Scaled", {"x": desc}, {"factor": 2}, name="tripled", output_dir=tmp_path)
    assert_same(kernel.run(X), [3 * X])
    assert (tmp_path / "tripled.h").exists()
    with pytest.raises(opsmith.Error, match=r"test_dsl.py:\d+: .*f16"):
        dsl.build_op("Scaled", {"x": desc | {"dtype": "float16"}})
