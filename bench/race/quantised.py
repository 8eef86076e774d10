"""Models of bytes."""

import importlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from race import contenders
from race.report import Row
from race.timing import Array, race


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
