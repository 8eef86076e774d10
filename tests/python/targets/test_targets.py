"""One file on each CPU that it has code for: real ones, or else QEMU's or Bochs's."""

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


def slow_on_arm(*targets):
    """Those need a cross compiler and a second build of the runtime."""
    return [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("aarch64")) for name in targets]


TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]
AARCH64 = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
X86 = {
    "x86-64-v2": ["qemu-x86_64", "-cpu", "Nehalem"],
    "x86-64-v3": ["qemu-x86_64", "-cpu", "Haswell"],
}
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
NEEDS = {"x86-64-v4": {"avx512vl"}, "zen4": {"avx512_vnni", "sse4a"}, "sapphire-rapids": {"avx512_fp16"}}
RELEASED = Path(__file__).parents[2] / "formats"


def program_for(target, name):
    if not NEEDS.get(target, set()) <= CPU_FLAGS:
        settings = f"LD_PRELOAD={BUILD}/lib/libin_bochs.so", f"OPSMITH_TEST_CPU={target}"
        return ["env", *settings, BUILD / "bin" / name.replace("opsmith-run", "opsmith-run-shared")]
    if target.startswith("aarch64"):
        return [*AARCH64, BUILD / "aarch64/bin" / name]
    return [*X86.get(target, []), BUILD / "bin" / name]


def run(program, model, feeds, folder):
    for name, array in feeds.items():
        np.save(folder / name, array)
    inputs = [f"--input={name}={folder / name}.npy" for name in feeds]
    done = subprocess.run([*program, model, *inputs, "-o", folder / "out"], capture_output=True, text=True)
    return [np.load(path) for path in done.stdout.splitlines()] if done.returncode == 0 else done.stderr


@pytest.mark.slow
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


@pytest.mark.parametrize("target", slow_on_arm(*TARGETS))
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


DOT_PRODUCTS = {
    "x86-64-v2": "pmaddubsw",
    "x86-64-v3": "vpmaddubsw",
    "x86-64-v4": "vpmaddubsw",
    "zen4": "vpdpbusd",
    "sapphire-rapids": "vpdpbusd",
    "aarch64": "smull",
    "aarch64-dotprod": "sdot",
}


def integer_model():
    random = np.random.default_rng(0)
    weights = {
        "b": random.integers(-128, 128, (80, 70)).astype(np.int8),
        "w": random.integers(0, 256, (40, 32, 3, 3)).astype(np.uint8),
    }
    weights["b"][:48] //= 2
    text = """g (uint8[m,80] a, uint8 z, int8[1,32,h,7] x) => (int32[m,70] p, int32[1,40,h,7] y) {
        p = MatMulInteger(a, b, z) y = ConvInteger<pads=[1,1,1,1]>(x, w, xz, wz) }"""
    return model_of(text, **weights, xz=np.int8(-7), wz=np.uint8(131)).SerializeToString(), weights


@pytest.mark.parametrize("target", DOT_PRODUCTS)
def test_bytes_are_multiplied_by_the_targets_own_instruction(target):
    options = opsmith.SessionOptions(target=[target, "host"])
    session = opsmith.InferenceSession(integer_model()[0], options)
    products = [kernel for kernel in session.explain()["kernels"] if kernel["schedule"] == "contraction"]
    assert len(products) == 2
    for kernel in products:
        assert f"\t{DOT_PRODUCTS[target]}\t" in session.explain_kernel(kernel["name"], "asm")


@pytest.mark.parametrize("target", slow_on_arm(*DOT_PRODUCTS))
def test_products_of_bytes_are_exact(target, tmp_path):
    program, (model, weights) = program_for(target, "opsmith-run"), integer_model()
    opsmith.compile(model, tmp_path / "m.osm", opsmith.SessionOptions(target=target))
    random = np.random.default_rng(1)
    for rows in (1, 19):
        a = random.integers(0, 256, (rows, 80)).astype(np.uint8)
        x = random.integers(-128, 128, (1, 32, rows, 7)).astype(np.int8)
        p, y = run(program, tmp_path / "m.osm", {"a": a, "z": np.uint8(9), "x": x}, tmp_path)
        np.testing.assert_array_equal(p, (a.astype(np.int64) - 9) @ weights["b"])
        padded = np.pad(x.astype(np.int64) + 7, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        filters = weights["w"].astype(np.int64) - 131
        np.testing.assert_array_equal(y, np.einsum("nchwij,fcij->nfhw", windows, filters))


def blocked_model(dtype=np.float32):
    random = np.random.default_rng(0)
    weights = {"b": random.integers(0, 256, (70, 3, 16)).astype(np.uint8), "s": floats(70, 3).astype(dtype)}
    weights["b"][0] = 255
    name = "float" if dtype == np.float32 else "float16"
    text = f"""g ({name}[m,96] x) => ({name}[m,70] y) {{
        y = com.microsoft.MatMulNBits<K=96, N=70, block_size=32, accuracy_level=4>(x, b, s) }}"""
    return model_of(text, **weights).SerializeToString()


@pytest.mark.parametrize("target", slow_on_arm(*DOT_PRODUCTS))
def test_blocks_of_narrow_weights_are_summed_as_integers(target, tmp_path):
    session = opsmith.InferenceSession(blocked_model(), opsmith.SessionOptions(target=[target, "host"]))
    product = session.explain()["kernels"][-1]["name"]
    assert f"\t{DOT_PRODUCTS[target]}\t" in session.explain_kernel(product, "asm")
    program = program_for(target, "opsmith-run")
    opsmith.compile(blocked_model(), tmp_path / "m.osm", opsmith.SessionOptions(target=target))
    for x in (-np.ones((1, 96), np.float32), floats(11, 96)):
        assert_same(run(program, tmp_path / "m.osm", {"x": x}, tmp_path), session.run(None, {"x": x}), 1e-6)


@pytest.mark.parametrize("target", ["zen4", "sapphire-rapids"])
def test_sums_of_blocks_are_rounded_to_halves(target, tmp_path):
    model, x = blocked_model(np.float16), floats(11, 96).astype(np.float16)
    opsmith.compile(model, tmp_path / "m.osm", opsmith.SessionOptions(target=target))
    got = run(program_for(target, "opsmith-run"), tmp_path / "m.osm", {"x": x}, tmp_path)
    assert_same(got, opsmith.InferenceSession(model).run(None, {"x": x}), 2**-10)


@pytest.mark.slow
def test_an_arm_cpu_without_dot_products_gets_the_plain_kernels(tmp_path):
    model, program = integer_model()[0], [*AARCH64, "-cpu", "cortex-a53", BUILD / "aarch64/bin/opsmith-run"]
    feeds = {"a": np.ones((2, 80), np.uint8), "z": np.uint8(0), "x": np.ones((1, 32, 2, 7), np.int8)}
    opsmith.compile(model, tmp_path / "m.osm", opsmith.SessionOptions(target="aarch64-dotprod"))
    assert "compile it with --target aarch64 too" in run(program, tmp_path / "m.osm", feeds, tmp_path)
    opsmith.compile(model, tmp_path / "m.osm", opsmith.SessionOptions(target="aarch64,aarch64-dotprod"))
    assert_same(
        run(program, tmp_path / "m.osm", feeds, tmp_path), opsmith.InferenceSession(model).run(None, feeds)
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


@pytest.mark.parametrize("target", slow_on_arm("x86-64-v2", "aarch64"))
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
