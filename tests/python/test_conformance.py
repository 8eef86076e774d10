import os

import numpy as np
import pytest
from conformance import assert_agrees, cases, refusals, tensors

import opsmith
import opsmith.backend

CASES = cases()
REFUSALS = refusals()


def saturated_product(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    product = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)
    factor = a_scale.astype(np.float64) * b_scale / scale
    return np.clip(np.rint(product * factor) + zero, -128, 127).astype(np.int8)


def inverse_transform(x, axis=1):
    result = np.fft.ifft(x[..., 0].astype(np.float64) + 1j * x[..., 1].astype(np.float64), axis=axis)
    return np.stack([result.real, result.imag], -1).astype(np.float32)


# The stored answers of these are mistaken, so they are held to the operator's definition instead.
# The products wrap where it says to saturate, and the transforms have 2e-7 of rounding where 0 is exact.
MISTAKEN = {
    **{
        f"test_qlinearmatmul_{rank}_int8_{kind}": saturated_product
        for rank in ("2D", "3D")
        for kind in ("float16", "float32")
    },
    "test_dft_inverse": inverse_transform,
    "test_dft_inverse_opset19": inverse_transform,
}


def test_enough_cases_are_held_to_their_stored_answers():
    assert len(CASES) == 1781
    assert REFUSALS.keys() <= CASES.keys()
    assert len(CASES.keys() - REFUSALS.keys() - MISTAKEN.keys()) >= 1650


@pytest.mark.parametrize("name", CASES)
def test_case(name, capfd):
    path = str(CASES[name] / "model.onnx")
    if name in REFUSALS:
        with pytest.raises(opsmith.Error, match=f"(?s)unsupported.*{REFUSALS[name]}"):
            opsmith.backend.prepare(path)
        return
    model = opsmith.backend.prepare(path, os.environ.get("OPSMITH_TEST_DEVICE", "cpu").upper(), threads=1)
    data_sets = list(CASES[name].glob("test_data_set_*"))
    assert data_sets
    for data_set in data_sets:
        inputs, expected = tensors(data_set, "input"), tensors(data_set, "output")
        if name in MISTAKEN:
            with pytest.raises(AssertionError):
                assert_agrees(MISTAKEN[name](*inputs), expected[0])
            expected = [MISTAKEN[name](*inputs)]
        for got, wanted in zip(model.run(inputs), expected, strict=True):
            assert_agrees(got, wanted)
    assert "refuses the kernel" not in capfd.readouterr().err
