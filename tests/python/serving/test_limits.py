"""Past a limit there is a quick refusal, and what a small file declares takes no memory until it is run."""

import resource
import subprocess

import numpy as np
import onnx
import pytest
from support import BUILD, ints, model_of, session_of


def capped(folder, model, command="explain"):
    """The command's status and message, within 2 GB and 30 seconds of CPU time."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    (folder / "m.onnx").write_bytes(model.SerializeToString())
    words = [BUILD / "bin/opsmith", command, folder / "m.onnx", "--threads", "2"]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=cap)
    return done.returncode, done.stderr


def of_rank(rank):
    sizes = ",".join(["1"] * (rank - 2) + ["2", "3"])
    return model_of(f"g (float[{sizes}] x) => (float[] y) {{ t = Transpose(x) y = Softmax(t) }}")


def with_a_name_of(length):
    return model_of(f"g (float[2] x) => (float[2] y) {{ [{'n' * length}] y = Exp(x) }}")


def with_sparse_weights(count, size):
    model = model_of(
        f"g (float[1] x) => (float[] y) {{ y = Sum(x, {','.join(f'w{i}' for i in range(count))}) }}"
    )
    for i in range(count):
        values, places = (
            onnx.numpy_helper.from_array(np.float32([1]), f"w{i}"),
            onnx.numpy_helper.from_array(ints(0)),
        )
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [size]))
    return model


def with_a_weight_that_claims(size):
    model = model_of("g (float[1] x) => (float[] y) { y = Add(x, w) }", w=np.float32([1]))
    model.graph.initializer[0].dims[:] = [size]
    return model


def of_functions_nested(depth):
    functions = "".join(
        f'<domain: "my", opset_import: ["" : 18, "my" : 1]> '
        f"F{i} (a) => (b) {{ b = {f'my.F{i - 1}' if i else 'Neg'}(a) }}"
        for i in range(depth)
    )
    return model_of(f"g (float[2] x) => (float[2] y) {{ y = my.F{depth - 1}(x) }} {functions}")


@pytest.mark.parametrize(
    ("make", "within", "beyond", "words"),
    [
        (of_rank, [64], [20000], "got 20000 axes, expected at most 64"),
        (with_a_name_of, [65536], [65537], "expected at most 65536"),
        (with_sparse_weights, [2, 1 << 20], [300, 1 << 20], "expected at most 268435456"),
        (with_a_weight_that_claims, [1], [1 << 40], "got 4 bytes"),
        (of_functions_nested, [90], [5000], "expected at most 100"),
    ],
)
def test_a_limit_is_a_quick_refusal(tmp_path, make, within, beyond, words):
    assert capped(tmp_path, make(*within)) == (0, "")
    status, message = capped(tmp_path, make(*beyond))
    assert status == 1
    assert words in message


@pytest.mark.parametrize(
    "use", ["y = Add(x, c)", "e = Exp(c) k = ReduceSum(e) y = Add(x, k)", "y = MatMul(c, c)"]
)
def test_a_huge_constant_is_not_made_while_compiling(tmp_path, use):
    model = model_of(
        f"g (float[1] x) => (float[] y) {{ c = ConstantOfShape(s) {use} }}", s=ints(1 << 20, 1 << 20)
    )
    assert capped(tmp_path, model) == (0, "")


def test_memory_that_a_run_cannot_have_is_an_error(tmp_path):
    model = model_of("g (float[1] x) => (float[] y) { y = Expand(x, s) }", s=ints(1 << 20, 1 << 20))
    assert capped(tmp_path, model, "bench") == (1, "opsmith: predict: cannot allocate 4398046511104 bytes\n")


def test_a_tensor_may_have_more_elements_than_32_bits_count():
    x = np.zeros((33, 1 << 27), np.uint8)  # Pages that are only read take no memory.
    places = [5, (1 << 31) + 77, (1 << 32) + 9, x.size - 1]
    x.reshape(-1)[places] = [1, 2, 3, 4]
    session = session_of(
        """g (uint8[n,m] x, int64[4] places) => (uint8[] tops, int32[] total, uint8[] taken) {
        tops = ReduceMax<keepdims=0>(x, last) wide = Cast<to=6>(x) total = ReduceSum<keepdims=0>(wide)
        flat = Reshape(x, last) taken = Gather(flat, places) }""",
        last=ints(-1),
    )
    tops, total, taken = session.run(None, {"x": x, "places": places})
    assert ({row: top for row, top in enumerate(tops) if top}, total, list(taken)) == (
        {0: 1, 16: 2, 32: 4},
        10,
        [1, 2, 3, 4],
    )
