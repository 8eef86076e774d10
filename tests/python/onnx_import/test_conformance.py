import fnmatch
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from conformance import SUITES, assert_agrees, cases, node_cases, refusals
from onnx.reference import ReferenceEvaluator

import opsmith
import opsmith.backend

CASES = cases()
REFUSALS = refusals()


def inverse_transform(case, x, axis=1):
    """The stored answer has 2e-7 of rounding where 0 is exact."""
    result = np.fft.ifft(x[..., 0].astype(np.float64) + 1j * x[..., 1].astype(np.float64), axis=axis)
    return np.stack([result.real, result.imag], -1).astype(np.float32)


def mean_of_elements(case, x):
    """There are no pads, but the stored answer counts as pads the places where a window overhangs."""
    y = np.empty((1, 1, 9, 9, 9), np.float32)
    for place in np.ndindex(9, 9, 9):
        y[0, 0][place] = x[0, 0][tuple(slice(3 * i, 3 * i + 9, 2) for i in place)].mean(dtype=np.float64)
    return y


def as_its_nodes_define(case, *inputs):
    """The stored answer is the operator's. The nodes that stand for it take the Log of a sum that is 1."""
    model = onnx.load_from_string(case.model)
    return ReferenceEvaluator(model).run(
        None, dict(zip([x.name for x in model.graph.input], inputs, strict=True))
    )[0]


def exact_causal_attention(case, q, k, v):
    """The precision inside a node is not defined. The stored answer is further from this one than ours is."""
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.tril(np.exp(scores))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(np.float16)


# These are held to the operator's definition, and not to their stored answers.
CORRECTED = {
    name: answer
    for pattern, answer in [
        ("test_dft_inverse*", inverse_transform),
        ("test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True", mean_of_elements),
        ("test_logsoftmax_small_log_probability_float[36]*_expanded", as_its_nodes_define),
        ("test_logsoftmax_small_log_probability_float[36]*_expanded_ver18", as_its_nodes_define),
        ("test_attention_4d_causal_fp16_expanded", exact_causal_attention),
    ]
    for name in fnmatch.filter(CASES, pattern)
}

# Cast leaves a float outside an integer's range undefined, so only their other elements are compared.
PARTLY_UNDEFINED = set(fnmatch.filter(CASES, "test_cast*_FLOAT_to_*INT[24]*")) | set(
    fnmatch.filter(CASES, "test_cast*_FLOAT16_to_*INT[24]*")
)


def test_enough_cases_are_held_to_their_stored_answers():
    assert all(suite.is_dir() for suite in SUITES)
    assert REFUSALS.keys() <= CASES.keys()
    assert len(node_cases().keys() - REFUSALS.keys() - CORRECTED.keys() - PARTLY_UNDEFINED) >= 2090


@pytest.mark.parametrize("name", CASES)
def test_case(name, capfd):
    case = CASES[name]
    if name in REFUSALS:
        with pytest.raises(opsmith.Error, match=f"(?s)unsupported.*{REFUSALS[name]}"):
            opsmith.backend.prepare(case.model)
        return
    device = os.environ.get("OPSMITH_TEST_DEVICE", "cpu").upper()
    model = opsmith.backend.prepare(case.model, device, threads=1)
    assert case.data_sets
    for inputs, expected in case.data_sets:
        results = model.run(inputs)
        if name in CORRECTED:
            with pytest.raises(AssertionError):
                assert_agrees(results[0], expected[0], case.rtol, case.atol)
            expected = [CORRECTED[name](case, *inputs)]
        if name in PARTLY_UNDEFINED:
            limits = ml_dtypes.iinfo(expected[0].dtype)
            is_defined = (inputs[0] >= limits.min) & (inputs[0] <= limits.max)
            assert is_defined.any() and not is_defined.all()
            results, expected = [results[0][is_defined]], [expected[0][is_defined]]
        for got, wanted in zip(results, expected, strict=True):
            assert_agrees(got, wanted, case.rtol, case.atol)
    assert "refuses the kernel" not in capfd.readouterr().err
