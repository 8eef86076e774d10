import os
import re
import subprocess
import sys

import onnx
import pytest
from support import BUILD, ROOT, floats, model_of

import opsmith.backend

pytestmark = pytest.mark.slow


def fuzz(*words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("seed", [0, 25])
def test_random_programs_keep_their_answer(seed):
    done = fuzz("-m", "fuzz", "--seed", seed, "--cases", 25)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "25 cases, 0 failures" in done.stdout


def test_random_programs_keep_their_answer_on_opencl():
    done = fuzz("-m", "fuzz", "--seed", 50, "--cases", 6, "--device", "opencl")
    assert "6 cases, 0 failures" in done.stdout and "refuses" not in done.stderr, done.stdout + done.stderr
    assert opsmith.backend.supports_device("OPENCL")


@pytest.fixture
def wrong_schedule(monkeypatch, tmp_path):
    """In the processes that a test starts, a product misses the terms beyond a multiple of four."""
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "lib/libwrong_schedule.so"))
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path / "cache"))


SHRINK = """
from fuzz import search, trials
from fuzz.programs import Program, Step

def whole(*shape):
    return Step("input", [], {"shape": list(shape), "dtype": "float32", "data": "whole", "seed": shape[0]})

program = Program([
    whole(16, 43), whole(43, 32), Step("neg", [0]),
    Step("matmul", [2, 1], {"trans_a": False, "trans_b": False}), Step("abs", [3])], [4], {})
trial = trials.Trial("kernel")
print(*search.shrunk(program, trial, search.outcome_of(program, trial)), sep="\\n")
"""


def test_it_finds_a_wrong_schedule_and_shrinks_its_program(wrong_schedule):
    output = fuzz("-c", SHRINK).stdout
    assert re.findall(r"v\d = (\w+)", output) == ["input", "input", "matmul"]
    assert len(re.findall(r"shape=\[[12], [12]\]", output)) == 2
    assert "WrongAnswerError: v2[" in output


def test_verify_names_the_node_with_a_wrong_schedule(wrong_schedule, tmp_path):
    text = "g (float[16,40] x) => (y) { a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) y = Tanh(c) }"
    onnx.save(model_of(text, u=floats(40, 43), v=floats(43, 32)), tmp_path / "m.onnx")
    done = fuzz("-m", "opsmith", "verify", tmp_path / "m.onnx")
    assert done.returncode == 70
    assert re.search("The first difference is in .*\\n.*node `c` = MatMul", done.stdout)
