"""Kernels for a GPU. They run on OpenCL, which is PoCL without a GPU; test_cuda.py runs them on CUDA."""

import os
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from gpu_cases import RULES, split_model
from support import ROOT, assert_same, command, floats, kernel_of, model_of
from test_attention import CONSTANTS, FOLDED, LENGTH, MASKS, VARIANTS, attention, heads

import opsmith
from opsmith import dsl

DEVICE = os.environ.get("OPSMITH_TEST_DEVICE", "opencl")


def on_device(model, **options):
    options = opsmith.SessionOptions(device=DEVICE, require_device=True, **options)
    return opsmith.InferenceSession(model.SerializeToString(), options)


def placed(session):
    return [(kernel["device"], kernel["schedule"]) for kernel in session.explain()["kernels"]]


def assert_agrees(session, model, *all_feeds):
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in all_feeds:
        assert_same(session.run(None, feeds), peer.run(None, feeds))


@pytest.fixture(autouse=True)
def nothing_falls_back(capfd):
    yield
    assert "opsmith: warning" not in capfd.readouterr().err


@pytest.mark.parametrize("name", RULES)
def test_a_rule(name):
    rule, model, all_feeds = RULES[name]()
    session = on_device(model)
    assert (DEVICE, rule) in placed(session)
    assert_agrees(session, model, *all_feeds)


@pytest.mark.parametrize("variant", VARIANTS)
def test_attention_stores_no_scores(variant):
    outputs = "float[] y, float[] z" if " z = " in VARIANTS[variant] else "float[] y"
    model = model_of(attention(VARIANTS[variant], outputs=outputs), **CONSTANTS)
    session = on_device(model)
    [(_, rules)] = placed(session)
    assert "attention" in rules and "contraction" not in rules
    assert_agrees(session, model, heads(1, 133), heads(70, 64))


@pytest.mark.parametrize("length", ["t", 128])
def test_heads_that_are_joined_again_store_no_scores_either(length):
    text = f"""g (float[b,12,{length},32] q, float[b,12,32,{length}] k, float[b,12,{length},32] v)
        => (float[b,{length},384] y) {{ s = MatMul(q, k) w = Softmax(s) o = MatMul(w, v)
        t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, joined) }}"""
    model = model_of(text, joined=np.array([0, 0, 384]))
    session, x = on_device(model), floats(1, 12, 128, 32) / 2
    assert placed(session) == [(DEVICE, "attention")]
    assert_agrees(session, model, {"q": x, "k": x.swapaxes(2, 3).copy(), "v": x + 1})


@pytest.mark.parametrize("mask", ["window", "added", "folded into a constant"])
def test_a_running_softmax_passes_over_what_is_hidden(mask):
    model = model_of(attention(MASKS[mask], LENGTH, LENGTH), **CONSTANTS, **FOLDED)
    session = on_device(model)
    assert any("attention" in rules for _, rules in placed(session))
    assert_agrees(session, model, heads(LENGTH, LENGTH))


def on_gpu(formula, *arrays, rule, capfd, **config):
    kernel_of(formula, *arrays, device=DEVICE, print_ir=True, **config)
    printed = capfd.readouterr()
    assert f"on the GPU, rule: {rule}\n" in printed.out and "warning" not in printed.err


def test_weights_that_are_no_softmax_take_a_sweep_for_each_pass(capfd):
    def standardised(q, k, v):
        scores = q @ k
        centred = scores - scores.mean(-1, keepdims=True)
        return dsl.tanh(centred * dsl.rsqrt((centred * centred).mean(-1, keepdims=True) + 1)) @ v

    shapes = [(2, "l", 16), (2, 16, "r"), (2, "r", 20)]
    arrays = floats(2, 70, 16), floats(2, 16, 150), floats(2, 150, 20)
    on_gpu(standardised, *arrays, rule="attention", capfd=capfd, shapes=shapes)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("selective_scan", [(9, 100), (9, 100), (9, 16), (9, 16), (100, 16)]),
        ("gated_delta_rule", [(5, 2, 64)] * 3 + [(5, 2)] * 2),
    ],
)
def test_a_recurrence_keeps_its_state_in_a_block(name, shapes, capfd):
    formula = runpy.run_path(ROOT / f"examples/gallery/{name}.py")[name]
    on_gpu(formula, *(floats(*shape) / 4 for shape in shapes), rule="recurrence", capfd=capfd)


def test_a_warp_shares_a_ragged_row(capfd):
    def log_sum_exp(x, offsets):
        def over_a_bag(reduce, term):
            def bag(b):
                k = dsl.reduce_axis((offsets[b], offsets[b + 1]))
                return reduce(term(b, k), axis=k)

            return dsl.compute([4], bag)

        peak = over_a_bag(dsl.maximum, lambda b, k: x[k])
        return peak + dsl.log(over_a_bag(dsl.sum, lambda b, k: dsl.exp(x[k] - peak[b])))

    on_gpu(log_sum_exp, floats(9000), np.int32([0, 1, 40, 41, 9000]), rule="ragged rows", capfd=capfd)


def test_a_long_product_keeps_growing():
    model = model_of("g (float[m,k] a, float[k,n] b) => (float[m,n] y) { y = MatMul(a, b) }")
    a, b = np.ones((1, 4096), np.float32), np.ones((4096, 1), np.float32)
    b[0], b[1:1024] = 2**24, 0
    assert on_device(model).run(None, {"a": a, "b": b})[0] == 2**24 + 3072


def test_the_steps_of_a_wide_lstm_stay_on_the_device():
    text = "g (float[t,2,8] x) => (float[t,1,2,300] y) { y = LSTM<hidden_size=300>(x, w, r) }"
    model = model_of(text, w=floats(1, 1200, 8), r=floats(1, 1200, 300) / 17)
    session = on_device(model)
    assert [rule for device, rule in placed(session) if device == "cpu"] == [
        "map",
        "map",
    ]  # They count the steps.
    assert_agrees(session, model, {"x": floats(4, 2, 8)})


def test_a_ragged_sum_with_a_table():
    x, offsets = dsl.placeholder([100]), dsl.placeholder([4], "int32")
    weighted = x * floats(100)

    def bag(b):
        k = dsl.reduce_axis((offsets[b], offsets[b + 1]))
        return dsl.sum(weighted[k], k)

    y = dsl.compute([3], bag)
    kernel = dsl.build(dsl.auto_schedule(y), tensor_list=[x, offsets, y], output_dir=None, device=DEVICE)
    squares = floats(100) ** 2
    expected = np.float32([squares[:7].sum(), 0, squares[2:].sum()])
    assert_same(kernel.run(floats(100), np.int32([0, 7, 2, 999])), [expected])


def test_a_long_sum_keeps_growing():
    model = model_of("g (float[n] x) => (float y) { y = ReduceSum<keepdims=0>(x) }")
    assert on_device(model).run(None, {"x": np.ones(2**24 + 2**15, np.float32)})[0] == 2**24 + 2**15


def test_a_graph_is_split_between_the_devices(tmp_path):
    model = split_model()
    session = on_device(model, save_graphs=2, save_graphs_path=tmp_path)
    assert [device for device, _ in placed(session)].count("cpu") == 1
    assert "on the CPU, since opsmith.sort_u32 is a routine" in str(session.explain())
    listing = next(tmp_path.rglob("*kernel_select*.ir")).read_text()
    assert (
        f"device: {DEVICE}, schedule: contraction" in listing
        and "device: cpu, schedule: routine, fallback" in listing
    )
    feeds = [{"x": floats(rows, 24)} for rows in (5, 70, 0, 5)]
    assert_agrees(session, model, *feeds)

    def watched(runner):
        seen = []
        runner.run(
            None, feeds[0], after=lambda step: seen.extend([*step.inputs.values(), *step.outputs.values()])
        )
        return seen

    assert_same(watched(session), watched(opsmith.InferenceSession(model.SerializeToString())))
    with ThreadPoolExecutor(3) as threads:
        for results in threads.map(lambda _: session.run(None, feeds[1]), range(6)):
            assert_same(results, session.run(None, feeds[1]), 0)


def test_the_host_follows_what_the_device_decides():
    text = """g (float[n] x, int64 turns) => (float[n] y, float[?] z) {
        y = Loop(turns, , x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
            s = ReduceSum<keepdims=0>(v) d = Less(s, limit) w = Add(v, v) }>
        t = Neg(y) large = Greater(y, limit) picked = Compress(y, large)
        m = ReduceMin(t) z = Add(picked, m) }"""
    model = model_of(text, limit=np.float32(40))
    ramp = np.arange(9, dtype=np.float32)
    feeds = [
        {"x": x, "turns": np.array(turns)} for x, turns in [(ramp / 99, 9), (ramp * 9, 1), (ramp * 7, 0)]
    ]
    assert_agrees(on_device(model), model, *feeds)


def test_a_failed_check_names_its_node_and_leaves_the_session_usable():
    model = model_of("g (float[9] x, int64[n] i) => (float[n] y) { j = Abs(i) [pick] y = Gather(x, j) }")
    session, x = on_device(model), floats(9)
    with pytest.raises(opsmith.Error, match="pick"):
        session.run(None, {"x": x, "i": np.array([1, -9])})
    assert_agrees(session, model, {"x": x, "i": np.array([1, -8])})


def test_a_cache_grows():
    text = """g (float[1,n] x, float[1,p] past) => (float[1,1] sum, float[1,?] present) {
        present = Concat<axis=1>(past, x) sum = ReduceSum(present) }"""
    decoder = opsmith.Decoder(on_device(model_of(text), feed_back={"present": "past"}))
    assert [decoder.step({"x": np.float32([x])})["sum"].item() for x in ([1, 2, 3], [4], [5])] == [6, 10, 15]


def test_a_file_holds_kernels_for_both(tmp_path):
    model, x = split_model(), floats(5, 24)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command("compile", tmp_path / "m.onnx", "--device", DEVICE, "-o", tmp_path / "m.osm")
    for device in ("cpu", DEVICE):
        session = opsmith.InferenceSession(
            tmp_path / "m.osm", opsmith.SessionOptions(device=device, require_device=True)
        )
        assert_agrees(pickle.loads(pickle.dumps(session)), model, {"x": x})


def test_tensors_stay_on_the_device():
    model, x = split_model(), floats(5, 24)
    session = on_device(model)
    expected, value = session.run(None, {"x": x}), opsmith.OrtValue.ortvalue_from_numpy(x, DEVICE)
    results = session.run_with_ort_values(None, {"x": value})
    assert [(each.device_name(), each.data_type()) for each in results] == [(DEVICE, "tensor(float)")]
    assert_same([results[0].numpy()], expected, 0)
    assert_same(session.run(None, {"x": value}), expected, 0)

    binding, room = (
        session.io_binding(),
        opsmith.OrtValue.ortvalue_from_shape_and_type([5, 3], np.float32, DEVICE),
    )
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", room)
    session.run_with_iobinding(binding)
    assert_same([room.numpy()], expected, 0)
    binding.bind_cpu_input("x", floats(6, 24))
    with pytest.raises(opsmith.Error, match=r"output `y`.*got f32\[5, 3\], expected f32\[6, 3\]"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("present", ["Add(t, x)"] + ["Concat<axis=1>(past, x)"] * (DEVICE == "cuda"))
def test_one_buffer_is_both_past_and_present(present):
    model = model_of(f"""g (float[3,3] x, float[3,3] past) => (float[3,?] present) {{
        t = Transpose(past) present = {present} }}""")
    feeds = {"x": floats(3, 3), "past": floats(9).reshape(3, 3)}
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    session = on_device(model)
    binding = session.io_binding()
    memory = opsmith.OrtValue.ortvalue_from_numpy(np.resize(feeds["past"], expected.shape), DEVICE)
    binding.bind_cpu_input("x", feeds["x"])
    if expected.shape == (3, 3):
        binding.bind_ortvalue_input("past", memory)
    else:  # Only CUDA's memory has an address, to be bound with another shape.
        binding.bind_input("past", DEVICE, 0, np.float32, [3, 3], memory.data_ptr())
    binding.bind_ortvalue_output("present", memory)
    session.run_with_iobinding(binding)
    assert_same([memory.numpy()], [expected])


def test_sizes_may_come_from_tensors_on_the_device():
    model = model_of(
        "g (float[2,3] x, int64[1] axes) => (float[?,?] y, int64[2,?] z) "
        "{ y = ReduceMax(x, axes) z = NonZero(x) }"
    )
    feeds = {"x": np.float32([[0, 2, 3], [4, 0, 1]]), "axes": np.array([1])}
    values = {name: opsmith.OrtValue.ortvalue_from_numpy(array, DEVICE) for name, array in feeds.items()}
    results = [value.numpy() for value in on_device(model).run_with_ort_values(None, values)]
    assert_same(results, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds))


@pytest.mark.parametrize("packs_bools", [False, True])
@pytest.mark.parametrize("impl_mode", ["high_performance", "high_precision"])
def test_a_kernel_is_built_for_the_device(impl_mode, packs_bools, tmp_path):
    x = dsl.placeholder(["m", "n"], "float32", "x")
    results = [y := dsl.vexp(x), y > 1]
    config = {
        "name": "k",
        "tensor_list": [x, *results],
        "impl_mode": impl_mode,
        "bool_storage_as_1bit": packs_bools,
    }
    dsl.build(dsl.auto_schedule(results), config, device=DEVICE, output_dir=tmp_path)
    kernel, array = dsl.Kernel.load(tmp_path / "k"), floats(7, 21)
    assert kernel.device == DEVICE
    is_large = np.packbits(array > 0, axis=1, bitorder="little") if packs_bools else array > 0
    assert_same(kernel.run(array), [np.exp(array), is_large], 1e-6)
