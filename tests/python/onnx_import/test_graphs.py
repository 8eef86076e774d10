"""Shape arithmetic, sizes that depend on data, specialisation, control flow and functions."""

import numpy as np
import onnx
import pytest
from support import agrees, assert_same, floats, ints, model_of, session_of

import opsmith


def test_shape_arithmetic_leaves_no_kernel():
    text = """g (float[batch,length,12] x) => (float[?,?,?,?] y) {
        s = Shape(x) b = Gather(s, zero) n = Slice(s, one, two)
        n32 = Cast<to=6>(n) twice = Add(n32, n32) real = Cast<to=1>(twice) half = Mul(real, point_five)
        whole = Floor(half) same = Cast<to=7>(whole) first = Unsqueeze(b, origin)
        target = Concat<axis=0>(first, same, rest) heads = Reshape(x, target)
        own = Shape(heads) is_open = Equal(own, minus_one) kept = Where(is_open, one, own)
        wide = Expand(heads, kept) y = Relu(wide) }"""
    model = model_of(
        text,
        zero=np.int64(0),
        origin=ints(0),
        one=ints(1),
        two=ints(2),
        rest=ints(-1, 4),
        minus_one=ints(-1),
        point_five=np.float32(0.5),
    )
    session = agrees(model, *[{"x": floats(b, n, 12)} for b, n in [(1, 1), (2, 7), (5, 64)]])
    assert len(session.explain()["kernels"]) == 1


def test_sizes_may_be_outputs():
    model = model_of(
        "g (float[a,b] x) => (int64[2] s, float n) { s = Shape(x) c = Size(x) f = Cast<to=1>(c) n = Sqrt(f) }"
    )
    agrees(model, {"x": floats(2, 8)}, {"x": floats(0, 3)})


def test_sizes_that_depend_on_data_are_bound_at_run_time():
    text = """g (float[n] x) => (float[n] early, float[?,?] y, int64[?] r) {
        early = Exp(x) kept = Tanh(early) positive = Greater(x, zero) places = NonZero(positive)
        picked = Gather(kept, places) count = Size(picked) r = Range(start, count, step)
        rows = Shape(r) target = Concat<axis=0>(rows, one) grid = Expand(picked, target)
        total = ReduceSum(kept) y = Add(grid, total) }"""
    model = model_of(text, zero=np.float32(0), start=np.int64(0), step=np.int64(2), one=ints(1))
    inputs = [
        floats(40),
        -floats(40),
        np.abs(floats(40)),
        -np.abs(floats(40)),
        floats(3000),
        floats(40),
        floats(40),
    ]
    assert agrees(model, *[{"x": x} for x in inputs]).verify({"x": floats(40)})


def test_a_bad_size_from_data_is_an_error_and_the_session_goes_on():
    session = session_of("g (float[6] x, int64[2] s) => (float[?,?] y) { [fold] y = Reshape(x, s) }")
    for shape in (ints(4, 2), ints(-2, 3), ints(2**40, 2**40)):
        with pytest.raises(opsmith.Error, match="`fold`"):
            session.run(None, {"x": floats(6), "s": shape})
    assert session.run(None, {"x": floats(6), "s": ints(-1, 2)})[0].shape == (3, 2)
    assert session.compile_count == 1


def test_an_input_that_decides_structure_compiles_once_for_each_value():
    model = model_of(
        "g (float[n,3,4] x, int64[k] a) => (float y) { b = Neg(a) y = ReduceSum<keepdims=0>(x, b) }"
    )
    feeds = [{"x": floats(n, 3, 4), "a": axes} for n in (2, 5) for axes in (ints(1), ints(2), ints(1, 3))]
    agrees(model, *feeds, compiles=3)


def test_sizes_of_one_name_need_not_be_equal():
    model = model_of("g (float[n] a, float[n] b) => (float[n] y) { y = Concat<axis=0>(a, b) }")
    agrees(model, *[{"a": floats(a), "b": floats(b)} for a, b in [(2, 2), (2, 3), (5, 1)]], compiles=2)


def test_odd_sizes_are_fresh_symbols_and_declared_outputs_are_hints():
    model = model_of("g (float[1,1,1,1] x) => (float[7] y) { y = Relu(x) }")
    first, second, third, fourth = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_value, second.dim_param, third.dim_param, fourth.dim_param = -1, "?", "?", "a + b"
    session = opsmith.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": floats(2, 3, 4, 5)})[0].shape == (2, 3, 4, 5)
    assert (session.get_inputs()[0].shape, session.compile_count) == ([None, None, None, "a + b"], 1)


def test_an_input_with_no_rank_compiles_for_each_rank():
    model = model_of("g (float[] x) => (float[] y) { y = Relu(x) }")
    agrees(model, {"x": floats(3)}, {"x": floats(2, 2)}, {"x": floats(5)}, compiles=2)


def test_an_initializer_that_is_an_input_has_a_default():
    model = model_of("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=floats(2))
    session = agrees(
        model, {"x": floats(2)}, {"x": floats(2), "w": floats(2) + 1}, {"x": floats(2)}, compiles=2
    )
    assert [x.name for x in session.get_inputs() + session.get_overridable_initializers()] == ["x", "w"]


def branching(first, second):
    return model_of(
        f"""g (float[n,4] x) => (float[] y) {{ total = ReduceSum<keepdims=0>(x) c = Greater(total, zero)
            t = If(c) <then_branch = a () => (float[] p) {{ {first} }}, else_branch = b ()
                => (float[] q) {{ {second} }}>
            y = Neg(t) }}""",
        zero=np.float32(0),
    )


BOTH_WAYS = [{"x": sign * np.abs(floats(n, 4))} for n in (3, 5) for sign in (1, -1)]


def test_branches_may_differ_in_size():
    agrees(branching("p = Exp(x)", "q = Abs(x)"), *BOTH_WAYS)
    assert agrees(branching("p = Concat<axis=0>(x, x)", "q = Abs(x)"), *BOTH_WAYS).verify()
    agrees(branching("i = NonZero(x) p = Cast<to=1>(i)", "q = Abs(x)"), *BOTH_WAYS)


def test_a_branch_on_a_size_may_change_the_rank():
    text = """g (float[n,4] x) => (float[] y) { s = Shape<end=1>(x) c = Equal(s, one)
        y = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, zero) }, else_branch = b ()
            => (float[] q) { q = Identity(x) }> }"""
    agrees(model_of(text, one=ints(1), zero=ints(0)), {"x": floats(1, 4)}, {"x": floats(3, 4)}, compiles=2)


def test_a_branch_on_data_may_not_change_the_rank():
    with pytest.raises(opsmith.Error, match="expected the same dtypes and ranks"):
        opsmith.InferenceSession(branching("p = Exp(x)", "q = ReduceSum<keepdims=0>(x)").SerializeToString())


def test_a_loop_that_stops_early_stacks_the_turns_that_it_took():
    text = """g (float[n] x, int64 most) => (float[n] y, float[?,n] rows) {
        y, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[n] v)
            => (bool d, float[n] w, float[n] r) {
            w = Add(v, v) r = Neg(v) top = ReduceMax<keepdims=0>(w) d = Less(top, limit) }> }"""
    feeds = [
        {"x": np.abs(floats(n)), "most": np.array(most)} for n, most in [(3, 2**62), (9, 2), (1, 1), (4, 50)]
    ]
    assert agrees(model_of(text, yes=True, limit=np.float32(100)), *feeds).verify(feeds[0])


def test_a_size_may_change_from_turn_to_turn_inside_a_loop():
    text = """g (float[n] x) => (float y) { n = Size(x)
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float v) => (bool d, float w) {
            d = Identity(c) end = Unsqueeze(i, origin) head = Slice(x, origin, end)
                s = ReduceSum<keepdims=0>(head) w = Add(v, s) }> }"""
    agrees(model_of(text, zero=np.float32(0), origin=ints(0)), {"x": floats(6)}, {"x": floats(300)})


def test_loops_that_grow_a_value_or_a_sequence_compile_once():
    text = """g (float[n,2] x) => (float[?,2] y, float[?,2] z) { n = Shape<end=1>(x) empty = SequenceEmpty()
        y, all = Loop(n, "", x, empty) <body = b (int64 i, bool c, float[?,2] v, seq(float[2]) s)
            => (bool d, float[?,2] w, seq(float[2]) t) {
            d = Identity(c) w = Concat<axis=0>(v, x) row = Gather(x, i) t = SequenceInsert(s, row) }>
        z = ConcatFromSequence<axis=0, new_axis=1>(all) }"""
    agrees(model_of(text), {"x": floats(3, 2)}, {"x": floats(2, 2)}, {"x": -floats(3, 2)})


def test_scan_takes_any_axis_and_direction():
    text = """g (float[3] start, float[3,n] x) => (float[3] y, float[3,n] rows) {
        y, rows = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1],
            scan_output_directions=[1], body = b (float[3] s, float[3] v) => (float[3] t, float[3] r) {
                t = Add(s, v) r = Mul(t, v) }> }"""
    agrees(model_of(text), *[{"start": floats(3), "x": floats(3, n)} for n in (1, 4, 50)])


def test_carried_sizes_may_have_other_names_than_they_start_with():
    scan = """g (float[a] start, float[n,b] x) => (float[?] y) {
        y = Scan(start, x) <num_scan_inputs=1,
            body = b (float[?] s, float[?] v) => (float[?] t) { t = Add(s, v) }> }"""
    agrees(model_of(scan), {"start": floats(3), "x": floats(5, 3)}, {"start": floats(8), "x": floats(2, 8)})
    loop = """g (float[a,1] start, float[b,1] x) => (float[?,1] y) {
        y = Loop(most, yes, start) <body = b (int64 i, bool c, float[?,1] s) => (bool d, float[?,1] t) {
            t = Add(s, x) top = ReduceMax<keepdims=0>(t) d = Less(top, limit) }> }"""
    model = model_of(loop, most=np.int64(99), yes=True, limit=np.float32(9))
    x = np.abs(floats(3, 1))
    agrees(model, {"start": floats(3, 1), "x": x}, {"start": floats(1, 1), "x": x})


def test_functions_take_attributes_and_defaults():
    text = """g (float[n] x) => (float[n] y) { t = my.Twice<slope=0.5>(x) y = my.Twice(t) }
        <domain: "my", opset_import: ["my" : 1]> Twice <slope: float = 0.25> (a) => (c) {
            b = my.Once<s: float = @slope>(a) c = my.Once(b) }
        <domain: "my", opset_import: ["" : 18]> Once <s> (a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }"""
    session = session_of(text)
    x = floats(9)
    assert_same(
        session.run(None, {"x": x}), [np.where(x < 0, x * np.float32(0.5 * 0.25 * 0.01 * 0.01), x)], 1e-9
    )
    assert len(session.explain()["kernels"]) == 1


def test_nodes_may_come_in_any_order_and_outputs_may_repeat_or_be_inputs():
    model = model_of(
        "g (float[2] x) => (float[2] y, float[2] y, float[2] x, float[2] w) { y = Neg(t) t = Exp(x) }",
        w=floats(2),
    )
    x = floats(2) + 1
    assert_same(
        opsmith.InferenceSession(model.SerializeToString()).run(None, {"x": x}),
        [-np.exp(x), -np.exp(x), x, floats(2)],
    )


def test_a_sparse_initializer_is_made_dense():
    model = model_of("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values, places = onnx.numpy_helper.from_array(floats(2), "w"), onnx.numpy_helper.from_array(ints(1, 5))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 3]))
    agrees(model, {"x": floats(2, 3)})


def test_attention_of_a_few_queries_on_any_number_of_keys():
    text = """g (float[2,5,16] q, float[2,16,n] k, float[2,n,16] v) => (float[2,5,16] y) {
        s = MatMul(q, k) w = Softmax(s) y = MatMul(w, v) }"""
    agrees(
        model_of(text),
        *({"q": floats(2, 5, 16), "k": floats(2, 16, n), "v": floats(2, n, 16)} for n in (1, 40)),
    )


def test_sizes_that_agree_with_their_names_need_no_second_compile():
    text = """g (float[a,b] x, float[1,a] w, float[1,b,1] c, float[b,1] d) => (float[?,?,?] y) {
        p = Gemm<transA=1, transB=1>(x, w) y = Sum(p, c, d) }"""
    agrees(model_of(text), {"x": floats(2, 1), "w": floats(1, 2), "c": floats(1, 1, 1), "d": floats(1, 1)})
