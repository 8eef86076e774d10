"""`opsmith.torch.operator`."""

import numpy as np
import onnx
import pytest
import torch
from torch.testing import assert_close

import opsmith
from opsmith import dsl
from opsmith.dsl import Tensor
from opsmith.torch import fallbacks, operator


@operator
def rms_norm(x, weight, epsilon=1e-6):
    return x * dsl.rsqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight


def in_pytorch(x, weight, epsilon=1e-6):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + epsilon) * weight


@operator
def picked(pieces: list[Tensor], ids, bias=None, axes=(0,), how="sum"):
    rows = dsl.gather(dsl.concat(pieces, 0), ids)
    rows = rows if bias is None else rows * bias
    return getattr(rows, how)(axes), dsl.argmax(rows, 0), dsl.sin(rows)


def inputs(*shape, dtype=torch.float32):
    return [torch.randn(each, dtype=dtype, requires_grad=True) for each in (shape, shape[-1:])]


def agree(ours, theirs, arguments, **tolerances):
    results = [function(*arguments) for function in (ours, theirs)]
    gradients = [torch.autograd.grad(y.sin().sum(), arguments) for y in results]
    assert_close(*results, **tolerances)
    assert_close(*gradients, **tolerances or {"atol": 1e-4, "rtol": 1e-4})


@pytest.fixture
def builds(monkeypatch):
    made, build = [], dsl.build
    monkeypatch.setattr(dsl, "build", lambda *given, **named: made.append(1) or build(*given, **named))
    return made


@pytest.mark.parametrize("shape", [(7,), (3, 16), (2, 1, 5, 33), (0, 4)])
def test_it_takes_any_rank_and_size(shape):
    agree(rms_norm, in_pytorch, inputs(*shape))


def test_it_takes_any_dtype():
    agree(rms_norm, in_pytorch, inputs(3, 8, dtype=torch.float64))
    agree(rms_norm, in_pytorch, inputs(3, 8, dtype=torch.bfloat16), atol=0.1, rtol=0.05)
    assert_close(operator(lambda x: x // 2)(torch.arange(-3, 3)), torch.arange(-3, 3) // 2)


def test_a_size_that_varies_is_left_open(builds):
    double = operator(lambda x: x + x)
    for rows in range(2, 30):
        assert_close(double(x := torch.randn(rows, 8)), 2 * x)
    assert len(builds) == 2


def test_a_formula_may_need_constant_sizes():
    by_rows = operator(lambda x: sum(x[i] for i in range(x.shape[0])))
    for function in (by_rows, torch.compile(by_rows, backend="aot_eager", dynamic=True)):
        for rows in (2, 3, 4):
            assert_close(function(x := torch.randn(rows, 5)), x.sum(0))


def test_strides_and_identities():
    x = torch.randn(6, 4).T[::2]
    assert_close(rms_norm(x, x[0], epsilon=0.5), in_pytorch(x, x[0], 0.5))
    assert operator(lambda x: x)(x).data_ptr() != x.data_ptr()


def test_gradcheck():
    arguments = inputs(3, 4, dtype=torch.float64)
    assert torch.autograd.gradcheck(rms_norm, arguments)
    assert torch.autograd.gradgradcheck(rms_norm, arguments)
    assert torch.autograd.gradgradcheck(lambda *given: rms_norm._dispatched(*given), arguments)


def test_lists_absent_inputs_and_several_results():
    a, bias = inputs(3, 4, dtype=torch.float64)
    ids = torch.tensor([5, 0, 0])
    assert_close(picked([a, -a], ids, how="max", axes=[1])[0], torch.cat([a, -a])[ids].amax(1))
    assert torch.autograd.gradcheck(lambda a, bias: picked([a, a * a], ids, bias)[::2], (a, bias))
    torch.library.opcheck(picked, ([a, a.detach()], ids), {"bias": bias})


def test_opcheck():
    torch.library.opcheck(rms_norm, tuple(inputs(3, 8)))


@pytest.mark.parametrize("backend", ["aot_eager", "opsmith"])
def test_it_traces_with_no_break(backend):
    torch._dynamo.reset()
    fallbacks(clear=True)
    compiled = torch.compile(
        lambda x, w: rms_norm(x + 1, w, 0.1) * 2, backend=backend, fullgraph=True, dynamic=True
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (3, 9):
            agree(compiled, lambda x, w: in_pytorch(x + 1, w, 0.1) * 2, inputs(rows, 8))
    assert not fallbacks()


def test_autocast_gives_what_the_formula_would_in_pytorch():
    layer, (x, weight) = torch.nn.Linear(8, 8), inputs(3, 8)
    with torch.autocast("cpu"):
        agree(
            lambda x, w: rms_norm(layer(x), w),
            lambda x, w: in_pytorch(layer(x).float(), w),
            [x, weight],
            atol=0.02,
            rtol=0.02,
        )


def test_it_exports_as_one_node(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            return rms_norm(x, weight, 0.25)

    x, weight = (each.detach() for each in inputs(3, 8))
    torch.onnx.export(Model().eval(), (x, weight), tmp_path / "m.onnx", input_names=["x", "w"], verbose=False)
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["rms_norm"]
    [y] = opsmith.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x, "w": weight})
    np.testing.assert_allclose(y, in_pytorch(x, weight, 0.25), 1e-5)


def test_a_notebook_may_define_it_again():
    versions = []
    for factor in (2, 3):

        @operator
        def scaled(x, factor=factor):
            return x * factor

        versions.append(scaled)
    assert [each(torch.ones(1)).item() for each in versions] == [2, 3]


def test_what_it_cannot_take_is_refused_by_name():
    x, weight = torch.ones(2, 3), torch.ones(3)
    with pytest.raises(opsmith.Error, match="rms_norm: got a tensor on cpu with the layout torch.sparse_coo"):
        rms_norm(x.to_sparse(), weight)
    with pytest.raises(opsmith.Error, match=r"test_torch_operator.py:\d+.*do not broadcast"):
        rms_norm(x, torch.ones(4))
    with pytest.raises(TypeError, match="`weight` is missing"):
        rms_norm(x)
    assert rms_norm(x.to("meta"), weight.to("meta")).shape == (2, 3)
