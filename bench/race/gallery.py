"""The operators of examples/gallery against PyTorch, eager and compiled, and against onnxruntime."""

import ctypes
import importlib
import sys
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from race.contenders import agrees, session
from race.report import Row
from race.timing import ROOT, Array, Run, race

IN_PLAIN_C = ("selective_scan", "gated_delta_rule")
# PyTorch's exporter has nothing for sparse or complex tensors, and would unroll the filter's 8,000 steps.
NOT_EXPORTED = ("csr_product", "log_mel", "iir_filter")


def in_plain_c(name: str, sizes: tuple[int, ...], inputs: list[Array]) -> Run:
    function = getattr(ctypes.CDLL(str(ROOT / "build/lib/libbench_recurrences.so")), name)
    arrays = [np.array(sizes), *inputs, np.empty_like(inputs[0])]
    return lambda: (function(*(array.ctypes for array in arrays)), arrays[-1])[1]


def linear_attention(inputs: list[Array], threads: int, path: Path) -> Run:
    """onnxruntime's own operator for the gated delta rule."""
    length, heads, size = inputs[0].shape
    feeds = {name: x.reshape(1, length, -1) for name, x in zip("qkvgb", inputs, strict=True)}
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    attributes = f"q_num_heads={heads}, kv_num_heads={heads}, scale=1.0"
    text = f"""<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        rule ({declared}) => (float[1, t, d] y) {{
            y, s = com.microsoft.LinearAttention<{attributes}>(q, k, v, , g, b) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    run = session("onnxruntime", path, feeds, threads)
    return lambda: run()[0].reshape(length, heads, size)


def exported(formula: Any, tensors: list[Any], threads: int, path: Path) -> Run:
    torch = importlib.import_module("torch")
    module = type("Formula", (torch.nn.Module,), {"forward": lambda _, *inputs: formula(*inputs)})()
    feeds = {f"x{i}": tensor.numpy() for i, tensor in enumerate(tensors)}
    torch.onnx.export(module, tuple(tensors), path, input_names=list(feeds), dynamo=False)
    return session("onnxruntime", path, feeds, threads)


def gallery_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    torch, case = importlib.import_module("torch"), importlib.import_module("race.gallery_cases").CASES[name]
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")  # Of the exporter and of sparse tensors.
    inputs = case.inputs(*case.sizes)
    tensors = [torch.from_numpy(x) for x in inputs]
    start = time.perf_counter()
    runs = {"opsmith": case.session(inputs, threads)}
    notes = {"Compile, s": time.perf_counter() - start}

    compiled: dict[object, Any] = {}

    def compile_once(step: Any) -> Any:
        return compiled.get(step.__code__) or compiled.setdefault(step.__code__, torch.compile(step))

    eager = partial(case.formula, lambda step: step)
    runs["PyTorch"] = partial(eager, *tensors)
    runs["torch.compile"] = partial(case.formula, compile_once, *tensors)
    if name == "gated_delta_rule":
        runs["onnxruntime"] = linear_attention(inputs, threads, folder / f"{name}.onnx")
    elif name not in NOT_EXPORTED:
        runs["onnxruntime"] = exported(eager, tensors, threads, folder / f"{name}.onnx")
    if name in IN_PLAIN_C:
        runs["C"] = in_plain_c(name, case.sizes, inputs)
    expected = [runs["PyTorch"]().numpy()]
    for contender in list(runs):
        if agrees(runs[contender](), expected):
            continue
        if contender == "opsmith":
            raise SystemExit(f"{name}: opsmith's answer differs from PyTorch's")
        print(f"{contender} has no time, since it did not give PyTorch's answer", file=sys.stderr)
        del runs[contender]
    times = race(runs)
    if "C" in times:
        notes["Over plain C"] = times["opsmith"] / times.pop("C")
    yield Row("Gallery", name, threads, times, notes)
