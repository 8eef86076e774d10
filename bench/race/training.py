"""Forward and backward of operators that are written in the DSL, against eager PyTorch and Inductor."""

import ctypes
import importlib
import math
import multiprocessing
import runpy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opsmith import dsl
from opsmith.dsl import Tensor
from race.report import Row
from race.timing import race

GALLERY = Path(__file__).parents[2] / "examples/gallery"
ROUNDS = 5
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return x * dsl.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate * dsl.sigmoid(gate) * up


def rotary(x: Tensor, cosine: Tensor, sine: Tensor) -> Any:
    half = x.shape[-1] // 2
    return x * cosine + dsl.concat([-x[..., half:], x[..., :half]], -1) * sine


def softmax(x: Tensor) -> Tensor:
    weights = dsl.exp(x - dsl.stop_gradient(x.max(-1, keepdims=True)))
    return weights / weights.sum(-1, keepdims=True)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return dsl.call_op("GroupNorm", [x, weight, bias], {"groups": 32})[0]


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = dsl.matmul(q, k, trans_b=True) / math.sqrt(64)
    return softmax(dsl.compute(scores.shape, lambda *i: dsl.select(i[-1] <= i[-2], scores[i], -math.inf))) @ v


def linear_cross_entropy(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    logits = dsl.matmul(x, weight, trans_b=True)
    return (
        dsl.call_op("ReduceLogSumExp", [logits], {"axes": [-1]})[0] - (x * dsl.gather(weight, labels)).sum(-1)
    ).mean()


def from_the_gallery(name: str) -> Any:
    return runpy.run_path(str(GALLERY / f"{name}.py"))[name]


def mamba_step(torch: Any, h: Any, u: Any, dt: Any, b: Any, c: Any, a: Any) -> Any:
    h = torch.exp(dt[:, None] * a) * h + (dt * u)[:, None] * b
    return h, (h * c).sum(-1)


def delta_step(torch: Any, s: Any, q: Any, k: Any, v: Any, gate: Any, beta: Any) -> Any:
    s = s * torch.exp(gate)[:, None, None]
    s = s + k[:, :, None] * (beta[:, None] * (v - (s * k[:, :, None]).sum(1)))[:, None, :]
    return s, (s * q[:, :, None]).sum(1)


def looped(torch: Any, step: Any, state: Any, sequences: Sequence[Any], *others: Any) -> Any:
    ys = []
    for slices in zip(*sequences, strict=True):
        state, y = step(torch, state, *slices, *others)
        ys.append(y)
    return torch.stack(ys)


@dataclass(frozen=True)
class Case:
    formula: Any
    peer: Any  # It takes `torch`, and a function that may compile a part of it.
    inputs: Callable[[Any], list[Any]]
    constants: Sequence[int] = ()  # The inputs that get no gradient.
    counts_memory: bool = False


def normal(*shapes: Sequence[int]) -> Callable[[Any], list[Any]]:
    return lambda torch: [torch.randn(shape) for shape in shapes]


def cases() -> dict[str, Case]:
    """PyTorch has its fused functions where there are any. Inductor compiles a recurrence's step."""
    torch = importlib.import_module("torch")
    nn = torch.nn.functional

    def whole(function: Any) -> Any:
        return lambda compiled: compiled(function)

    def mamba(compiled: Any) -> Any:
        step = compiled(mamba_step)
        return lambda u, dt, b, c, a: looped(torch, step, torch.zeros_like(a), (u, dt, b, c), a)

    def delta_rule(compiled: Any) -> Any:
        step = compiled(delta_step)
        return lambda *xs: looped(torch, step, torch.zeros(4, 64, 64), xs)

    return {
        "rms_norm": Case(
            rms_norm, whole(lambda x, w: nn.rms_norm(x, w.shape, w, 1e-6)), normal((2048, 1024), (1024,))
        ),
        "swiglu": Case(swiglu, whole(lambda gate, up: nn.silu(gate) * up), normal((512, 4096), (512, 4096))),
        "rotary": Case(
            rotary,
            whole(lambda x, cosine, sine: x * cosine + torch.cat([-x[..., 32:], x[..., :32]], -1) * sine),
            normal((4, 16, 512, 64), (512, 64), (512, 64)),
            constants=(1, 2),
        ),
        "softmax": Case(softmax, whole(lambda x: x.softmax(-1)), normal((2048, 1024))),
        "group_norm": Case(
            group_norm,
            whole(lambda x, w, b: nn.group_norm(x, 32, w, b)),
            normal((4, 128, 64, 64), (128,), (128,)),
        ),
        "causal_self_attention": Case(
            causal_attention,
            whole(partial(nn.scaled_dot_product_attention, is_causal=True)),
            normal(*[(1, 8, 1024, 64)] * 3),
            counts_memory=True,
        ),
        "linear_cross_entropy": Case(
            linear_cross_entropy,
            whole(lambda x, weight, labels: nn.cross_entropy(nn.linear(x, weight), labels)),
            lambda torch: [
                torch.randn(1024, 128),
                torch.randn(32000, 128) / 8,
                torch.randint(32000, (1024,)),
            ],
            constants=(2,),
            counts_memory=True,
        ),
        "mamba": Case(
            from_the_gallery("selective_scan"),
            mamba,
            lambda torch: [
                torch.randn(512, 768),
                torch.rand(512, 768),
                torch.randn(512, 16),
                torch.randn(512, 16),
                -torch.rand(768, 16),
            ],
            counts_memory=True,
        ),
        "delta_rule": Case(
            from_the_gallery("gated_delta_rule"),
            delta_rule,
            lambda torch: [
                *(torch.randn(512, 4, 64) / 8 for _ in range(3)),
                -torch.rand(512, 4),
                torch.rand(512, 4),
            ],
            counts_memory=True,
        ),
    }


TRAINED = [
    "rms_norm",
    "swiglu",
    "rotary",
    "softmax",
    "group_norm",
    "causal_self_attention",
    "linear_cross_entropy",
    "mamba",
    "delta_rule",
]


def require_agreement(ours: Sequence[Any], theirs: Sequence[Any], tolerance: float = 1e-3) -> None:
    largest = max(float(y.abs().max()) for y in theirs)
    if any(not float((a - b).abs().max()) <= tolerance * largest for a, b in zip(ours, theirs, strict=True)):
        raise SystemExit("opsmith's answer differs from PyTorch's")


def runs_of(name: str, threads: int, keeps_memory: bool) -> dict[str, Callable[[], Any]]:
    """For a new process. Left alone, glibc returns memory by chance, and page faults decide the race."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, 32 << 20 if keeps_memory else 16 << 10)
    mallopt(M_TRIM_THRESHOLD, 1 << 30 if keeps_memory else 0)
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    dsl.set_thread_count(threads)
    case = cases()[name]
    inputs = [x.requires_grad_(i not in case.constants) for i, x in enumerate(case.inputs(torch))]
    wanted = [x for x in inputs if x.requires_grad]
    functions = {
        "opsmith": importlib.import_module("opsmith.torch").operator(case.formula),
        "PyTorch": case.peer(lambda function: function),
        "Inductor": case.peer(partial(torch.compile, dynamic=False)),
    }
    cotangent = torch.randn_like(functions["PyTorch"](*inputs))

    def both_ways(function: Any) -> list[Any]:
        y = function(*inputs)
        return [y.detach(), *torch.autograd.grad(y, wanted, cotangent)]

    return {key: partial(both_ways, function) for key, function in functions.items()}


def times_of(name: str, threads: int) -> dict[str, float]:
    runs = runs_of(name, threads, keeps_memory=True)
    results = {key: run() for key, run in runs.items()}
    for ours, theirs in zip(results["opsmith"], results["PyTorch"], strict=True):
        require_agreement([ours], [theirs])
    return race(runs, ROUNDS)


def megabytes_of(name: str, threads: int, contender: str) -> float:
    """How far a second run raises the resident memory. It has a new thread, since each keeps its arena."""

    def status(field: str) -> float:
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    run = runs_of(name, threads, keeps_memory=False)[contender]
    run()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()
        return status("VmHWM") - before


def operator_training_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        times = processes.submit(times_of, name, threads).result()
        notes = {}
        if cases()[name].counts_memory:
            ours, eager = processes.map(partial(megabytes_of, name, threads), ["opsmith", "PyTorch"])
            notes = {"MB": ours, "Memory over eager's": ours / eager}
    yield Row("Forward and backward", name, threads, times, notes)
