"""A program and its right answer: the interpreter's, a step at a time, and how far a kernel may be off."""

import json
from dataclasses import asdict, dataclass, field

import ml_dtypes
import numpy as np

from fuzz.operations import OPERATIONS
from opsmith import dsl

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
SOURCES = ("input", "weight")


class UnfitError(Exception):
    """A step has no one right answer on these values."""


@dataclass(frozen=True)
class Step:
    op: str
    inputs: list = field(default_factory=list)  # Earlier steps, by position.
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    steps: list
    outputs: list
    sizes: dict  # The value of each symbol.

    def to_json(self):
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text):
        fields = json.loads(text)
        return Program(**fields | {"steps": [Step(**step) for step in fields["steps"]]})

    def __str__(self):
        lines = []
        for i, step in enumerate(self.steps):
            arguments = [f"v{j}" for j in step.inputs] + [f"{key}={x}" for key, x in step.options.items()]
            lines.append(f"v{i} = {step.op}({', '.join(arguments)})")
        return "\n".join([*lines, f"return {', '.join(f'v{i}' for i in self.outputs)} where {self.sizes}"])

    def shape_of(self, source, is_symbolic=False):
        return [size if is_symbolic else self.sizes.get(size, size) for size in source.options["shape"]]


@dataclass(frozen=True)
class Answer:
    array: np.ndarray
    slack: float = 0.0  # With none, a kernel has to give the same number.

    def finite(self):
        values = self.array.astype(np.float64)
        return values[np.isfinite(values)]

    def largest(self):
        return float(np.abs(self.finite()).max(initial=0))

    def is_finite(self):
        return self.finite().size == self.array.size


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def data_for(shape, dtype, data, seed):
    random, kind = np.random.default_rng(seed), numpy_dtype(dtype)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.5)
    values = np.asarray(random.integers(0 if kind.kind == "u" else -3, 4, shape)).astype(kind)
    if data == "fractions" and dtype in FLOATS:
        values = np.asarray(random.standard_normal(shape)).astype(kind)
    if data == "bits":
        values = np.frombuffer(random.bytes(values.nbytes), kind).reshape(shape).copy()
    if data in ("bits", "special"):
        limits = ml_dtypes.finfo(kind) if dtype in FLOATS else np.iinfo(kind)
        special = [np.nan, np.inf, -np.inf, -0.0] if dtype in FLOATS else [limits.min, limits.max]
        if data == "bits" and dtype in FLOATS:
            special += [limits.max, limits.smallest_subnormal, 0.5, 2.5]
        chosen = random.choice(np.array(special, kind), shape)
        values = np.where(random.random(shape) < (0.2 if data == "bits" else 0.02), chosen, values)
    return values


def interpreted(step, arrays):
    placeholders = [dsl.placeholder(x.shape, x.dtype.name, f"x{i}") for i, x in enumerate(arrays)]
    result = OPERATIONS[step.op].formula(*placeholders, **step.options)
    return dsl.interpret(result, dict(zip(placeholders, arrays, strict=True)))


def slack_of_sum(step, inputs, epsilon):
    """Whole numbers add up exactly in any order. Others may be off by a share of the terms' magnitudes."""

    def largest_total(arrays):
        return Answer(interpreted(step, arrays)).largest()

    magnitudes = [np.nan_to_num(np.abs(x.array.astype(np.float64)), posinf=0) for x in inputs]
    magnitudes = [np.asarray(x) for x in magnitudes]
    bound = largest_total(magnitudes)
    is_whole = all(x.slack == 0 and x.largest() < 2**24 and np.all(x.finite() % 1 == 0) for x in inputs)
    if is_whole and bound < 2**24 and step.op != "rfft" and (step.op != "conv" or inputs[1].is_finite()):
        return 0.0
    if not all(x.is_finite() and x.largest() < 1e4 for x in inputs):
        raise UnfitError
    widened = [np.asarray(magnitude + x.slack) for magnitude, x in zip(magnitudes, inputs, strict=True)]
    inherited = largest_total(widened) - bound if any(x.slack for x in inputs) else 0
    return 2 * inherited + bound * max(epsilon, 1e-13 if epsilon < 1e-10 else 1e-5) + 1e-30


def slack_of(step, inputs, result):
    kind, inherited = OPERATIONS[step.op].kind, sum(x.slack for x in inputs)
    if result.array.dtype.name not in FLOATS or kind == "exact":
        # The sign of a zero from a sum or a maximum is open, and a division would show it.
        if inherited or (
            step.op == "div" and inputs[1].array.dtype.name in FLOATS and not inputs[1].array.all()
        ):
            raise UnfitError
        return 0.0
    epsilon = float(ml_dtypes.finfo(result.array.dtype).eps)
    if kind == "sum":
        return slack_of_sum(step, inputs, epsilon)
    if kind == "math":
        if step.op == "softmax" and (epsilon > 1e-6 or inputs[0].largest() > 20):
            raise UnfitError
        return 3 * inherited + (64 if step.op == "softmax" else 8 if epsilon < 1e-6 else 1) * epsilon
    if not inherited or kind == "moves":
        return inherited
    if kind == "multiplies":
        if not all(x.is_finite() for x in inputs):
            raise UnfitError
        inherited = sum(a.slack * (b.largest() + b.slack) for a, b in (inputs, inputs[::-1]))
    return inherited + epsilon * result.largest() + 1e-30


def answer_for(program, step, earlier):
    if step.op in SOURCES:
        return Answer(data_for(**step.options | {"shape": program.shape_of(step)}))
    inputs = [earlier[i] for i in step.inputs]
    result = Answer(interpreted(step, [x.array for x in inputs]))
    slack = slack_of(step, inputs, result)
    if slack and (result.largest() > 1e4 or any(x.largest() > 1e4 for x in inputs)):  # It might overflow.
        raise UnfitError
    return Answer(result.array, slack)


def answers_for(program):
    answers = []
    for step in program.steps:
        answers.append(answer_for(program, step, answers))
    return answers


def formula_for(program, step, earlier, is_symbolic):
    if step.op in SOURCES:
        return dsl.placeholder(program.shape_of(step, is_symbolic), step.options["dtype"], f"v{len(earlier)}")
    return OPERATIONS[step.op].formula(*(earlier[i] for i in step.inputs), **step.options)


def formulas_for(program, is_symbolic):
    tensors = []
    for step in program.steps:
        tensors.append(formula_for(program, step, tensors, is_symbolic))
    return tensors
