"""Holds the importer to each version of each ONNX operator's schema, and to the rules of the file."""

import ast
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import command, floats, ints, model_of

import opsmith

OPSETS = range(6, onnx.defs.onnx_opset_version() + 1)


def parameters_in(signature):
    """Each name, with what follows it: `?`, `...`, ` = DEFAULT` or nothing."""
    return dict(re.findall(r"(\w+)(\?|\.\.\.| = (?:\[.*?\]|[^,]+))?", signature))


def registrations():
    """By operator, and then by first opset."""
    found = {}
    for op, signature, first in re.findall(r"ai\.onnx::(\w+)\((.*)\)(?:  from opset (\d+))?", command("ops")):
        found.setdefault(op, {})[int(first or 1)] = parameters_in(signature)
    return found


def is_same_default(ours, theirs):
    if isinstance(theirs, bytes):
        return ours == theirs.decode()
    return np.allclose(ast.literal_eval(ours.capitalize()), theirs, rtol=1e-6, atol=0)


def departures(schema, ours):
    for parameter, rest in zip(schema.inputs, ours.values(), strict=False):
        if parameter.option.name == "Optional" and rest != "?":
            yield f"needs {parameter.name}"
    for name, attribute in schema.attributes.items():
        if name not in ours:
            yield f"lacks {name}"
        elif not attribute.required and not ours[name]:
            yield f"needs {name}"
        elif attribute.default_value.name and ours[name] != "?":
            default = helper.get_attribute_value(attribute.default_value)
            if not is_same_default(ours[name].removeprefix(" = "), default):
                yield f"has another default for {name}"


def test_operators_take_what_each_version_of_their_schema_says():
    found = set()
    for op, versions in registrations().items():
        for opset in filter(lambda opset: onnx.defs.has(op, opset), OPSETS):
            schema = onnx.defs.get_schema(op, opset)
            ours = versions[max(first for first in versions if first <= opset)]
            found |= {f"{op}-{schema.since_version} {departure}" for departure in departures(schema, ours)}
    assert found == {
        "Dropout-6 has another default for is_test",  # A model is run for inference, as in onnxruntime.
        "Gemm-6 has another default for broadcast",  # It only accepts more.
        "GridSample-16 has another default for mode",  # `bilinear` is the old name of `linear`.
        "Split-18 needs num_outputs",  # The importer fills it in.
    }


def result_of(contents, x):
    return opsmith.InferenceSession(contents).run(None, {"x": x})[0]


def test_the_highest_opset_of_a_domain_counts():
    model = model_of("g (float[1,2,2] x) => (y) { y = Softmax(x) }", opset=13)
    model.opset_import.append(helper.make_opsetid("ai.onnx", 11))
    assert (result_of(model.SerializeToString(), np.zeros((1, 2, 2), np.float32)) == 0.5).all()


def test_a_graph_in_two_messages_is_one():
    model = model_of("g (float[2] x) => (y) { y = Mul(x, w) }")
    weights = onnx.ModelProto(graph=onnx.GraphProto(initializer=[numpy_helper.from_array(floats(2), "w")]))
    got = result_of(model.SerializeToString() + weights.SerializeToString(), floats(2))
    np.testing.assert_array_equal(got, floats(2) ** 2)


@pytest.mark.parametrize(
    ("nodes", "copies", "words"),
    [
        ("y = Neg(x) y = Abs(x)", 1, "the tensor `y` from the nodes"),
        ("w = Neg(x) y = Abs(w)", 1, "the output `w`, expected a name that no input or initializer has"),
        ("y = Mul(x, w)", 2, "the initializer `w` twice"),
    ],
)
def test_a_name_stands_for_one_tensor(nodes, copies, words):
    model = model_of(f"g (float[2] x) => (y) {{ {nodes} }}")
    model.graph.initializer.extend([numpy_helper.from_array(floats(2), "w")] * copies)
    with pytest.raises(opsmith.Error, match=words):
        result_of(model.SerializeToString(), floats(2))


@pytest.mark.parametrize(
    ("indices", "words"),
    [(ints([0, 4]), r"index 4, expected one in \[0, 3\)"), (ints([0, 1, 1]), "expected 2 of i64 for each")],
)
def test_a_sparse_index_lies_on_its_axis(indices, words):
    model = model_of("g (float[2,3] x) => (y) { y = Mul(x, w) }")
    parts = numpy_helper.from_array(floats(1), "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    with pytest.raises(opsmith.Error, match=words):
        result_of(model.SerializeToString(), floats(2, 3))


def test_a_graph_that_a_function_is_given_reads_the_callers_names():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20, "my": 1]>
        g (float[2] x) => (float[2] y) {
            t = Neg(x) y = my.Pick <branch = b () => (r) { r = Identity(t) }> (x)
        }
        <domain: "my", opset_import: ["": 20]>
        Pick <branch> (a) => (z) {
            t = Abs(a) c = Constant <value = bool {1}> ()
            z = If <then_branch: graph = @branch, else_branch: graph = @branch> (c)
        }""")
    assert result_of(model.SerializeToString(), np.float32([1, 2])).tolist() == [-1, -2]
