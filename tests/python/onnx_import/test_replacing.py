import numpy as np
import onnx
import pytest
from support import assert_same, command, floats, model_of, session_of

import opsmith
from opsmith import dsl


@dsl.register_op_compute("Damp")
def damp(x, gain, shift=1.0):
    return gain / (dsl.vexp(x) + shift)


@dsl.register_op_compute("DampAndExp")
def damp_and_exp(x, gain):
    return [damp(x, gain), dsl.vexp(x)]


@dsl.register_op_compute("Leak")
def leak(x, alpha=0.01):
    return dsl.vmax(x, alpha * x)


@dsl.register_op_compute("RowTotal")
def row_total(x):
    return dsl.reduce_sum(x, [-1], keepdims=True)


@dsl.register_op_compute("Widen")
def widen(x):
    return dsl.cast_to(x, "float64")


PATTERN = "p (float[] x, float[] g) => (float[] y) { e = Exp(x) s = Add(e, one) y = Div(g, s) }"
TWICE = """g (float[n,4] x) => (float[n,4] y) {
    [exp1] e1 = Exp(x) [add1] s1 = Add(e1, unit) [div1] a = Div(w, s1)
    [exp2] e2 = Exp(a) [add2] s2 = Add(unit, e2) [div2] y = Div(x, s2) }"""
ONE, FEEDS = np.float32(1), {"x": floats(3, 4)}
WEIGHTS = {"unit": ONE, "w": floats(4)}


@pytest.fixture(autouse=True)
def with_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(PATTERN, one=ONE), "p.onnx")


def replaced(text, replace, **weights):
    return session_of(text, options=opsmith.SessionOptions(replace=replace), **weights)


def refusal(text, replace, **weights):
    with pytest.raises(opsmith.Error) as caught:
        replaced(text, replace, **weights)
    return str(caught.value)


def test_a_pattern_matches_operands_in_either_order():
    session = replaced(TWICE, {"p.onnx": "Damp"}, **WEIGHTS)
    assert [(node.name, node.outputs) for node in session.replaced_nodes] == [
        ("div1", ["a"]),
        ("div2", ["y"]),
    ]
    assert [kernel["nodes"] for kernel in session.explain()["kernels"]] == [["div1", "div2"]]
    assert_same(session.run(None, FEEDS), session_of(TWICE, **WEIGHTS).run(None, FEEDS))
    assert "Against the original model: 2 values" in str(session.verify())


def test_verify_names_the_first_instance_that_differs_from_the_original():
    onnx.save(model_of(TWICE, **WEIGHTS), "m.onnx")
    found = opsmith.verify(
        "m.onnx", FEEDS, opsmith.SessionOptions(replace={"p.onnx": ("Damp", {"shift": 2})})
    )
    assert not found
    assert found.node == "div1"
    assert "from the original model is in `a`" in str(found)


def test_no_match_shows_the_nearest_miss():
    message = refusal(TWICE, {"p.onnx": "Damp"}, unit=np.float32(2), w=floats(4))
    assert "ends at node `div1` (Div), where 1 of 3 nodes match" in message
    assert "node `add1` (Add) reads" in message
    message = refusal(TWICE.replace("Exp", "Sin"), {"p.onnx": "Damp"}, **WEIGHTS)
    assert "2 of 3 nodes match. Then comes node `exp1` (Sin), expected a Exp" in message
    message = refusal(TWICE, {"Epx": "Leak"}, **WEIGHTS)
    assert "`Exp`" in message
    assert "Its operators: Add, Div, Exp" in message


def test_an_inner_value_that_is_read_elsewhere_has_to_be_an_output():
    text = """g (float[n,4] x) => (float[n,4] y) {
        [exp] e = Exp(x) s = Add(e, unit) a = Div(w, s) [later] y = Sub(a, e) }"""
    message = refusal(text, {"p.onnx": "Damp"}, **WEIGHTS)
    assert "node `exp` (Exp): its result `e`" in message
    assert "node `later` (Sub)" in message
    onnx.save(model_of(PATTERN.replace("(float[] y)", "(float[] y, float[] e)"), one=ONE), "both.onnx")
    assert "Damp gives 1 results, expected 2" in refusal(text, {"both.onnx": "Damp"}, **WEIGHTS)
    assert replaced(text, {"both.onnx": "DampAndExp"}, **WEIGHTS).verify()


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("RowTotal", "gives f32[n, 1] as `e1`, expected f32[n, 4]"),
        ("Widen", "gives f64[n, 4]"),
        ("Damp", "gain"),
    ],
)
def test_an_operator_that_does_not_fit_is_refused_at_its_node(op, words):
    message = refusal(TWICE, {"Exp": op}, **WEIGHTS)
    assert words in message
    assert "`exp1`" in message


def test_a_type_keeps_its_attributes_and_is_found_in_branches_and_functions():
    text = """g (float[n,4] x, bool c) => (float[n,4] y) {
        a = LeakyRelu<alpha=0.5>(x)
        b = If(c) <then_branch = t () => (float[n,4] u) { u = LeakyRelu<alpha=0.25>(a) },
                   else_branch = e () => (float[n,4] v) { v = Neg(a) }>
        y = my.Inner(b) }
        <domain: "my", opset_import: ["" : 18]> Inner (p) => (q) { q = LeakyRelu(p) }"""
    session = replaced(text, {"LeakyRelu": "Leak"})
    assert len(session.replaced_nodes) == 3
    feeds = {**FEEDS, "c": np.array(True)}
    assert_same(session.run(None, feeds), session_of(text).run(None, feeds))
    assert session.verify(feeds)


def test_it_supplies_an_operator_that_is_unsupported():
    session = replaced(
        "g (float[n,4] x) => (float[n,4] y) { y = my.Unheard<alpha=0.5>(x) }", {"Unheard": "Leak"}
    )
    assert_same(session.run(None, FEEDS), [np.maximum(FEEDS["x"], FEEDS["x"] / 2)])


def test_the_command_counts_and_a_compiled_model_is_refused():
    onnx.save(model_of(TWICE, **WEIGHTS), "m.onnx")
    assert (
        command("compile", "m.onnx", "--replace", "Exp=Relu", "-o", "m.osm")
        == "Replaced 2 of Exp with Relu\nm.osm\n"
    )
    w, x = WEIGHTS["w"], FEEDS["x"]
    assert_same(
        opsmith.InferenceSession("m.osm").run(None, FEEDS),
        [x / (np.maximum(w / (np.maximum(x, 0) + 1), 0) + 1)],
    )
    assert command("explain", "m.onnx", "--replace", "Exp=Relu", "--json").startswith("{")
    for name in ("explain", "bench"):
        assert "compiled already" in command(name, "m.osm", "--replace", "Exp=Relu", status=1)
    assert "expected something like" in command("explain", "m.onnx", "--replace", "Exp", status=1)
    assert "Rleu" in command("explain", "m.onnx", "--replace", "Exp=Rleu", status=1)
    assert "none.onnx" in command("explain", "m.onnx", "--replace", "none.onnx=Relu", status=1)


def test_a_cached_model_is_not_taken_for_its_edited_form():
    onnx.save(model_of("g (float[n,4] x) => (float[n,4] y) { e = Exp(x) y = Neg(e) }"), "m.onnx")
    np.save("x.npy", FEEDS["x"])
    for flags, function in [
        ([], np.exp),
        (["--replace", "Exp=Abs"], np.abs),
        ([], np.exp),
        (["--output", "e"], np.exp),
    ]:
        command("run", "m.onnx", "-i", "x.npy", "-o", "out", *flags)
        assert_same([np.load("out/y.npy")], [-function(FEEDS["x"])])
    assert_same([np.load("out/e.npy")], [np.exp(FEEDS["x"])])
