import html.parser
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, assert_same, command, floats, model_of, session_of

import opsmith

CHAIN = "g (float[2,3] x) => (float[2,3] y) { [shift] z = Add(x, x) [root] b = Sqrt(z) [last] y = Neg(b) }"
LAYER = """g (float[64,96] x) => (float[64,128] y) {
    [dense] p = MatMul(x, w) [act] g = Tanh(p) [soft] y = Softmax(g) }"""
X = np.float32([[2, 8, 18], [32, 50, 72]])


@pytest.fixture(autouse=True)
def with_two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(CHAIN), "chain.onnx")
    onnx.save(model_of(LAYER, w=floats(96, 128)), "layer.onnx")


def test_expect_names_the_first_tensor_in_the_graphs_order_and_its_worst_element():
    z = 2 * X + np.float32([[0, 0.5, 0], [0, 0, 3]])
    found = opsmith.verify("chain.onnx", {"x": X}, expect={"b": np.sqrt(z), "z": z})
    assert found.node == "shift"
    assert "2 of the 6 elements of f32[2, 3] differ; the worst is [1, 2]: got 144, expected 147" in str(found)
    for tolerances, passes in [
        ({"atol": 3.1}, True),
        ({"atol": 2.9}, False),
        ({"rtol": 0.031}, True),
        ({"rtol": 0.025}, False),
    ]:
        assert bool(opsmith.verify("chain.onnx", expect={"x": X, "z": z}, **tolerances)) == passes
    assert "expected f32[3]" in str(opsmith.verify("chain.onnx", expect={"x": X, "z": z[0]}))
    assert not opsmith.verify("chain.onnx", expect={"x": X, "z": z * np.nan}, atol=1e30)


def test_the_command_refuses_expectations_that_it_cannot_check():
    np.savez("good.npz", x=X, root=np.sqrt(2 * X))
    assert "Against the expected values: 1 values" in command("verify", "chain.onnx", "--expect", "good.npz")
    np.savez("misspelt.npz", x=X, rooot=X)
    np.savez("no_input.npz", z=X)
    np.savez("only_input.npz", x=X)
    np.save("plain.npy", X)
    for file, words in [
        ("misspelt.npz", "`root`"),
        ("no_input.npz", "input `x` is missing"),
        ("only_input.npz", "only the model's inputs"),
        ("plain.npy", "numpy.savez"),
    ]:
        assert words in command("verify", "chain.onnx", "--expect", file, status=1)
    assert "rtol" in command("verify", "chain.onnx", "--expect", "good.npz", "--rtol=-1", status=1)


def test_verify_names_the_first_node_that_makes_a_nan():
    assert opsmith.verify("chain.onnx", {"x": X}).first_nan is None
    found = opsmith.verify("chain.onnx", {"x": X * np.float32([1, 1, -1])})
    assert (bool(found), found.first_nan) == (True, "root")
    assert "at [0, 2]" in str(found)
    assert "it reads one from `x`" in str(opsmith.verify("chain.onnx", {"x": X * np.nan}))


def test_any_tensor_or_node_can_be_an_output():
    session = session_of(CHAIN, options=opsmith.SessionOptions(outputs=["z", "root", "x", "y"]))
    assert [output.name for output in session.get_outputs()] == ["y", "z", "root", "x"]
    assert_same(session.run(None, {"x": X}), [-np.sqrt(2 * X), 2 * X, np.sqrt(2 * X), X])
    assert "`shift`" in command("run", "chain.onnx", "--output", "shfit", "-o", "out", status=1)


def test_each_view_of_a_kernel():
    session = opsmith.InferenceSession("layer.onnx")
    name = session.explain()["kernels"][0]["name"]
    for show, pattern in [
        ("formula", r"reduce \+ .*\n.*= tanh"),
        ("schedule", "rule: .*contraction"),
        ("loops", "parallel"),
    ]:
        text = session.explain_kernel(name, show)
        assert re.search(pattern, text), text
    assert len({session.explain_kernel(each, "schedule") for each in (name, "k0", "act")}) == 1
    for target, instruction in [("x86-64-v3", "vfmadd.*ymm"), ("aarch64", "fmla")]:
        assert re.search(
            instruction,
            command("explain", "layer.onnx", "--kernel", "dense", "--show", "asm", "--target", target),
        )
    assert "`dense`" in command("explain", "layer.onnx", "--kernel", "dence", status=1)
    assert "formula" in command("explain", "layer.onnx", "--kernel", "k0", "--show", "code", status=1)
    assert "--kernel" in command("explain", "layer.onnx", "--show", "asm", status=2)


def test_a_schedule_changes_the_code_of_one_kernel_and_not_the_answer():
    def steered(knobs):
        return opsmith.InferenceSession("layer.onnx", opsmith.SessionOptions(schedules={"dense": knobs}))

    def codes(session):
        return [kernel["code"] for kernel in session.explain()["kernels"]]

    plain, feeds = opsmith.InferenceSession("layer.onnx"), {"x": floats(64, 96)}
    Path("same.txt").write_text(plain.explain_kernel("dense", "schedule"))
    assert codes(steered("same.txt")) == codes(plain)
    Path("knobs.txt").write_bytes(b"\xef\xbb\xbf# Small tiles\r\ntile_lines = 2\r\n")
    Path("mac.txt").write_bytes(b"# Small tiles\rtile_lines = 2\r")
    Path("knobs.json").write_text(json.dumps({"tile_lines": 2}))
    for knobs in ({"tile_lines": 2}, "knobs.txt", "mac.txt", "knobs.json"):
        session = steered(knobs)
        assert [a == b for a, b in zip(codes(session), codes(plain), strict=True)] == [False, True]
        assert_same(session.run(None, feeds), plain.run(None, feeds))
    Path("bad.txt").write_text("\ntile_lines = two")
    for knobs, words in [
        ({"tiles": 2}, "one of .*tile_lines"),
        ({"tile_lines": 9999}, "got 9999, expected 1 to"),
        ("bad.txt", "bad.txt:2"),
    ]:
        with pytest.raises(opsmith.Error, match=words):
            steered(knobs)


@pytest.mark.parametrize("setting", ["1", "0"])
def test_the_perf_map_covers_executable_memory(setting):
    program = """import numpy, opsmith, os
session = opsmith.InferenceSession("layer.onnx")
session.run(None, {"x": numpy.ones((64, 96), "float32")})
print(os.getpid(), open("/proc/self/maps").read())"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"OPSMITH_PERF_MAP": setting}, text=True
    )
    file = Path(f"/tmp/perf-{printed.split()[0]}.map")
    assert file.exists() == (setting == "1")
    if file.exists():
        starts = {
            name: start for start, _, name in (line.split(" ", 2) for line in file.read_text().splitlines())
        }
        file.unlink()
        code = [(int(a, 16), int(b, 16)) for a, b in re.findall(r"(\w+)-(\w+) r-x", printed)]
        for name in ("k0_MatMul_Tanh", "k1_Softmax"):
            assert any(low <= int(starts[name], 16) < high for low, high in code)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, tag, style):
        return sum(name == tag and style in attributes.get("class", "") for name, attributes in self.tags)


def test_the_report_is_whole_and_keeps_a_models_names_as_text():
    markup = "<script>alert(\"1\")</script><img src='x'> & more"
    Path("net.py").write_text("import torch\n    return gelu(a < b)\n")
    Path("notes.txt").write_text("not source\n")
    model = model_of(LAYER.replace("Tanh", "my.MyGelu"), w=floats(96, 128))
    model.graph.input[0].name = model.graph.node[0].input[0] = markup
    for node, file in zip(
        model.graph.node, ['net.py", line 2', markup + '", line 1', 'notes.txt", line 1'], strict=True
    ):
        node.name = node.op_type + markup
        trace = {
            "namespace": f"layers.12.b: Block{markup[:8]}/op: aten",
            "pkg.torch.onnx.stack_trace": f'File "{file}, in forward',
        }
        onnx.helper.set_metadata_props(node, trace)
    onnx.save(model, "<b>.onnx")
    command(
        "bench",
        "<b>.onnx",
        "--seconds",
        "0",
        "--report",
        "new/page.html",
        "--ops",
        ROOT / "examples/my_gelu.py",
    )

    page = Page("new/page.html")
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    ids = {"#" + attributes["id"] for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} == ids
    for words in [
        "MatMul" + markup,
        "<b>.onnx",
        "layers.*.b: Block<script>",
        "return gelu(a < b)",
        "my_gelu.py:",
    ]:
        assert words in page.text
    assert "not source" not in page.text
    assert (page.count("circle", ""), page.count("path", "arc"), page.count("div", "module")) == (4, 1, 1)


def test_the_report_takes_a_model_that_computes_nothing_and_spares_the_model():
    onnx.save(model_of("g (float[2,3] x) => (float[3,2] y) { y = Transpose(x) }"), "move.onnx")
    command("compile", "move.onnx", "-o", "move.osm")
    command("bench", "move.osm", "--seconds", "0", "--report", "page.html")
    assert Page("page.html").count("circle", "") == 1
    assert not re.search(r"\b(nan|inf)\b", Path("page.html").read_text())
    assert "own file" in command("bench", "move.onnx", "--report", "move.onnx", status=1)


def test_a_shape_error_says_each_thing_once_and_leaves_its_graph():
    onnx.save(
        model_of("g (float[2,3] x, float[4] b) => (float[] y) { r = Relu(x) [Add_1] y = Add(r, b) }"),
        "bad.onnx",
    )
    error = command("compile", "bad.onnx", "-o", "bad.osm", "--save-graphs-path", "ir", status=1)
    assert "node `Add_1` (Add): broadcast_shapes: " in error
    assert re.search(r"--->.*\n.*Add_1", Path("ir/analyze_fail.ir").read_text())


def test_a_size_that_data_decides_is_named_after_its_node():
    text = "g (float[n] x, int64[4] b) => (int64[] y) { [hits] at = NonZero(x) y = Add(at, b) }"
    with pytest.raises(opsmith.Error, match="size_of_hits"):
        session_of(text).run(None, {"x": np.ones(3, np.float32), "b": np.ones(4, np.int64)})


def test_explain_says_why_a_node_is_split_and_what_its_temporaries_take():
    model = model_of(
        "m (float[n,64,6,6] x) => (float[n,64,6,6] y) { [layer] y = Conv <pads = [2, 2, 2, 2]> (x, w) }",
        w=floats(64, 64, 5, 5),
    )
    onnx.save(model, "padded.onnx")
    report = json.loads(command("explain", "padded.onnx", "--json"))
    [split], [temporary] = report["splits"], report["temporaries"]
    assert (split["node"], split["temporary"]) == ("layer", temporary["name"])
    assert split["reason"] == temporary["reason"] == "a contraction reads each of its elements many times"
    assert (temporary["type"], temporary["bytes"]) == ("f32[n, 64, 10, 10]", "25600*n")
    assert temporary["kernels"] == [kernel["name"] for kernel in report["kernels"]]
    text = command("explain", "padded.onnx", "--shape", "x=2,64,6,6")
    assert "Split inside a node:\n  layer, at " in text and "f32[2, 64, 10, 10], 51.2 kB\n" in text
