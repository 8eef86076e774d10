"""Kokoro takes the phase of an STFT whose first and last bins are real.

Where those are negative, the sign of an imaginary part that should be 0 chooses between π and -π.
onnxruntime's is rounding noise, so its waveform is not ours. The reference is onnxruntime with that STFT
worked in float64.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view

import opsmith


def spectrum(waveform):
    """In dB, with a floor 60 dB below the peak."""
    power = np.abs(np.fft.rfft(sliding_window_view(waveform[0], 512)[::128] * np.hanning(512))) ** 2
    return 10 * np.log10(power + power.max() / 1e6)


@pytest.fixture(scope="module")
def runs():
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    phonemes = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4]  # "həlˈoʊ wˈɜːld."
    feeds = {
        "input_ids": np.array([[0, *phonemes, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.15, (1, 256)).astype(np.float32),
        "speed": np.float32([1]),
    }
    model = onnx.load(path)
    [stft] = [node for node in model.graph.node if node.op_type == "STFT"]
    weights = {each.name: each for each in model.graph.initializer}
    step, window = (onnx.numpy_helper.to_array(weights[name]) for name in stft.input[1:3])
    inner = [stft.input[0], stft.output[0]]
    ours = opsmith.InferenceSession(path, opsmith.SessionOptions(outputs=inner)).run(
        ["waveform", *inner], feeds
    )
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)

    def exact(signal):
        frames = sliding_window_view(signal.astype(np.float64).ravel(), len(window))[::step]
        bins = np.fft.rfft(frames * window)[None]
        return np.stack([bins.real, bins.imag], -1)

    model.graph.input.append(onnx.helper.make_tensor_value_info(inner[1], onnx.TensorProto.FLOAT, None))
    model.graph.node.remove(stft)
    feeds[inner[1]] = exact(theirs[1]).astype(np.float32)
    reference = onnxruntime.InferenceSession(model.SerializeToString()).run(["waveform"], feeds)[0]
    return ours, theirs, exact, reference


def test_our_stft_is_as_near_to_float64s(runs):
    ours, theirs, exact, _ = runs
    errors = [np.abs(bins - exact(signal)).max() for _, signal, bins in (ours, theirs)]
    print("Largest error: {:.1e} against onnxruntime's {:.1e}".format(*errors))
    assert errors[0] <= errors[1]
    assert not ours[2][..., [0, -1], 1].any()


def test_our_spectrum_is_as_near_to_the_references(runs):
    ours, theirs, _, reference = runs
    distances = [np.sqrt(np.mean((spectrum(run[0]) - spectrum(reference)) ** 2)) for run in (ours, theirs)]
    print("Spectral distance: {:.2f} dB against onnxruntime's {:.2f}".format(*distances))
    assert distances[0] <= distances[1]
