import numpy as np
import pytest
from support import assert_same, floats

import opsmith


def test_a_graph_runs_in_a_session():
    g, w = opsmith.GraphBuilder(), floats(4, 4)
    x, turns, flag = g.input("x", ["n", 4]), g.input("turns", [], "int64"), g.input("flag", [], "bool")
    weight = g.weight("w", w)
    layer = g.function("layer", ["h"], lambda h: g.call("Tanh", [g.call("MatMul", [h[0], weight])]))
    last = g.loop(turns, None, [x], lambda turn, carried: [None, g.call(layer, carried)])
    with g.scope("head"):
        y = g.if_else(
            flag, lambda: g.call("Neg", [last], name="flip"), lambda: g.call("Add", [last, g.constant(1)])
        )
    g.output("y", y)
    g.output("right", g.call("ai.onnx::Split", [x], {"axis": 1, "num_outputs": 2}, name="halves")[1])
    session = opsmith.InferenceSession(g.graph())
    h = np.tanh(np.tanh(floats(3, 4) @ w) @ w)
    for holds, expected in [(True, -h), (False, h + 1)]:
        assert_same(
            session.run(None, {"x": floats(3, 4), "turns": 2, "flag": holds}), [expected, floats(3, 4)[:, 2:]]
        )
    assert "head/flip" in str(session.explain()) and "head/halves" not in str(session.explain())


def test_an_error_points_at_the_line_of_its_node():
    g = opsmith.GraphBuilder()
    g.output("y", g.call("MatMul", [g.input("a", [2, 3]), g.input("b", [4, 5])]))
    with pytest.raises(opsmith.Error, match=r"test_graph_builder.py:\d+"):
        opsmith.InferenceSession(g)
    with pytest.raises(opsmith.Error, match="expected a value of this graph"):
        opsmith.GraphBuilder().call("Neg", [g.input("c", [1])])


def test_its_session_shows_and_verifies_its_kernels():
    g = opsmith.GraphBuilder()
    g.output("y", g.call("Tanh", [g.input("x", ["n", 4])], name="squash"))
    session = opsmith.InferenceSession(g)
    assert "tanh" in session.explain_kernel("squash")
    assert session.verify({"x": floats(3, 4)})
    with pytest.raises(opsmith.Error, match="got no input `x`"):
        session.verify()
