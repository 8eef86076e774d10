"""A model file on its way from the compiler to a machine that has only the runtime."""

import os
import pickle
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import BUILD, ROOT, assert_same, command, floats, model_of, session_of

import opsmith

NET = "g (float[n,4] x) => (float[n,4] y) { p = MatMul(x, w) y = my.MyGelu(p) }"
GELU = ROOT / "examples/my_gelu.py"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(NET, w=np.eye(4, dtype=np.float32))
    model.producer_name = "tests"
    model.metadata_props.add(key="labels", value="a,b")
    onnx.save(model, "net.onnx")
    np.save("x.npy", floats(3, 4))
    return tmp_path


def expected():
    return session_of("g (float[n,4] x) => (float[n,4] y) { y = Gelu(x) }", 20).run(None, {"x": floats(3, 4)})


def run(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def test_a_file_has_its_operators_and_metadata_inside(folder):
    command("compile", "net.onnx", "--ops", GELU, "-o", "net.osm")
    run(BUILD / "bin/opsmith-run", "net.osm", "-i", "x=x.npy", "-o", "out")
    session = opsmith.InferenceSession("net.osm")
    assert_same([np.load("out/y.npy"), *session.run(None, {"x": floats(3, 4)})], expected() * 2)
    metadata = session.get_modelmeta()
    assert (metadata.producer_name, metadata.custom_metadata_map) == ("tests", {"labels": "a,b"})
    assert "input x: f32[n, 4]\n" in run(BUILD / "bin/opsmith-run", "net.osm", "--info")
    assert run(BUILD / "bin/run_model", "net.osm").endswith("= -0.05 -0.16 0.00 0.84 1.95 3.00 4.00 5.00\n")


def test_the_runner_refuses_bad_input():
    command("compile", "net.onnx", "--ops", GELU, "-o", "net.osm")
    np.save("wide.npy", floats(3, 5))
    for words, status, message in [
        ("net.onnx -i x.npy -o out", 1, "got some other kind of file"),
        ("net.osm -o out", 1, "input `x` is missing, expected f32[n, 4]"),
        ("net.osm -i z=x.npy -o out", 1, "`z`"),
        ("net.osm -i wide.npy -o out", 1, "[3, 5]"),
        ("net.osm -i net.osm -o out", 1, "net.osm"),
        ("net.osm -i x.npy", 2, "-o is required"),
    ]:
        assert message in run(BUILD / "bin/opsmith-run", *words.split(), status=status)
    assert not os.path.exists("out")


def test_a_session_pickles_without_its_operators(folder):
    program = f"""
import opsmith, pickle, sys
options = opsmith.SessionOptions(ops=[{str(GELU)!r}], threads=1)
sys.stdout.buffer.write(pickle.dumps(opsmith.compile("net.onnx", options=options)))
"""
    session = pickle.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert_same(pickle.loads(pickle.dumps(session)).run(None, {"x": floats(3, 4)}), expected())
    assert (session.compile_count, session.get_session_options().threads) == (0, 1)
    assert session.get_inputs() == [opsmith.NodeArg("x", "tensor(float)", ["n", 4])]


def test_a_session_that_waits_for_a_value_says_why_it_cannot_pickle():
    session = session_of(
        "g (float[2,3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    with pytest.raises(opsmith.Error, match="axes"):
        pickle.dumps(session)


def test_a_python_file_of_operators_is_taken_whole_or_not_at_all(folder):
    header = "from opsmith.dsl import *\nregister_op_compute('First')(lambda x: x)\n"
    for ending, message in [
        ("register_op_compute('First')(lambda x: -x)", "ops.py:3: .*second registration of `First`"),
        ("import absent", "ops.py:3: .*ModuleNotFoundError"),
        ("def", "ops.py:3: .*SyntaxError"),
    ]:
        (folder / "ops.py").write_text(header + ending)
        assert re.search(message, command("ops", "--ops", "ops.py", status=1))
        with pytest.raises(opsmith.Error, match=message):
            opsmith.SessionOptions().register_custom_ops_library("ops.py")
        with pytest.raises(opsmith.Error, match="got the operator `First`"):
            opsmith.call_op("First", [])


def test_a_plugin_of_another_release_is_refused_by_name(folder):
    mark = f"built with opsmith {opsmith.__version__}".encode()
    library = (BUILD / "lib/libmy_gelu.so").read_bytes()
    (folder / "later.so").write_bytes(library.replace(mark, mark[:-5] + b"9.9.0"))
    assert "--ops later.so: got a plugin that was built with opsmith 9.9.0" in command(
        "ops", "--ops", "later.so", status=1
    )


def test_a_model_runs_with_no_compiler_or_linker_on_the_path(folder):
    onnx.save(model_of("g (float[n,4] x) => (float[n,4] y) { y = Gelu(x) }", 20), "plain.onnx")
    bare = {"PATH": str(folder), "OPSMITH_CACHE_DIR": str(folder / "cache")}
    run(BUILD / "bin/opsmith", "run", "plain.onnx", "-i", "x=x.npy", "-o", "out", env=bare)
    assert_same([np.load("out/y.npy")], expected())


def test_a_write_that_runs_out_of_room_leaves_the_old_file(folder):
    def allow_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))

    onnx.save(
        model_of("g (float[n,512] x) => (float[n,512] y) { y = MatMul(x, w) }", w=floats(512, 512)),
        "big.onnx",
    )
    (folder / "net.osm").write_text("the old file")
    before = set(os.listdir())
    words = BUILD / "bin/opsmith", "compile", "big.onnx", "-o", "net.osm"
    assert "net.osm" in run(*words, status=1, preexec_fn=allow_small_files)
    assert (folder / "net.osm").read_text() == "the old file" and set(os.listdir()) == before


def test_the_runtime_is_small_and_needs_only_the_c_and_cpp_libraries(folder):
    for built in (BUILD / "lib/libopsmith_runtime.so", BUILD / "bin/opsmith-run"):
        run("strip", "-o", "stripped", built)
        assert (folder / "stripped").stat().st_size < 1.1 * 2**20
        needed = set(re.findall(r"\(NEEDED\).*\[([\w+]+)", run("readelf", "--dynamic", built)))
        assert "libc" in needed and needed <= {"libc", "libm", "libstdc++", "libgcc_s", "ld"}


def test_configuring_names_the_command_that_installs_a_missing_header():
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/usr/local/include;/include"
    message = run("cmake", "-S", ROOT, "-B", "build", "-DOPSMITH_RUNTIME_ONLY=ON", hidden, status=1)
    assert "sudo apt-get install libfmt-dev nlohmann-json3-dev libxxhash-dev opencl-c-headers" in message
