"""Whole models in the cache, and tuning records."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, assert_same, command, floats, model_of

LAYERS = 20


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The command runs in a process of its own, where no other test has registered an operator."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    np.save("x.npy", floats(40, 64))
    return tmp_path / "cache"


def save(weights):
    """Returns the answer."""
    nodes = " ".join(f"p{i} = MatMul(x{i}, w) x{i + 1} = Tanh(p{i})" for i in range(LAYERS))
    model = model_of(f"g (float[40,64] x0) => (float[40,64] x{LAYERS}) {{ {nodes} }}", w=weights)
    Path("w.data").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.data")
    x = floats(40, 64)
    for _ in range(LAYERS):
        x = np.tanh(x @ weights)
    return [x]


def run(*flags):
    command("run", "m.onnx", "-i", "x.npy", "-o", "out", *flags)
    return [np.load(f"out/x{LAYERS}.npy")]


def models_in(cache):
    return [path for path in (cache / "kernels").iterdir() if path.read_bytes().startswith(b"opsmith\n")]


def explained(*flags):
    return json.loads(command("explain", "m.onnx", "--json", *flags))


def test_a_model_is_recalled_without_its_kernels(cache):
    expected = save(floats(64, 64) / 9)
    assert explained()["compiled"] == 1
    [model] = models_in(cache)
    for path in (cache / "kernels").iterdir():
        if path != model:
            path.unlink()
    assert (explained()["compiled"], explained()["cached"]) == (0, 1)
    assert_same(run(), expected)
    assert list((cache / "kernels").iterdir()) == [model]


def test_other_weights_or_options_are_another_model(cache):
    save(floats(64, 64) / 9)
    run()
    expected = save(floats(64, 64).T / 9)
    assert_same(run(), expected)
    assert len(explained("--no-fusion")["kernels"]) == 2 * LAYERS
    assert len(models_in(cache)) == 3


@pytest.mark.parametrize("place", [40, 3000, -1000, -1])
def test_a_damaged_model_is_compiled_again(cache, place):
    expected = save(floats(64, 64) / 9)
    run()
    [model] = models_in(cache)
    damaged = bytearray(model.read_bytes())
    damaged[place] ^= 0x40
    model.write_bytes(damaged)
    assert_same(run(), expected)
    assert model.read_bytes() != damaged


def test_a_model_with_a_users_operators_is_not_kept_whole(cache):
    save(floats(64, 64) / 9)
    run("--ops", ROOT / "examples/my_gelu.cpp")
    assert not models_in(cache)


def test_tuning_records_steer_later_compiles_and_outlast_the_kernels(cache):
    expected = save(floats(64, 64) / 9)
    untuned = explained()["kernels"][0]["code"]
    *table, path = command("tune", "m.onnx", "--seconds", "3").splitlines()
    assert "in all, after" in table[-1]
    assert_same(run(), expected)

    # What is faster depends on the machine, so the records are written here.
    records = json.loads(Path(path).read_text())
    assert records["version"] == 1
    structure = explained()["kernels"][0]["structure"]
    for knobs in ({"tile_lines": 3, "tile_vectors": 1, "tile_depth": 10}, {"tile_lines": 1000, "unknown": 1}):
        Path(path).write_text(json.dumps(records | {"kernels": {structure: knobs}}))
        command("cache", "--clear")
        assert explained()["kernels"][0]["code"] != untuned
        assert_same(run(), expected)


@pytest.mark.parametrize(
    ("text", "error"), [('{"version": 2}', "format version 2"), ("{", "deleting the file")]
)
def test_records_that_cannot_be_read_are_left_alone(text, error):
    expected = save(floats(64, 64) / 9)
    path = Path(command("tune", "m.onnx", "--seconds", "0.001").splitlines()[-1])
    path.write_text(text)
    assert_same(run(), expected)
    assert error in command("tune", "m.onnx", status=1)
    assert path.read_text() == text


def test_tune_refuses_what_it_cannot_do():
    save(floats(64, 64))
    assert "--seconds: got 0" in command("tune", "m.onnx", "--seconds", "0", status=1)
    assert "that this CPU runs" in command("tune", "m.onnx", "--target", "x86-64-v2,aarch64", status=1)
