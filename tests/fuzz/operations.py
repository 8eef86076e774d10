"""The steps that programs are made of: each one's formula, its spelling in ONNX, and how it rounds."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass

from opsmith import dsl


@dataclass(frozen=True)
class Operation:
    formula: Callable
    # Gives an operator, its constant inputs and its attributes, or None for options that ONNX cannot express.
    onnx: Callable | None = None
    # "exact" and "moves" give the same bits in any schedule, and "moves" never magnifies an error. A "sum"
    # depends on its order, and "math" on its approximation. "adds" and "multiplies" are exact, and can also
    # take operands that are not.
    kind: str = "exact"


def named(op):
    return lambda: (op, [], {})


def broadcasting(call):
    def formula(*tensors):
        shape = functools.reduce(
            lambda a, b: dsl.shape_util.broadcast_shapes(a, b)[2], [x.shape for x in tensors]
        )
        return call(*(dsl.broadcast(x, shape) for x in tensors))

    return formula


def reduction(call, op, kind):
    return Operation(call, lambda axis, keepdims: (op, [axis], {"keepdims": keepdims}), kind)


def split_axis(x, axis, factor, is_inner):
    size = x.shape[axis] // factor
    return dsl.reshape(
        x, [*x.shape[:axis], *((size, factor) if is_inner else (factor, size)), *x.shape[axis + 1 :]]
    )


def join_axes(x, axis):
    return dsl.reshape(x, [*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])


def trim(x, axis, front, back, step):
    """Takes `front` and `back` elements off the ends."""
    begin, end, stride = [0] * len(x.shape), list(x.shape), [1] * len(x.shape)
    begin[axis], end[axis], stride[axis] = front, end[axis] - back, step
    return dsl.slice(x, begin, end, stride)


def reindex(x, axis, scale, shift, divisor):
    """An index that may leave the tensor, and is then clamped."""
    return dsl.compute(
        x.shape, lambda *i: x[(*i[:axis], (scale * i[axis] + shift) // divisor, *i[axis + 1 :])]
    )


def lower_triangle(x, shift):
    return dsl.compute(x.shape, lambda *i: dsl.select(i[-1] <= i[-2] + shift, x[i], dsl.constant(0, x.dtype)))


def softmax(x, axis):
    powers = dsl.vexp(x - dsl.reduce_max(x, [axis], True))
    return powers / dsl.reduce_sum(powers, [axis], True)


def window_attributes(strides, dilations, pads):
    return {"strides": strides, "dilations": dilations, "pads": pads[::2] + pads[1::2]}


def branch(x, y, probe):
    return dsl.vsel(dsl.broadcast(is_any_true(probe), x.shape), x + y, x * y)


def is_any_true(x):
    return dsl.reduce_any(dsl.cast_to(x, "bool"), list(range(len(x.shape))))


def repeat(x, y, turns):
    return functools.reduce(lambda now, _: y - (now + now), range(turns), x)


def recurrence(x, axis, mixing, across, reverse, gives):
    """Its step rounds in one order, whatever it does across the state's axis `across`."""

    def step(states, row):
        state, earlier = states
        if mixing == "shift":
            state = reindex(state, across, 1, -1, 1)
        if mixing == "peak":
            state = dsl.min(dsl.reduce_max(state, [across], True), state + row)
        state = row - dsl.max(state, earlier)
        return (state, states[0]), dsl.reduce_min(state, [across], True) if gives == "least" else state

    first = dsl.reduce_max(x, [axis])
    (last, _), ys = dsl.scan(step, (first, dsl.broadcast(1, first.shape, x.dtype)), x, axis, reverse)
    return last if gives == "last" else ys


def ragged(reduce):
    """Between each two of `offsets`, or without those over a window round each position."""

    def formula(x, axis, offsets):
        table = dsl.constant(offsets or [0], "int64")

        def element(*i):
            bounds = (table[i[axis]], table[i[axis] + 1]) if offsets else (i[axis] - 20, i[axis] + 2)
            k = dsl.reduce_axis(bounds)
            return reduce(x[(*i[:axis], k, *i[axis + 1 :])], k)

        return dsl.compute(
            [*x.shape[:axis], len(offsets) - 1 if offsets else x.shape[axis], *x.shape[axis + 1 :]], element
        )

    return formula


def last_positive(value, k):
    """Any change in the order of its terms would show."""
    later = dsl.reducer(lambda a, b: (dsl.select(b[1], b[0], a[0]), a[1] | b[1]), (0, False))
    return later((dsl.select(value > 0, value, 0), value > 0), k)[0]


def last_positive_along(x, axis):
    k = dsl.reduce_axis(x.shape[axis])
    return dsl.compute(
        x.shape[:axis] + x.shape[axis + 1 :], lambda *i: last_positive(x[(*i[:axis], k, *i[axis:])], k)
    )


OPERATIONS = {
    "add": Operation(broadcasting(dsl.vadd), named("Add"), "adds"),
    "sub": Operation(broadcasting(dsl.vsub), named("Sub"), "adds"),
    "mul": Operation(broadcasting(dsl.vmul), named("Mul"), "multiplies"),
    "max": Operation(broadcasting(dsl.vmax), named("Max"), "moves"),
    "min": Operation(broadcasting(dsl.vmin), named("Min"), "moves"),
    **{
        name: Operation(broadcasting(getattr(dsl, "v" + name))) for name in ("div", "mod", "shl", "shr", "or")
    },
    "xor": Operation(broadcasting(dsl.vxor), named("BitwiseXor")),
    "less": Operation(broadcasting(lambda a, b: dsl.vcmp(a, b, "lt")), named("Less")),
    "equal": Operation(broadcasting(lambda a, b: dsl.vcmp(a, b, "eq")), named("Equal")),
    "where": Operation(broadcasting(dsl.vsel), named("Where")),
    "neg": Operation(lambda x: -x, named("Neg"), "moves"),
    "abs": Operation(dsl.vabs, named("Abs"), "moves"),
    "relu": Operation(dsl.vrelu, named("Relu"), "moves"),
    "not": Operation(dsl.vnot, named("BitwiseNot")),
    "sqrt": Operation(dsl.vsqrt, named("Sqrt")),
    "floor": Operation(lambda x: dsl.floor(x, x.dtype), named("Floor")),
    "round": Operation(lambda x: dsl.round(x, x.dtype), named("Round")),
    "plus": Operation(dsl.vadds),
    "times": Operation(dsl.vmuls),
    "cast": Operation(dsl.cast_to, lambda dtype: ("Cast", [], {"to": dtype})),
    **{
        name.lower(): Operation(getattr(dsl, "v" + name.lower()), named(name), "math")
        for name in ("Tanh", "Sigmoid", "Erf", "Sin")
    },
    "softmax": Operation(softmax, lambda axis: ("Softmax", [], {"axis": axis}), "math"),
    "sum": reduction(dsl.reduce_sum, "ReduceSum", "sum"),
    "largest": reduction(dsl.reduce_max, "ReduceMax", "moves"),
    "smallest": reduction(dsl.reduce_min, "ReduceMin", "moves"),
    "argmax": Operation(dsl.argmax, lambda **options: ("ArgMax", [], options)),
    "cumsum": Operation(dsl.cumsum, lambda axis, **options: ("CumSum", [axis], options), "sum"),
    "recurrence": Operation(recurrence),
    "ragged_sum": Operation(ragged(dsl.sum), None, "sum"),
    "ragged_largest": Operation(ragged(dsl.maximum), None, "moves"),
    "ragged_last": Operation(ragged(last_positive)),
    "last_positive": Operation(last_positive_along),
    "rfft": Operation(dsl.rfft, None, "sum"),
    "sort": Operation(lambda x, axis, direction: dsl.sort(x, axis, direction)[0], None, "moves"),
    "matmul": Operation(
        dsl.matmul, lambda trans_a, trans_b: None if trans_a or trans_b else ("MatMul", [], {}), "sum"
    ),
    "conv": Operation(
        dsl.conv, lambda group, **window: ("Conv", [], {"group": group, **window_attributes(**window)}), "sum"
    ),
    "spread": Operation(dsl.dilation, None, "moves"),
    "max_pool": Operation(
        dsl.max_pool,
        lambda size, **window: ("MaxPool", [], {"kernel_shape": size, **window_attributes(**window)}),
        "moves",
    ),
    "transpose": Operation(dsl.transpose, lambda axes: ("Transpose", [], {"perm": axes}), "moves"),
    "split_axis": Operation(split_axis, None, "moves"),
    "join_axes": Operation(join_axes, None, "moves"),
    "new_axis": Operation(
        lambda x, axis: dsl.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]]),
        lambda axis: ("Unsqueeze", [[axis]], {}),
        "moves",
    ),
    "trim": Operation(
        trim,
        lambda axis, front, back, step: ("Slice", [[front], [-back or 2**62], [axis], [step]], {}),
        "moves",
    ),
    "pad": Operation(dsl.pad, lambda before, after: ("Pad", [before + after], {}), "moves"),
    "concat": Operation(
        lambda *all, axis: dsl.concat(all, axis), lambda axis: ("Concat", [], {"axis": axis}), "moves"
    ),
    "reindex": Operation(reindex, None, "moves"),
    "lower_triangle": Operation(lower_triangle, lambda shift: ("Trilu", [shift], {"upper": 0}), "moves"),
    "gather": Operation(dsl.gather, None, "moves"),
    "scatter": Operation(
        lambda x, indices, updates, reduction: dsl.scatter(x, indices, updates, reduction, is_ref=False)
    ),
    # In a graph, these two are an `If` and a `Loop`.
    "branch": Operation(branch),
    "repeat": Operation(repeat),
}


@dsl.register_op_compute("FuzzStep")
def fuzz_step(*inputs, op: str, options: str):
    return OPERATIONS[op].formula(*inputs, **json.loads(options))


dsl.register_op_compute("FuzzAny")(is_any_true)
