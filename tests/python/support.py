import platform
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import opsmith
from opsmith import dsl

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def model_of(text, opset=18, **weights):
    """From ONNX's text syntax, with `weights` as initializers."""
    opsets = f'"" : {opset}, "my" : 1' + (', "com.microsoft" : 1' if "com.microsoft" in text else "")
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def session_of(text, opset=18, options=None, **weights):
    return opsmith.InferenceSession(model_of(text, opset, **weights).SerializeToString(), options)


def floats(*shape):
    return np.random.default_rng([1, *shape]).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def assert_same(got, expected, tolerance=2e-5):
    """Floats are held to a share of the largest element, since sums may be in another order."""
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected]
    for ours, theirs in zip(got, expected, strict=True):
        if ours.dtype.kind == "f":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)


def agrees(model, *all_feeds, compiles=1, tolerance=2e-5):
    """Runs one session on each of the feeds, and holds it to onnxruntime."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session, peer = opsmith.InferenceSession(source), onnxruntime.InferenceSession(source)
    for feeds in all_feeds:
        assert_same(session.run(None, feeds), peer.run(None, feeds), tolerance)
    assert compiles is None or session.compile_count == compiles
    return session


def command(*words, status=0):
    """What `opsmith` prints: on stdout if it succeeds, and otherwise on stderr."""
    done = subprocess.run(
        [sys.executable, "-m", "opsmith", *map(str, words)], capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def minilm_example():
    return types.SimpleNamespace(**runpy.run_path(str(ROOT / "examples/minilm.py")))


TARGETS = ["host", "x86-64-v2"] if platform.machine() == "x86_64" else ["host"]


def kernels_of(text, *all_shapes, target="host", impl_mode="high_performance", **weights):
    """Each kernel's rule, once the model agrees with onnxruntime and with itself on other thread counts."""
    source = model_of(text, **weights).SerializeToString()
    peer = onnxruntime.InferenceSession(source)
    one, *others = (
        opsmith.InferenceSession(
            source, opsmith.SessionOptions(threads=count, target=target, impl_mode=impl_mode)
        )
        for count in (1, 2, 5)
    )
    for shapes in all_shapes or [{}]:
        feeds = {
            x.name: floats(*(shapes.get(size, size) for size in x.shape)) * (i + 1)
            for i, x in enumerate(one.get_inputs())
        }
        outputs = one.run(None, feeds)
        assert_same(outputs, peer.run(None, feeds))
        for other in others:
            assert_same(other.run(None, feeds), outputs, tolerance=0)
    return [kernel["schedule"] for kernel in one.explain()["kernels"]]


def kernel_of(formula, *arrays, shapes=None, **config):
    """The kernel and its results, which have to agree with the interpreter's, and with one thread's."""
    shapes = shapes or [x.shape for x in arrays]
    inputs = [
        dsl.placeholder(shape, x.dtype, f"x{i}")
        for i, (shape, x) in enumerate(zip(shapes, arrays, strict=True))
    ]
    results = formula(*inputs)
    results = list(results) if isinstance(results, list | tuple) else [results]
    kernel = dsl.build(dsl.auto_schedule(results), tensor_list=inputs + results, output_dir=None, **config)
    got = kernel.run(*arrays)
    assert_same(got, dsl.interpret(results, dict(zip(inputs, arrays, strict=True))))
    threads = dsl.thread_count()
    try:
        dsl.set_thread_count(1)
        assert_same(kernel.run(*arrays), got, tolerance=0)
    finally:
        dsl.set_thread_count(threads)
    return kernel, got
