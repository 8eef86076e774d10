import numpy as np
import onnx
import pytest
import torch

import opsmith
from opsmith import dsl
from opsmith.torch import exported_as, register_kernel


@dsl.register_op_compute("Spread")
def spread_in_the_dsl(x, bias=None, scale=1.0, axes=(-1,), mode="max"):
    y = scale * (x if bias is None else x + bias)
    return [y, (dsl.reduce_max if mode == "max" else dsl.reduce_min)(y, axes)]


@exported_as("Spread")
def spread(x, bias=None, scale=1.0, axes=(-1,), mode="max"):
    y = scale * (x if bias is None else x + bias)
    return y, (torch.amax if mode == "max" else torch.amin)(y, axes)


@dsl.register_op_compute("Gate")
def gate_in_the_dsl(x, bias, weight):
    return x * dsl.vsigmoid(weight * x) + bias


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = torch.nn.Parameter(torch.randn(6)), torch.nn.Parameter(torch.randn(6))

    def forward(self, x):
        return x * torch.sigmoid(self.weight * x) + self.bias


class Calling(torch.nn.Module):
    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return self.function(self, x)


def exported(model, folder, **options):
    path = folder / "m.onnx"
    options = options or {"dynamic_shapes": [{0: "rows"}]}
    torch.onnx.export(model.eval(), (torch.randn(3, 6),), path, input_names=["x"], verbose=False, **options)
    return path


def assert_matches(session, model):
    x = torch.randn(11, 6)
    torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": x})[0]), model(x))


def test_a_function_is_exported_with_its_attributes_and_results(tmp_path):
    def forward(self, x):
        y, top = spread(x, scale=0.5, axes=[0], mode="min")
        return spread(y, top)[1]

    path = exported(Calling(forward), tmp_path)
    assert [(node.domain, node.op_type) for node in onnx.load(path).graph.node] == [("custom", "Spread")] * 2
    assert_matches(opsmith.InferenceSession(path), Calling(forward))


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(opsmith.Error, match="dynamo=True"):
        exported(Calling(lambda _, x: spread(x)), tmp_path, dynamo=False)
    odd = exported_as("Odd")(lambda x, table: x + 1)
    with pytest.raises(Exception, match="argument `table`: got a dict"):
        exported(Calling(lambda _, x: odd(x, {})), tmp_path)
    with pytest.raises(opsmith.Error, match="expected a name"):
        exported_as(spread)


def test_torch_compile_runs_the_body():
    x = torch.randn(3, 6)
    torch.testing.assert_close(torch.compile(spread, backend="eager", fullgraph=True)(x), (x, x.amax(-1)))


def test_modules_are_replaced_by_class_or_by_path(tmp_path):
    def forward(self, x):
        return self.shared(self.shared(self.once(x).tanh()))

    model = Calling(forward, once=Gate(), shared=Gate())
    path = exported(model, tmp_path)
    for what, count in [("Gate", 3), ("test_torch.Gate", 3), ("once", 1)]:
        session = opsmith.InferenceSession(path, opsmith.SessionOptions(replace={what: "Gate"}))
        assert len(session.replaced_nodes) == count
        assert_matches(session, model)
        assert session.verify()
    with pytest.raises(opsmith.Error, match="Its modules: Calling, Gate"):
        opsmith.InferenceSession(path, opsmith.SessionOptions(replace={"Gait": "Gate"}))


def kernel_of(formula, dtype="float32"):
    x = dsl.placeholder(["rows", "columns"], dtype, "x")
    results = formula(x)
    return dsl.build(dsl.auto_schedule(results), name="k", tensor_list=[x, *results], output_dir=None)


def test_a_kernel_is_an_operator_that_pytorch_can_trace():
    op = register_kernel("tests::spread", kernel_of(spread_in_the_dsl))
    for x in [
        torch.randn(3, 5),
        torch.randn(70, 33),
        torch.randn(5, 3).T,
        torch.randn(9, 4)[2:],
        torch.randn(0, 4),
    ]:
        torch.testing.assert_close(op(x), spread(x))
    torch.library.opcheck(op, (torch.randn(3, 5),))
    program = torch.export.export(
        Calling(lambda _, x: op(x)[1]), (torch.randn(3, 5),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    assert program.module()(torch.randn(8, 5)).shape == (8,)

    doubled = register_kernel("tests::doubled", kernel_of(lambda x: [dsl.concat([x, x], 0)], "bfloat16"))
    x = torch.randn(3, 5).bfloat16()
    assert torch.equal(torch.compile(doubled, backend="aot_eager", fullgraph=True)(x), torch.cat([x, x]))


def test_a_call_allocates_only_its_result():
    op = register_kernel("tests::negated", kernel_of(lambda x: [-x]))
    x = torch.randn(100, 100)
    op(x)
    with torch.profiler.profile() as profile:
        op(x)
    assert [event.name for event in profile.events() if event.name.startswith("aten::")] == [
        "aten::empty_like",
        "aten::empty",
    ]


def test_a_wrong_call_or_name_is_refused():
    kernel = kernel_of(lambda x: [x + 1])
    op = register_kernel("tests::next", kernel)
    for x, words in [
        (torch.zeros(2, 2).double(), "f64"),
        (torch.zeros(2), "`x`"),
        (torch.zeros(2, 2).cfloat(), "complex64"),
    ]:
        with pytest.raises(opsmith.Error, match=words):
            op(x)
    for name in ("tests::next", "next", "aten::add"):
        with pytest.raises(opsmith.Error, match=name):
            register_kernel(name, kernel)


def test_kernels_share_bf16_tensors():
    x, y = torch.randn(4, 8).bfloat16(), torch.empty(4, 8, dtype=torch.bfloat16)
    kernel = kernel_of(lambda x: [-x], "bfloat16")
    kernel(x, y)
    assert torch.equal(y, -x)
    np.testing.assert_array_equal(kernel.run(x)[0].astype(np.float32), -x.float())


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_a_kernel_with_no_gradient_refuses_a_backward_pass(backend):
    op = register_kernel(f"tests::square_{backend}", kernel_of(lambda x: [x * x]))

    def loss(x):
        return (op(x) + x).sum()

    x = torch.randn(3, 5, requires_grad=True)
    total = (torch.compile(loss, backend=backend, fullgraph=True) if backend else loss)(x)
    torch.testing.assert_close(total, (x * x + x).sum())
    with pytest.raises(opsmith.Error, match="register_autograd"):
        total.backward()

    def keep(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    torch.library.register_autograd(op, lambda ctx, g: 2 * ctx.saved_tensors[0] * g, setup_context=keep)
    torch.testing.assert_close(torch.autograd.grad(loss(x), x)[0], 2 * x + 1)


def test_a_lazily_negated_tensor_keeps_its_sign():
    kernel = kernel_of(lambda x: [x + 1])
    op = register_kernel("tests::signed", kernel)
    for x in (torch.randn(3, 5, dtype=torch.cfloat).conj().imag, torch._neg_view(torch.randn(3, 5))):
        assert x.is_neg()
        torch.testing.assert_close(op(x), x + 1)
        torch.testing.assert_close(torch.from_numpy(kernel.run(x)[0]), x + 1)
        with pytest.raises(opsmith.Error, match="negative bit"):
            kernel(torch.zeros(3, 5), x)
