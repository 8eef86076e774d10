"""The back end on PyTorch's samples of its operators. `make test` takes a few, and test-slow the rest."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from opsmith.torch import fallbacks
from opsmith.torch.aten import TRANSLATIONS

MOST_SAMPLES = 12  # Of each operator and dtype, spread evenly. They are compiled together.
LAYERS = """linear conv1d conv2d conv_transpose2d layer_norm group_norm batch_norm instance_norm rms_norm
    embedding max_pool2d avg_pool2d avg_pool3d adaptive_avg_pool2d relu gelu silu elu leaky_relu hardswish
    hardtanh softplus cross_entropy nll_loss mse_loss scaled_dot_product_attention pad normalize"""
OTHERS = (
    "softmax log_softmax matmul einsum stack split roll tril masked_fill logsumexp std lerp all __getitem__"
)
NAMES = {name.partition("::")[2] for name in TRANSLATIONS} | set(OTHERS.split())
NAMES |= {f"nn.functional.{name}" for name in LAYERS.split()}
QUICK = {"add", "__getitem__", "index_put", "nn.functional.max_pool2d", "var_mean"}
CASES = [
    pytest.param(
        op,
        dtype,
        id=f"{op.name}.{op.variant_test_name}-{dtype}",
        marks=[pytest.mark.slow] * (op.name not in QUICK),
    )
    for op in op_db
    for dtype in (torch.float32, torch.int64)
    if op.name in NAMES and dtype in op.supported_dtypes("cpu")
    if (op.name, dtype) != ("topk", torch.int64)  # The order of its ties is left open.
]


def results_and_gradients(function, samples, widens=False):
    def own_copy(x):
        copy = x.detach().clone()
        return (copy.double() if widens and x.is_floating_point() else copy).requires_grad_(x.requires_grad)

    samples = tree_map_only(torch.Tensor, own_copy, samples)
    torch.manual_seed(0)
    results = [y for y in tree_leaves(function(samples)) if isinstance(y, torch.Tensor)]
    inputs = [x for x in tree_leaves(samples) if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if y.requires_grad]
    cotangents = [torch.arange(y.numel()).cos().reshape(y.shape) for y in outputs]
    return results, torch.autograd.grad(
        outputs, inputs, cotangents, materialize_grads=True
    ) if outputs else ()


@pytest.mark.parametrize(("op", "dtype"), CASES)
def test_an_operator_agrees_with_eager_mode(op, dtype):
    differentiates = op.supports_autograd and dtype.is_floating_point
    every = [
        (x.input, x.args, x.kwargs) for x in op.sample_inputs("cpu", dtype, requires_grad=differentiates)
    ]
    every = [each for each in every if not any(map(each[2].get, ("sparse", "max_norm", "dropout_p")))]
    samples = every[:: -(-len(every) // MOST_SAMPLES)]

    def function(samples):
        return [op.op(x, *others, **named) for x, others, named in samples]

    torch._dynamo.reset()
    fallbacks(clear=True)
    expected = results_and_gradients(function, samples)
    # PyTorch's f32 kernel for a norm's gradient is off by more than the tolerance where its terms cancel.
    if op.name.endswith("layer_norm"):
        expected = tree_map_only(
            torch.Tensor, torch.Tensor.float, results_and_gradients(function, samples, widens=True)
        )
    got = results_and_gradients(torch.compile(function, backend="opsmith", dynamic=False), samples)
    print(*fallbacks(), sep="\n")
    for ours, theirs in zip(tree_leaves(got), tree_leaves(expected), strict=True):
        size = (
            theirs.nan_to_num(0, 0, 0).abs().max().item()
            if theirs.numel() and theirs.is_floating_point()
            else 0
        )
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=1e-4 * (size > 0),
            atol=2e-5 * max(size, 1) * theirs.is_floating_point(),
            equal_nan=True,
        )
