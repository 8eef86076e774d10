import os
import re
import subprocess
import sys

import pytest
from support import ROOT


def fuzz(*words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("seed", [0, 25])
def test_random_programs_keep_their_answer(seed):
    done = fuzz("-m", "fuzz", "--seed", seed, "--cases", 25)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "25 cases, 0 failures" in done.stdout


# As a faulty fusion would, it drops the last term of a sum, but only where that has a producer in its kernel.
PLANTED = """
from dataclasses import replace
from fuzz import operations, programs, search, trials
from fuzz.programs import Program, Step
from opsmith import dsl

def faulty_sum(x, axis, keepdims):
    is_fused = x.name[0] not in "xv" or not x.name[1:].isdigit()
    return dsl.reduce_sum(operations.trim(x, axis[0], 0, 1, 1) if is_fused else x, axis, keepdims)

operations.OPERATIONS["sum"] = replace(operations.OPERATIONS["sum"], formula=faulty_sum)
program = Program([
    Step("input", [], {"shape": [16, 40], "dtype": "int32", "data": "whole", "seed": 1}),
    Step("neg", [0]), Step("plus", [1], {"scalar": 100}), Step("sum", [2], {"axis": [1], "keepdims": True}),
    Step("add", [3, 0]), Step("abs", [4])], [5], {})
trial = trials.Trial("kernel")
print(*search.shrunk(program, trial, search.outcome_of(program, trial)), sep="\\n")
"""


def test_it_finds_a_planted_fault_and_shrinks_it():
    done = fuzz("-c", PLANTED)
    source, producer, total, _, outcome = done.stdout.splitlines()
    assert re.match(r"v0 = input\(shape=\[1, \d\]", source)
    assert producer.startswith("v1 = ")
    assert total.startswith("v2 = sum(v1")
    assert outcome.startswith("WrongAnswerError: v2[0, 0]")
