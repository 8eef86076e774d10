"""What the GPU check runs. The tensors are about 64 times as large as those of the race on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    inputs: dict[str, tuple[int, ...]]  # The first axis of `x` shrinks in a trial.
    nodes: str  # In ONNX's text syntax. The output is y.
    torch: Callable[..., Any]  # It takes torch.nn.functional, and then the inputs.
    constants: str = ""
    is_a_product: bool = False


WORKLOADS = {
    "leaky_clip": Workload(
        {"x": (32768, 2048)},
        'a = LeakyRelu <alpha = 0.01> (x) y = Clip (a, "", six)',
        lambda nn, x: nn.leaky_relu(x, 0.01).clamp(max=6),
        "float six = {6}",
    ),
    "bias_gelu": Workload(
        {"x": (32768, 3072), "b": (3072,)}, "a = Add (x, b) y = Gelu (a)", lambda nn, x, b: nn.gelu(x + b)
    ),
    "mish": Workload({"x": (4096, 112, 112)}, "y = Mish (x)", lambda nn, x: nn.mish(x)),
    "softmax": Workload({"x": (65536, 1024)}, "y = Softmax (x)", lambda nn, x: x.softmax(-1)),
    "layer_norm": Workload(
        {"x": (65536, 768), "s": (768,), "b": (768,)},
        "y = LayerNormalization (x, s, b)",
        lambda nn, x, s, b: nn.layer_norm(x, (768,), s, b),
    ),
    "row_sums": Workload(
        {"x": (65536, 1024)}, "y = ReduceSum (x, a)", lambda nn, x: x.sum(1, True), "int64[1] a = {1}"
    ),
    "column_sums": Workload(
        {"x": (16384, 4096)}, "y = ReduceSum (x, a)", lambda nn, x: x.sum(0, True), "int64[1] a = {0}"
    ),
    "maximum": Workload({"x": (65536, 1024)}, "y = ReduceMax <keepdims = 0> (x)", lambda nn, x: x.max()),
    "transpose": Workload({"x": (8192, 8192)}, "y = Transpose (x)", lambda nn, x: x.t().contiguous()),
    "matmul": Workload(
        {"x": (4096, 4096), "w": (4096, 4096)}, "y = MatMul (x, w)", lambda nn, x, w: x @ w, is_a_product=True
    ),
    "linear_gelu": Workload(
        {"x": (8192, 768), "w": (768, 3072), "b": (3072,)},
        "p = MatMul (x, w) a = Add (p, b) y = Gelu (a)",
        lambda nn, x, w, b: nn.gelu(x @ w + b),
        is_a_product=True,
    ),
    "convolution": Workload(
        {"x": (64, 64, 56, 56), "w": (64, 64, 3, 3)},
        "c = Conv <pads = [1, 1, 1, 1]> (x, w) y = Relu (c)",
        lambda nn, x, w: nn.conv2d(x, w, padding=1).relu(),
        is_a_product=True,
    ),
}


def shapes_of(workload: Workload, shrink: int) -> dict[str, tuple[int, ...]]:
    first, *rest = workload.inputs["x"]
    return workload.inputs | {"x": (max(first // shrink, 1), *rest)}
