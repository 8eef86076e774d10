"""Random programs. A step is proposed blindly, and kept if the DSL takes it and it has one right answer."""

import math
import random

import opsmith
from fuzz.programs import FLOATS, INTEGERS, SOURCES, Program, Step, UnfitError, answer_for, formula_for

DTYPES = FLOATS + INTEGERS + ["bool"]
BYTES = ["int8", "uint8"]
SIZES = [
    0,
    *[1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 70] * 3,
    1,
    1,
    1,
    130,
    300,
    1100,
]
MOST_ELEMENTS = 12000
MOST_TERMS = 300000


class Generator:
    def __init__(self, seed, is_network):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.tensors, self.answers = [], []
        while True:
            shape = [self.pick(SIZES) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4]))]
            if is_network:
                sides = self.pick([[150], [33, 14], [9, 24], [12, 12], [4, 5, 17]])
                shape = [self.pick([1, 2, 3]), self.pick([1, 3, 8, 16, 20]), *sides]
            if math.prod(max(size, 1) for size in shape) <= MOST_ELEMENTS // 2:
                break
        sizes = {f"n{axis}": size for axis, size in enumerate(shape) if self.random.random() < 0.35}
        self.program = Program([], [], sizes)
        self.kinds = self.pick([["whole"], ["whole"], ["whole", "special"], ["fractions"], ["bits", "whole"]])
        shape = [f"n{axis}" if f"n{axis}" in sizes else size for axis, size in enumerate(shape)]
        self.source(shape, self.pick(["float32"] * 10 + DTYPES), "input")

    def add(self, op, *inputs, **options):
        step = Step(op, list(inputs), options)
        tensor = formula_for(self.program, step, self.tensors, is_symbolic=True)
        shape = self.sizes_of(tensor)
        if len(shape) > 5 or math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
            raise UnfitError
        if op in ("matmul", "conv"):
            factor = self.answers[inputs[1]].array
            terms = (
                factor.shape[-1 if options.get("trans_b") else -2]
                if op == "matmul"
                else math.prod(factor.shape[1:])
            )
            if terms * math.prod(shape) > MOST_TERMS:
                raise UnfitError
        self.answers.append(answer_for(self.program, step, self.answers))
        self.tensors.append(tensor)
        self.program.steps.append(step)
        return len(self.tensors) - 1

    def sizes_of(self, tensor):
        return [size if isinstance(size, int) else size.evaluate(self.program.sizes) for size in tensor.shape]

    def source(self, shape, dtype, op=None, data=None):
        shape = [size if isinstance(size, int) else str(size) for size in shape]
        if any(isinstance(size, str) and size not in self.program.sizes for size in shape):
            raise UnfitError
        op = op or ("input" if any(isinstance(size, str) for size in shape) else self.pick(SOURCES))
        return self.add(
            op, shape=shape, dtype=dtype, data=data or self.pick(self.kinds), seed=self.random.randrange(1000)
        )

    def value(self):
        return (
            len(self.tensors) - 1 if self.random.random() < 0.7 else self.random.randrange(len(self.tensors))
        )

    def partner(self, x, dtype=None):
        """An earlier value or a new one, which broadcasts to `x`."""
        shape, dtype = self.tensors[x].shape, dtype or self.tensors[x].dtype
        fitting = [
            i
            for i, other in enumerate(self.tensors)
            if other.dtype == dtype
            and len(other.shape) <= len(shape)
            and all(a in (1, b) for a, b in zip(other.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.random.random() < 0.6:
            return self.pick(fitting)
        return self.source([self.pick([size, size, 1]) for size in shape[self.pick([0, 0, 1, 2]) :]], dtype)

    def elementwise(self, x):
        match self.random.randrange(9):
            case 0 | 1 | 2:
                self.add(
                    self.pick(["add", "sub", "mul", "max", "min"]),
                    *self.random.sample([x, self.partner(x)], 2),
                )
            case 3:
                self.add(
                    self.pick(["div", "mod", "shl", "shr", "or", "xor", "less", "equal"]), x, self.partner(x)
                )
            case 4:
                self.add("where", self.add("less", x, self.partner(x)), self.partner(x), x)
            case 5:
                self.add(
                    self.pick(
                        [
                            "neg",
                            "abs",
                            "relu",
                            "not",
                            "sqrt",
                            "floor",
                            "round",
                            "tanh",
                            "sigmoid",
                            "erf",
                            "sin",
                        ]
                    ),
                    x,
                )
            case 6:
                self.add(self.pick(["plus", "times"]), x, scalar=self.pick([0, 1, -1, 2, 3, 0.5, 0.1, 100]))
            case _:
                self.add("cast", x, dtype=self.pick(DTYPES))

    def axis_of(self, x):
        if not self.tensors[x].shape:
            raise UnfitError
        return self.random.randrange(len(self.tensors[x].shape))

    def view(self, x):
        shape, axis = self.tensors[x].shape, self.axis_of(x)
        match self.random.randrange(11):
            case 0 | 1:
                self.add("transpose", x, axes=self.random.sample(range(len(shape)), len(shape)))
            case 2 | 3 if isinstance(shape[axis], int):
                self.add(
                    "split_axis",
                    x,
                    axis=axis,
                    factor=self.pick([2, 3, 4, 8, 16]),
                    is_inner=self.pick([True, False]),
                )
            case 4 if axis > 0:
                self.add("join_axes", x, axis=axis - 1)
            case 5 if self.answers[x].array.shape[axis] > 3:
                self.add(
                    "trim",
                    x,
                    axis=axis,
                    front=self.pick([0, 1, 2]),
                    back=self.pick([0, 1]),
                    step=self.pick([1, 1, 2, 3]),
                )
            case 6:
                self.add(
                    "pad",
                    x,
                    **{side: [self.pick([0, 0, 0, 1, 3]) for _ in shape] for side in ("before", "after")},
                )
            case 7:
                other = self.source(
                    [*shape[:axis], self.pick(SIZES[:12]), *shape[axis + 1 :]], self.tensors[x].dtype
                )
                self.add("concat", *self.random.choices([x, x, other], k=self.pick([2, 2, 3, 9])), axis=axis)
            case 8:
                self.add(
                    "reindex",
                    x,
                    axis=axis,
                    scale=self.pick([-1, 1, 2]),
                    shift=self.pick([-2, 0, 1, 7]),
                    divisor=self.pick([1, 1, 2, 3]),
                )
            case 9 if len(shape) > 1:
                self.add("lower_triangle", x, shift=self.pick([-1, 0, 2]))
            case _:
                self.add("new_axis", x, axis=axis)

    def reduction(self, x):
        axis = self.axis_of(x)
        match self.random.randrange(8):
            case 0:
                self.add("argmax", x, axis=axis, keepdims=self.pick([True, False]))
            case 1:
                self.add(
                    "cumsum",
                    x,
                    axis=axis,
                    exclusive=self.pick([True, False]),
                    reverse=self.pick([True, False]),
                )
            case 2:
                self.add("softmax", x, axis=self.pick([axis, -1]))
            case 3:
                self.add("sort", x, axis=axis, direction=self.pick(["ascend", "descend"]))
            case turn:
                axes = sorted({axis, self.pick([axis, self.axis_of(x)])})
                total = self.add(
                    self.pick(["sum", "sum", "largest", "smallest"]), x, axis=axes, keepdims=turn > 4
                )
                if turn > 5:
                    self.add("sub", x, total)

    def recurrence(self, x):
        rank = len(self.tensors[x].shape)
        if rank < 2:
            raise UnfitError
        self.add(
            "recurrence",
            x,
            axis=self.axis_of(x),
            mixing=self.pick(["none", "shift", "peak"]),
            across=self.random.randrange(rank - 1),
            reverse=self.pick([True, False]),
            gives=self.pick(["last", "all", "least"]),
        )

    def ragged(self, x):
        axis = self.axis_of(x)
        length = self.answers[x].array.shape[axis]
        offsets = [self.random.randint(-1, length + 1) for _ in range(self.pick([0, 2, 3, 9]))]
        if self.random.random() < 0.25:
            self.add("last_positive", x, axis=axis)
        else:
            op = self.pick(["ragged_sum", "ragged_largest", "ragged_last"])
            self.add(op, x, axis=axis, offsets=self.pick([offsets, sorted(offsets)]))

    def spectrum(self, x):
        self.add("rfft", x, axis=self.axis_of(x), length=self.pick([None, None, 9, 40]))

    def dequantised(self, narrow, dtype):
        wide = self.add("cast", narrow, dtype=dtype)
        if self.random.random() < 0.6:
            wide = self.add("sub", wide, self.add("cast", self.partner(narrow), dtype=dtype))
        return self.add("times", wide, scalar=2) if self.random.random() < 0.5 else wide

    def factor(self, x, shape, op=None):
        """`x` and a new factor for it. Now and then both come from bytes."""
        if self.random.random() < 0.7:
            return x, self.source(shape, self.tensors[x].dtype, op)
        left, right, wide = self.pick(BYTES), self.pick(BYTES), self.pick(["int32", "float32"])
        x = self.dequantised(self.add("cast", x, dtype=left), wide)
        return x, self.dequantised(self.source(shape, right, op), wide)

    def product(self, x, columns=None):
        shape, trans_a, trans_b = (
            self.tensors[x].shape,
            self.random.random() < 0.15,
            self.random.random() < 0.3,
        )
        if len(shape) < 2:
            raise UnfitError
        matrix = [shape[-2 if trans_a else -1], self.pick(SIZES) if columns is None else columns][
            :: -1 if trans_b else 1
        ]
        batch = shape[:-2] if self.random.random() < 0.4 else []
        return self.add("matmul", *self.factor(x, [*batch, *matrix]), trans_a=trans_a, trans_b=trans_b)

    def pairs(self, x):
        """A table of distances between the rows of `x` and those of another matrix."""
        shape = self.tensors[x].shape
        if len(shape) < 2:
            raise UnfitError
        other = self.source([self.pick(SIZES), shape[-1]], self.tensors[x].dtype)
        rows = self.add("new_axis", x, axis=len(shape) - 1)
        term = self.add(self.pick(["add", "sub", "min"]), rows, other)
        term = self.pick([lambda: term, lambda: self.add("abs", term), lambda: self.add("mul", term, term)])()
        self.add(self.pick(["sum", "largest", "smallest"]), term, axis=[len(shape)], keepdims=False)

    def attention(self, x):
        scores = self.product(x)
        if self.random.random() < 0.3:
            self.elementwise(scores)
        self.product(self.add("softmax", len(self.tensors) - 1, axis=-1))

    def window(self, x):
        shape = self.tensors[x].shape
        if len(shape) < 3 or not isinstance(shape[1], int):
            raise UnfitError
        is_plain = self.random.random() < 0.4
        size = [3 if is_plain else self.pick([1, 1, 2, 3, 5]) for _ in shape[2:]]
        window = {
            name: [1 if is_plain else self.pick([1, 1, 2]) for _ in size] for name in ("strides", "dilations")
        }
        window["pads"] = [self.random.randrange(taps // 2 + 1) for taps in size for _ in range(2)]
        if self.random.random() < 0.25:
            self.add("max_pool", x, size=size, **window)
            return
        group = self.pick([1, 1, 1, 2, shape[1] or 1])
        filters = [group * self.pick([1, 2] if group > 2 else SIZES[1:21]), shape[1] // group, *size]
        self.add(
            "conv",
            *self.factor(x, filters, self.pick(["weight", "weight", "input"])),
            group=group,
            **window,
        )

    def transposed_window(self, x):
        rank = len(self.tensors[x].shape)
        if rank < 3:
            raise UnfitError
        self.window(self.add("spread", x, dilations=[1, 1, *self.random.choices([1, 2, 2, 3], k=rank - 2)]))

    def wide_window(self, x):
        sides = self.sizes_of(self.tensors[x])[2:]
        if not sides:
            raise UnfitError
        size = [self.pick([5, 7] if len(sides) > 1 else [40, 70]) for _ in sides]
        ones, pads = [1] * len(size), [self.pick([0, taps // 2]) for taps in size for _ in range(2)]
        self.add(
            "max_pool", x, size=size, strides=[self.pick([1, 1, 2]) for _ in size], dilations=ones, pads=pads
        )

    def branches(self, x):
        """Two convolutions of one image, side by side."""
        shape = self.tensors[x].shape
        if len(shape) < 3 or not isinstance(shape[1], int):
            raise UnfitError
        ones, pieces = [1] * len(shape[2:]), []
        for taps in self.random.choices([1, 3], k=2):
            filters = [self.pick([2, 5, 16]), shape[1], *[taps] * len(ones)]
            window = {"strides": ones, "dilations": ones, "pads": [taps // 2] * 2 * len(ones)}
            pieces.append(self.add("conv", *self.factor(x, filters, "weight"), group=1, **window))
        self.add("concat", *pieces, axis=1)

    def indexing(self, x):
        axis, count = self.axis_of(x), self.pick(SIZES[:20])
        indices = self.source([count], self.pick(["int32", "int64"]), data=self.pick(["whole", "special"]))
        if self.random.random() < 0.5:
            self.add("gather", x, indices, axis=axis)
        else:
            updates = self.source([count, *self.tensors[x].shape[1:]], self.tensors[x].dtype)
            self.add("scatter", x, indices, updates, reduction=self.pick(["add", "update", "max", "mul"]))

    def control_flow(self, x):
        if self.random.random() < 0.5:
            self.add("branch", x, self.partner(x), self.value())
        else:
            self.add("repeat", x, self.partner(x), turns=self.pick([0, 1, 3]))


def pruned(program):
    """Without the steps that no output needs."""
    needed = set(program.outputs)
    for i in reversed(range(len(program.steps))):
        needed |= set(program.steps[i].inputs if i in needed else ())
    places = {old: new for new, old in enumerate(sorted(needed))}
    steps = [
        Step(step.op, [places[j] for j in step.inputs], step.options)
        for i, step in enumerate(program.steps)
        if i in needed
    ]
    return Program(steps, [places[i] for i in program.outputs], program.sizes)


def random_program(seed):
    # Networks of windows are what tile fusion and the choice of layouts work on.
    is_network = seed % 3 == 2
    g = Generator(seed, is_network)
    moves = [
        *[g.elementwise] * 5,
        *[g.view] * 4,
        *[g.reduction] * 3,
        *[g.product, g.window] * 2,
        *[g.recurrence, g.ragged] * 2,
        g.spectrum,
        g.attention,
        g.pairs,
        g.indexing,
        g.control_flow,
    ]
    if is_network:
        moves += [*[g.window] * 12, *[g.transposed_window, g.wide_window, g.branches] * 3]
    wanted, computed = g.random.randint(2, 10), []
    while len(computed) < wanted:
        before = len(g.tensors)
        try:
            g.pick(moves)(g.value())
        except (opsmith.Error, UnfitError):
            del g.tensors[before:], g.answers[before:], g.program.steps[before:]
        computed = [i for i, step in enumerate(g.program.steps) if step.op not in SOURCES]
    # Whatever nothing reads is an output, and so may be one value that is read.
    read = {i for step in g.program.steps for i in step.inputs}
    outputs = {i for i in computed if i not in read} | set(g.random.sample(computed, g.pick([0, 0, 1])))
    return pruned(Program(g.program.steps, sorted(outputs), g.program.sizes))
