"""Whole models through `torch.compile`: our back end against Inductor, with freezing on for inference."""

import copy
import importlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from race.chains import random_chain
from race.contenders import Feeds, session
from race.report import Row
from race.timing import race
from race.training import require_agreement

ROUNDS = 5
BACKENDS = {"opsmith": "opsmith", "Inductor": "inductor"}


def fresh_torch(threads: int, folder: Path) -> Any:
    """Both back ends start with empty caches."""
    torch = importlib.import_module("torch")
    importlib.import_module("opsmith.torch")
    torch.set_num_threads(threads)
    torch.compiler.reset()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    return torch


def first_tensor(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def race_backends(
    table: str, name: str, module: Any, path: Path, feeds: Feeds, threads: int, folder: Path
) -> Row:
    """`path` has the same module as ONNX."""
    torch = fresh_torch(threads, folder)
    inputs = [torch.from_numpy(x) for x in feeds.values()]
    runs: dict[str, Callable[[], Any]] = {}
    firsts = {}
    with torch.no_grad(), importlib.import_module("torch._inductor.config").patch(freezing=True):
        expected = first_tensor(module(*inputs))
        for key, backend in BACKENDS.items():
            runs[key] = partial(torch.compile(module, backend=backend, dynamic=False), *inputs)
            results, firsts[key] = timed(runs[key])
            require_agreement([first_tensor(results)], [expected])
        times = race(runs | {"ONNX": session("opsmith", path, feeds, threads)}, ROUNDS)
    notes = {
        "Over our ONNX": times["opsmith"] / times.pop("ONNX"),
        "First call, s": firsts["opsmith"],
        "First call over Inductor's": firsts["opsmith"] / firsts["Inductor"],
    }
    return Row(table, name, threads, times, notes)


def backend_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    module, path, feeds = importlib.import_module("zoo").module_of(name)
    yield race_backends("torch.compile", name, module, path, feeds, threads, folder)


def backend_cliffs_heat(seed: int, cases: int, threads: int, folder: Path) -> Iterator[Row]:
    for number in range(cases):
        chain = random_chain(seed, number)
        path, feeds = chain.save(folder / "chain.onnx"), {"x": chain.input}
        name = f"{number}: {chain}"
        yield race_backends(
            "Random chains in torch.compile", name, chain.module(), path, feeds, threads, folder
        )


def training_step_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    """Forward, backward and SGD on a batch of 8, with batch statistics and dropout."""
    torch = fresh_torch(threads, folder)
    module, _, feeds = importlib.import_module("zoo").module_of(name)
    inputs = [torch.from_numpy(x) for x in feeds.values()]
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
