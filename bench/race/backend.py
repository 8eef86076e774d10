"""Whole models through `torch.compile`: our back end against Inductor, which has freezing on for inference."""

import copy
import importlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from race.contenders import session
from race.report import Row
from race.timing import race
from race.training import require_agreement

ROUNDS = 5
BACKENDS = {"opsmith": "opsmith", "Inductor": "inductor"}


def prepared(name: str, threads: int, folder: Path) -> tuple[Any, Any, list[Any], Path, Any]:
    """PyTorch, the module and its inputs, and then its ONNX file and that one's. Both caches start empty."""
    torch = importlib.import_module("torch")
    importlib.import_module("opsmith.torch")
    torch.set_num_threads(threads)
    torch.compiler.reset()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    module, path, feeds = importlib.import_module("zoo").module_of(name)
    return torch, module, [torch.from_numpy(x) for x in feeds.values()], path, feeds


def first_tensor(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def backend_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    torch, module, inputs, path, feeds = prepared(name, threads, folder)
    runs: dict[str, Callable[[], Any]] = {}
    firsts = {}
    with torch.no_grad(), importlib.import_module("torch._inductor.config").patch(freezing=True):
        expected = first_tensor(module(*inputs))
        for key, backend in BACKENDS.items():
            runs[key] = partial(torch.compile(copy.deepcopy(module), backend=backend, dynamic=False), *inputs)
            results, firsts[key] = timed(runs[key])
            require_agreement([first_tensor(results)], [expected])
        times = race(runs | {"ONNX": session("opsmith", path, feeds, threads)}, ROUNDS)
    notes = {
        "Over our ONNX": times["opsmith"] / times.pop("ONNX"),
        "First call, s": firsts["opsmith"],
        "First call over Inductor's": firsts["opsmith"] / firsts["Inductor"],
    }
    yield Row("torch.compile", name, threads, times, notes)


def training_step_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    """Forward, backward and SGD on a batch of 8, with batch statistics and dropout."""
    torch, module, inputs, _, _ = prepared(name, threads, folder)
    torch.set_grad_enabled(True)
    batch = [torch.cat([x.roll(i, -1) for i in range(8)]) for x in inputs]

    def step(run: Any, optimiser: Any) -> Any:
        optimiser.zero_grad()
        first_tensor(run(*batch)).square().mean().backward()
        optimiser.step()

    runs: dict[str, Callable[[], Any]] = {}
    firsts, gradients = {}, {}
    for key, backend in ({"PyTorch": None} | BACKENDS).items():
        own = copy.deepcopy(module).train()
        run = torch.compile(own, backend=backend, dynamic=False) if backend else own
        runs[key] = partial(step, run, torch.optim.SGD(own.parameters(), 1e-4))
        torch.manual_seed(0)
        firsts[key] = timed(runs[key])[1]
        gradients[key] = [x.grad.clone() for x in own.parameters() if x.grad is not None]
    require_agreement(gradients["opsmith"], gradients["PyTorch"], 2e-2)  # A ReLU near 0 may fall either way.
    notes = {
        "First call, s": firsts["opsmith"],
        "First call over Inductor's": firsts["opsmith"] / firsts["Inductor"],
    }
    yield Row("A training step", name, threads, race(runs, ROUNDS), notes)
