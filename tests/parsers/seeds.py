"""Writes a folder of valid inputs for each parser: `seeds.py FOLDER`."""

import io
import json
import struct
import sys
from pathlib import Path

import conformance
import numpy as np
from support import ROOT, command

FLAGS = [
    "8x768",
    "(2*n + 1, min(m, 8), div(n, 3), broadcast(a, b))",
    "x=[1, 3, -1, max(h - 2, 0) / 4]",
    "[[1, 2], [3]]",
    "-1.5e-3",
    "true",
    "np.float32",
    "FRACTAL_NZ",
    "LlamaRMSNorm=MyNorm(epsilon=1e-5, axes=[1, 2])",
    'tile = 64  # why\n{"rows": 2}',
]


def arrays():
    for dtype in ["?", "i1", ">u2", "<i8", "f2", ">f4", "f8"]:
        for shape in [(), (0, 3), (2, 3)]:
            yield np.ones(shape, dtype, order="F" if "f" in dtype else "C")


def saved(save, *positional, **named):
    file = io.BytesIO()
    save(file, *positional, **named)
    return file.getvalue()


def index_and_constants(model):
    """What the harness takes: one plan, with no objects."""
    index_bytes, code_bytes = struct.unpack_from("<QQ", model, 16)
    index = json.loads(model[64 : 64 + index_bytes])
    index["plans"] = [index["plans"][0] | {"objectBytes": []}]
    start = (64 + index_bytes + code_bytes + 63) // 64 * 64
    return json.dumps(index, separators=(",", ":")).encode() + b"\0" + model[start:]


def main(folder):
    kernels = folder / "kernels"
    for op, x in [("Relu", "x=f32[n]"), ("Softmax", "x=f16[n,m]"), ("Sort", "x=f32[4,n]")]:
        command("build", op, "--input", x, "--kernel-name", op.lower(), "-o", kernels)
    models = [case.model for case in conformance.cases().values()]
    seeds = {
        "onnx": [model for model in models if len(model) < 4096],
        "npy": [saved(np.save, array) for array in arrays()],
        "npz": [saved(save, x=x, y=x) for x in arrays() for save in (np.savez, np.savez_compressed)],
        "osm": [index_and_constants(file.read_bytes()) for file in (ROOT / "tests/formats").glob("*.osm")],
        "object": [file.read_bytes() for file in kernels.glob("*.o")],
        "description": [json.dumps(json.loads(file.read_text())).encode() for file in kernels.glob("*.json")],
        "flags": [text.encode() for text in FLAGS],
    }
    for parser, files in seeds.items():
        (folder / parser).mkdir(exist_ok=True)
        for number, contents in enumerate(files):
            (folder / parser / f"seed{number}").write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
