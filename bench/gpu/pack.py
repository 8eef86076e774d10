"""Fills a folder with all that `check.py` needs on another machine, but for PyTorch."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

import onnx
from workloads import WORKLOADS, shapes_of

import opsmith

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runtime", type=Path, required=True, help="libopsmith_runtime.so")
    parser.add_argument("--device", choices=["cuda", "opencl"], default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, to try the check itself")
    arguments = parser.parse_args()

    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, workload in WORKLOADS.items():
        inputs = ", ".join(
            f"float{list(shape)} {x}" for x, shape in shapes_of(workload, arguments.shrink).items()
        )
        constants = f"<{workload.constants}>" if workload.constants else ""
        model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["" : 20]> '
            f"g ({inputs}) => (float[] y) {constants} {{ {workload.nodes} }}"
        )
        options = opsmith.SessionOptions(device=arguments.device, target="x86-64-v2,aarch64")
        opsmith.compile(
            onnx.shape_inference.infer_shapes(model).SerializeToString(), folder / f"{name}.osm", options
        )
    for script in ("check.py", "workloads.py"):
        shutil.copy(HERE / script, folder)
    subprocess.run(["strip", "-o", folder / "libopsmith_runtime.so", arguments.runtime], check=True)
    (folder / "settings.json").write_text(
        json.dumps({"device": arguments.device, "shrink": arguments.shrink})
    )
    print(f"Copy {folder} to a machine with a GPU and PyTorch, and run `python check.py` there")


if __name__ == "__main__":
    main()
