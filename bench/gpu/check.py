"""Holds each compiled workload to PyTorch's answer, and races it against torch.compile and eager PyTorch.

On CUDA the tensors stay on the GPU. On OpenCL they are the host's, so only the answers count.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from workloads import WORKLOADS, Workload, shapes_of

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings.json").read_text())
IS_CUDA = SETTINGS["device"] == "cuda"
TOLERANCE = 1e-4  # Of the largest element.
ROUNDS, RUNS = 11, 10

RUNTIME = ctypes.CDLL(str(HERE / "libopsmith_runtime.so"))
RUNTIME.opsmith_last_error.restype = ctypes.c_char_p


def call(name: str, *arguments: object) -> None:
    if getattr(RUNTIME, f"opsmith_{name}")(*arguments) != 0:
        raise RuntimeError(RUNTIME.opsmith_last_error().decode())


def made_by(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle


def session_for(name: str, inputs: dict[str, Any], output: Any) -> ctypes.c_void_p:
    context = made_by("context_create")
    call("context_set_device", context, 1 if IS_CUDA else 2)
    call("context_require_device", context, 1)
    session = made_by("session_create", made_by("model_load", bytes(HERE / f"{name}.osm")), context)
    for own, tensor in (inputs | {"y": output}).items():
        handle = made_by("session_find_output" if own == "y" else "session_find_input", session, own.encode())
        memory = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
        call("tensor_bind_cuda" if IS_CUDA else "tensor_bind", handle, *memory)
    return session


def milliseconds(run: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(RUNS):
        run()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / RUNS


def race(workload: Workload, ours: Callable[[], Any], inputs: list[Any], output: Any) -> str:
    """Contenders take turns. The limit of a map or a reduction is a copy that moves as many bytes."""
    eager = partial(workload.torch, torch.nn.functional, *inputs)
    compiled = partial(torch.compile(workload.torch), torch.nn.functional, *inputs)
    source = torch.empty(sum(tensor.nbytes for tensor in [*inputs, output]) // 8, device="cuda")
    runs: list[Callable[[], Any]] = [ours, compiled, eager, partial(torch.empty_like(source).copy_, source)]
    rounds = [[milliseconds(run) for run in runs] for _ in range(1 + ROUNDS)][1:]
    times = [median(column) for column in zip(*rounds, strict=True)]
    over_compiled, over_eager, over_copy = (median(each[i] / each[0] for each in rounds) for i in (1, 2, 3))
    share = f"{over_eager:.0%} of eager" if workload.is_a_product else f"{over_copy:.0%} of a copy"
    return f"{times[0]:.3f} | {times[1]:.3f} | {times[2]:.3f} | {over_compiled:.2f}x | {share}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help="the workloads to run")
    names = parser.parse_args().names
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    print(f"On {torch.cuda.get_device_name() if IS_CUDA else 'OpenCL'}, with PyTorch {torch.__version__}\n")
    print("| Workload | Error | opsmith, ms | torch.compile | Eager | Ratio | Speed |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    wrong = []
    for name in names:
        workload = WORKLOADS[name]
        shapes = shapes_of(workload, SETTINGS["shrink"])
        inputs = {x: torch.randn(shape, device="cuda" if IS_CUDA else "cpu") for x, shape in shapes.items()}
        expected = workload.torch(torch.nn.functional, *inputs.values())
        output = torch.full(expected.shape, torch.nan, device=expected.device)
        session = session_for(name, inputs, output)
        run = partial(call, "session_run", session)
        run()
        error = float((output - expected).abs().max() / expected.abs().max())
        if not error <= TOLERANCE:
            wrong.append(name)
        times = race(workload, run, list(inputs.values()), output) if IS_CUDA else "| | | |"
        print(f"| {name} | {error:.1e} | {times} |", flush=True)
        RUNTIME.opsmith_session_free(session)
    if wrong:
        raise SystemExit(f"Wrong answers: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
