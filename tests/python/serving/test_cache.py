"""Whole models in the cache, and tuning records."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, assert_same, command, floats, model_of

import opsmith

LAYERS = 24  # Tile fusion takes eight at a time, so they all share one kernel.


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


SCALED = """
import os
from opsmith import dsl

@dsl.register_op_compute("{name}")
def scaled(x):  # {comment}
    return x * float(os.environ["GAIN"])
"""


def test_an_operator_that_a_model_does_not_use_leaves_its_entry_alone(cache):
    expected = save(floats(64, 64) / 9)
    run()
    before = models_in(cache)
    Path("ops.py").write_text(SCALED.format(name="Scaled", comment=""))
    assert_same(run("--ops", "ops.py"), expected)
    assert len(before) == 1 and models_in(cache) == before


@pytest.mark.parametrize("flags", [[], ["--replace", "Neg=Scaled"]])
def test_a_model_with_a_users_operator_is_kept_by_its_formula(cache, monkeypatch, flags):
    nodes = "\n".join(f"x{i + 1} = Abs(x{i})" for i in range(40))
    last = "Neg" if flags else "mine.Scaled"
    model = model_of(f"m (float[3] x0) => (float[3] y) {{ {nodes}\n y = {last}(x40) }}")
    model.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    onnx.save(model, "m.onnx")
    np.save("x.npy", np.float32([1, -2, 3]))
    for gain, comment, entries in [(2, "one", 1), (2, "two", 1), (3, "two", 2), (2, "two", 2)]:
        monkeypatch.setenv("GAIN", str(gain))
        Path("ops.py").write_text(SCALED.format(name="Scaled", comment=comment))
        command("run", "m.onnx", "-i", "x.npy", "-o", "out", "--ops", "ops.py", *flags)
        assert np.load("out/y.npy").tolist() == [gain, 2 * gain, 3 * gain]
        assert len(models_in(cache)) == entries
    for path in set((cache / "kernels").iterdir()) - set(models_in(cache)):
        path.unlink()
    assert explained("--ops", "ops.py", *flags)["compiled"] == 0


def test_replacements_and_added_outputs_have_entries_of_their_own(cache):
    nodes = "\n".join(f"x{i + 1} = Identity(x{i})" for i in range(40))
    onnx.save(model_of(f"m (float[1] x0) => (float[1] y) {{ {nodes}\n y = Relu(x40) }}"), "m.onnx")
    feeds = {"x0": np.float32([-8])}
    for _ in range(2):
        for slope, outputs in [(0.5, []), (0.25, []), (0.25, ["x7"])]:
            replace = {"Relu": ("ai.onnx::LeakyRelu", {"alpha": slope})}
            session = opsmith.InferenceSession(
                "m.onnx", opsmith.SessionOptions(replace=replace, outputs=outputs)
            )
            assert [y.item() for y in session.run(None, feeds)] == [-8 * slope] + [-8] * len(outputs)
    assert len(models_in(cache)) == 3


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


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_the_cache_is_closed_to_others(cache):
    save(floats(64, 64) / 9)
    run()
    assert {mode_of(path) for path in [cache, *cache.rglob("*")]} == {0o700, 0o600}
    cache.chmod(0o755)
    assert explained()["compiled"] == 0
    assert mode_of(cache) == 0o700


@pytest.mark.parametrize("folder", ["", "kernels"])
def test_code_that_others_could_have_written_is_not_run(cache, folder):
    save(floats(64, 64) / 9)
    run()
    (cache / folder).chmod(0o777)
    assert [explained()["compiled"] for _ in range(2)] == [1, 0]
    assert mode_of(cache / folder) == 0o700


def test_a_shared_folder_with_other_files_is_neither_used_nor_changed(cache):
    expected = save(floats(64, 64) / 9)
    run()
    (cache / "notes.txt").touch()
    cache.chmod(0o777)
    assert explained()["compiled"] == 1
    assert_same(run(), expected)
    assert mode_of(cache) == 0o777


def test_the_weights_of_a_model_in_bytes_stay_off_the_disk(cache):
    save(np.full((64, 64), 0.0123, np.float32))
    Path("whole.onnx").write_bytes(onnx.load("m.onnx").SerializeToString())
    # In a new process, since one that has registered an operator keeps no model whole.
    program = "import opsmith, pathlib; opsmith.InferenceSession(pathlib.Path('whole.onnx'){})"
    for how, is_kept in [(".read_bytes()", False), ("", True)]:
        subprocess.run([sys.executable, "-c", program.format(how)], check=True)
        entries = [path.read_bytes() for path in (cache / "kernels").iterdir()]
        assert entries
        assert any(np.float32(0.0123).tobytes() in entry for entry in entries) == is_kept


def test_cache_dir_moves_the_cache_or_turns_it_off(cache):
    save(floats(64, 64) / 9)
    run("--cache-dir", "")
    opsmith.InferenceSession("m.onnx", opsmith.SessionOptions(cache_dir=""))
    run("--cache-dir", "first")
    opsmith.InferenceSession("m.onnx", opsmith.SessionOptions(cache_dir=Path("second")))
    assert not cache.exists()
    assert list(Path("first/kernels").iterdir()) and list(Path("second/kernels").iterdir())
    command("cache", "--clear", "--cache-dir", "first")
    assert not list(Path("first/kernels").iterdir())


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_saving_over_a_file_keeps_its_mode(mode):
    save(floats(64, 64) / 9)
    Path("m.osm").touch()
    os.chmod("m.osm", mode)
    command("compile", "m.onnx", "-o", "m.osm")
    assert mode_of("m.osm") == mode


def test_a_model_file_names_no_folder_of_this_machine(tmp_path):
    Path("ops.py").write_text(
        "from opsmith import dsl\n"
        "@dsl.register_op_compute('Checked')\n"
        "def checked(x, y):\n"
        "    return dsl.require(dsl.vadd(x, y), x > 0, 'not positive')\n"
    )
    model = model_of("g (float[n] x, float[m] y) => (float[] z) { c = my.Checked(x, y) z = Add(c, y) }")
    trace = f'  File "{tmp_path}/net.py", line 12, in forward\n    return c + y\n'
    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    onnx.save(model, "m.onnx")
    command("compile", tmp_path / "m.onnx", "--ops", tmp_path / "ops.py", "-o", "m.osm")
    contents = Path("m.osm").read_bytes()
    assert b"net.py:12" in contents and b"ops.py:4" in contents
    assert bytes(tmp_path) not in contents and bytes(ROOT) not in contents
