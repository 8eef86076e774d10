"""Each runtime on its best defaults, as a function that returns a workload's outputs."""

import importlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from race.timing import ROUNDS, Array, Run, race

Feeds = Mapping[str, Array]


def opened(package: str, model: Path, threads: int, **settings: object) -> Any:
    """opsmith or onnxruntime, which have one interface."""
    runtime = importlib.import_module(package)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for name, value in settings.items():
        setattr(options, name, value)
    return runtime.InferenceSession(str(model), options)


def session(package: str, model: Path, feeds: Feeds, threads: int, **settings: object) -> Run:
    own = opened(package, model, threads, **settings)
    return lambda: own.run(None, feeds)


def openvino_request(model: Path, threads: int) -> Any:
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    core = importlib.import_module("openvino").Core()
    return core.compile_model(model, "CPU", settings).create_infer_request()


def openvino(model: Path, feeds: Feeds, threads: int) -> Run:
    request = openvino_request(model, threads)
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def torch_compile(formula: Callable[..., Any], inputs: Sequence[Array], threads: int) -> Run:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    compiled = torch.compile(formula, dynamic=False)
    tensors = [torch.from_numpy(array) for array in inputs]
    return lambda: compiled(*tensors)


def xla(formula: Callable[..., Any], inputs: Sequence[Array]) -> Run:
    """It takes its thread count from the CPUs that the process may use."""
    jax = importlib.import_module("jax")
    compiled = jax.jit(formula)
    arrays = [jax.device_put(array) for array in inputs]
    if isinstance(compiled(*arrays), tuple):
        return lambda: [output.block_until_ready() for output in compiled(*arrays)]
    return lambda: compiled(*arrays).block_until_ready()


def agrees(got: Any, expected: Sequence[Array]) -> bool:
    """Within 1e-4 of each output's largest element."""
    outputs = got if isinstance(got, list | tuple) else [got]
    return all(
        np.shape(own) == wanted.shape
        and np.abs(np.asarray(own) - wanted).max() <= 1e-4 * np.abs(wanted).max()
        for own, wanted in zip(outputs, expected, strict=True)
    )


def checked_race(
    makers: Mapping[str, Callable[[], Run]], others: Mapping[str, Run], rounds: int = ROUNDS
) -> tuple[dict[str, float], dict[str, float]]:
    """The times of those that agree with onnxruntime, and their seconds to a first result."""
    runs, outputs, firsts = {}, {}, {}
    for name, make in makers.items():
        start = time.perf_counter()
        try:
            runs[name] = make()
            outputs[name] = runs[name]()
        except Exception as error:
            if name in ("opsmith", "onnxruntime"):
                raise
            print(f"{name} is left out, since it failed: {str(error)[:200]}", file=sys.stderr)
        firsts[name] = time.perf_counter() - start
    for name in makers:
        if name not in outputs or not agrees(outputs[name], outputs["onnxruntime"]):
            if name == "opsmith":
                raise SystemExit("opsmith's answer differs from onnxruntime's")
            print(f"{name} has no time, since it did not give onnxruntime's answer", file=sys.stderr)
            runs.pop(name, None)
    return race({**runs, **others}, rounds), firsts


def onnx_makers(model: Path, feeds: Feeds, threads: int) -> dict[str, Callable[[], Run]]:
    return {
        "opsmith": partial(session, "opsmith", model, feeds, threads),
        "onnxruntime": partial(session, "onnxruntime", model, feeds, threads),
        "OpenVINO": partial(openvino, model, feeds, threads),
    }
