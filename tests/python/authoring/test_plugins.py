"""The operator that runs is the one that its file holds now."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import command, model_of

import opsmith

CPP = """#include <opsmith/dsl/ir/operator.h>
#include <opsmith/dsl/tensor.h>
{}
opsmith::Tensor amplified(const opsmith::Tensor& x) {{ return x * {}; }}
const auto amplified_op = opsmith::register_op_compute("Amplified", amplified, {{"x"}});
"""
PYTHON = """from opsmith import dsl
{}
@dsl.register_op_compute("Amplified")
def amplified(x):
    return x * {}
"""


@pytest.fixture(autouse=True)
def with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = "g (float[1] x, int64[1] axes) => (float[] y) { s = my.Amplified(x) y = ReduceSum(s, axes) }"
    onnx.save(model_of(text), "m.onnx")
    np.savez("inputs.npz", x=np.float32([1]), axes=[0])


def write(name, factor, prelude=""):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text((PYTHON if name.endswith(".py") else CPP).format(prelude, factor))
    return name


def opened(*files):
    """It waits for `axes` before it compiles."""
    return opsmith.InferenceSession("m.onnx", opsmith.SessionOptions(ops=list(files)))


def factor_of(session):
    return session.run(None, dict(np.load("inputs.npz")))[0].item()


def factor_from_the_command(file, *flags):
    command("run", "m.onnx", "-i", "inputs.npz", "-o", "out", "--ops", file, *flags)
    return np.load("out/y.npy").item()


@pytest.mark.parametrize("name", ["ops.py", "ops.cpp"])
def test_each_session_has_the_file_as_it_was_when_it_opened(name):
    sessions = [opened(write(name, factor)) for factor in (2, 3, 2)]
    sessions += [opened(write(f"other/{name}", 5)), opened(name)]
    assert [factor_of(session) for session in sessions] == [2, 3, 2, 5, 2]
    with pytest.raises(opsmith.Error, match="Amplified"):
        opened(name, f"other/{name}")


def test_an_operator_that_left_its_file_is_gone():
    assert factor_of(opened(write("ops.py", 2))) == 2
    Path("ops.py").write_text("")
    with pytest.raises(opsmith.Error, match="Amplified"):
        factor_of(opened("ops.py"))


def test_a_scripts_neighbours_are_its_own_and_are_watched():
    for folder, factor in [("a", 2), ("b", 3), ("b", 4), ("a", 2)]:
        script = write(f"{folder}/ops.py", "FACTOR", "from factors import FACTOR")
        Path(folder, "factors.py").write_text(f"FACTOR = {factor}")
        assert factor_of(opened(script)) == factor


def test_headers_on_the_systems_path_are_watched(monkeypatch):
    write("ops.cpp", "FACTOR", "#include <factor.h>")
    for folder, factor in [("a", 2), ("a", 3), ("b", 4)]:
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "factor.h").write_text(f"#define FACTOR {factor}\n")
        monkeypatch.setenv("CPLUS_INCLUDE_PATH", os.path.abspath(folder))
        assert factor_from_the_command("ops.cpp") == factor


def test_a_file_that_is_saved_during_its_compile_is_compiled_again(monkeypatch):
    write("ops.cpp", 2)
    write("next.cpp", 3)
    Path("compiler").write_text('c++ "$@" || exit\ncase "$*" in *-shared*) cp next.cpp ops.cpp;; esac\n')
    monkeypatch.setenv("CXX", "sh compiler")
    assert [factor_from_the_command("ops.cpp") for _ in range(2)] == [2, 3]


def test_compiled_plugins_are_counted_mended_and_cleared():
    command("ops", "Amplified", "--ops", write("ops.cpp", 2))
    [library] = Path("cache/ops").glob("*.so")
    assert float(re.search(r"([\d.]+) of", command("cache"))[1]) > 0
    library.write_bytes(library.read_bytes()[:5000])
    assert factor_from_the_command("ops.cpp") == 2
    command("cache", "--clear")
    assert not list(Path("cache/ops").iterdir())


def test_a_plugin_needs_no_cache(monkeypatch):
    Path("file").touch()
    assert factor_from_the_command(write("ops.cpp", 2), "--cache-dir", "file/cache") == 2
    monkeypatch.setenv("OPSMITH_CACHE_MEGABYTES", "0")
    assert factor_from_the_command("ops.cpp") == 2
    assert not list(Path("cache/ops").iterdir())
