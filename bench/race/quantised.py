"""Quantised models, and decoding a token at a time."""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from race import contenders
from race.report import Row
from race.timing import ROOT, Array, Run, race, reading_limit

PROMPT, TOKENS = list(range(1000, 1032)), 96


def cosine(a: Array, b: Array) -> float:
    return float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def quantised_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    """One rounding that falls the other way changes all that follows, so each is held to the float model."""
    models = importlib.import_module("zoo").MODELS
    original, feeds = models[name]()
    exact = contenders.session("onnxruntime", original, feeds, threads)()[0]
    model, feeds = models[f"{name}_int8"]()
    runs = {
        package: contenders.session(package, model, feeds, threads) for package in ("opsmith", "onnxruntime")
    }
    runs["OpenVINO"] = contenders.openvino(model, feeds, threads)
    errors = {package: 1 - cosine(run()[0], exact) for package, run in runs.items()}
    notes = {
        "1 - cosine": errors["opsmith"],
        "The peers' least": min(errors["onnxruntime"], errors["OpenVINO"]),
    }
    yield Row("Quantised", f"{name}_int8", threads, race(runs), notes)


class OpenVinoSession:
    """As much of onnxruntime's interface as the example needs."""

    def __init__(self, model: Path, threads: int, inputs: list[Any]) -> None:
        self.request, self.inputs = contenders.openvino_request(model, threads), inputs

    def get_inputs(self) -> list[Any]:
        return self.inputs

    def run(self, outputs: None, feeds: contenders.Feeds) -> Any:
        return self.request.infer(feeds, share_inputs=True).to_tuple()


def decoding_heat(name: str, threads: int, folder: Path) -> Iterator[Row]:
    """A run is one step. Now and then it is a new prompt, which the median passes over."""
    model = importlib.import_module("zoo").decoder(is_int4=name.endswith("int4"))
    sys.path.append(str(ROOT / "examples"))
    example = importlib.import_module("generate")

    def endless(start: Callable[[], Any]) -> Run:
        def tokens() -> Iterator[int]:
            while True:
                yield from islice(example.greedy(start(), PROMPT), TOKENS)

        return partial(next, tokens())

    ours = contenders.opened("opsmith", model, threads, feed_back={"present.*": "past_key_values.*"})
    theirs = contenders.opened("onnxruntime", model, threads)
    runs = {
        "opsmith": endless(partial(example.opsmith_steps, ours)),
        "onnxruntime": endless(partial(example.onnxruntime_steps, theirs)),
    }
    try:
        openvino = endless(
            partial(example.onnxruntime_steps, OpenVinoSession(model, threads, theirs.get_inputs()))
        )
        openvino()
        runs["OpenVINO"] = openvino
    except RuntimeError as error:
        print(f"OpenVINO is left out, since it failed: {str(error)[:200]}", file=sys.stderr)
    # A step reads every weight but the table of embeddings, which is the largest.
    sizes = sorted(
        len(weight.raw_data) for weight in importlib.import_module("onnx").load(model).graph.initializer
    )
    times = race(runs | {"limit": reading_limit(sum(sizes[:-1]), threads)})
    yield Row("Decoding", name, threads, times, {"Tokens a second": 1e3 / times["opsmith"]})
