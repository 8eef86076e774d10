import os
import subprocess
import sys

from support import ROOT


def test_the_demo_works_with_no_model_hub(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/minilm.py"], cwd=tmp_path, env=offline, text=True
    )
    assert "stands in" in printed and "agrees with onnxruntime" in printed
    assert printed.count("MatMul_Add_MyGelu") == 6
