"""CUDA with no GPU: its code is assembled, and runs on the emulator in tests/cuda_emulator."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from gpu_cases import RULES
from support import BUILD, assert_same, floats, model_of

import opsmith

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
PRELUDE = """
import os, numpy as np, opsmith, pytest
from cuda_programs import *
from gpu_cases import split_model
from opsmith import dsl
from support import *
"""
EMULATED = os.environ | {
    "LD_LIBRARY_PATH": str(BUILD / "lib/cuda_emulator"),
    "PYTHONPATH": os.pathsep.join(sys.path),
}
EMULATED.pop("CUDA_VISIBLE_DEVICES", None)


def emulated(program, **settings):
    """The driver's notes between each two marks, and the warnings."""
    own = {f"CUDA_EMULATOR_{name.upper()}": str(value) for name, value in (settings | {"notes": 1}).items()}
    words = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(words, capture_output=True, text=True, env=EMULATED | own)
    assert done.returncode == 0 and "found a fault" not in done.stderr, done.stderr
    warnings = [line for line in done.stderr.splitlines() if "warning" in line]
    return [part.splitlines() for part in done.stdout.split("--\n")], warnings


def kinds(notes):
    return [note.split()[0] for note in notes]


def test_the_kernels_are_right():
    words = [sys.executable, "-m", "pytest", "--quiet", Path(__file__).with_name("test_gpu.py")]
    done = subprocess.run(
        words, capture_output=True, text=True, env=EMULATED | {"OPSMITH_TEST_DEVICE": "cuda"}
    )
    assert done.returncode == 0, done.stdout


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
    (first, second, other), warnings = emulated("""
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
    (_, run, _), _ = emulated("""
        session = opsmith.InferenceSession(NEGATE.SerializeToString(), providers=[CUDA])
        x, y = up(floats(9)), up(floats(9))
        for given in (x, Foreign(x)):
            shared = opsmith.OrtValue.from_dlpack(given)
            assert (shared.data_ptr(), shared.shape()) == (x.data_ptr(), [9])
            assert shared.data_type() == "tensor(float)"
        lent = Foreign(x)
        [result] = session.run_with_ort_values(None, {"x": lent})
        assert lent.was_idle and result.__dlpack_device__() == (2, 0)
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, [9], x.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, [9], y.data_ptr())
        mark()
        session.run_with_iobinding(binding)
        mark()
        assert is_idle()
        assert_same([result.numpy(), y.numpy()], [-floats(9)] * 2)
        binding.bind_output("y", "cuda", 0, np.float32, [9], x.data_ptr() + 4)
        with pytest.raises(opsmith.Error, match="overlaps `x`"):
            session.run_with_iobinding(binding)
        with pytest.raises(opsmith.Error, match="expected one in a GPU's memory"):
            binding.bind_input("x", "cuda", 0, np.float32, [9], floats(9).ctypes.data)
    """)
    assert kinds(run) == ["launch"]


def test_a_binding_waits_for_every_stream():
    emulated("""
        session, other, x = on_cuda(NEGATE), new_stream(), floats(9)
        binding, value = session.io_binding(), up(np.zeros(9, np.float32))
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        queue_upload(value.data_ptr(), x, other)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [-x])
        queue_upload(binding.get_outputs()[0].data_ptr(), x, other)
        binding.synchronize_outputs()
        assert is_idle(other)
    """)


def test_memory_that_is_not_aligned_is_copied_on_the_device():
    (_, run), _ = emulated("""
        session, x, y = on_cuda(NEGATE), up(floats(5000)), up(np.zeros(5000, np.float32))
        binding = session.io_binding()
        binding.bind_input("x", "cuda", 0, np.float32, [4096], x.data_ptr() + 4)
        binding.bind_output("y", "cuda", 0, np.float32, [4096], y.data_ptr() + 8)
        session.run_with_iobinding(binding)
        assert_same([y.numpy()], [np.pad(-floats(5000)[1:4097], (2, 902))], 0)
        mark()
        session.run_with_iobinding(binding)
    """)
    assert kinds(run)[:3] == ["copy", "launch", "copy"]


def test_outputs_come_from_a_pool():
    (_, steady, _), _ = emulated("""
        session, value = on_cuda(NEGATE), up(floats(1000))
        for turn in range(9):
            if turn == 3:
                mark()
            [value] = session.run_with_ort_values(None, {"x": value})
        mark()
        assert_same([value.numpy()], [-floats(1000)])
    """)
    assert kinds(steady) == ["launch"] * 6


def test_a_decoders_cache_stays_on_the_device():
    (_, step, _), _ = emulated("""
        text = '''g (float[1,n] x, float[1,p] past) => (float[1,1] sum, float[1,?] present) {
            present = Concat<axis=1>(past, x) sum = ReduceSum(present) }'''
        decoder = opsmith.Decoder(on_cuda(model_of(text), feed_back={"present": "past"}))
        for turn in range(3):
            assert decoder.step({"x": np.ones((1, 200_000), np.float32)})["sum"] == 200_000 * (turn + 1)
        decoder.step({"x": np.ones((1, 3), np.float32)})
        mark()
        assert decoder.step({"x": np.ones((1, 3), np.float32)})["sum"] == 600_006
        mark()
    """)
    assert [note for note in step if not note.startswith("launch")] == ["upload 12", "download 4"]


def test_a_kernel_takes_tensors_in_place():
    (_, call, _), _ = emulated(
        """
        x = dsl.placeholder(["m", 40], "float32", "x")
        y = x - dsl.reduce_max(x, 1, keepdims=True)
        def build(device):
            return dsl.build(dsl.auto_schedule(y), tensor_list=[x, y], device=device, output_dir=None)
        kernel, expected = build("cuda"), [floats(7, 40) - floats(7, 40).max(1, keepdims=True)]
        for device_id in (1, 0):
            given, room = up(floats(7, 40), device_id), up(floats(7, 40), device_id)
            [result] = kernel.run(Foreign(given))
            assert result.__dlpack_device__() == (2, device_id)
            assert_same([result.numpy()], expected)
        lent = Foreign(given)
        mark()
        kernel(lent, room)
        mark()
        assert lent.was_idle
        assert_same([room.numpy()], expected)
        for call, words in [
            (lambda: kernel(given, floats(7, 40)), "argument 1: got the host's memory"),
            (lambda: kernel(given, up(floats(7, 40), 1)), "got memory on cuda:1, expected it on cuda"),
            (lambda: build("cpu")(given, room), "build it with the device cuda"),
        ]:
            with pytest.raises(opsmith.Error, match=words):
                call()
    """,
        devices=2,
    )
    assert [kind for kind in kinds(call) if kind != "context"] == ["launch"]


def test_an_operator_of_pytorchs_runs_on_its_current_stream():
    """PyTorch cannot use the emulator, so these tensors have only what the operator asks of real ones."""
    emulated(
        """
        import types, torch, opsmith.torch
        class OnCuda:
            is_cuda, dtype, device = True, torch.float32, torch.device("cuda", 1)
            def __init__(self, array):
                self.value, self.shape = up(array, 1), torch.Size(array.shape)
                self.data_ptr, self.contiguous = self.value.data_ptr, lambda: self
            def new_empty(self, shape, dtype):
                return OnCuda(np.zeros(shape, np.float32))
        stream = new_stream(1)
        torch.cuda.current_stream = lambda device: types.SimpleNamespace(cuda_stream=stream)
        formula = opsmith.torch.operator(lambda x: (x * x).sum(-1)).bound((True,))
        for rows in (3, 50):
            x, cotangent = OnCuda(floats(rows, 70)), OnCuda(floats(rows))
            formula.gradient((True,)).run([x, cotangent])
            formula.run([x])
            y, gradient = formula.run([x]), formula.gradient((True,)).run([x, cotangent])
            assert not is_idle(stream, 1) and is_idle(None, 1)
            assert_same([y.value.numpy()], [(floats(rows, 70) ** 2).sum(-1)])
            assert_same([gradient.value.numpy()], [2 * floats(rows, 70) * floats(rows)[:, None]])
    """,
        devices=2,
    )


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"version": 10020}, "too old: got one for CUDA 10.2"),
        ({"lacks": "entry"}, "refuses"),
        ({"bytes": 99}, "out of memory"),
    ],
)
def test_a_device_that_cannot_be_used_is_one_warning_or_an_error(settings, reason):
    (notes,), warnings = emulated(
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
    (notes,), warnings = emulated(
        """
        model = model_of("g (float[n] x, double[5] d) => (float[n] y, double[5] e) { y=Neg(x) e=Add(d, d) }")
        assert on_cuda(model).run(None, {"x": floats(9), "d": np.ones(5)})[1].tolist() == [2] * 5
    """,
        lacks="f64",
    )
    assert kinds(notes).count("launch") == 1 and len(warnings) == 1 and "_Add`" in warnings[0]


def test_running_out_of_memory_leaves_the_session_usable():
    (_, after), _ = emulated(
        """
        session = on_cuda(NEGATE)
        with pytest.raises(opsmith.Error, match="no room for the 80.* bytes"):
            session.run(None, {"x": floats(10000)})
        mark()
        assert_same(session.run(None, {"x": floats(9)}), [-floats(9)])
    """,
        bytes=9999,
    )
    assert "launch" in kinds(after)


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


def test_the_first_provider_that_there_is_gets_its_device_and_stream():
    (_, run, _), _ = emulated(
        """
        stream, x = new_stream(1), floats(9)
        options = {"device_id": "1", "user_compute_stream": str(stream)}
        with pytest.warns(UserWarning, match="Tensorrt"):
            providers = ["TensorrtExecutionProvider", (CUDA, options), "CPUExecutionProvider"]
            session = opsmith.InferenceSession(NEGATE.SerializeToString(), providers=providers)
        assert session.get_providers()[0] == CUDA and session.get_provider_options()[CUDA] == options
        value = up(np.zeros(9, np.float32), 1)
        session.run(None, {"x": value})
        queue_upload(value.data_ptr(), x, stream, 1)
        mark()
        [y] = session.run_with_ort_values(None, {"x": value})
        mark()
        assert is_idle(stream, 1) and y.__dlpack_device__() == (2, 1)
        assert_same([y.numpy()], [-x])
        with pytest.raises(opsmith.Error, match="got memory on cuda, expected it on cuda:1"):
            session.run(None, {"x": up(x)})
        assert_same(session.run(None, {"x": x}), [-x])
        with pytest.raises(opsmith.Error, match="expected a new session"):
            session.set_providers([CUDA], [{"device_id": 0}])
        with pytest.raises(opsmith.Error, match="got `first` for device_id"):
            opsmith.InferenceSession(NEGATE.SerializeToString(), providers=[(CUDA, {"device_id": "first"})])
    """,
        devices=2,
    )
    assert kinds(run) == ["launch"]


def test_a_device_that_does_not_exist_is_a_warning_or_an_error():
    _, warnings = emulated("""
        session = opsmith.InferenceSession(NEGATE.SerializeToString(), providers=[(CUDA, {"device_id": 3})])
        assert session.get_providers() == ["CPUExecutionProvider"]
        assert_same(session.run(None, {"x": floats(9)}), [-floats(9)])
        for call in (lambda: on_cuda(NEGATE, device_id=3, require_device=True), lambda: up(floats(9), 3)):
            with pytest.raises(opsmith.Error, match="device number 3, expected 0 to 0"):
                call()
    """)
    assert len(warnings) == 1 and "instead of cuda:3" in warnings[0]


def test_asking_for_the_providers_leaves_cuda_to_a_child():
    (before, _), _ = emulated("""
        providers = opsmith.get_available_providers()
        assert providers == ["CPUExecutionProvider", CUDA] and opsmith.get_device() == "GPU"
        session = opsmith.InferenceSession(NEGATE.SerializeToString(), providers=providers)
        assert session.get_providers() == providers[:1]
        mark()
        if os.fork() == 0:
            [y] = on_cuda(NEGATE, require_device=True).run(None, {"x": floats(9)})
            os._exit(int((y != -floats(9)).any()))
        assert os.wait()[1] == 0
        for visible, count in [("", 1), ("-1", 1), ("1", 1), ("0", 2), ("GPU-5a1f", 2)]:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
            assert len(opsmith.get_available_providers()) == count
    """)
    assert before == []


def test_the_cpu_runs_the_same_kernels_from_a_file_for_a_gpu(tmp_path):
    text = "g (float[1,64,28,28] x) => (float[1,64,28,28] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model, feeds = model_of(text, w=floats(64, 64, 3, 3)).SerializeToString(), {"x": floats(1, 64, 28, 28)}
    opsmith.compile(model, tmp_path / "m.osm", opsmith.SessionOptions(device="cuda"))
    alone = opsmith.InferenceSession(model)
    assert "Winograd" in str(alone.explain())
    assert_same(opsmith.InferenceSession(tmp_path / "m.osm").run(None, feeds), alone.run(None, feeds), 0)
    kernels = opsmith.InferenceSession(tmp_path / "m.osm").explain()["kernels"]
    steered = opsmith.SessionOptions(device="cuda", schedules={kernel["name"]: {} for kernel in kernels})
    opsmith.compile(model, tmp_path / "m.osm", steered)
    assert_same(opsmith.InferenceSession(tmp_path / "m.osm").run(None, feeds), alone.run(None, feeds))


def test_an_aligned_map_loads_four_elements_at_once():
    session = opsmith.InferenceSession(
        RULES["wide map"]()[1].SerializeToString(), opsmith.SessionOptions(device="cuda")
    )
    code = session.explain_kernel(session.explain()["kernels"][0]["name"], "asm")
    assert len(re.findall(r"ld\.global(\.nc)?\.(v4\..32|v2\..64)", code)) == 2
    assert len(re.findall(r"st\.global\.(v4\..32|v2\..64)", code)) == 1


KERNEL = """.extern .shared .align 16 .b8 room[];
.visible .entry k(.param .u64 memory) {
  .reg .b32 %r<3>; .reg .b64 %rd<3>; .reg .pred %p<1>;
  ld.param.u64 %rd0, [memory]; mov.u32 %r0, %tid.x; setp.eq.u32 %p0, %r0, 0;
  mad.wide.u32 %rd1, %r0, 4, %rd0; mad.wide.u32 %rd2, %r0, 4, room; BODY; ret;
}"""


@pytest.mark.parametrize(
    ("body", "blocks", "fault"),
    [
        (
            "st.shared.u32 [%rd2], %r0; bar.sync 0; ld.shared.u32 %r1, [room]; st.global.u32 [%rd1], %r1",
            1,
            None,
        ),
        ("st.shared.u32 [%rd2], %r0; ld.shared.u32 %r1, [room]", 1, "races with another thread's store"),
        ("ld.shared.u32 %r1, [room+4]; st.shared.u32 [%rd2], %r0", 1, "races with another thread's load"),
        ("bar.sync 0; st.global.u32 [%rd1], %r0", 2, "block 1, thread 0.* races"),
        ("st.global.u32 [%rd1], %r0; ld.global.nc.u32 %r1, [%rd1]", 1, "read-only"),
        ("ld.global.u32 %r1, [%rd1+4]", 1, "thread 3.* out of range"),
        ("ld.shared.u32 %r1, [0]", 1, "out of range"),
        ("ld.global.v2.u32 {%r1, %r2}, [%rd1]", 1, "thread 1.* misaligned"),
        ("@%p0 bar.sync 0", 1, "not at one barrier"),
        ("ex2.approx.f32 %r1, %r0", 1, "not known"),
    ],
)
def test_the_emulator_finds_each_kind_of_fault(body, blocks, fault):
    program = f"""
import ctypes
cuda, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.byref
context, module, memory = (ctypes.c_void_p() for _ in range(3))
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(pointer(context), 0), cuda.cuCtxPushCurrent_v2(context)
cuda.cuMemAlloc_v2(pointer(memory), 16)
arguments = pointer(ctypes.pointer(memory))
exit(cuda.cuModuleLoadData(pointer(module), {KERNEL.replace("BODY", body).encode()}) != 0
     or cuda.cuLaunchKernel(module, {blocks}, 1, 1, 4, 1, 1, 16, None, arguments, None) != 0
     or cuda.cuCtxSynchronize() != 0)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=EMULATED)
    assert done.returncode == (fault is not None) and re.search(fault or "^$", done.stderr)
