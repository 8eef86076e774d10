"""What processes share, and what they do not: random numbers and CPUs."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import command, model_of

NOISE = """g () => (float[] free, float[] seeded) {
    free = RandomUniform<shape=[100000]>() seeded = RandomNormal<shape=[100000], seed=3.0>() }"""
PRELUDE = """
import os, numpy, opsmith
def opened(threads=0):
    return opsmith.InferenceSession("noise.onnx", opsmith.SessionOptions(threads=threads))
def show(session):
    print(*(y.sum(dtype=float) for y in session.run(None, {})), flush=True)
"""


@pytest.fixture(autouse=True)
def with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(NOISE), "noise.onnx")


def words_from(program):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + program], text=True).split()


def test_processes_and_sessions_differ_unless_a_node_has_a_seed():
    sums = [word for _ in range(2) for word in words_from("show(opened()); show(opened())")]
    assert len(set(sums[::2])) == 4
    assert len(set(sums[1::2])) == 1


def test_forked_workers_differ():
    program = """
session = opened()
show(session)
for _ in range(2):
    if os.fork() == 0:
        show(session)
        os._exit(0)
    os.wait()
show(session)"""
    assert len(set(words_from(program)[::2])) == 4


def test_set_seed_repeats_a_series_on_any_number_of_threads():
    program = (
        "session = opened({})\nfor seed in (7, 7, 8): opsmith.set_seed(seed); show(session); show(session)"
    )
    sums = words_from(program.format(1))[::2]
    assert sums == words_from(program.format(3))[::2]
    assert sums[:2] == sums[2:4]
    assert len(set(sums)) == 4


def test_a_model_file_draws_anew_unless_it_is_given_a_seed():
    command("compile", "noise.onnx", "-o", "noise.osm")
    firsts = []
    for flags in ([], [], ["--seed", 1], ["--seed", 1]):
        command("run", "noise.osm", "-o", "out", *flags)
        firsts.append(np.load("out/free.npy")[:4].tobytes())
    assert len(set(firsts)) == 3
    assert firsts[2] == firsts[3]


def test_a_forked_workers_threads_keep_to_its_cpus():
    last = max(os.sched_getaffinity(0))
    program = f"""
session = opened(2)
session.run(None, {{}})
if os.fork() == 0:
    os.sched_setaffinity(0, [{last}])
    session.run(None, {{}})
    print(*(cpu for id in os.listdir("/proc/self/task") for cpu in os.sched_getaffinity(int(id))), flush=True)
    os._exit(0)
os.wait()"""
    assert words_from(program) == [str(last)] * 2
