"""Inputs for each operator of examples/gallery, and what one would write for it in PyTorch."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import opsmith
from race.timing import ROOT, Array

GALLERY = ROOT / "examples/gallery"
torch = importlib.import_module("torch")
functional = torch.nn.functional
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    op: str
    inputs: Callable[..., list[Array]]
    sizes: tuple[int, ...]  # For the race.
    small: tuple[int, ...]  # For the tests.
    formula: Callable[..., Any]  # It takes a function that may compile its step, and then the inputs.

    def session(self, inputs: list[Array], threads: int) -> Callable[[], list[Array]]:
        graph, feeds = opsmith.GraphBuilder(), {f"x{i}": x for i, x in enumerate(inputs)}
        graph.output(
            "y", graph.call(self.op, [graph.input(name, x.shape, x.dtype) for name, x in feeds.items()])
        )
        options = opsmith.SessionOptions(
            ops=[*GALLERY.glob("*.py"), ROOT / "build/lib/libgallery.so"], threads=threads
        )
        session = opsmith.InferenceSession(graph, options)
        return lambda: session.run(None, feeds)


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, np.float32)


def uniform(*shape: int) -> Array:
    return random.random(shape, np.float32)


def unit(*shape: int) -> Array:
    rows = normal(*shape)
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))


def picks(rows: int, count: int) -> Array:
    return random.integers(0, rows, count)


def offsets(count: int, total: int) -> Array:
    """Of runs whose lengths are very uneven."""
    ends = np.cumsum(random.exponential(size=count))
    return np.concatenate([[0], np.rint(ends / ends[-1] * total)]).astype(np.int64)


def looped(step: Callable[..., Any], state: Any, *sequences: Any) -> Any:
    ys = []
    for x in zip(*sequences, strict=True):
        state, y = step(state, *x)
        ys.append(y)
    return torch.stack(ys)


def mamba(prepare: Any, u: Any, dt: Any, b: Any, c: Any, a: Any) -> Any:
    def step(h: Any, u: Any, dt: Any, b: Any, c: Any) -> Any:
        h = torch.exp(dt[:, None] * a) * h + (dt * u)[:, None] * b
        return h, h @ c

    return looped(prepare(step), torch.zeros_like(a), u, dt, b, c)


def delta_rule(prepare: Any, q: Any, k: Any, v: Any, gate: Any, beta: Any) -> Any:
    def step(s: Any, q: Any, k: Any, v: Any, gate: Any, beta: Any) -> Any:
        s = s * gate.exp()[:, None, None]
        s = s + k[:, :, None] * (beta[:, None, None] * (v[:, None] - k[:, None] @ s))
        return s, (q[:, None] @ s)[:, 0]

    return looped(prepare(step), torch.zeros(*k.shape[1:], v.shape[2]), q, k, v, gate, beta)


def rwkv(prepare: Any, k: Any, v: Any, decay: Any, bonus: Any) -> Any:
    def step(state: Any, k: Any, v: Any) -> Any:
        total, weight, peak = state
        top = torch.maximum(peak, k + bonus)
        old, new = (peak - top).exp(), (k + bonus - top).exp()
        y = (old * total + new * v) / (old * weight + new)
        top = torch.maximum(peak + decay, k)
        old, new = (peak + decay - top).exp(), (k - top).exp()
        return (old * total + new * v, old * weight + new, top), y

    return looped(prepare(step), (0 * decay, 0 * decay, 0 * decay - 1e30), k, v)


def biquad(prepare: Any, x: Any, b: Any, a: Any) -> Any:
    def step(last: Any, x: Any) -> Any:
        y = x - a[0] * last[0] - a[1] * last[1]
        return (y, last[0]), y

    moving = functional.conv1d(functional.pad(x, (2, 0))[:, None], b.flip(0)[None, None])[:, 0]
    return looped(prepare(step), (torch.zeros(len(x)), torch.zeros(len(x))), moving.T.contiguous()).T


def viterbi(prepare: Any, scores: Any, moves: Any) -> Any:
    step = prepare(
        lambda best, score: (lambda top: (top[0] + score, top[1]))((best[:, :, None] + moves).max(1))
    )
    best, pointers = scores[0], []
    for score in scores[1:]:
        best, sources = step(best, score)
        pointers.append(sources)
    path = [best.argmax(1)]
    for sources in reversed(pointers):
        path.append(sources.gather(1, path[-1][:, None])[:, 0])
    return torch.stack(path[::-1])


def time_warping(prepare: Any, a: Any, b: Any) -> Any:
    def step(last: Any, backwards: Any) -> Any:
        before, earlier = last
        above = functional.pad(torch.minimum(before, earlier)[:, :-1], (1, 0), value=math.inf)
        cells = torch.minimum(above, before) + (a - backwards).abs()
        return (cells, before), cells[:, -1]

    n, far = a.shape[1], torch.full_like(a, math.inf)
    places = torch.arange(n + b.shape[1] - 1)[:, None] - torch.arange(n) + n
    diagonals = functional.pad(b, (n, n), value=math.inf)[:, places].transpose(0, 1)
    return looped(prepare(step), ((a - diagonals[0]).abs(), far), diagonals[1:])[-1]


def embedding_bag(prepare: Any, table: Any, ids: Any, starts: Any) -> Any:
    return prepare(functional.embedding_bag)(ids, table, starts, mode="sum", include_last_offset=True)


def csr_product(prepare: Any, values: Any, columns: Any, starts: Any, dense: Any) -> Any:
    shape = (len(starts) - 1, len(dense))
    return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False) @ dense


def experts(prepare: Any, x: Any, router: Any, up: Any, down: Any) -> Any:
    expert = prepare(lambda rows, up, down: functional.silu(rows @ up) @ down)
    scores, chosen = (x @ router).topk(2)
    shares, y = scores.softmax(-1), torch.zeros_like(x)
    for number in range(len(up)):
        rows, places = torch.where(chosen == number)
        y.index_add_(0, rows, expert(x[rows], up[number], down[number]) * shares[rows, places, None])
    return y


def deformable(prepare: Any, *inputs: Any) -> Any:
    def whole(values: Any, points: Any, weights: Any) -> Any:
        samples = functional.grid_sample(
            values.permute(2, 3, 0, 1), 2 * points.transpose(0, 1) - 1, align_corners=False
        )
        return (samples * weights.transpose(0, 1)[:, None]).sum(-1).permute(2, 0, 1).contiguous()

    return prepare(whole)(*inputs)


MELS = np.log1p(np.linspace(0, 8000, 201) / 700)
CENTRES = np.linspace(0, MELS[-1], 82)
FILTERS = torch.tensor(np.array([np.interp(MELS, CENTRES[i : i + 3], [0, 1, 0]) for i in range(80)])).float()


def log_mel(prepare: Any, samples: Any) -> Any:
    bands = prepare(
        lambda bins: ((bins[..., 0] ** 2 + bins[..., 1] ** 2).T @ FILTERS.T).clamp(min=1e-10).log()
    )
    bins = torch.stft(samples, 400, 160, window=torch.hann_window(400), center=False, return_complex=True)
    return bands(torch.view_as_real(bins))


def image_pipeline(prepare: Any, image: Any) -> Any:
    def whole(image: Any) -> Any:
        half = (functional.avg_pool2d(image.permute(2, 0, 1)[None].float(), 2)[0] + 0.5).floor()
        mean, spread = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
        return ((half / 255 - mean[:, None, None]) / spread[:, None, None]).contiguous()

    return prepare(whole)(image)


CASES = {
    "selective_scan": Case(
        "SelectiveScan",
        lambda t, d, n: [normal(t, d), uniform(t, d) / 10, normal(t, n), normal(t, n), -n * uniform(d, n)],
        (1024, 768, 16),
        (9, 70, 5),
        mamba,
    ),
    "gated_delta_rule": Case(
        "GatedDeltaRule",
        lambda t, h, d: [unit(t, h, d), unit(t, h, d), normal(t, h, d), -uniform(t, h) / 10, uniform(t, h)],
        (512, 8, 64),
        (7, 3, 20),
        delta_rule,
    ),
    "rwkv": Case(
        "Rwkv", lambda t, d: [normal(t, d), normal(t, d), -uniform(d), normal(d)], (1024, 768), (9, 50), rwkv
    ),
    "iir_filter": Case(
        "IirFilter",
        lambda rows, t: [
            normal(rows, t),
            np.array([0.2, 0.4, 0.2], np.float32),
            np.array([-0.9, 0.3], np.float32),
        ],
        (32, 8000),
        (11, 40),
        biquad,
    ),
    "viterbi": Case(
        "Viterbi", lambda t, b, s: [normal(t, b, s), normal(s, s)], (256, 16, 48), (12, 3, 9), viterbi
    ),
    "time_warping": Case(
        "TimeWarping", lambda b, n, m: [normal(b, n), normal(b, m)], (16, 256, 300), (3, 21, 13), time_warping
    ),
    "embedding_bag": Case(
        "EmbeddingBag",
        lambda rows, d, bags, ids: [normal(rows, d), picks(rows, ids), offsets(bags, ids)],
        (100_000, 64, 2048, 80_000),
        (50, 20, 9, 100),
        embedding_bag,
    ),
    "csr_product": Case(
        "CsrProduct",
        lambda rows, count, n: [
            normal(count),
            picks(rows, count),
            offsets(rows, count),
            normal(rows, n),
        ],
        (16384, 262_144, 32),
        (30, 200, 7),
        csr_product,
    ),
    "mixture_of_experts": Case(
        "MixtureOfExperts",
        lambda t, d, h, e: [normal(t, d), normal(d, e), normal(e, d, h) / d**0.5, normal(e, h, d) / h**0.5],
        (512, 512, 1024, 8),
        (30, 24, 48, 4),
        experts,
    ),
    "deformable_attention": Case(
        "DeformableAttention",
        lambda side, q, h, d: [normal(side, side, h, d), 1.2 * uniform(q, h, 4, 2) - 0.1, uniform(q, h, 4)],
        (64, 4096, 8, 32),
        (6, 10, 2, 5),
        deformable,
    ),
    "log_mel": Case("LogMel", lambda count: [normal(count)], (480_000,), (2000,), log_mel),
    "image_pipeline": Case(
        "ImagePipeline",
        lambda rows, columns: [random.integers(256, size=(rows, columns, 3), dtype=np.uint8)],
        (1080, 1920),
        (11, 38),
        image_pipeline,
    ),
}
