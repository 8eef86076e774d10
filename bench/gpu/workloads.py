"""What the GPU check runs. The tensors are about 64 times as large as those of the race on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    inputs: dict[str, tuple[int, ...]]
    nodes: str  # In ONNX's text syntax. The output is y.
    torch: Callable[..., Any]  # It takes torch.nn.functional, and then the inputs.
    constants: str = ""
    is_a_product: bool = False  # Then eager PyTorch is its limit, and otherwise a copy.
    shrinking: tuple[str, ...] = ("x",)  # The inputs whose first axes shrink in a trial.


def selective_scan(nn: Any, x: Any, b: Any, c: Any, a: Any) -> Any:
    """Mamba's, as PyTorch's loop."""
    h, y = a * 0, x.new_empty(x.shape[:2])
    for t, (u, put, take) in enumerate(zip(x, b, c, strict=True)):
        h = (u.sigmoid() * -a.abs()).exp() * h + u * put
        y[t] = (h * take).sum(1)
    return y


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
    "attention": Workload(
        {"x": (2048, 64), "k": (64, 64, 2048), "v": (64, 2048, 64)},
        "p = MatMul (x, k) s = Mul (p, scale) w = Softmax (s) y = MatMul (w, v)",
        lambda nn, x, k, v: (x @ k / 8).softmax(-1) @ v,
        "float scale = {0.125}",
        is_a_product=True,
    ),
    "running_sum": Workload(
        {"x": (4096, 16384)}, "y = CumSum (x, a)", lambda nn, x: x.cumsum(1), "int64 a = {1}"
    ),
    "selective_scan": Workload(
        {"x": (256, 8192, 1), "b": (256, 1, 16), "c": (256, 1, 16), "a": (8192, 16)},
        """zeros = Sub (a, a) size = Abs (a) rate = Neg (size)
        last, y = Scan (zeros, x, b, c) <num_scan_inputs = 3, body = step (h, u, put, take) => (next, out) {
            dt = Sigmoid (u) log = Mul (dt, rate) decay = Exp (log) kept = Mul (decay, h)
            new = Mul (u, put) next = Add (kept, new) terms = Mul (next, take)
            out = ReduceSum <keepdims = 0> (terms, one) }>""",
        selective_scan,
        "int64[1] one = {1}",
        shrinking=("x", "b", "c"),
        is_a_product=True,
    ),
}


def shapes_of(workload: Workload, shrink: int) -> dict[str, tuple[int, ...]]:
    return {
        name: (max(first // shrink, 1) if name in workload.shrinking else first, *rest)
        for name, (first, *rest) in workload.inputs.items()
    }
