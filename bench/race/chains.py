"""Random chains of two to six layers at realistic sizes, each as an ONNX model and as eager PyTorch."""

import importlib
import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from race.contenders import agrees
from race.timing import Array

torch = importlib.import_module("torch")
F = torch.nn.functional

CHANNELS = [1, 3, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512]
BATCHES = [1, 1, 2, 4, 8, 16]
SIDES = {1: [64, 250, 1000, 4096], 2: [7, 14, 28, 32, 56, 64, 112, 128], 3: [8, 12, 16, 24, 32]}
# Smaller chains would time the call, and larger ones would make the race slow.
ELEMENTS = range(50_000, 6_000_000)
MOST_MULTIPLY_ADDS = 3e9


class Chain:
    """`last` names the newest value. Shapes come from running each step on PyTorch's meta device."""

    def __init__(self, draw: random.Random, shape: Sequence[int]) -> None:
        self.draw = draw
        self.values = np.random.default_rng(draw.getrandbits(32))
        self.input = self.values.standard_normal(shape, np.float32)
        self.declared: list[int | str] = list(shape)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.steps: list[tuple[str, Callable[..., Any], Sequence[str]]] = []
        self.metas = {"x": torch.empty(shape, device="meta")}
        self.words: list[str] = []
        self.multiply_adds = 0
        self.last = "x"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.metas[self.last].shape)

    def constant(self, array: Array) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        self.metas[name] = torch.from_numpy(array).to("meta")
        return name

    def weights(self, *shape: int, fan_in: int = 1, mean: float = 0) -> str:
        return self.constant(self.values.standard_normal(shape, np.float32) / fan_in**0.5 + mean)

    def node(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], **attributes))
        return name

    def step(self, output: str, function: Callable[..., Any], inputs: Sequence[str]) -> None:
        """Says how PyTorch computes what the nodes up to `output` do."""
        self.metas[output] = function(*(self.metas[name] for name in inputs))
        self.steps.append((output, function, inputs))
        self.last = output

    def add(self, op: str, function: Callable[..., Any], *others: str, **attributes: Any) -> None:
        inputs = [self.last, *others]
        self.step(self.node(op, inputs, **attributes), function, inputs)

    def save(self, path: Path) -> Path:
        make = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
        graph = onnx.helper.make_graph(
            self.nodes,
            "chain",
            [make("x", shape=self.declared)],
            [make(self.last, shape=[None] * len(self.shape))],
            [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [onnx.helper.make_opsetid("", 20)]
        onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
        return path

    def is_only_rounding(self) -> bool:
        """The logsumexp of a log_softmax is 0 but for its last bits, on which no two runtimes agree."""
        threads = torch.get_num_threads()
        return not agrees(self.eager(threads, scale=1 + 2**-20)(), [self.eager(threads)().numpy()])

    def module(self) -> Any:
        weights = {name: torch.from_numpy(array) for name, array in self.constants.items()}
        module = torch.nn.Module()
        module.weights = torch.nn.ParameterDict(
            {name: torch.nn.Parameter(x, False) for name, x in weights.items()}
        )
        module.forward = lambda x: self.applied({"x": x, **{name: module.weights[name] for name in weights}})
        return module

    def applied(self, values: dict[str, Any]) -> Any:
        for output, function, inputs in self.steps:
            values[output] = function(*(values[name] for name in inputs))
        return values[self.last]

    def eager(self, threads: int, scale: float = 1) -> Callable[[], Any]:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        arrays = {"x": self.input * scale, **self.constants}
        given = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return lambda: self.applied(dict(given))

    def __str__(self) -> str:
        sizes = (
            f"{size}{'?' * (size != own)}" for size, own in zip(self.input.shape, self.declared, strict=True)
        )
        return f"[{', '.join(sizes)}] {', '.join(self.words)}"


def convolution(chain: Chain, is_transposed: bool = False, keeps_size: bool = False) -> str:
    draw, (_, inputs, *sides) = chain.draw, chain.shape
    rank, outputs = len(sides), draw.choice(CHANNELS)
    groups = draw.choice([1] * 7 + [math.gcd(inputs, outputs, 4), math.gcd(inputs, outputs, 8), inputs])
    outputs = inputs if groups == inputs > 1 else outputs
    if is_transposed:
        size, stride, pad = draw.choice([(2, 2, 0), (3, 1, 1), (3, 2, 1), (4, 2, 1), (3, 2, 0), (8, 4, 2)])
        dilation = 1
    else:
        size = draw.choice([1, 1, 3, 3, 3, 5] + [7] * (rank < 3))
        stride = 1 if keeps_size else draw.choice([1, 1, 1, 2])
        dilation = draw.choice([1, 1, 1, 1, 2, 3]) if size > 1 else 1
        pad = dilation * (size // 2) * (keeps_size or draw.random() < 0.7)
    fan_in = inputs // groups * size**rank
    leading = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
    function = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")
    chain.add(
        "ConvTranspose" if is_transposed else "Conv",
        partial(function, stride=stride, padding=pad, dilation=dilation, groups=groups),
        chain.weights(*leading, *[size] * rank, fan_in=fan_in),
        chain.weights(outputs, fan_in=16),
        strides=[stride] * rank,
        pads=[pad] * 2 * rank,
        dilations=[dilation] * rank,
        group=groups,
    )
    chain.multiply_adds += math.prod(chain.shape) * fan_in // (stride**rank if is_transposed else 1)
    details = "".join(
        f" {key}{value}" for key, value in zip("sdg", (stride, dilation, groups), strict=True) if value > 1
    )
    return f"conv{'T' * is_transposed}({outputs} k{size}{details}{f' p{pad}' * (pad > 0)})"


def linear(chain: Chain) -> str:
    inputs, outputs = chain.shape[-1], chain.draw.choice([10, 64, 128, 256, 384, 512, 1000, 2048])
    weights, bias = chain.weights(inputs, outputs, fan_in=inputs), chain.weights(outputs, fan_in=16)
    turned = torch.from_numpy(chain.constants[weights]).T.contiguous().numpy()
    output = chain.node("Add", [chain.node("MatMul", [chain.last, weights]), bias])
    chain.step(output, F.linear, [chain.last, chain.constant(turned), bias])
    chain.multiply_adds += math.prod(chain.shape) * inputs
    return f"linear({outputs})"


def gram(chain: Chain) -> str:
    """A product with no constant factor."""
    rank, inputs = len(chain.shape), chain.shape[-1]
    turned = chain.node("Transpose", [chain.last], perm=[*range(rank - 2), rank - 1, rank - 2])
    product = chain.node("MatMul", [chain.last, turned])
    scale = chain.constant(np.array(1 / inputs, np.float32))
    chain.step(chain.node("Mul", [product, scale]), lambda x, by: x @ x.mT * by, [chain.last, scale])
    chain.multiply_adds += math.prod(chain.shape) * inputs
    return "gram"


def batch_norm(chain: Chain) -> str:
    count = chain.shape[1]
    parameters = [chain.weights(count, fan_in=64, mean=mean) for mean in (1, 0, 0, 2)]
    chain.add("BatchNormalization", lambda x, w, b, mean, var: F.batch_norm(x, mean, var, w, b), *parameters)
    return "batch_norm"


def instance_norm(chain: Chain) -> str:
    parameters = [chain.weights(chain.shape[1], fan_in=64, mean=mean) for mean in (1, 0)]
    chain.add("InstanceNormalization", lambda x, w, b: F.instance_norm(x, weight=w, bias=b), *parameters)
    return "instance_norm"


def group_norm(chain: Chain) -> str:
    """As PyTorch exports it."""
    x, (_, count, *sides) = chain.last, chain.shape
    groups = math.gcd(count, chain.draw.choice([4, 8, 32]))
    grouped = chain.node("Reshape", [x, chain.constant(np.array([0, groups, -1]))])
    plain = [chain.constant(np.full(groups, value, np.float32)) for value in (1, 0)]
    back = chain.node(
        "Reshape", [chain.node("InstanceNormalization", [grouped, *plain]), chain.node("Shape", [x])]
    )
    scale, bias = (chain.weights(count, *[1] * len(sides), fan_in=64, mean=mean) for mean in (1, 0))
    output = chain.node("Add", [chain.node("Mul", [back, scale]), bias])
    chain.step(output, lambda x, w, b: F.group_norm(x, groups, w.view(-1), b.view(-1)), [x, scale, bias])
    return f"group_norm({groups})"


def layer_norm(chain: Chain) -> str:
    parameters = [chain.weights(chain.shape[-1], fan_in=64, mean=mean) for mean in (1, 0)]
    chain.add("LayerNormalization", lambda x, w, b: F.layer_norm(x, w.shape, w, b), *parameters)
    return "layer_norm"


def pool(chain: Chain) -> str:
    rank, kind = len(chain.shape) - 2, chain.draw.choice(["max", "avg"])
    size, stride, pad = chain.draw.choice([(2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 1, 1), (4, 4, 0), (7, 1, 3)])
    chain.add(
        "MaxPool" if kind == "max" else "AveragePool",
        partial(getattr(F, f"{kind}_pool{rank}d"), kernel_size=size, stride=stride, padding=pad),
        kernel_shape=[size] * rank,
        strides=[stride] * rank,
        pads=[pad] * 2 * rank,
        **({"count_include_pad": 1} if kind == "avg" else {}),
    )
    return f"{kind}_pool(k{size} s{stride})"


def reduction(chain: Chain) -> str:
    rank = len(chain.shape)
    axes = chain.draw.choice([[axis] for axis in range(rank)] + [list(range(2, rank)) or [1]] * 2)
    functions = {
        "Sum": torch.sum,
        "Mean": torch.mean,
        "Max": torch.amax,
        "Min": torch.amin,
        "LogSumExp": torch.logsumexp,
    }
    name = chain.draw.choice(list(functions))
    output = chain.node(f"Reduce{name}", [chain.last, chain.constant(np.array(axes))])
    chain.step(output, partial(functions[name], dim=axes, keepdim=True), [chain.last])
    return f"{name.lower()}{axes}"


def softmax(chain: Chain) -> str:
    axis = chain.draw.choice([1, len(chain.shape) - 1])
    name, function = chain.draw.choice([("Softmax", F.softmax), ("LogSoftmax", F.log_softmax)])
    chain.add(name, partial(function, dim=axis), axis=axis)
    return f"{function.__name__}[{axis}]"


def activation(chain: Chain) -> str:
    functions = {
        "Relu": F.relu,
        "LeakyRelu": F.leaky_relu,
        "Sigmoid": torch.sigmoid,
        "Tanh": torch.tanh,
        "Gelu": F.gelu,
        "Elu": F.elu,
        "HardSwish": F.hardswish,
        "Mish": F.mish,
        "Softplus": F.softplus,
    }
    name = chain.draw.choice([*functions, "Relu", "Relu", "SiLU"])
    if name == "SiLU":
        chain.step(chain.node("Mul", [chain.last, chain.node("Sigmoid", [chain.last])]), F.silu, [chain.last])
    else:
        chain.add(name, functions[name])
    return name.lower()


def concat(chain: Chain) -> str:
    """Of a convolution with its input, or with another."""
    start, pieces, words = chain.last, [], []
    for is_computed in (chain.draw.random() < 0.5, True):
        chain.last = start
        words.append(convolution(chain, keeps_size=True) if is_computed else "x")
        pieces.append(chain.last)
    chain.step(chain.node("Concat", pieces, axis=1), lambda *parts: torch.cat(parts, 1), pieces)
    return f"concat({', '.join(words)})"


Layer = Callable[[Chain], str]
transposed: Layer = partial(convolution, is_transposed=True)
ANYWHERE: list[Layer] = [*[activation] * 4, reduction, reduction, softmax]
ON_IMAGES: list[Layer] = [convolution] * 3 + [
    transposed,
    concat,
    pool,
    pool,
    batch_norm,
    group_norm,
    instance_norm,
]
ON_ROWS: list[Layer] = [*[linear] * 3, layer_norm, layer_norm, gram]


def _attempt(draw: random.Random) -> Chain | None:
    rank = draw.choice([0, 0, 1, 2, 2, 2, 2, 3])
    if rank == 0:
        rows = draw.choice([[128], [512], [2048], [draw.choice(BATCHES), draw.choice([50, 128, 197, 512])]])
        shape = [*rows, draw.choice([64, 128, 256, 384, 768, 1024])]
        first, later, open_axes = [linear] * 3 + ON_ROWS, ON_ROWS, len(rows)
    else:
        shape = [draw.choice(BATCHES), draw.choice(CHANNELS), *[draw.choice(SIDES[rank])] * rank]
        first, later, open_axes = [convolution] * 8 + [transposed] * 3 + ON_IMAGES, ON_IMAGES, len(shape)
    if math.prod(shape) not in ELEMENTS:
        return None
    chain = Chain(draw, shape)
    for axis in draw.choice([[], [], [], [0], range(open_axes)]):
        chain.declared[axis] = f"size{axis}" if axis != 1 or rank == 0 else shape[axis]
    for position in range(draw.randint(2, 6)):
        # A norm over a handful of elements would magnify the rounding that the answers differ by.
        is_spent = math.prod(chain.shape[2:] if rank else chain.shape[-1:]) < 8
        layers = [activation] if is_spent else first if position == 0 else later + ANYWHERE
        try:
            chain.words.append(draw.choice(layers)(chain))
        except RuntimeError:  # A window that does not fit.
            return None
        if not 0 < math.prod(chain.shape) < ELEMENTS.stop or chain.multiply_adds > MOST_MULTIPLY_ADDS:
            return None
    # An answer that is the same everywhere would check nothing.
    answer = chain.eager(torch.get_num_threads())()
    return chain if answer.max() - answer.min() > 1e-3 * answer.abs().max() else None


def random_chain(seed: int, number: int) -> Chain:
    draw = random.Random(f"{seed}/{number}")
    while (chain := _attempt(draw)) is None or chain.is_only_rounding():
        pass
    return chain
