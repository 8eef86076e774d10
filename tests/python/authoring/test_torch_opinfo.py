"""The back end on PyTorch's own samples of its operators. `make test` takes a few operators, and test-slow the rest."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from opsmith.torch import fallbacks
from opsmith.torch.aten import TRANSLATIONS

MOST_SAMPLES = 12  # Of each operator and dtype, spread evenly. They are compiled together.
LAYERS = """linear conv1d conv2d conv_transpose2d layer_norm group_norm batch_norm instance_norm rms_norm embedding
    max_pool2d avg_pool2d avg_pool3d adaptive_avg_pool2d relu gelu silu elu leaky_relu hardswish hardtanh softplus
    cross_entropy nll_loss mse_loss scaled_dot_product_attention pad normalize"""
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
]


def results_and_gradients(function, samples):
    samples = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), samples)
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
        (each.input, each.args, each.kwargs)
        for each in op.sample_inputs("cpu", dtype, requires_grad=differentiates)
    ]
    every = [
        each
        for each in every
        if not each[2].get("sparse") and not each[2].get("max_norm") and not each[2].get("dropout_p")
    ]
    samples = every[:: -(-len(every) // MOST_SAMPLES)]
    call = getattr(torch.nn.functional, op.name.rpartition(".")[2]) if "nn.functional" in op.name else op.op

    def function(samples):
        return [call(x, *others, **named) for x, others, named in samples]

    torch._dynamo.reset()
    fallbacks(clear=True)
    expected = results_and_gradients(function, samples)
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
