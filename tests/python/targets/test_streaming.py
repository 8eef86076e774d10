"""A wide product goes into its reductions a block at a time, and is never stored."""

import numpy as np
import onnxruntime
import pytest
from support import TARGETS, assert_same, floats, ints, kernels_of, model_of, session_of

import opsmith
from opsmith import dsl

ROWS, DEPTH, WORDS = 200, 24, 9001
CONSTANTS = {"w": floats(DEPTH, WORDS), "last": ints(1), "ten": ints(10), "labels": np.arange(ROWS) * 45 + 45}


def linear(nodes, rows=ROWS, outputs="float[] y", weights=""):
    return f"g (float[{rows},{DEPTH}] x {weights}) => ({outputs}) {{ h = MatMul(x, w) {nodes} }}"


def stores_the_product(session):
    return any(int(each["bytes"]) > ROWS * WORDS for each in session.explain()["temporaries"])


READERS = {
    "log-sum-exp": "y = ReduceLogSumExp(h, last)",
    "cross-entropy": "y = SoftmaxCrossEntropyLoss(h, labels)",
    "each row's": 'y = SoftmaxCrossEntropyLoss <reduction = "none"> (h, labels)',
    "by hand": "logs = LogSoftmax(h) y = NegativeLogLikelihoodLoss(logs, labels)",
    "the likeliest": "i = ArgMax <axis = 1> (h) y = Cast <to = 1> (i)",
    "the last nearest": "d = Abs(h) i = ArgMin <axis = 1, select_last_index = 1> (d) y = Cast <to = 1> (i)",
    "largest": "y = ReduceMax(h, last)",
    "mean square": "s = Mul(h, h) y = ReduceMean(s, last)",
    "the ten best": "y, places = TopK(h, ten)",
    "the ten least": "y, places = TopK <largest = 0> (h, ten)",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("reader", READERS)
def test_the_product_is_not_stored(reader, target):
    kernels_of(linear(READERS[reader]), target=target, **CONSTANTS)
    assert not stores_the_product(session_of(linear(READERS[reader]), **CONSTANTS))


@pytest.mark.parametrize("reader", ["log-sum-exp", "the ten best"])
def test_any_number_of_rows_and_weights_that_are_an_input(reader):
    sizes = [{"n": n} for n in (1, 11, 13, 97, 500)]
    kernels_of(linear(READERS[reader], "n"), *sizes, **CONSTANTS)
    text = linear(READERS[reader], "n", weights=f", float[{DEPTH},{WORDS}] w")
    kernels_of(text, *sizes, last=ints(1), ten=ints(10))


def test_a_product_that_is_wanted_is_still_stored():
    kernels_of(linear(READERS["log-sum-exp"], outputs="float[] y, float[] h"), **CONSTANTS)
    kernels_of(linear("peak = ReduceMax(h, last) y = Sub(h, peak)"), **CONSTANTS)


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan, 3e38, 200])
@pytest.mark.parametrize("where", [slice(0, 1), slice(0, 2000), slice(WORDS - 1, WORDS), slice(None)])
def test_a_running_sum_takes_any_peak(value, where):
    bias = np.zeros(WORDS, np.float32)
    bias[where] = value
    text = linear(
        "b = Add(h, bias) y = ReduceLogSumExp <keepdims = 0> (b, last)", weights=f", float[{WORDS}] bias"
    )
    x = floats(ROWS, DEPTH)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce((x @ CONSTANTS["w"] + bias).astype(np.float64), 1)
    assert_same(
        session_of(text, **CONSTANTS).run(None, {"x": x, "bias": bias}), [expected.astype(np.float32)]
    )


@pytest.mark.parametrize("order", ["ties", "rising", "falling"])
def test_the_best_are_in_order_and_ties_go_to_the_first(order):
    w = {"ties": np.rint(CONSTANTS["w"]), "rising": np.arange(WORDS), "falling": -np.arange(WORDS)}[order]
    w = np.broadcast_to(w, (DEPTH, WORDS)).astype(np.float32)
    model = model_of(linear(READERS["the ten best"], outputs="float[] y, int64[] places"), w=w, ten=ints(10))
    feeds = {"x": np.rint(floats(ROWS, DEPTH))}
    ours, theirs = (each.InferenceSession(model.SerializeToString()) for each in (opsmith, onnxruntime))
    assert_same(ours.run(None, feeds), theirs.run(None, feeds), tolerance=0)


def test_a_users_own_loss_is_streamed_too():
    @dsl.register_op_compute("StreamedLoss")
    def loss(logits, labels):
        peak = dsl.reduce_max(logits, -1, keepdims=True)
        total = dsl.reduce_sum(dsl.vexp(logits - peak), -1)
        return dsl.compute([ROWS], lambda i: dsl.log(total[i]) + peak[i, 0] - logits[i, labels[i]])

    own = session_of(linear("y = my.StreamedLoss(h, labels)"), **CONSTANTS)
    feeds = {"x": floats(ROWS, DEPTH)}
    assert_same(own.run(None, feeds), session_of(linear(READERS["each row's"]), **CONSTANTS).run(None, feeds))
    assert not stores_the_product(own)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_the_first_of_equal_peaks_is_found_in_any_piece(value):
    bias = np.zeros((ROWS, WORDS), np.float32)
    places = np.arange(ROWS) * 45
    bias[np.arange(ROWS), places] = bias[:, -1] = value
    text = linear(
        "b = Add(h, bias) y = ArgMax <axis = 1, keepdims = 0> (b)",
        outputs="int64[] y",
        weights=f", float[{ROWS},{WORDS}] bias",
    )
    [found] = session_of(text, **CONSTANTS).run(None, {"x": floats(ROWS, DEPTH), "bias": bias})
    np.testing.assert_array_equal(found, places)
