"""A session compiles for what its structure depends on, and no more."""

import subprocess
import sys

import numpy as np
import pytest
from support import agrees, assert_same, floats, ints, model_of, session_of

import opsmith

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": ints(0),
    "second": ints(1),
    "yes": np.array(True),
    "none": np.float32(0),
}


def model(text, **weights):
    words = set("".join(c if c.isalnum() else " " for c in text).split())
    return model_of(text, **{name: value for name, value in CONSTANTS.items() if name in words} | weights)


def squeezed(x):
    """PyTorch's `x.squeeze(0)`."""
    return f"""shape = Shape({x}) size = Gather(shape, zero) is_one = Equal(size, one)
        y = If(is_one) <then_branch = a () => (s) {{ s = Squeeze({x}, first) }},
            else_branch = b () => (t) {{ t = Identity({x}) }}>"""


@pytest.mark.parametrize("nodes", ["y = Squeeze(r)", squeezed("r")])
def test_a_squeeze_asks_only_whether_a_size_is_1(nodes):
    text = f"g (float[n,3] x) => (y) {{ r = Relu(x) {nodes} }}"
    agrees(model(text), *({"x": floats(n, 3)} for n in (2, 5, 1, 0, 9, 1, 33)), compiles=2)


def test_each_size_that_is_asked_about_has_its_own_answer():
    text = "g (float[n,m] x) => (y) { twice = Concat <axis = 0> (x, x) y = Squeeze(twice) }"
    agrees(
        model(text),
        *({"x": floats(*shape)} for shape in [(1, 4), (3, 7), (1, 1), (5, 1), (2, 2)]),
        compiles=2,
    )


@pytest.mark.parametrize("nodes", ["y = Squeeze(t)", squeezed("t").replace("(t) { t =", "(u) { u =")])
def test_a_squeeze_may_follow_the_data(nodes):
    text = f"g (float[n] x) => (y) {{ m = Greater(x, none) at = NonZero(m) t = Transpose(at) {nodes} }}"
    runs = [np.float32(x) for x in ([1, -1, 2], [-1, 5], [-1], [3, 3, 3, 3], [4], [1, 1])]
    agrees(model(text), *({"x": x} for x in runs), compiles=2)


def test_a_model_file_needs_the_shape_that_answers(tmp_path):
    session = opsmith.InferenceSession(
        model("g (float[n,3] x) => (y) { y = Squeeze(x) }").SerializeToString()
    )
    with pytest.raises(opsmith.Error, match="--shape x="):
        session.save(tmp_path / "m.osm")


def test_one_that_has_assumed_something_of_its_data_checks_that(tmp_path):
    text = "g (float[n] x) => (y) { at = NonZero(x) y = Squeeze(at) }"
    opsmith.compile(model(text).SerializeToString(), tmp_path / "m.osm")
    session = opsmith.InferenceSession(tmp_path / "m.osm")
    assert session.run(None, {"x": np.float32([1, 0, 1])})[0].tolist() == [0, 2]
    with pytest.raises(opsmith.Error, match="which decides a rank; expected no"):
        session.run(None, {"x": np.float32([1, 0])})


def loop(carried, body, after="", inputs="float[n,2] x, int64 count", start="x"):
    return model(f"""g ({inputs}) => (y) {{ empty = SequenceEmpty()
        {"all" if after else "y"} = Loop(count, yes, {start}) <body = b (int64 i, bool go, {carried} old)
            => (bool again, {carried} new) {{
            again = Identity(go) {body} }}> {after} }}""")


SEQUENCE = "seq(float[?,2])"
LOOPS = {
    "a tensor grows": loop(
        "float[?,2]", "sum = ReduceSum(old, first) row = Sin(sum) new = Concat <axis = 0> (old, row)"
    ),
    "a tensor shrinks": loop(
        "float[?,2]", "end = Constant <value_ints = [99]> () new = Slice(old, second, end)"
    ),
    "the data decides": loop(
        "float[?,2]",
        """c = Gather <axis = 1> (old, zero) m = Greater(c, none) kept = Compress <axis = 0> (old, m)
        both = Concat <axis = 0> (kept, x) new = Neg(both)""",
    ),
    **{
        f"rows are stacked at {axis}, {new_axis}": loop(
            SEQUENCE,
            "f = Cast <to = 1> (i) row = Mul(x, f) new = SequenceInsert(old, row)",
            f"y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (all)",
            start="empty",
        )
        for axis, new_axis in [(0, 0), (1, 0), (0, 1), (-1, 1)]
    },
    "pieces of any length": loop(
        SEQUENCE,
        "end = Unsqueeze(i, first) piece = Slice(x, first, end) new = SequenceInsert(old, piece)",
        "y = ConcatFromSequence <axis = 0> (all)",
        start="empty",
    ),
    "one of them is read": loop(
        SEQUENCE,
        "end = Unsqueeze(i, first) piece = Slice(x, first, end) new = SequenceInsert(old, piece)",
        "last = Neg(one) y = SequenceAt(all, last)",
        start="empty",
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_that_changes_sizes_compiles_once(name):
    runs = [{"x": floats(n, 2), "count": np.array(count)} for n, count in [(3, 1), (3, 4), (1, 40), (6, 2)]]
    session = agrees(LOOPS[name], *runs)
    assert session.verify(runs[1])


@pytest.mark.parametrize(("name", "shape"), [("a tensor grows", (3, 2)), ("pieces of any length", (0, 2))])
def test_such_a_loop_may_take_no_turn(name, shape):
    session = opsmith.InferenceSession(LOOPS[name].SerializeToString())
    for count in (0, 5, 0):
        [y] = session.run(None, {"x": floats(3, 2), "count": np.array(count)})
    assert_same([y], [floats(3, 2)[: shape[0]]], tolerance=0)


@pytest.mark.parametrize("piece", ["Slice(x, first, end)", "Gather(x, i)"])
def test_a_sequence_that_a_loop_makes_is_an_output(piece):
    text = f"""g (float[n,2] x, int64 count) => (seq(float[]) y) {{ empty = SequenceEmpty()
        y = Loop(count, yes, empty) <body = b (int64 i, bool go, seq(float[]) old)
            => (bool again, seq(float[]) new) {{
            again = Identity(go) end = Unsqueeze(i, first) piece = {piece}
            new = SequenceInsert(old, piece) }}> }}"""
    session, x = opsmith.InferenceSession(model(text).SerializeToString()), floats(40, 2)
    for count in (3, 0, 40):
        [y] = session.run(None, {"x": x, "count": np.array(count)})
        assert_same(y, [x[:i] if "Slice" in piece else x[i] for i in range(count)], tolerance=0)
    assert session.compile_count == 1


def test_a_loop_is_unrolled_where_its_sequence_is_taken_apart():
    body = "end = Unsqueeze(i, first) piece = Slice(x, first, end) new = SequenceInsert(old, piece)"
    after = "rest = SequenceErase(all, one) y = ConcatFromSequence <axis = 0> (rest)"
    runs = [{"x": floats(30, 2), "count": np.array(count)} for count in (3, 20)]
    agrees(loop(SEQUENCE, body, after, start="empty"), *runs, compiles=2)


def test_repeat_interleave_as_pytorch_writes_it():
    text = """g (float[n,2] x, int64[n] counts) => (y) {
        shape1 = Shape(counts) ones = ConstantOfShape <value = int64[1] {1}> (shape1) n = Size(counts)
        rows = SplitToSequence(x, ones) each = SplitToSequence(counts, ones) empty = SequenceEmpty()
        all = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float[?,2]) old)
            => (bool again, seq(float[?,2]) new) {
            again = Identity(go) row = SequenceAt(rows, i) count = SequenceAt(each, i)
            shape = Concat <axis = 0> (count, two)
            copies = Expand(row, shape) new = SequenceInsert(old, copies) }>
        y = ConcatFromSequence <axis = 0> (all) }"""
    session = opsmith.InferenceSession(model(text, two=ints(2)).SerializeToString())
    for n in (3, 0, 1, 2000):
        x, counts = floats(n, 2), np.arange(n) % 4
        assert_same(session.run(None, {"x": x, "counts": counts}), [np.repeat(x, counts, 0)], tolerance=0)
    assert session.compile_count == 1


def test_a_sequence_goes_in_and_comes_out():
    session = session_of(
        "g (seq(float[n]) all, optional(float[2]) more) => (seq(float[n]) y, bool has) {"
        "y = SequenceInsert(all, w) has = OptionalHasElement(more) }",
        w=floats(3),
    )
    assert [x.type for x in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    for given, more in [([floats(2), floats(5)], None), ([floats(7), floats(1)], None), ([], floats(2))]:
        y, has = session.run(None, {"all": given, "more": more})
        assert_same(y, [*given, floats(3)], tolerance=0)
        assert has == (more is not None)
    assert session.compile_count == 2
    with pytest.raises(opsmith.Error, match="input `all`: got a ndarray, expected a list"):
        session.run(None, {"all": floats(2)})


GROWTH = """
import resource, sys, numpy, opsmith
session = opsmith.InferenceSession(sys.argv[1])
def peak_after(counts):
    for count in counts:
        session.run(None, {"x": numpy.ones((2, 2048), "f"), "ones": numpy.ones(count, int)})
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(peak_after(range(1, 3)), peak_after(range(3, 9)), session.compile_count)
"""


def test_compiled_forms_share_their_weights(tmp_path):
    """The number of ones decides a rank, and the weights take 16 MB."""
    text = (
        "g (float[2,2048] x, int64[n] ones) => (y) { p = MatMul(x, w) s = ReduceSum(p) y = Reshape(s, ones) }"
    )
    (tmp_path / "m.onnx").write_bytes(model_of(text, w=floats(2048, 2048)).SerializeToString())
    printed = subprocess.run(
        [sys.executable, "-c", GROWTH, tmp_path / "m.onnx"], capture_output=True, check=True
    ).stdout
    after_two, after_eight, compiles = map(int, printed.split())
    assert compiles == 8
    assert after_eight - after_two < 32


MERGED = model("""g (float[b,n] mask, float[b,n] hidden, float[b,n] keys, bool has_keys) => (y, made) {
    y, made = If(has_keys) <
        then_branch = a () => (p, q) { p = Mul(keys, mask) q = Slice(keys, first, first) },
        else_branch = b () => (r, s) { s = Sin(hidden) r = Mul(s, mask) }> }""")


def step(n, keys):
    return {
        "mask": floats(2, n),
        "hidden": -floats(2, n),
        "keys": floats(2, keys),
        "has_keys": np.array(keys > 0),
    }


def test_an_input_of_the_other_branch_may_be_a_dummy(tmp_path):
    session = agrees(MERGED, step(5, 0), step(5, 5), step(9, 0), step(9, 9))
    session.save(tmp_path / "m.osm")
    stored = opsmith.InferenceSession(tmp_path / "m.osm")
    for feeds in (step(5, 0), step(5, 5)):
        assert_same(stored.run(None, feeds), session.run(None, feeds), tolerance=0)
    with pytest.raises(opsmith.Error):
        stored.run(None, step(5, 4))


def test_in_its_own_branch_it_may_still_belie_its_names():
    agrees(MERGED, step(5, 5), step(5, 1), step(7, 1), compiles=2)


def test_branches_share_the_weights_that_both_pack(tmp_path):
    text = """g (float[n,512] x, bool c) => (y) { y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) },
        else_branch = b () => (q) { r = Relu(x) q = MatMul(r, w) }> }"""
    runs = ({"x": floats(9, 512), "c": np.array(c)} for c in (True, False))
    agrees(model_of(text, w=floats(512, 512)), *runs).save(tmp_path / "m.osm")
    assert (tmp_path / "m.osm").stat().st_size < 1.5 * floats(512, 512).nbytes
