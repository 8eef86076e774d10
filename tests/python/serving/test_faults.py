"""Load and faults. Each ends in the right answer or a clear error, with nothing lost."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import BUILD, assert_same, command, floats, model_of

import opsmith

LAYERS = (
    "g (float[n,96] x) => (float[n,96] y) { p = MatMul(x, w) t = Tanh(p) q = MatMul(t, w) y = Softmax(q) }"
)
ENDLESS = """g (float[4] x, int64 turns) => (float[4] y) { y = Loop(turns, yes, x) <body =
    b (int64 i, bool c, float[4] v) => (bool d, float[4] u) { d = Identity(c) u = Neg(v) }> }"""
W = floats(96, 96) / 8


@pytest.fixture(autouse=True)
def with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(model_of(LAYERS, w=W), "m.onnx")
    np.save("x.npy", floats(200, 96))


def right_answer(x):
    powers = np.exp(np.tanh(x @ W) @ W)
    return [powers / powers.sum(-1, keepdims=True)]


def python(program):
    start = "import os, numpy, opsmith\nfeeds = {'x': numpy.load('x.npy')}\n"
    return subprocess.Popen([sys.executable, "-u", "-c", start + program], stdout=subprocess.PIPE, text=True)


def printed_by(process):
    try:
        return process.communicate(timeout=240)[0]
    finally:
        process.kill()


def test_eight_threads_make_and_run_sessions_of_one_model():
    shared = opsmith.InferenceSession("m.onnx")

    def work(thread):
        own = opsmith.InferenceSession("m.onnx")
        for turn in range(40):
            x = floats(1 + (37 * thread + 11 * turn) % 300, 96)
            assert_same((own if turn % 2 else shared).run(None, {"x": x}), right_answer(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_memory_stays_flat_over_10000_sessions():
    command("compile", "m.onnx", "-o", "m.osm")
    program = """
for i in range(10001):
    opsmith.InferenceSession("m.osm").run(None, feeds)
    if i in (500, 10000):
        print(open("/proc/self/statm").read().split()[1])
        print(len(open("/proc/self/maps").readlines()), len(os.listdir("/proc/self/fd")))"""
    pages, maps, files, later_pages, later_maps, later_files = map(int, printed_by(python(program)).split())
    assert later_pages <= pages + 256
    assert later_maps <= maps + 2
    assert later_files == files


def test_a_forked_child_runs_and_compiles():
    program = """
session = opsmith.InferenceSession("m.onnx", opsmith.SessionOptions(threads=2))
first = session.run(None, feeds)[0]
if os.fork() == 0:
    other = opsmith.InferenceSession("m.onnx", opsmith.SessionOptions(no_fusion=True))
    print((session.run(None, feeds)[0] == first).all(), numpy.allclose(other.run(None, feeds)[0], first))
    os._exit(0)
print(os.wait()[1], (session.run(None, feeds)[0] == first).all())"""
    assert printed_by(python(program)) == "True True\n0 True\n"


def started(*words):
    return subprocess.Popen([BUILD / "bin/opsmith", *words], stdout=subprocess.DEVNULL)


def test_several_processes_fill_one_cache():
    processes = [started("run", "m.onnx", "-i", "x.npy", "-o", f"out{i}") for i in range(6)]
    assert [process.wait() for process in processes] == [0] * 6
    for i in range(6):
        assert_same([np.load(f"out{i}/y.npy")], right_answer(np.load("x.npy")))
    assert opsmith.explain("m.onnx")["compiled"] == 0


def test_a_kill_during_a_write_leaves_a_whole_file():
    os.mkdir("out")
    command("compile", "m.onnx", "-o", "out/m.osm")
    onnx.save(model_of("g (float[1] x) => (float[] y) { y = Add(x, w) }", w=floats(1 << 24)), "big.onnx")
    process = started("compile", "big.onnx", "-o", "out/m.osm")
    while len(os.listdir("out")) == 1 and process.poll() is None:
        time.sleep(0.001)
    process.kill()
    process.wait()
    session = opsmith.InferenceSession("out/m.osm")  # It checks the hash of all of the file.
    assert session.get_inputs()[0].shape in (["n", 96], [1])


def test_a_cache_that_cannot_be_written_only_costs_time(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("OPSMITH_CACHE_DIR", "file/cache")
    command("run", "m.onnx", "-i", "x.npy", "-o", "out")
    assert_same([np.load("out/y.npy")], right_answer(np.load("x.npy")))
    assert "cannot write file/out" in command("run", "m.onnx", "-i", "x.npy", "-o", "file/out", status=1)


def test_a_session_outlasts_a_failed_allocation():
    text = (
        "g (float[1] x, int64[2] s) => (float[] y) { e = Expand(x, s) c = CumSum(e, axis) y = Transpose(c) }"
    )
    session = opsmith.InferenceSession(model_of(text, axis=np.int64(0)).SerializeToString())
    with pytest.raises(opsmith.Error, match="cannot allocate"):
        session.run(None, {"x": [1], "s": [1 << 29, 1 << 29]})
    assert session.run(None, {"x": [1], "s": [2, 1]})[0].tolist() == [[1, 2]]


def interrupted(program):
    # A shell's background jobs inherit a SIGINT that is ignored.
    process = python("import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)" + program)
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    return printed_by(process)


def test_ctrl_c_stops_an_endless_loop_and_the_session_goes_on():
    onnx.save(model_of(ENDLESS, yes=np.array(True)), "loop.onnx")
    program = """
session = opsmith.InferenceSession("loop.onnx")
try:
    print("ready")
    session.run(None, {"x": [1, 2, 3, 4], "turns": 2**62})
except KeyboardInterrupt:
    print(session.run(None, {"x": [1, 2, 3, 4], "turns": 3})[0])"""
    assert interrupted(program) == "[-1. -2. -3. -4.]\n"


def test_ctrl_c_stops_a_compile_between_its_kernels():
    count = 400
    inputs = ", ".join(f"float[{i + 2},{i + 20}] x{i}" for i in range(count))
    outputs = ", ".join(f"float[] y{i}" for i in range(count))
    nodes = " ".join(f"y{i} = Softmax(x{i})" for i in range(count))
    onnx.save(model_of(f"g ({inputs}) => ({outputs}) {{ {nodes} }}"), "long.onnx")
    program = """
try:
    print("ready")
    opsmith.InferenceSession("long.onnx", opsmith.SessionOptions(threads=2))
except KeyboardInterrupt:
    print(opsmith.InferenceSession("m.onnx").run(None, feeds)[0].shape)"""
    assert interrupted(program) == "(200, 96)\n"
    assert sum(path.is_file() for path in Path("cache").rglob("*")) < count
