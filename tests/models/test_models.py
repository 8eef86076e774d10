"""Public models against onnxruntime. `make test-models` runs these, and needs Hugging Face's hub."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import zoo
from huggingface_hub import snapshot_download
from support import ROOT, agrees, assert_same

import opsmith

TOLERANCE = 3e-4  # Of an output's largest element. Rounding adds up over a deep network.

# Other inputs for the models that leave sizes open.
OTHER_SIZES = {
    "minilm": [zoo.text(batch, length) for batch in (1, 2, 7, 32) for length in (1, 5, 16, 33, 200)]
    + [zoo.text(1, 512)],
    "recurrent": [{"x": zoo.floats(1, 1, 16)}, {"x": zoo.floats(5, 70, 16)}],
    "selective": [{"x": zoo.floats(50, 4, 5)}],
    "swin": [{"x": zoo.floats(3, 3, 224, 224)}],
    "efficientnet": [{"x": zoo.floats(2, 3, 97, 160)}],
    "convnext": [{"x": zoo.floats(1, 3, 96, 160)}],
    "segmenter": [{"x": zoo.floats(2, 3, 64, 75)}],
    "smollm": [{"input_ids": zoo.tokens(1, 40)}],
}


# onnxruntime rounds these otherwise, and one rounding that falls the other way changes all that follows.
LEAST_COSINES = {"resnet50_int8": 0.999, "smollm_int4": 0.99}


@pytest.mark.parametrize("name", LEAST_COSINES)
def test_a_quantised_model_is_close_to_onnxruntimes(name):
    path, feeds = zoo.MODELS[name]()
    a, b = (runtime.InferenceSession(path).run(None, feeds)[0] for runtime in (opsmith, onnxruntime))
    assert np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) > LEAST_COSINES[name]


@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in LEAST_COSINES])
def test_a_model_agrees_with_onnxruntime_from_one_compile(name):
    path, feeds = zoo.MODELS[name]()
    agrees(path, feeds, *OTHER_SIZES.get(name, []), tolerance=TOLERANCE)


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_a_model_agrees_with_onnxruntime_on_opencl(name, capfd):
    path, feeds = zoo.MODELS[name]()
    session = opsmith.InferenceSession(path, opsmith.SessionOptions(device="opencl", require_device=True))
    assert_same(session.run(None, feeds), onnxruntime.InferenceSession(path).run(None, feeds), TOLERANCE)
    assert all(
        kernel["device"] == "opencl" or "waits" in kernel["fallback"]
        for kernel in session.explain()["kernels"]
    )
    assert "opsmith: warning" not in capfd.readouterr().err


@pytest.mark.parametrize("name", ["minilm", "mobilenetv3"])
def test_verify_finds_no_difference(name):
    assert opsmith.verify(*zoo.MODELS[name]())


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_silero_carries_its_state_from_call_to_call(rate, samples):
    path = Path(importlib.util.find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    sessions = [opsmith.InferenceSession(path), onnxruntime.InferenceSession(path)]
    states = [np.zeros((2, 2, 128), np.float32)] * 2
    time = np.arange(20 * samples) / rate
    voice = np.sin(2 * np.pi * 150 * time) ** 9 * np.sin(9 * time)
    for chunk in np.split(np.stack([voice, zoo.floats(len(time)) / 10]).astype(np.float32), 20, axis=1):
        results = [
            s.run(None, {"input": chunk, "state": state, "sr": np.array(rate)})
            for s, state in zip(sessions, states, strict=True)
        ]
        assert_same(*results, TOLERANCE)
        states = [state for _, state in results]
    assert sessions[0].compile_count == 1


def test_smollms_norms_are_replaced_and_verified():
    path, feeds = zoo.MODELS["smollm"]()

    def verified(epsilon):
        replace = {"LlamaRMSNorm": ("MyRmsNorm", {"epsilon": epsilon})}
        session = opsmith.InferenceSession(
            path, opsmith.SessionOptions(ops=[ROOT / "examples/rms_norm.py"], replace=replace)
        )
        assert len(session.replaced_nodes) == 61
        return session.verify(feeds)

    assert verified(1e-5)
    assert verified(1e-3).node == "model.model.layers.0.input_layernorm"


def python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def test_fastembed_runs_unedited(tmp_path):
    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
    program = """import sys, numpy
if sys.argv[1] == "opsmith":
    import opsmith
    opsmith.replace_onnxruntime()
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
name = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
model = TextEmbedding(name, specific_model_path=sys.argv[2])
texts = ["A kernel.", "Two operators that share one loop.", ""]
numpy.save(sys.argv[3], list(model.embed(texts, batch_size=2)))
print(type(model.model.model).__module__, getattr(model.model.model, "compile_count", 1))"""
    for runtime in ("opsmith", "onnxruntime"):
        module, compiles = python(program, runtime, folder, tmp_path / runtime).split()
        assert module.startswith(runtime) and compiles == "1"
    assert_same([np.load(tmp_path / "opsmith.npy")], [np.load(tmp_path / "onnxruntime.npy")], TOLERANCE)


MEMORY = """import importlib, re, sys, numpy
runtime, path, count = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
def run(batch, length):
    ones = numpy.ones((batch, length), numpy.int64)
    ids = ones * (numpy.arange(length) % 128) * 200  # Inside the vocabulary.
    session.run(None, {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones})
session = runtime.InferenceSession(path)
shapes = sorted(((b, n) for b in range(1, 200) for n in range(1, 200)), key=numpy.prod)[:count]
for shape in [shapes[-1], max(shapes, key=lambda shape: shape[1])] if count else [(1, 128)]:
    run(*shape)  # The largest and the longest need the most memory.
before = megabytes("VmRSS")
for i in numpy.random.default_rng(0).permutation(count):
    run(*shapes[i])
print(megabytes("VmHWM"), before, megabytes("VmRSS"))"""


def test_bert_needs_no_more_memory_than_in_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    ours, theirs = (
        float(python(MEMORY, runtime, zoo.MODELS["bert"]()[0], 0).split()[0])
        for runtime in ("opsmith", "onnxruntime")
    )
    print(f"Peak MB: {ours:.0f} against onnxruntime's {theirs:.0f}")
    assert ours <= theirs


def test_memory_stays_flat_over_1000_shapes():
    _, before, after = map(float, python(MEMORY, "opsmith", zoo.MODELS["bert_open"]()[0], 1000).split())
    print(f"Resident MB: {before:.0f} before, {after:.0f} after")
    assert after < before * 1.02
