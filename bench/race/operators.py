"""Single operators. Each is written for ONNX, with its fused operators, and for PyTorch and for JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import torch
import torch.nn.functional as nn

from race.timing import Array


@dataclass(frozen=True)
class Operator:
    inputs: dict[str, tuple[int, ...]]
    nodes: str  # In ONNX's text syntax. The outputs are y, y1 and so on.
    torch: Callable[..., Any]
    jax: Callable[..., Any]
    constants: str = ""
    operations: int = 0  # Those of its matrix products.
    opset: int = 20

    def feeds(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {
            name: aligned(random.standard_normal(shape, np.float32)) for name, shape in self.inputs.items()
        }

    def save(self, path: Path) -> Path:
        inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in self.inputs.items())
        outputs = ", ".join(
            f"float[] {name}" for name in ("y", "y1", "y2") if f" {name} =" in f" {self.nodes}"
        )
        header = f'<ir_version: 10, opset_import: ["" : {self.opset}]>'
        constants = f"<{self.constants}>" if self.constants else ""
        model = onnx.parser.parse_model(
            f"{header} g ({inputs}) => ({outputs}) {constants} {{ {self.nodes} }}"
        )
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def aligned(array: Array) -> Array:
    """On a cache line, as the copies that JAX makes for itself are."""
    room = np.empty(array.size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    result = room[start : start + array.size].reshape(array.shape)
    result[...] = array
    return result


def scalars(**values: float) -> str:
    return ", ".join(f"float {name} = {{{value:.9f}}}" for name, value in values.items())


def adam(library: Any) -> Callable[..., Any]:
    def step(p: Any, g: Any, m: Any, v: Any) -> Any:
        mean = 0.9 * m + 0.1 * g
        variance = 0.999 * abs(v) + 0.001 * (g * g)
        return p - 0.001 * mean / (library.sqrt(variance) + 1e-8), mean, variance

    return step


def tiny_chain(library: Any) -> Callable[..., Any]:
    def chain(x: Any) -> Any:
        for _ in range(8):
            x = library.tanh(1.1 * x + 0.1)
        return x

    return chain


def normalised(x: Any, axis: int) -> Any:
    return (x - x.mean(axis, keepdims=True)) * jax.lax.rsqrt(x.var(axis, keepdims=True) + 1e-5)


CHAIN = ["x", *(f"x{i}" for i in range(7)), "y"]

STANDARD = {
    "leaky_clip": Operator(
        {"x": (512, 2048)},
        'a = LeakyRelu <alpha = 0.01> (x) y = Clip (a, "", six)',
        lambda x: nn.leaky_relu(x, 0.01).clamp(max=6),
        lambda x: jnp.minimum(jax.nn.leaky_relu(x, 0.01), 6),
        scalars(six=6),
    ),
    "bias_gelu": Operator(
        {"x": (512, 3072), "b": (3072,)},
        "a = Add (x, b) y = Gelu (a)",
        lambda x, b: nn.gelu(x + b),
        lambda x, b: jax.nn.gelu(x + b, approximate=False),
    ),
    "mish": Operator({"x": (64, 112, 112)}, "y = Mish (x)", lambda x: nn.mish(x), jax.nn.mish),
    "swiglu": Operator(
        {"a": (256, 2816), "b": (256, 2816)},
        "s = Sigmoid (a) t = Mul (a, s) y = Mul (t, b)",
        lambda a, b: nn.silu(a) * b,
        lambda a, b: jax.nn.silu(a) * b,
    ),
    "adam": Operator(
        dict.fromkeys("pgmv", (524288,)),
        "a = Mul (m, b1) b = Mul (g, c1) y1 = Add (a, b) u = Abs (v) c = Mul (u, b2) d = Mul (g, g) "
        "e = Mul (d, c2) y2 = Add (c, e) r = Sqrt (y2) s = Add (r, eps) t = Mul (y1, c2) q = Div (t, s) "
        "y = Sub (p, q)",
        adam(torch),
        adam(jnp),
        scalars(b1=0.9, c1=0.1, b2=0.999, c2=0.001, eps=1e-8),
    ),
    "rope": Operator(
        {"x": (16, 512, 64), "c": (512, 64), "s": (512, 64)},
        "low, high = Split <axis = 2, num_outputs = 2> (x) n = Neg (high) r = Concat <axis = 2> (n, low) "
        "a = Mul (x, c) b = Mul (r, s) y = Add (a, b)",
        lambda x, c, s: x * c + torch.cat((-x[..., 32:], x[..., :32]), -1) * s,
        lambda x, c, s: x * c + jnp.concatenate((-x[..., 32:], x[..., :32]), -1) * s,
    ),
    "split_heads": Operator(
        {"x": (512, 768), "b": (768,)},
        "a = Add (x, b) h = Reshape (a, heads) y = Transpose <perm = [1, 0, 2]> (h)",
        lambda x, b: (x + b).reshape(512, 12, 64).transpose(0, 1).contiguous(),
        lambda x, b: (x + b).reshape(512, 12, 64).transpose(1, 0, 2),
        "int64[3] heads = {512, 12, 64}",
    ),
    "add_layernorm": Operator(
        {"x": (512, 768), "r": (512, 768), "g": (768,), "b": (768,)},
        "a = Add (x, r) y = LayerNormalization (a, g, b)",
        lambda x, r, g, b: nn.layer_norm(x + r, (768,), g, b),
        lambda x, r, g, b: normalised(x + r, -1) * g + b,
    ),
    "rmsnorm": Operator(
        {"x": (512, 2048), "g": (2048,)},
        "y = RMSNormalization (x, g)",
        lambda x, g: nn.rms_norm(x, (2048,), g, 1e-5),
        lambda x, g: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * g,
        opset=23,
    ),
    "masked_softmax": Operator(
        {"x": (12, 256, 256), "mask": (256, 256)},
        "a = Div (x, eight) b = Add (a, mask) y = Softmax (b)",
        lambda x, mask: (x / 8 + mask).softmax(-1),
        lambda x, mask: jax.nn.softmax(x / 8 + mask),
        scalars(eight=8),
    ),
    "logsumexp": Operator(
        {"x": (64, 32000)},
        "y = ReduceLogSumExp <keepdims = 0> (x, axes)",
        lambda x: x.logsumexp(-1),
        lambda x: jax.nn.logsumexp(x, -1),
        "int64[1] axes = {1}",
    ),
    "column_moments": Operator(
        {"x": (2048, 768)},
        "y = ReduceMean <keepdims = 0> (x, axes) c = Sub (x, y) s = Mul (c, c) "
        "y1 = ReduceMean <keepdims = 0> (s, axes)",
        lambda x: (x.mean(0), ((x - x.mean(0)) ** 2).mean(0)),
        lambda x: (x.mean(0), x.var(0)),
        "int64[1] axes = {0}",
    ),
    "attention": Operator(
        dict.fromkeys("qkv", (1, 12, 512, 64)),
        "y = Attention (q, k, v)",
        lambda q, k, v: nn.scaled_dot_product_attention(q, k, v),
        lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) / 8) @ v,
        operations=4 * 12 * 512 * 512 * 64,
        opset=23,
    ),
    "tiny_chain": Operator(
        {"x": (1, 64)},
        " ".join(
            f"m{i} = Mul ({CHAIN[i]}, slope) a{i} = Add (m{i}, shift) {CHAIN[i + 1]} = Tanh (a{i})"
            for i in range(8)
        ),
        tiny_chain(torch),
        tiny_chain(jnp),
        scalars(slope=1.1, shift=0.1),
    ),
}

ODD = {
    "softmax_of_5": Operator(
        {"x": (100003, 5)}, "y = Softmax (x)", lambda x: x.softmax(-1), lambda x: jax.nn.softmax(x)
    ),
    "one_long_row": Operator(
        {"x": (1, 700001)}, "y = Softmax (x)", lambda x: x.softmax(-1), lambda x: jax.nn.softmax(x)
    ),
    "middle_norm": Operator(
        {"x": (8, 96, 1001)},
        "m = ReduceMean (x, axes) c = Sub (x, m) s = Mul (c, c) v = ReduceMean (s, axes) e = Add (v, eps) "
        "r = Sqrt (e) y = Div (c, r)",
        lambda x: (x - x.mean(1, True)) * torch.rsqrt(x.var(1, correction=0, keepdim=True) + 1e-5),
        lambda x: normalised(x, 1),
        "int64[1] axes = {1}, " + scalars(eps=1e-5),
    ),
    "matmul_max": Operator(
        {"a": (300, 130), "b": (130, 2001)},
        "p = MatMul (a, b) y = ReduceMax <keepdims = 0> (p, axes)",
        lambda a, b: (a @ b).amax(1),
        lambda a, b: (a @ b).max(1),
        "int64[1] axes = {1}",
        operations=2 * 300 * 130 * 2001,
    ),
    "depthwise": Operator(
        {"x": (1, 48, 57, 75), "w": (48, 1, 5, 5)},
        "y = Conv <group = 48, pads = [2, 2, 2, 2]> (x, w)",
        lambda x, w: nn.conv2d(x, w, padding=2, groups=48),
        lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=48),
        operations=2 * 48 * 57 * 75 * 25,
    ),
    "conv1d": Operator(
        {"x": (1, 70, 2000), "w": (90, 70, 5)},
        "y = Conv <pads = [2, 2]> (x, w)",
        lambda x, w: nn.conv1d(x, w, padding=2),
        lambda x, w: jax.lax.conv_general_dilated(x, w, (1,), "SAME"),
        operations=2 * 90 * 70 * 2000 * 5,
    ),
}
