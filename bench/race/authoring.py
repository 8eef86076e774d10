"""What it costs to bring an operator of one's own."""

import contextlib
import importlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnx

import opsmith
from race.contenders import agrees, session
from race.report import Row
from race.timing import ROOT, race

NORM = ROOT / "examples/rms_norm.py"


def replaced_norms_heat(threads: int, folder: Path) -> Iterator[Row]:
    model, feeds = importlib.import_module("zoo").MODELS["smollm"]()
    replace = {"LlamaRMSNorm": ("MyRmsNorm", {"epsilon": 1e-5})}
    runs = {
        "original": session("opsmith", model, feeds, threads),
        "replaced": session("opsmith", model, feeds, threads, ops=[NORM], replace=replace),
    }
    if not agrees(runs["replaced"](), runs["original"]()):
        raise SystemExit("the answer changed with the norms")
    times = race(runs)
    yield Row(
        "Replaced norms", "smollm", threads, {}, {"Over the original": times["replaced"] / times["original"]}
    )


def chain(path: Path, links: int) -> Path:
    nodes = " ".join(
        f"a{i} = Exp(x{i}) b{i} = Mul(a{i}, w) c{i} = Neg(b{i}) x{i + 1} = Add(c{i}, x{i})"
        for i in range(links)
    )
    graph = f"g (float[4] x0, float[4] w) => (float[4] x{links}) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + graph), path)
    return path


def matching_heat(threads: int, folder: Path) -> Iterator[Row]:
    # The second replacement has no instance, which stops the session after the search and before the compile.
    options = opsmith.SessionOptions(
        ops=[NORM], replace={chain(folder / "link.onnx", 1): "MyRmsNorm", "Tanh": "MyRmsNorm"}
    )

    def search(model: Path) -> None:
        with contextlib.suppress(opsmith.Error):
            opsmith.InferenceSession(model, options)

    times = race(
        {
            f"{n:,} nodes, ms": partial(search, chain(folder / f"{n}.onnx", n // 4))
            for n in (1000, 10000, 100000)
        }
    )
    yield Row("Matching a pattern", "chain", threads, {}, times)


def torch_call_heat(threads: int, folder: Path) -> Iterator[Row]:
    """Against an operator of PyTorch's Python library that only makes its result."""
    torch = importlib.import_module("torch")
    ours = importlib.import_module("opsmith.torch").operator(lambda x: x + 1)
    library = torch.library.Library("race", "FRAGMENT")
    library.define("nothing(Tensor x) -> Tensor")
    library.impl("nothing", torch.empty_like, "CPU")
    tensor = torch.zeros(16)
    times = race({"ours": partial(ours, tensor), "empty": partial(torch.ops.race.nothing.default, tensor)})
    ours_us, empty_us = 1e3 * times["ours"], 1e3 * times["empty"]
    notes = {"A kernel, µs": ours_us, "An empty operator, µs": empty_us, "Ours, µs": ours_us - empty_us}
    yield Row("A call from PyTorch", "add_one", threads, {}, notes)
