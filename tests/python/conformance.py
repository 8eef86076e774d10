"""ONNX's own test cases: those that the installed package makes or ships, and PyTorch's from an older one."""

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

DATA = Path(onnx.__file__).parent / "backend/test/data"
OLDER_DATA = Path(__file__).parents[2] / "build/venv/older-onnx/onnx/backend/test/data"
SUITES = [DATA / "simple", OLDER_DATA / "pytorch-converted", OLDER_DATA / "pytorch-operator"]


@dataclass
class Case:
    model: bytes
    data_sets: list  # Each is the inputs, and the outputs that they should give.
    rtol: float = 1e-3  # The defaults of ONNX's runner.
    atol: float = 1e-7


def is_random(name):
    return "bernoulli" in name or name.startswith("test_training_dropout")


def as_array(value):
    if isinstance(value, list):
        return [as_array(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        made = collect_testcases(None)
    return {
        case.name: Case(
            case.model.SerializeToString(),
            [[list(map(as_array, values)) for values in data_set] for data_set in case.data_sets],
            case.rtol,
            case.atol,
        )
        for case in made
        if not is_random(case.name)
    }


def stored_case(folder):
    def tensors(data_set, kind):
        files = sorted(data_set.glob(f"{kind}_*.pb"), key=lambda file: int(file.stem.split("_")[1]))
        return [as_array(onnx.load_tensor(file)) for file in files]

    data_sets = [[tensors(each, "input"), tensors(each, "output")] for each in folder.glob("test_data_set_*")]
    return Case((folder / "model.onnx").read_bytes(), data_sets)


def cases():
    folders = [model.parent for suite in SUITES for model in sorted(suite.glob("*/model.onnx"))]
    return {folder.name: stored_case(folder) for folder in folders} | node_cases()


def refusals():
    """What each refused case's error names, by case."""
    causes = {}
    for line in (Path(__file__).parent / "refusals.txt").read_text().splitlines():
        if line.endswith(":"):
            cause = line[:-1]
        elif line.startswith("  "):
            causes[line.strip()] = cause
    return causes


def assert_agrees(got, expected, rtol=Case.rtol, atol=Case.atol):
    """As ONNX's runner compares."""
    if expected is None or isinstance(expected, list):
        assert type(got) is type(expected)
        for own, wanted in zip(got or [], expected or [], strict=True):
            assert_agrees(own, wanted, rtol, atol)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.name == "bfloat16":
        np.testing.assert_allclose(
            got.astype(np.float32), expected.astype(np.float32), max(rtol, 2**-6), atol
        )
    elif got.dtype.name.startswith(("float8", "float4")):
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
    elif got.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol, atol)
    else:
        np.testing.assert_array_equal(got, expected)
