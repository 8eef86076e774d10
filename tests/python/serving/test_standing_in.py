"""opsmith in onnxruntime's place: beside the real package, and with the options that libraries reach for."""

import json
import subprocess
import sys
import textwrap
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, floats, model_of, session_of

import opsmith

PLAIN = model_of(
    "g (float[batch,4] x) => (float[batch,4] y) { p = MatMul(x, w) y = Relu(p) }", w=floats(4, 4)
)
TEXT = model_of("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }", 20)


@pytest.fixture
def program(tmp_path):
    """Runs a program in a folder that has both models, and gives its warnings."""
    onnx.save(PLAIN, tmp_path / "plain.onnx")
    onnx.save(TEXT, tmp_path / "text.onnx")

    def run(text, first=""):
        start = f"import sys, numpy as np, pytest, opsmith\nx = np.ones((2, 4), 'f')\n{first}\n"
        done = subprocess.run(
            [sys.executable, "-c", start + textwrap.dedent(text)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize("first", ["", "import onnxruntime"])
def test_the_real_packages_tools_remain(program, first):
    program(
        f"""
        opsmith.replace_onnxruntime()
        opsmith.replace_onnxruntime()
        import importlib.util, onnxruntime, onnxruntime.tools
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime") and onnxruntime.OrtArenaCfg
        assert onnxruntime.__version__ == "{onnxruntime.__version__}" != opsmith.__version__
        quantize_dynamic("plain.onnx", "small.onnx")
        session = onnxruntime.InferenceSession("small.onnx")
        assert isinstance(session, opsmith.InferenceSession) and session.compile_count == 1
        with pytest.raises(InvalidArgument):
            session.run(None, {{"x": x[0]}})
    """,
        first,
    )


def test_a_refused_model_runs_there_with_one_warning(program):
    warnings = program("""
        opsmith.replace_onnxruntime()
        import onnxruntime
        class Own(onnxruntime.InferenceSession):
            def __init__(self, path):
                super().__init__(path, providers=["CPUExecutionProvider"])
        session = Own("text.onnx")
        for _ in range(2):
            assert session.run(["y"], {"x": np.array(["a"])})[0] == ["aa"]
        assert session.get_inputs()[0].type == "tensor(string)" and session.get_modelmeta().graph_name == "g"
        with pytest.raises(opsmith.Error):
            session.run(None, {"x": x})
        with pytest.raises(opsmith.Error, match="StringConcat"):
            opsmith.InferenceSession("text.onnx")
        with pytest.raises(opsmith.Error, match="missing.onnx"):
            onnxruntime.InferenceSession("missing.onnx")
        opsmith.replace_onnxruntime(fallback=False)
        with pytest.raises(opsmith.Error, match="StringConcat"):
            Own("text.onnx")
    """)
    assert warnings.count("runs in onnxruntime") == 1 and "StringConcat" in warnings


def test_so_does_one_that_is_refused_only_at_its_first_run(program, tmp_path):
    onnx.save(model_of("g (float[n,n] x) => (float y) { y = Det(x) }"), tmp_path / "late.onnx")
    warnings = program("""
        opsmith.replace_onnxruntime()
        import onnxruntime
        session = onnxruntime.InferenceSession("late.onnx")
        with pytest.raises(opsmith.Error, match="input `x`"):
            session.run(None, {"x": x[0]})
        assert session.run(None, {"x": np.eye(300, dtype="f")})[0] == 1
    """)
    assert warnings.count("runs in onnxruntime") == 1 and "256 rows" in warnings


def test_a_tool_gets_the_optimised_file_that_it_asks_for(program, tmp_path):
    assert "optimized_model_filepath" in program("""
        opsmith.replace_onnxruntime()
        import onnxruntime
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = "better.onnx"
        onnxruntime.InferenceSession("plain.onnx", options)
    """)
    assert (tmp_path / "better.onnx").exists()
    with pytest.warns(UserWarning, match="`optimized_model_filepath` is not written"):
        opsmith.InferenceSession(
            tmp_path / "plain.onnx", opsmith.SessionOptions(optimized_model_filepath="x.onnx")
        )


def test_the_real_package_need_not_be_there(program):
    program(
        """
        opsmith.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi._pybind_state import Fail
        assert tuple(map(int, onnxruntime.__version__.split("."))) > (1, 20)
        assert onnxruntime.InferenceSession("plain.onnx").run(None, {"x": x})[0].shape == (2, 4)
        with pytest.raises(Fail, match="StringConcat"):
            onnxruntime.InferenceSession("text.onnx")
    """,
        first="sys.modules['onnxruntime'] = None",
    )


def opened(change, model=PLAIN):
    options = opsmith.SessionOptions()
    change(options)
    return opsmith.InferenceSession(model.SerializeToString(), options)


def test_initializers_take_the_place_of_the_models_own(tmp_path):
    x, w = floats(2, 4), np.eye(4, dtype=np.float32)
    session = opened(lambda options: options.add_initializer("w", opsmith.OrtValue.ortvalue_from_numpy(w)))
    assert_same(session.run(None, {"x": x}), [np.maximum(x, 0)])
    model = onnx.ModelProto.FromString(PLAIN.SerializeToString())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="gone")
    (tmp_path / "gone").unlink()
    session = opened(lambda options: options.add_external_initializers(["w"], [opsmith.OrtValue(-w)]), model)
    assert_same(session.run(None, {"x": x}), [np.maximum(-x, 0)])
    with pytest.raises(opsmith.Error, match=r"initializer `w`: got f32\[2, 4\], expected f32\[4, 4\]"):
        opened(lambda options: options.add_initializer("w", x))


@pytest.mark.parametrize(("how", "key"), [("name", "batch"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_is_fixed(how, key):
    model = onnx.ModelProto.FromString(PLAIN.SerializeToString())
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    session = opened(lambda options: getattr(options, f"add_free_dimension_override_by_{how}")(key, 3), model)
    assert session.get_inputs()[0].shape == [3, 4]
    with pytest.raises(opsmith.Error, match=r"expected f32\[3, 4\]"):
        session.run(None, {"x": floats(2, 4)})


def test_profiling_writes_a_trace(tmp_path):
    options = opsmith.SessionOptions(
        enable_profiling=True, profile_file_prefix=str(tmp_path / "p"), threads=-1
    )
    session = opsmith.InferenceSession(PLAIN.SerializeToString(), options)
    for _ in range(2):
        session.run(None, {"x": floats(2, 4)})
    with open(session.end_profiling()) as file:
        kernel, run, *others = json.load(file)
    assert (kernel["cat"], kernel["args"]["nodes"], run["name"], len(others)) == (
        "Node",
        ["p", "y"],
        "model_run",
        2,
    )
    assert run["ts"] <= kernel["ts"] <= run["ts"] + run["dur"]
    assert session.end_profiling() == ""


def test_terminate_stops_a_run_in_progress():
    session = session_of("""g (float x, int64 count) => (float y) { y = Loop(count, , x)
        <body = b (int64 i, bool go, float old) => (bool again, float new) {
            again = Identity(go) new = Sin(old) }> }""")
    options, feeds = opsmith.RunOptions(), {"x": np.float32(1), "count": np.int64(2**62)}
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(opsmith.Error, match="terminate"):
        session.run(None, feeds, options)
    options.terminate = False
    assert session.run(None, feeds | {"count": np.int64(0)}, options) == [1]


def test_an_ort_file_is_named_as_one(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(PLAIN.SerializeToString(), options)
    with pytest.raises(opsmith.Error, match=r"got an \.ort file"):
        opsmith.InferenceSession(tmp_path / "m.ort")


def test_a_refusal_names_every_operator_in_a_few_lines():
    nodes = (
        " ".join(f"[{'long/' * 40}{i}] y{i} = my.Missing{i % 30}(x)" for i in range(600))
        .replace("[", '["')
        .replace("]", '"]')
    )
    with pytest.raises(opsmith.Error) as refusal:
        session_of(f"g (float[2] x) => (float[2] y0) {{ {nodes} }}")
    assert all(f"my::Missing{i}" in str(refusal.value) for i in range(30)) and len(str(refusal.value)) < 800


NO_WRITABLE_CODE = """
import ctypes, platform, struct
# What systemd's filter comes to for us: mprotect fails if it asks for PROT_EXEC.
number = {"x86_64": 10, "aarch64": 226}[platform.machine()]
load, equal, has_bits, give = 0x20, 0x15, 0x45, 0x06
steps = [(load, 0, 0, 0), (equal, 0, 3, number), (load, 0, 0, 32), (has_bits, 0, 1, 4),
    (give, 0, 0, 0x50001), (give, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
"""


def test_code_loads_where_no_memory_may_become_executable(program, tmp_path):
    opsmith.compile(tmp_path / "plain.onnx", tmp_path / "plain.osm")
    program(
        """
        for name in ("plain.osm", "plain.onnx"):
            session = opsmith.InferenceSession(name)
            assert session.run(None, {"x": x})[0].shape == (2, 4)
            assert "memfd:opsmith" in open("/proc/self/maps").read()
    """,
        NO_WRITABLE_CODE,
    )
