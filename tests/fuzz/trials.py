"""The ways to run a program. Each raises `WrongAnswerError` unless it gives the right one."""

import ctypes
import mmap
import platform
import random
import re
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

import opsmith
from fuzz.gradients import WrongGradientError, check_gradient
from fuzz.graphs import model_for
from fuzz.programs import FLOATS, SOURCES, Program, Step, answers_for, formulas_for
from opsmith import dsl

KNOB = re.compile(r"(\w+) = .*takes (\d+) to (\d+)")


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    way: str  # "kernel", "model", "gradient" or "onnxruntime"
    is_symbolic: bool = False
    target: str = "host"
    impl_mode: str = "high_performance"
    is_fused: bool = True
    is_standard: bool = False
    knob_seed: int | None = None
    device: str = "cpu"


def targets_here():
    levels = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    x = dsl.placeholder([1], "float32", "x")
    host = dsl.build(
        dsl.auto_schedule(y := -x), name="k", tensor_list=[x, y], output_dir=None, need_build=False
    ).target
    return levels[: levels.index(host) + 1] if platform.machine() == "x86_64" else [host]


def random_trials(seed, targets, device):
    pick = random.Random(f"trials {seed}").choice

    def settings():
        return {
            "is_symbolic": pick([True, False]),
            "target": pick([*targets, targets[-1]]),
            "impl_mode": pick(["high_performance"] * 4 + ["high_precision"]),
            "knob_seed": pick([None, None, seed]),
            "device": device,
        }

    model = Trial("model", is_fused=pick([True] * 5 + [False]), is_standard=pick([True, False]), **settings())
    return [Trial("kernel", **settings()), model, Trial("onnxruntime"), Trial("gradient", **settings())]


def guarded(array, is_at_the_end):
    """A copy that touches a page which cannot be read or written, and has another on its far side."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes if is_at_the_end else 0)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def random_knobs(offers, seed):
    chooser = random.Random(seed)
    return {
        name: min(int(high), max(int(low), chooser.choice([0, 1, 2, 3, 5, 8, 16, 33, 200])))
        if name != "parallel_axis"
        else chooser.randint(int(low), int(high))
        for name, low, high in KNOB.findall(offers)
        if chooser.random() < 0.6
    }


def compare(position, got, answer):
    expected = answer.array
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise WrongAnswerError(
            f"v{position} is {got.dtype}{got.shape}, expected {expected.dtype}{expected.shape}"
        )
    agrees = got == expected
    if expected.dtype.name in FLOATS:
        a, b = got.astype(np.float64), expected.astype(np.float64)
        agrees = (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= answer.slack)
    if not np.all(agrees):
        where = tuple(map(int, np.argwhere(~np.atleast_1d(agrees))[0]))[: got.ndim]
        raise WrongAnswerError(
            f"v{position}{list(where)} is {got[where]}, expected {expected[where]} within {answer.slack:.2g}"
        )


def check_runs(program, answers, run):
    """On two counts of threads, with the guards on either side, the numbers have to be the same."""
    runs = []
    for threads, is_at_the_end in [(1, True), (3, False)]:
        dsl.set_thread_count(threads)
        runs.append(run(lambda array, side=is_at_the_end: guarded(array, side)))
    for i, first, second in zip(program.outputs, *runs, strict=True):
        compare(i, first, answers[i])
        compare(f"{i}, on three threads,", second, type(answers[i])(first))


def try_kernel(program, answers, trial):
    tensors = formulas_for(program, trial.is_symbolic)
    sources = [i for i, step in enumerate(program.steps) if step.op in SOURCES]
    schedule = dsl.auto_schedule([tensors[i] for i in program.outputs])
    # Knobs steer the CPU's kernels, and `describe` lists those of a build that has no device.
    sets_knobs = trial.knob_seed is not None and trial.device == "cpu"
    # The shared axis comes first, since it may change the rule, and so the other knobs.
    for is_first in (True, False) if sets_knobs else ():
        described = schedule.describe(trial.target, trial.impl_mode)
        for launch, offers in re.findall(r"launch (\d+),.*\n((?:  .*\n)*)", described):
            for name, value in random_knobs(offers, trial.knob_seed).items():
                if (name == "parallel_axis") == is_first:
                    schedule.set(name, value, int(launch))
    arguments = [tensors[i] for i in sources + program.outputs]
    kernel = dsl.build(
        schedule,
        name="k",
        tensor_list=arguments,
        output_dir=None,
        target=trial.target,
        impl_mode=trial.impl_mode,
        device=trial.device,
    )

    def run(guard):
        outputs = [guard(np.full_like(answers[i].array, 77)) for i in program.outputs]
        kernel(*(guard(answers[i].array) for i in sources), *outputs)
        return outputs

    check_runs(program, answers, run)


def feeds_for(program, answers, guard=np.asarray):
    return {f"v{i}": guard(answers[i].array) for i, step in enumerate(program.steps) if step.op == "input"}


def try_model(program, answers, trial):
    model = model_for(program, answers, trial.is_symbolic, trial.is_standard).SerializeToString()
    options = opsmith.SessionOptions(
        target=trial.target, impl_mode=trial.impl_mode, no_fusion=not trial.is_fused, device=trial.device
    )
    session = opsmith.InferenceSession(model, options)
    if trial.knob_seed is not None:
        for kernel in session.explain()["kernels"]:
            options.schedules[kernel["name"]] = random_knobs(
                session.explain_kernel(kernel["name"], "schedule"), trial.knob_seed
            )

    def run(guard):
        options.threads = dsl.thread_count()
        return opsmith.InferenceSession(model, options).run(None, feeds_for(program, answers, guard))

    check_runs(program, answers, run)


def try_onnxruntime(program, answers, trial):
    """It checks the interpreter, where ONNX defines the answer and onnxruntime has the kernels."""
    model = model_for(program, answers, is_symbolic=False, is_standard=True).SerializeToString()
    is_tame = all(x.array.size and x.is_finite() and x.largest() < 2**20 for x in answers)
    # It keeps f16 in f32 between nodes, and a cast out of range is undefined.
    has_plain_types = all(
        x.array.dtype.name in ("float32", "float64", "int32", "int64", "bool") for x in answers
    )
    if b"Fuzz" in model or not is_tame or not has_plain_types:
        return False
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        results = onnxruntime.InferenceSession(model, options).run(None, feeds_for(program, answers))
    except peer_errors.NotImplemented:
        return False
    for i, result in zip(program.outputs, results, strict=True):
        compare(i, result, answers[i])
    return True


def try_gradient(program, answers, trial):
    """All floats become f64, and the sources get values with no ties."""
    steps = [
        replace(
            step,
            options={
                key: "float64" if isinstance(x, str) and x in FLOATS else x for key, x in step.options.items()
            },
        )
        for step in program.steps
    ]
    tensors = formulas_for(replace(program, steps=steps), trial.is_symbolic)
    values = np.random.default_rng(0)
    feeds = {
        tensor: np.asarray(values.standard_normal(answer.array.shape))
        if tensor.dtype == "float64"
        else answer.array
        for step, tensor, answer in zip(steps, tensors, answers, strict=True)
        if step.op in SOURCES
    }
    outputs = [tensors[i] for i in program.outputs if tensors[i].dtype == "float64"]
    is_small = sum(x.array.size for x in answers) < 1 << 17
    if not outputs or not is_small or all(x.dtype != "float64" for x in feeds):
        return False
    try:
        check_gradient(outputs, feeds, lambda array: guarded(array, True), target=trial.target)
    except WrongGradientError as error:
        raise WrongAnswerError(str(error)) from None
    return True


def attempt(program, trial):
    """Returns False if the trial does not apply to the program."""
    way = {
        "kernel": try_kernel,
        "model": try_model,
        "gradient": try_gradient,
        "onnxruntime": try_onnxruntime,
    }[trial.way]
    with np.errstate(all="ignore"):
        return way(program, answers_for(program), trial) is not False


def warm_up():
    """Sets up LLVM, onnx and onnxruntime, which each forked trial would otherwise do again."""
    x = Step("input", [], {"shape": [3], "dtype": "float32", "data": "whole", "seed": 0})
    program = Program([x, Step("neg", [0])], [1], {})
    for way in ("kernel", "onnxruntime"):
        attempt(program, Trial(way))
