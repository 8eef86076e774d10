"""What onnxruntime's own tools make of public models."""

import onnx
import onnxruntime
import pytest
import rewritten
from support import assert_same

import opsmith


@pytest.mark.parametrize("name", rewritten.RECIPES)
def test_a_rewritten_model_agrees_with_onnxruntime(name):
    path, feeds = rewritten.made(name)
    _, tools, operators = rewritten.RECIPES[name]
    assert operators <= {node.op_type for node in onnx.load(path).graph.node}
    ours, theirs = (runtime.InferenceSession(path).run(None, feeds) for runtime in (opsmith, onnxruntime))
    if {rewritten.dynamic, rewritten.static}.isdisjoint(tools):
        assert_same(ours, theirs, 3e-4)
    else:  # One rounding that falls the other way changes all that follows.
        assert rewritten.cosine(ours[0], theirs[0]) > 0.998
