"""One file on each CPU that it has code for: real ones, or else QEMU's."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import BUILD, ROOT, assert_same, floats, minilm_example, model_of

import opsmith
from opsmith import dsl

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="the emulated CPUs are set up for x86-64"
)

TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]
AARCH64 = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
X86 = {
    "x86-64-v2": ["qemu-x86_64", "-cpu", "Nehalem"],
    "x86-64-v3": ["qemu-x86_64", "-cpu", "Haswell"],
    "x86-64-v4": [],
}
RELEASED = Path(__file__).parents[1] / "formats"


def program_for(target, name):
    if target == "x86-64-v4" and " avx512vl " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("neither this CPU nor QEMU has AVX-512")
    return (
        [*AARCH64, BUILD / "aarch64/bin" / name]
        if target == "aarch64"
        else [*X86[target], BUILD / "bin" / name]
    )


def run(program, model, feeds, folder):
    for name, array in feeds.items():
        np.save(folder / name, array)
    inputs = [f"--input={name}={folder / name}.npy" for name in feeds]
    done = subprocess.run([*program, model, *inputs, "-o", folder / "out"], capture_output=True, text=True)
    return [np.load(path) for path in done.stdout.splitlines()] if done.returncode == 0 else done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_a_real_model_with_a_custom_operator(target, tmp_path):
    program, example = program_for(target, "opsmith-run"), minilm_example()
    model, ids = example.original_model(), np.arange(2000, 2018).reshape(2, 9)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    example.use_my_gelu(model)
    options = opsmith.SessionOptions(ops=[ROOT / "examples/my_gelu.py"], target=target)
    opsmith.compile(model.SerializeToString(), tmp_path / "m.osm", options)
    assert_same(run(program, tmp_path / "m.osm", feeds, tmp_path), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel(target, tmp_path):
    program, x = program_for(target, "run_kernel"), dsl.placeholder(("n", 37))
    exponentials = dsl.vexp(x - dsl.reduce_max(x, 1, keepdims=True))
    y = exponentials / dsl.reduce_sum(exponentials, 1, keepdims=True)
    dsl.build(dsl.auto_schedule(y), name="softmax", tensor_list=[x, y], target=target, output_dir=tmp_path)
    floats(5, 37).tofile(tmp_path / "0.bin")
    subprocess.run([*program, tmp_path, "softmax", "n=5"], check=True)
    assert_same(
        [np.fromfile(tmp_path / "1.bin", np.float32).reshape(5, 37)], [dsl.interpret(y, {x: floats(5, 37)})]
    )


@pytest.mark.parametrize(
    ("cpu", "best"), [("core2duo", None), ("Nehalem", "v2"), ("Haswell,-xsave", "v2"), ("Haswell", "v3")]
)
def test_it_picks_what_the_cpu_and_the_system_support(cpu, best, tmp_path):
    """Only v3 has a fused multiply-add, which keeps the last bits of this product."""
    x, program = np.float32([[-1, 1 + 2**-12]]), ["qemu-x86_64", "-cpu", cpu, BUILD / "bin/opsmith-run"]
    text = "g (float[n,2] x) => (float[n,64] y) { y = MatMul(x, w) }"
    model = model_of(text, w=np.float32([[1] * 64, [1 + 2**-12] * 64])).SerializeToString()
    opsmith.compile(model, tmp_path / "all.osm", opsmith.SessionOptions(target=TARGETS[::-1]))
    opsmith.compile(model, tmp_path / "v4.osm", opsmith.SessionOptions(target="x86-64-v4"))
    result = run(program, tmp_path / "all.osm", {"x": x}, tmp_path)
    if best is None:
        assert "x86-64-v2" in result and "CPU" in result
    else:
        assert result[0][0, 0] == 2**-11 + (2**-24 if best == "v3" else 0)
        assert f"compile it with --target x86-64-{best} too" in run(
            program, tmp_path / "v4.osm", {"x": x}, tmp_path
        )


@pytest.mark.parametrize("target", ["x86-64-v2", "aarch64"])
def test_a_file_of_version_1_still_runs(target, tmp_path):
    """formats/README.md says what it computes."""
    x = floats(5, 4)
    hidden = x @ np.arange(16, dtype=np.float32).reshape(4, 4) / 16
    program = program_for(target, "opsmith-run")
    for doubles, count in [(True, 3), (False, 0)]:
        feeds = {"x": x, "doubles": np.array(doubles), "count": np.array(count)}
        y = hidden * hidden * (2 if doubles else -1) + count
        assert_same(
            run(program, RELEASED / "version_1.osm", feeds, tmp_path), [y, np.stack(np.nonzero(x > 0))]
        )
    assert opsmith.InferenceSession(RELEASED / "version_1.osm").get_modelmeta().custom_metadata_map == {
        "format": "1"
    }
