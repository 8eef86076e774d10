"""The races themselves. Each gives rows of a table."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from race import contenders
from race.authoring import matching_heat, replaced_norms_heat, torch_call_heat
from race.backend import backend_cliffs_heat, backend_heat, training_step_heat
from race.cliffs import cliffs_heat
from race.contenders import checked_race, onnx_makers, session
from race.decoding import PROMPTS, decoding_heat
from race.gallery import gallery_heat
from race.long_rows import CASES, long_rows_heat
from race.operators import ODD, STANDARD, Operator
from race.quantised import quantised_heat
from race.report import Row
from race.serving import rewritten_heat, shipped_heat
from race.shipping import file_heat
from race.timing import ROOT, Run, limit
from race.training import TRAINED, operator_training_heat
from race.trees import ENSEMBLES, trees_heat

# With the GFLOP of their products and convolutions, counted in the plain way.
MODELS = {
    "resnet18": 3.6,
    "resnet50": 8.2,
    "mobilenetv3": 0.43,
    "minilm": 2.9,
    "bert": 22.4,
    "vit": 35.1,
    "distilgpt2": 21.1,
    "whisper": 36.9,
}
OTHER_MODELS = ["efficientnet", "convnext", "wav2vec2", "swin", "smollm"]
SIZES = [(1, 8), (1, 33), (1, 128), (1, 512), (8, 8), (4, 77), (32, 8), (32, 64)]


def operator_heat(table: str, name: str, operator: Operator, threads: int, folder: Path) -> Iterator[Row]:
    feeds = operator.feeds()
    makers = onnx_makers(operator.save(folder / f"{name}.onnx"), feeds, threads)
    makers["torch.compile"] = partial(contenders.torch_compile, operator.torch, list(feeds.values()), threads)
    makers["XLA"] = partial(contenders.xla, operator.jax, list(feeds.values()))
    moved = sum(array.nbytes for array in [*feeds.values(), *makers["onnxruntime"]()()])
    times, firsts = checked_race(makers, {"limit": limit(operator.operations, moved, threads)})
    yield Row(table, name, threads, times, {"First, s": firsts["opsmith"]})


def zoo() -> Any:
    return importlib.import_module("zoo")


def model_heat(table: str, name: str, threads: int, folder: Path) -> Iterator[Row]:
    model, feeds = zoo().MODELS[name]()
    others = {"limit": limit(int(MODELS[name] * 1e9), 0, threads)} if name in MODELS else {}
    yield Row(table, name, threads, checked_race(onnx_makers(model, feeds, threads), others)[0])


def startup_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    """Each start is a new process. The model's file is in the system's cache already."""
    model, feeds = zoo().MODELS[name]()
    np.savez(folder / "feeds.npz", **feeds)
    environment = {**os.environ, "OPSMITH_CACHE_DIR": tempfile.mkdtemp(dir=folder)}

    def start(package: str) -> list[float]:
        command = [sys.executable, "-m", "race.startup", package, model, folder / "feeds.npz", str(threads)]
        return [float(word) for word in subprocess.check_output(command, env=environment).split()]

    start("onnxruntime")
    cold = start("opsmith")
    ours, theirs = np.median([[start("opsmith"), start("onnxruntime")] for _ in range(3)], axis=0)
    notes = {"Cold, s": cold[0], "Warm, s": ours[0], "onnxruntime, s": theirs[0]}
    yield Row(
        "Starting",
        name,
        threads,
        {},
        notes | {"Cold, MB": cold[1], "Warm, MB": ours[1], "onnxruntime, MB": theirs[1]},
    )


def narrow_memory_heat(threads: int, folder: Path) -> Iterator[Row]:
    """The whole process counts, with Python and the compiler in it."""
    (row,) = startup_heat("smollm_int4", threads, folder)
    file = zoo().decoder(is_int4=True).with_suffix(".data").stat().st_size / 2**20
    notes = {name: row.notes[name] for name in ("Cold, MB", "Warm, MB", "onnxruntime, MB")}
    yield Row("Narrow weights", row.name, threads, {}, notes | {"Over the file": notes["Warm, MB"] / file})


def sizes_heat(threads: int, folder: Path) -> Iterator[Row]:
    """One session of each runtime serves every size."""
    model, feeds = zoo().minilm()
    runs = {name: make() for name, make in onnx_makers(model, feeds, threads).items()}
    for batch, length in SIZES:
        feeds.update(zoo().text(batch, length))
        makers: dict[str, Callable[[], Run]] = {name: partial(runs.__getitem__, name) for name in runs}
        shapes = dict.fromkeys(feeds, (batch, length))
        makers["fixed"] = partial(session, "opsmith", model, feeds, threads, shapes=shapes)
        times = checked_race(makers, {})[0]
        notes = {"Over a fixed build": times["opsmith"] / times.pop("fixed")}
        yield Row("MiniLM at every size", f"{batch} x {length}", threads, times, notes)


def perceptron(activation: str, path: Path) -> Path:
    layers = " ".join(f"p{i} = MatMul (x{i}, w{i}) x{i + 1} = {activation} (p{i})" for i in range(4))
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20, "custom" : 1]> '
        f"g (float[128, 1024] x0) => (float[128, 1024] x4) {{ {layers} }}"
    )
    random = np.random.default_rng(0)
    for i in range(4):
        weights = random.standard_normal((1024, 1024), np.float32) / 24
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    onnx.save(model, path)
    return path


def activation_heat(threads: int, folder: Path) -> Iterator[Row]:
    feeds = {"x0": np.random.default_rng(0).standard_normal((128, 1024), np.float32)}
    built_in = perceptron("Gelu", folder / "built_in.onnx")
    makers = onnx_makers(built_in, feeds, threads)
    makers["built in"] = makers["opsmith"]
    own = perceptron("custom.MyGelu", folder / "own.onnx")
    makers["opsmith"] = partial(session, "opsmith", own, feeds, threads, ops=[ROOT / "examples/my_gelu.cpp"])
    times = checked_race(makers, {})[0]
    notes = {"Over a built-in one": times["opsmith"] / times.pop("built in")}
    yield Row("A user's activation", "mlp", threads, times, notes)


Heat = Callable[[int, Path], Iterator[Row]]


def heats(seed: int, cases: int) -> list[tuple[str, str, Heat]]:
    """Each is run if its own name or its group's is asked for."""
    return [
        *(
            (name, "operators", partial(operator_heat, "Operators", name, each))
            for name, each in STANDARD.items()
        ),
        *((name, "odd", partial(operator_heat, "Odd sizes", name, each)) for name, each in ODD.items()),
        *((name, "long", partial(long_rows_heat, name)) for name in CASES),
        *((name, "models", partial(model_heat, "Models", name)) for name in MODELS),
        *((name, "families", partial(model_heat, "Other families", name)) for name in OTHER_MODELS),
        *((f"{name}_int8", "quantised", partial(quantised_heat, name)) for name in ("minilm", "resnet50")),
        *((name, "decoding", partial(decoding_heat, name)) for name in PROMPTS),
        *((name, "trees", partial(trees_heat, name)) for name in ENSEMBLES),
        *((f"train_{name}", "training", partial(operator_training_heat, name)) for name in TRAINED),
        *((f"step_{name}", "training", partial(training_step_heat, name)) for name in ("resnet18", "minilm")),
        *((f"compile_{name}", "backend", partial(backend_heat, name)) for name in MODELS),
        ("shipped", "serving", shipped_heat),
        ("rewritten", "serving", rewritten_heat),
        ("memory_int4", "decoding", narrow_memory_heat),
        *(
            (path.stem, "gallery", partial(gallery_heat, path.stem))
            for path in sorted((ROOT / "examples/gallery").glob("*.*"))
        ),
        ("sizes", "sizes", sizes_heat),
        ("activation", "activation", activation_heat),
        ("norms", "authoring", replaced_norms_heat),
        ("matching", "authoring", matching_heat),
        ("torch_call", "authoring", torch_call_heat),
        *((f"start_{name}", "starts", partial(startup_heat, name)) for name in MODELS),
        *((f"file_{name}", "files", partial(file_heat, name)) for name in ("bert", "vit", "resnet50")),
        ("compile_cliffs", "backend", partial(backend_cliffs_heat, seed, cases)),
        ("cliffs", "cliffs", partial(cliffs_heat, seed, cases)),
    ]
