import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, floats, ints, model_of, session_of

import opsmith
import opsmith.backend

DENSE = """g (float[n,8] x) => (float[n,8] y, int64[2] s) { [product] p = MatMul(x, w) [squash]
    y = Tanh(p) s = Shape(y) }"""


def dense(x):
    return [np.tanh(x @ floats(8, 8)), ints(*x.shape)]


@pytest.fixture
def path(tmp_path):
    model = model_of(DENSE, w=floats(8, 8))
    model.producer_name, model.model_version = "tests", 3
    model.metadata_props.add(key="labels", value="a,b")
    onnx.save(model, tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


def ordinary_program(runtime, path):
    runtime.set_default_logger_severity(4)
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(path, sess_options=options, providers=[("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    facts = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    facts += [
        meta.producer_name,
        meta.graph_name,
        meta.version,
        meta.custom_metadata_map,
        session.get_providers(),
        runtime.get_device(),
    ]

    x, y = floats(3, 8), np.zeros((3, 8), np.float32)
    arrays = session.run(["s", "y"], {"x": x.tolist()}, runtime.RunOptions())
    value = runtime.OrtValue.ortvalue_from_numpy(x)
    facts += [value.shape(), value.data_type(), value.device_name(), value.is_tensor()]
    arrays += [output.numpy() for output in session.run_with_ort_values(["y"], {"x": value})]
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("s")
    session.run_with_iobinding(binding)
    return facts, [*arrays, *binding.copy_outputs_to_cpu(), y]


def test_a_program_for_onnxruntime_runs_unchanged(path):
    (facts, arrays), (their_facts, their_arrays) = (
        ordinary_program(runtime, path) for runtime in (opsmith, onnxruntime)
    )
    assert facts == their_facts
    assert_same(arrays, their_arrays)


def test_replace_onnxruntime_reaches_later_imports():
    program = """import opsmith
opsmith.replace_onnxruntime()
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert issubclass(InferenceSession, opsmith.InferenceSession) and InvalidArgument is opsmith.Error"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_other_providers_fall_back_with_a_warning(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = opsmith.InferenceSession(path, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_inputs_may_have_any_layout(path):
    session = opsmith.InferenceSession(path)
    x = floats(5, 8)
    read_only = x.copy()
    read_only.flags.writeable = False
    for given in (np.asfortranarray(x), x.astype(">f4"), x[::-2], x[:0], read_only):
        assert_same(session.run(None, {"x": given}), dense(given.astype(np.float32)))


def test_contiguous_inputs_are_read_in_place(path):
    x = floats(5, 8)
    outputs = opsmith.InferenceSession(path).run(None, {"x": x}, before=lambda step: x.fill(0))
    assert not outputs[0].any()


def test_a_plain_array_may_give_bf16():
    session = session_of("g (float[2,n] x) => (bfloat16[2,n] y) { y = Cast <to = 16> (x) }")
    for x in (floats(2, 3), floats(2, 0)):
        assert_same(session.run(None, {"x": x}), [x.astype(ml_dtypes.bfloat16)])


def test_bf16_travels_as_ml_dtypes():
    x = floats(5).astype(ml_dtypes.bfloat16)
    (y,) = session_of("g (bfloat16[n] x) => (bfloat16[n] y) { y = Add(x, x) }").run(None, {"x": x})
    assert y.dtype == x.dtype and (y == x + x).all()


def test_threads_share_a_session_and_outputs_stay_valid(path):
    session = opsmith.InferenceSession(path)
    inputs = [floats(n % 37 + 1, 8) for n in range(400)]
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda x, session=session: session.run(None, {"x": x}), inputs))
    del session
    for x, got in zip(inputs, outputs, strict=True):
        assert_same(got, dense(x))


def test_a_run_releases_the_gil():
    """The loop ends only once another thread has changed its input."""
    text = """g (int64[1] flag) => (int64 y) { y = Loop(most, yes, zero)
        <body = b (int64 i, bool c, int64 v) => (bool d, int64 w) {
        w = Identity(i) sum = Add(flag, i) d = Equal(sum, i) }> }"""
    most = 10**8
    session = session_of(text, most=np.int64(most), yes=True, zero=np.int64(0))
    flag = ints(0)
    threading.Timer(0.2, flag.fill, [1]).start()
    assert session.run(None, {"flag": flag})[0] < most - 1


def test_callbacks_see_steps_and_can_stop_or_raise(path):
    session = opsmith.InferenceSession(path, opsmith.SessionOptions(no_fusion=True))
    x, steps = floats(3, 8), []
    session.run(None, {"x": x}, after=steps.append)
    product = next(step for step in steps if step.nodes == ["product"])
    assert_same([product.inputs["x"], product.outputs["product"]], [x, x @ floats(8, 8)])
    assert session.run(None, {"x": x}, before=lambda step: False) == []
    with pytest.raises(ZeroDivisionError):
        session.run(None, {"x": x}, after=lambda step: 1 / 0)


def test_compile_explain_and_verify(path, tmp_path):
    assert ["product", "squash"] in [kernel["nodes"] for kernel in opsmith.explain(path)["kernels"]]
    assert "No node differs" in str(opsmith.verify(path))
    opsmith.compile(
        path, tmp_path / "m.osm", opsmith.SessionOptions(shapes={"x": [2, 8]}, impl_mode="high_precision")
    )
    for source in (tmp_path / "m.osm", (tmp_path / "m.osm").read_bytes()):
        session = opsmith.InferenceSession(source)
        assert (session.get_inputs()[0].shape, session.compile_count) == ([2, 8], 0)
        assert_same(session.run(None, {"x": floats(2, 8)}), dense(floats(2, 8)))


def test_a_misspelt_option_is_an_error():
    with pytest.raises(AttributeError):
        opsmith.SessionOptions().no_fusoin = True


def test_the_backend_runs_a_node_alone():
    (y,) = opsmith.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [floats(3)])
    assert_same([y], [-floats(3)])


def test_an_ort_value_is_an_array_to_other_libraries():
    x = floats(2, 3)
    value = opsmith.OrtValue.ortvalue_from_numpy(x)
    for shared in (np.asarray(value), np.from_dlpack(value)):
        assert shared.dtype == x.dtype and np.shares_memory(shared, x)
    assert not np.shares_memory(np.array(value), x)
    np.testing.assert_array_equal(np.asarray(value, np.float64), x.astype(np.float64), strict=True)
