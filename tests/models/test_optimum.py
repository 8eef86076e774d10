"""optimum and sentence-transformers, with no fallback, against the same program on onnxruntime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same

import opsmith

EXPORTS = ROOT / "build/models/optimum"


def report_of(runtime, name):
    paths = os.pathsep.join([str(ROOT / "build/venv/optimum"), str(Path(opsmith.__file__).parents[1])])
    program = [sys.executable, Path(__file__).with_name("optimum_program.py"), runtime, name]
    printed = subprocess.run(
        program, env=os.environ | {"PYTHONPATH": paths}, stdout=subprocess.PIPE, check=True
    )
    return json.loads(printed.stdout.splitlines()[-1]) if runtime != "export" else None


@pytest.mark.parametrize("name", ["features", "embeddings", "distilgpt2", "t5", "whisper"])
def test_a_program_gives_onnxruntimes_answers_from_one_compile(name):
    _, theirs, ours = (report_of(runtime, name) for runtime in ("export", "onnxruntime", "opsmith"))
    if isinstance(ours["answers"][0], str):
        assert ours["answers"] == theirs["answers"]
    else:
        assert_same([np.array(ours["answers"])], [np.array(theirs["answers"])], 1e-4)
    assert set(ours["compiles"]) == {1}
    for runtime, report in [("opsmith", ours), ("onnxruntime", theirs)]:
        print(f"{runtime}: {sum(report['again']):.3f} s, {report['megabytes']} MB")
