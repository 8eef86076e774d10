"""Products whose rows are long, and are masked or reduced. PyTorch has its fused attention."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as nn

from race.contenders import checked_race, onnx_makers
from race.report import Row
from race.timing import Array, Run

HEADS, HEAD_SIZE, WINDOW = 4, 64, 256


@dataclass(frozen=True)
class Case:
    inputs: dict[str, tuple[int, ...]]
    nodes: str  # In ONNX's text syntax, with the output y.
    torch: Callable[..., Any]  # Of the inputs, and then the weights.
    constants: dict[str, Any]
    weights: dict[str, tuple[int, ...]] = field(default_factory=dict)


def attention(length: int, seen: str = "", **sdpa_options: Any) -> Case:
    """`seen` makes a mask from `gap`, the query's position less the key's."""
    nodes = "t = Transpose <perm = [0, 1, 3, 2]> (k) p = MatMul (q, t) s = Mul (p, scale) "
    constants: dict[str, Any] = {"scale": np.float32(HEAD_SIZE**-0.5)}
    if seen:
        nodes += "j = Range (zero, n, one) i = Unsqueeze (j, last) gap = Sub (i, j) "
        nodes += f"{seen} m = Where (seen, s, never) "
        constants |= {
            "zero": 0,
            "one": 1,
            "n": length,
            "last": [1],
            "width": WINDOW,
            "never": np.float32(-np.inf),
        }
    return Case(
        dict.fromkeys("qkv", (1, HEADS, length, HEAD_SIZE)),
        f"{nodes} w = Softmax ({'m' if seen else 's'}) y = MatMul (w, v)",
        lambda q, k, v: nn.scaled_dot_product_attention(q, k, v, **sdpa_options),
        constants,
    )


LABELS = np.arange(512) * 61

CASES = {
    "long_attention": attention(1500),
    "very_long_attention": attention(8192),
    "causal_attention": attention(2048, "seen = GreaterOrEqual (gap, zero)", is_causal=True),
    "window_attention": attention(
        2048,
        "past = GreaterOrEqual (gap, zero) near = Less (gap, width) seen = And (past, near)",
        attn_mask=torch.ones(2048, 2048, dtype=torch.bool).tril().triu(1 - WINDOW),
    ),
    "linear_logsumexp": Case(
        {"x": (512, 128)},
        "h = MatMul (x, w) y = ReduceLogSumExp (h, last)",
        lambda x, w: (x @ w).logsumexp(1, keepdim=True),
        {"last": [1]},
        {"w": (128, 32000)},
    ),
    "linear_cross_entropy": Case(
        {"x": (512, 128)},
        'h = MatMul (x, w) y = SoftmaxCrossEntropyLoss <reduction = "none"> (h, labels)',
        lambda x, w: nn.cross_entropy(x @ w, torch.from_numpy(LABELS), reduction="none"),
        {"labels": LABELS},
        {"w": (128, 32000)},
    ),
    "nearest_ten": Case(
        {"x": (256, 64)},
        "h = MatMul (x, w) y, places = TopK (h, ten)",
        lambda x, w: (x @ w).topk(10).values,
        {"ten": [10]},
        {"w": (64, 20000)},
    ),
}


def long_rows_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    case, random = CASES[name], np.random.default_rng(0)
    feeds = {key: random.standard_normal(shape, np.float32) for key, shape in case.inputs.items()}
    weights: dict[str, Array] = {
        key: random.standard_normal(shape, np.float32) / shape[0] ** 0.5
        for key, shape in case.weights.items()
    }
    inputs = ", ".join(f"float{list(shape)} {key}" for key, shape in case.inputs.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 20]> g ({inputs}) => (float[] y) {{ {case.nodes} }}'
    )
    for key, value in (case.constants | weights).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
    path = folder / f"{name}.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model), path)

    def pytorch() -> Run:
        torch.set_num_threads(threads)
        tensors = [torch.from_numpy(array) for array in (feeds | weights).values()]
        return lambda: case.torch(*tensors)

    times = checked_race(onnx_makers(path, feeds, threads) | {"PyTorch": pytorch}, {})[0]
    notes = {"Over PyTorch": times["opsmith"] / times.pop("PyTorch")}
    yield Row("Long rows", name, threads, times, notes)
