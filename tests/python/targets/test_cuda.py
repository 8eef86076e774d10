"""CUDA with no GPU: its code is assembled, and the host's side meets a driver that only takes notes."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from gpu_cases import RULES
from support import BUILD

import opsmith

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
PRELUDE = """
import numpy as np, opsmith, pytest
from gpu_cases import split_model
from support import *
def on_cuda(model, **options):
    options = opsmith.SessionOptions(device="cuda", **options)
    return opsmith.InferenceSession(model.SerializeToString(), options)
def mark():
    print("--", flush=True)
NEGATE = model_of("g (float[n] x) => (float[n] y) { y = Neg(x) }")
"""


def with_fake_driver(program, **settings):
    """The driver's notes between each two marks, and the warnings."""
    environment = os.environ | {f"FAKE_CUDA_{name.upper()}": str(value) for name, value in settings.items()}
    environment |= {"LD_LIBRARY_PATH": str(BUILD / "lib/fake_cuda"), "PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    warnings = [line for line in done.stderr.splitlines() if "warning" in line]
    return [part.splitlines() for part in done.stdout.split("--\n")], warnings


def kinds(notes):
    return [note.split()[0] for note in notes]


@pytest.mark.skipif(PTXAS is None, reason="ptxas is not installed")
@pytest.mark.parametrize("name", RULES)
def test_a_rule_assembles_with_no_spills_and_no_approximations(name, tmp_path):
    session = opsmith.InferenceSession(
        RULES[name]()[1].SerializeToString(), opsmith.SessionOptions(device="cuda")
    )
    kernels = [kernel["name"] for kernel in session.explain()["kernels"] if kernel["device"] == "cuda"]
    sources = "".join(session.explain_kernel(kernel, "asm") for kernel in kernels).split("\n.version")[1:]
    assert len(sources) >= len(kernels) > 0
    for code in sources:
        assert not any(word in code for word in (".approx", ".ftz", "div.full", "mul.f32", "mul.f64"))
        (tmp_path / "k.ptx").write_text(".version" + code)
        words = [PTXAS, "-v", "-arch=sm_90", "k.ptx"]
        report = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report


def test_weights_go_up_once_and_the_rest_only_where_the_device_changes():
    (first, second, other), warnings = with_fake_driver("""
        session = on_cuda(split_model())
        session.run(None, {"x": floats(5, 24)})
        mark()
        session.run(None, {"x": floats(5, 24)})
        mark()
        session.run(None, {"x": floats(70, 24)})
    """)
    weights = f"upload {24 * 48 * 4}"
    assert first.count(weights) == 1 and weights not in second + other and not warnings
    copies = [note for note in second if not note.startswith("launch")]
    assert copies == [
        f"upload {5 * 24 * 4}",
        f"download {5 * 40 * 4}",
        f"upload {5 * 3 * 4}",
        f"download {5 * 3 * 4}",
    ]


def test_tensors_are_shared_by_dlpack_with_no_copy():
    (_, run, _), _ = with_fake_driver("""
        class Foreign:
            def __init__(self, value):
                self.__dlpack_device__, self.__dlpack__ = value.__dlpack_device__, value.__dlpack__
        assert opsmith.get_available_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
        session = opsmith.InferenceSession(NEGATE.SerializeToString(), providers=["CUDAExecutionProvider"])
        assert session.get_providers()[0] == "CUDAExecutionProvider"
        x, y = (opsmith.OrtValue.ortvalue_from_numpy(floats(9), "cuda") for _ in range(2))
        shared = opsmith.OrtValue.from_dlpack(Foreign(x))
        assert (shared.data_ptr(), shared.shape(), shared.data_type()) == (x.data_ptr(), [9], "tensor(float)")
        assert session.run_with_ort_values(None, {"x": Foreign(x)})[0].__dlpack_device__() == (2, 0)
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, [9], x.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, [9], y.data_ptr())
        mark()
        session.run_with_iobinding(binding)
        mark()
        binding.bind_output("y", "cuda", 0, np.float32, [9], x.data_ptr() + 4)
        with pytest.raises(opsmith.Error, match="overlaps `x`"):
            session.run_with_iobinding(binding)
    """)
    assert run == ["launch 1"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"version": 10020}, "too old: got one for CUDA 10.2"),
        ({"lacks": "entry"}, "refuses"),
        ({"bytes": 99}, "out of memory"),
    ],
)
def test_a_device_that_cannot_be_used_is_one_warning_or_an_error(settings, reason):
    (notes,), warnings = with_fake_driver(
        f"""
        model, feeds = split_model(), {{"x": floats(5, 24)}}
        for _ in range(2):
            assert_same(on_cuda(model).run(None, feeds), agrees(model).run(None, feeds))
        with pytest.raises(opsmith.Error, match="cuda is required, but .*{reason}"):
            on_cuda(model, require_device=True)
    """,
        **settings,
    )
    assert len(warnings) == 1 and reason in warnings[0] and "launch" not in kinds(notes)


def test_a_step_with_a_dtype_that_the_device_lacks_runs_on_the_cpu():
    (notes,), warnings = with_fake_driver(
        """
        model = model_of("g (float[n] x, double[5] d) => (float[n] y, double[5] e) { y=Neg(x) e=Add(d, d) }")
        assert on_cuda(model).run(None, {"x": floats(9), "d": np.ones(5)})[1].tolist() == [2] * 5
    """,
        lacks="f64",
    )
    assert kinds(notes).count("launch") == 1 and len(warnings) == 1 and "_Add`" in warnings[0]


def test_running_out_of_memory_leaves_the_session_usable():
    (_, after), _ = with_fake_driver(
        """
        session = on_cuda(NEGATE)
        with pytest.raises(opsmith.Error, match="no room for the 80.* bytes"):
            session.run(None, {"x": floats(10000)})
        mark()
        session.run(None, {"x": floats(9)})
    """,
        bytes=9999,
    )
    assert kinds(after)[-3:] == ["upload", "launch", "download"]


def test_a_model_with_no_kernels_for_the_device_says_how_to_get_them(tmp_path):
    opsmith.compile(RULES["softmax"]()[1].SerializeToString(), tmp_path / "m.osm")
    with pytest.raises(opsmith.Error, match="compile it with --device cuda"):
        opsmith.InferenceSession(
            tmp_path / "m.osm", opsmith.SessionOptions(device="cuda", require_device=True)
        )


def test_a_kernel_suits_only_the_sizes_that_fit_a_grid(tmp_path):
    x = opsmith.dsl.placeholder(["n"], "float32", "x")
    opsmith.dsl.build(
        opsmith.dsl.auto_schedule(y := -x), name="k", tensor_list=[x, y], device="cuda", output_dir=tmp_path
    )
    on_gpu, *on_cpu = json.loads((tmp_path / "k.json").read_text())["steps"][0]["variants"]
    assert on_gpu["device"] == "cuda" and on_cpu
    most = 1024 * (2**31 - 1)
    assert [eval(on_gpu["when"], {"div": int.__floordiv__, "n": n}) >= 0 for n in (most, most + 1)] == [
        True,
        False,
    ]


def test_another_gpu_or_stream_is_an_error():
    with_fake_driver("""
        source, cuda = NEGATE.SerializeToString(), "CUDAExecutionProvider"
        opsmith.InferenceSession(source, providers=[(cuda, {"device_id": "0"})])
        for options, words in [({"device_id": 1}, "number 1"), ({"user_compute_stream": "7"}, "stream")]:
            with pytest.raises(opsmith.Error, match=words):
                opsmith.InferenceSession(source, providers=[(cuda, options)])
            with pytest.raises(opsmith.Error, match=words):
                opsmith.InferenceSession(source, providers=[cuda], provider_options=[options])
    """)
