import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from support import assert_same, floats, model_of, session_of

import opsmith

DENSE = "g (float[n,40] x) => (float[n,40] y) { y = MatMul(x, w) }"


def with_side_file(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    onnx.save(
        model_of(DENSE, w=floats(40, 40)),
        folder / "m.onnx",
        save_as_external_data=True,
        location="weights.bin",
    )
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def assert_runs(session):
    assert_same(session.run(None, {"x": floats(2, 40)}), [floats(2, 40) @ floats(40, 40)])


def test_side_files_are_found_beside_the_model_and_mapped(tmp_path, monkeypatch):
    with_side_file(tmp_path / "m")
    monkeypatch.chdir(tmp_path)
    session = opsmith.InferenceSession("m/m.onnx")
    assert_runs(session)
    with open("/proc/self/maps") as maps:
        assert str(tmp_path / "m/weights.bin") in maps.read()


def test_side_files_may_be_links_to_where_the_model_is(tmp_path):
    with_side_file(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_runs(opsmith.InferenceSession(tmp_path / "snapshot/m.onnx"))


def test_weights_may_lie_beyond_4_gb(tmp_path):
    rows = 2**28 + 1
    model = model_of("g (int64[n] i) => (float[n,4] y) { y = Gather(w, i) }")
    table = model.graph.initializer.add(name="w", data_type=1, dims=[rows, 4], data_location=1)
    table.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "w.bin", "wb") as sparse:
        sparse.seek((rows - 1) * 16)
        sparse.write(floats(4).tobytes())
    assert_same(
        opsmith.InferenceSession(tmp_path / "m.onnx").run(None, {"i": [-1, 0]}),
        [np.stack([floats(4), 0 * floats(4)])],
    )


def test_a_missing_or_short_side_file_is_named(tmp_path):
    path = with_side_file(tmp_path)
    with pytest.raises(opsmith.Error, match="came from memory"):
        opsmith.InferenceSession(path.read_bytes())
    os.truncate(tmp_path / "weights.bin", 100)
    with pytest.raises(opsmith.Error, match="100 bytes in the side file .*weights.bin.*cut short"):
        opsmith.InferenceSession(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(opsmith.Error, match="cannot find the side file .*weights.bin"):
        opsmith.InferenceSession(path)


@pytest.mark.parametrize("location", ["../other.bin", "a/../../other.bin", "link.bin", "{}/other.bin"])
def test_a_side_file_may_not_leave_the_folder(tmp_path, location):
    path = with_side_file(tmp_path / "m", location.format(tmp_path))
    (tmp_path / "m/weights.bin").rename(tmp_path / "other.bin")
    (tmp_path / "m/link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(opsmith.Error, match="leaves the model's folder"):
        opsmith.InferenceSession(path)


def test_other_kinds_of_file_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    for contents, cause in [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
        ((tmp_path / "model.pt").read_bytes(), "PyTorch checkpoint"),
        (pickle.dumps({}, protocol=2), "PyTorch checkpoint"),
        ((8).to_bytes(8, "little") + b'{"a":{}}', "safetensors"),
        (b"", "empty file"),
        (b"<html></html>", "of another kind"),
    ]:
        with pytest.raises(opsmith.Error, match=cause):
            opsmith.InferenceSession(contents)
    with pytest.raises(opsmith.Error, match="absent.onnx.*No such file"):
        opsmith.InferenceSession(tmp_path / "absent.onnx")


def test_a_file_that_is_cut_short_anywhere_says_so():
    model = model_of("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=floats(2))
    del model.opset_import[1]
    contents = model.SerializeToString()
    for length in range(1, len(contents)):
        with pytest.raises(opsmith.Error, match="cut short"):
            opsmith.InferenceSession(contents[:length])


def test_unsupported_operators_are_listed_all_at_once():
    text = """g (float[2] x, bool c) => (float[2] y) { [first] a = my.Slither(x) [second]
        b = my.Slither(a) [own] d = my.Relu(b)
        y = If(c) <then_branch = t () => (float[2] p) { [inner] p = Wobble(d) }, else_branch = e ()
            => (float[2] q) { q = Neg(d) }> }"""
    with pytest.raises(opsmith.Error) as refusal:
        session_of(text)
    for part in ("my::Slither, in `first` and 1 more", "my::Relu, in `own`", "Wobble, in `inner`", "--ops"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{ [sum] y = Add(x, w) }", r"(?s)`sum`.*\[2, 3\] and \[4\].*graph `g`, node `sum` = Add\(x, w\)"),
        ("{ y = Relu<slope=1.0>(x) }", "unknown attribute `slope`"),
        ("{ y = Relu(nothing) }", "the name `nothing`"),
        ("{ y = Relu(z) z = Relu(y) }", "earlier node's output"),
        ("{ y = Conv(x) }", "required input `W`"),
        ("{ y, z = Relu(x) }", "2 outputs, expected at most 1"),
        ("{ y = Cast<to=14>(x) }", "complex64"),
        (
            '{ y = my.F(x) } <domain: "my", opset_import: ["my" : 1]> F (a) => (b) { b = my.F(a) }',
            "nested more than",
        ),
    ],
)
def test_a_fault_in_the_graph_is_named(text, cause):
    with pytest.raises(opsmith.Error, match=cause):
        session_of("g (float[2,3] x) => (float[2,3] y) " + text, w=floats(4))


def test_errors_and_explain_show_the_module_and_line_that_pytorch_recorded():
    def traced(size):
        model = model_of(f"g (float[2,{size}] x) => (float[2,2] y) {{ y = MatMul(x, x) }}")
        frames = [("outer.py", 3), ("net.py", 12), ("lib/torch/nn/linear.py", 99)]
        trace = "\n".join(f'File "{file}", line {line}, in forward\n  code' for file, line in frames)
        metadata = model.graph.node[0].metadata_props
        metadata.add(key="pkg.torch.onnx.stack_trace", value=trace)
        metadata.add(key="namespace", value=": net.Net/head: net.Head/matmul: aten.matmul.default")
        return model.SerializeToString()

    assert "from head: net.Head (net.py:12)" in str(opsmith.explain(traced(2)))
    with pytest.raises(opsmith.Error, match=r"from head: net.Head \(net.py:12\)"):
        opsmith.InferenceSession(traced(3))


@pytest.mark.parametrize("opset", [5, 30])
def test_other_opsets_are_refused(opset):
    with pytest.raises(opsmith.Error, match=f"opset {opset}, expected 6 to 29"):
        session_of(DENSE, opset, w=floats(40, 40))


def test_wrong_inputs_are_named_and_the_session_goes_on():
    session = session_of(DENSE, w=floats(40, 40))
    for feeds, cause in [
        ({}, r"input `x` is missing, expected f32\[n, 40\]"),
        ({"x": floats(2, 40), "xx": floats(1)}, "input `xx`, expected one of"),
        ({"x": np.zeros((2, 40))}, r"`x`: got f64\[2, 40\], expected f32\[n, 40\]"),
        ({"x": floats(2, 41)}, r"got f32\[2, 41\]"),
        ({"x": floats(40)}, r"got f32\[40\]"),
        ({"x": np.array(["a"])}, "`x`: got the dtype <U1"),
        ({"x": [[1], [1, 2]]}, "`x`: expected an array or nested lists"),
    ]:
        with pytest.raises(opsmith.Error, match=cause):
            session.run(None, feeds)
    with pytest.raises(opsmith.Error, match="output `z`"):
        session.run(["z"], {"x": floats(2, 40)})
    assert_runs(session)
