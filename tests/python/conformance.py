"""ONNX's own test data, read from the installed package."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ["node", "simple", "pytorch-converted", "pytorch-operator"]


def is_random(name):
    return "bernoulli" in name or name.startswith("test_training_dropout")


def cases():
    folders = [model.parent for suite in SUITES for model in sorted((DATA / suite).glob("*/model.onnx"))]
    return {folder.name: folder for folder in folders if not is_random(folder.name)}


def refusals():
    """What each refused case's error names, by case."""
    causes = {}
    for line in (Path(__file__).parent / "refusals.txt").read_text().splitlines():
        if line.endswith(":"):
            cause = line[:-1]
        elif line.startswith("  "):
            causes[line.strip()] = cause
    return causes


def tensors(data_set, kind):
    files = sorted(data_set.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def assert_agrees(got, expected):
    """The tolerances of ONNX's runner."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.name == "bfloat16":
        np.testing.assert_allclose(got.astype(np.float32), expected.astype(np.float32), rtol=2**-6, atol=1e-7)
    elif got.dtype.name.startswith(("float8", "float4")):
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
    elif got.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-7)
    else:
        np.testing.assert_array_equal(got, expected)
