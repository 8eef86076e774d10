import json
import subprocess

import numpy as np
import onnx
import pytest
from support import ROOT, assert_same, command, floats, ints, model_of

import opsmith

OPERATORS = """
#include <opsmith/opsmith.h>
using namespace opsmith;

Tensor snake(const Tensor& x, const std::optional<Tensor>& shift, float alpha) {
  const Tensor wave = vsin(alpha * x);
  return shift ? x + wave * wave + *shift : x + wave * wave;
}
const auto snake_op = register_op_compute("Snake", snake, {"x", "shift", {"alpha", 1}});
const auto relu_op = register_op_compute(
    "Relu", [](const Tensor& x) { return x * 2; }, {"x"}, {.domain = "my"});
const auto count_op = register_op_compute(
    "Count", [](const Tensor& x) { return x + x.shape()[0].evaluate(); }, {"x"},
    {.op_mode = OpMode::static_shapes});

// It gives another formula each time that it is asked, which is the kind of fault that `verify` finds.
const auto fickle_op = register_op_compute(
    "Fickle", [](const Tensor& x) { static int calls = 0; return x + ++calls; }, {"x"});
"""

PAIR = "g (float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Sub(a, b) }"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    path = tmp_path_factory.mktemp("operators") / "ops.cpp"
    path.write_text(OPERATORS)
    return path


def save(text, **weights):
    onnx.save(model_of(text, **weights), "m.onnx")


def test_run_takes_every_kind_of_array_file():
    save(PAIR)
    a, b = floats(2, 3), floats(2, 3) ** 2
    np.save("a.npy", np.asfortranarray(a).astype(">f4"))
    onnx.save_tensor(onnx.numpy_helper.from_array(b), "b.pb")
    np.savez("both.npz", b=b, a=a)
    np.savez_compressed("packed.npz", b=b, a=a)
    command("compile", "m.onnx", "-o", "m.osm", "--target", "x86-64-v2,aarch64,host")
    for i, inputs in enumerate(
        [["b=b.pb", "a=a.npy"], ["a.npy", "b.pb"], ["both.npz"], ["packed.npz"], ["b=both.npz", "a.npy"]]
    ):
        model = "m.osm" if i % 2 else "m.onnx"
        assert command("run", model, *[f"--input={x}" for x in inputs], "-o", i) == f"{i}/y.npy\n"
        assert_same([np.load(f"{i}/y.npy")], [a - b])


def test_run_names_what_is_wrong_with_an_input(tmp_path):
    save(PAIR)
    np.save("a.npy", floats(2, 3))
    np.save("text.npy", np.array(["a"]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    (tmp_path / "bad.npz").write_bytes(b"PK\3\4 and no more")
    for given, cause in [
        ("a=a.npy", "`a` twice"),
        ("c=a.npy", "input `c`"),
        ("b=short.npy", "short.npy: .*cut short"),
        ("b=text.npy", "<U1"),
        ("bad.npz", "damaged archive"),
        ("b=absent.npy", "absent.npy"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            command("run", "m.onnx", "-i", "a=a.npy", "-i", given, "-o", "out")
    assert "`b` is missing" in command("run", "m.onnx", "-i", "a=a.npy", "-o", "out", status=1)
    assert "--bogus" in command("run", "m.onnx", "--bogus", "-o", "out", status=2)
    assert not (tmp_path / "out").exists()


def test_names_from_a_model_stay_text(tmp_path):
    names = ["../up", "a/b", "a_b", 'say "hi"\n\\*/', "ü" * 300]
    model = model_of("g (float[2] x) => () {}")
    model.graph.name = "../graph"
    for i, name in enumerate(names):
        model.graph.node.append(onnx.helper.make_node("LeakyRelu", ["x"], [name], name, alpha=float(i)))
        model.graph.output.add(name=name)
    onnx.save(model, "m.onnx")
    np.save("x.npy", np.array([-1, 1], np.float32))
    files = command(
        "run", "m.onnx", "-i", "x.npy", "-o", "out", "--save-graphs", 3, "--save-graphs-path", "ir"
    ).split()
    assert files[:3] == ["out/_._up.npy", "out/a_b_2.npy", "out/a_b.npy"]
    assert [np.load(file)[0] for file in files] == [0, -1, -2, -3, -4]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ir", "m.onnx", "out", "x.npy"]
    assert json.loads(command("explain", "m.onnx", "--json"))["kernels"][0]["nodes"] == names
    pictures = list((tmp_path / "ir").glob("*.dot"))
    assert pictures
    subprocess.run(["dot", "-Tcanon", *pictures], check=True, capture_output=True)


def test_compile_asks_for_the_value_that_decides_the_structure():
    save("g (float[n,3] x, int64[k] axes) => (float[] y) { [total] y = ReduceSum(x, axes) }")
    message = command("compile", "m.onnx", "-o", "m.osm", status=1)
    assert "`total`" in message and "--value axes=" in message
    command("compile", "m.onnx", "-o", "m.osm", "--value", "axes=1")
    assert_same(
        opsmith.InferenceSession("m.osm").run(None, {"x": floats(5, 3)}), [floats(5, 3).sum(1, keepdims=True)]
    )


def test_a_saved_model_binds_sizes_from_data():
    save("g (float[n] x) => (int64[1,?] y) { y = NonZero(x) }")
    command("compile", "m.onnx", "-o", "m.osm")
    assert_same(opsmith.InferenceSession("m.osm").run(None, {"x": [0, 2, 0, 1]}), [ints([1, 3])])


def test_bench_makes_up_inputs_and_profiles(tmp_path):
    save("g (float[n,k] x) => (float[n,32] y) { [product] y = MatMul(x, w) }", w=floats(48, 32))
    report = json.loads(
        command("bench", "m.onnx", "--json", "--profile", "--trace", "t.json", "--seconds", 0, "--threads", 1)
    )
    assert (report["inputs"], report["threads"], report["runs"]) == ({"x": "f32[1, 48]"}, 1, 3)
    (kernel,) = report["kernels"]
    assert kernel["gflops"] * kernel["ms"] * 1e6 == pytest.approx(2 * 48 * 32)
    assert kernel["gb_per_s"] * kernel["ms"] * 1e6 == pytest.approx(4 * (48 + 48 * 32 + 32))
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"][0]["args"]["nodes"] == ["product"]
    assert "x = f32[7, 48]" in command("bench", "m.onnx", "--shape", "x=7,48", "--profile", "--seconds", 0)


def test_a_custom_node_calls_the_users_operator_and_fuses(operators):
    save(
        "g (float[n,8] x) => (float[n,8] y) { p = MatMul(x, w) s = my.Snake<alpha=2.0>(p) r = "
        "my.Relu(s) y = Relu(r) }",
        w=floats(8, 8),
    )
    np.save("x.npy", floats(3, 8))
    command("run", "m.onnx", "--ops", operators, "-i", "x.npy", "-o", ".")
    p = floats(3, 8) @ floats(8, 8)
    expected = [np.maximum(2 * (p + np.sin(2 * p) ** 2), 0)]
    assert_same([np.load("y.npy")], expected)
    for flags, count in [([], 1), (["--no-fusion"], 4)]:
        assert (
            len(json.loads(command("explain", "m.onnx", "--json", "--ops", operators, *flags))["kernels"])
            == count
        )
    assert "No node differs" in command("verify", "m.onnx", "--ops", operators)
    command("compile", "m.onnx", "--ops", operators, "-o", "m.osm")
    assert_same(opsmith.InferenceSession("m.osm").run(None, {"x": floats(3, 8)}), expected)


def test_a_static_operator_needs_a_shape(operators):
    save("g (float[n] x) => (float[n] y) { [counter] y = my.Count(x) }")
    message = command("compile", "m.onnx", "--ops", operators, "-o", "m.osm", status=1)
    assert "`counter`" in message and "--shape x=" in message
    np.save("x.npy", floats(5))
    command("run", "m.onnx", "--ops", operators, "-i", "x.npy", "-o", ".")
    assert_same([np.load("y.npy")], [floats(5) + 5])


def test_verify_names_the_first_node_that_differs(operators):
    save("g (float[900] x) => (float[900] y) { e = Exp(x) [culprit] f = my.Fickle(e) y = Neg(f) }")
    done = subprocess.run(
        [ROOT / "build/bin/opsmith", "verify", "m.onnx", "--ops", operators], capture_output=True, text=True
    )
    assert done.returncode == 70
    assert "The first difference is in output 0 of node `culprit`" in done.stdout


def test_made_up_inputs_follow_a_fixed_size():
    save(PAIR)
    report = json.loads(command("bench", "m.onnx", "--shape", "a=5,3", "--seconds", "0", "--json"))
    assert report["inputs"] == {"a": "f32[5, 3]", "b": "f32[5, 3]"}


@pytest.mark.parametrize("shape", ["8x3", "8X3", "[8, 3]", "(8, 3)", "8,3"])
def test_a_shape_may_be_written_in_any_usual_way(shape):
    save(PAIR)
    report = json.loads(command("bench", "m.onnx", "--shape", f"a={shape}", "--seconds", "0", "--json"))
    assert report["inputs"]["a"] == "f32[8, 3]"


@pytest.mark.parametrize(
    ("written", "dtype", "shape"),
    [
        ("F32[8x768]", "f32", [8, 768]),
        ("np.Float16[2xmax]", "f16", [2, "max"]),
        ("double[a1x2]", "f64", ["a1x2"]),
    ],
)
def test_a_type_may_be_written_in_any_usual_way(written, dtype, shape):
    command("build", "Neg", "--input", f"x={written}", "--kernel-name", "k", "-o", ".")
    parameter = opsmith.Kernel.load("k").parameters[0]
    assert (parameter.dtype, list(map(str, parameter.shape))) == (
        getattr(opsmith, dtype),
        list(map(str, shape)),
    )


def test_files_are_read_as_people_save_them(tmp_path, operators):
    folder = tmp_path / "mes modèles 模型 (v2)"
    folder.mkdir()
    onnx.save(
        model_of("g (float[3] x) => (float[3] y) { e = Exp(x) y = my.Relu(e) }"), folder / "le modèle.onnx"
    )
    np.save(folder / "é x.npy", floats(3))
    (folder / "my ops.cpp").write_bytes(b"\xef\xbb\xbf" + operators.read_bytes().replace(b"\n", b"\r\n"))
    (folder / "off.json").write_bytes(b'\xef\xbb\xbf{\r\n"Switch": {"UBFusion": {"ALL": "off"}}\r\n}\r\n')
    flags = [
        folder / "le modèle.onnx",
        "--ops",
        folder / "my ops.cpp",
        "--fusion-switch-file",
        folder / "off.json",
    ]
    assert "Kernels: 2" in command("explain", *flags)
    command("run", *flags, "-i", folder / "é x.npy", "-o", folder / "où")
    assert_same([np.load(folder / "où/y.npy")], [2 * np.exp(floats(3))])
