"""Models that packages ship, against onnxruntime."""

import onnxruntime
import pytest
import shipped
from support import assert_same

import opsmith

# Of an output's largest element.
TOLERANCES = {
    # These round their activations to bytes, and one rounding that falls the other way changes what follows.
    "ddddocr/common_old": 2e-2,
    "pipecat/smart-turn-v3.2-cpu": 2e-2,
    # The log of a spectrum's faintest bins shows the error of onnxruntime's DFT.
    "onnx_asr/gigaam_v3": 1e-3,
}
SQUEEZES_ITS_BATCH = {"speechmos/plcmos_v2"}


@pytest.mark.parametrize("name", shipped.INPUTS)
def test_a_shipped_model_agrees_with_onnxruntime(name):
    ours, theirs = (runtime.InferenceSession(shipped.path_of(name)) for runtime in (opsmith, onnxruntime))
    for n in (1, 2):
        feeds = shipped.feeds_for(name, theirs, n)
        assert_same(ours.run(None, feeds), theirs.run(None, feeds), TOLERANCES.get(name, 3e-4))
    assert ours.compile_count == 1 + (name in SQUEEZES_ITS_BATCH)
