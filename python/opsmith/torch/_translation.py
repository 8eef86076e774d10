"""One node of an ATen graph as a formula."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from opsmith import dsl
from opsmith._arrays import dtype_name
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch._operator import OPERATORS, formula_spelled, gradient
from opsmith.torch._sizes import size_from
from opsmith.torch.aten import TRANSLATIONS
from opsmith.torch.aten.common import Type

DTYPES = {"float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"}
# The result's type says all that these do.
IDLE_ARGUMENTS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def type_of(tensor: Any) -> Type:
    name = dtype_name(tensor.dtype)
    if tensor.device.type != "cpu" or tensor.layout is not torch.strided or name not in DTYPES:
        raise Error(f"got a tensor of {name} on {tensor.device}, with the layout {tensor.layout}")
    if tensor.is_neg():
        raise Error("got a tensor whose negation is still to be done")
    return Type(tuple(map(size_from, tensor.shape)), name)


@dataclass(frozen=True)
class Translation:
    """`formula` takes a tensor for each of `inputs`, and gives the node's results that are tensors."""

    inputs: list[Node]
    formula: Callable[..., list[Tensor]]
    symbols: set[str]


def _function_for(target: Any) -> Callable[..., Any]:
    """It takes the results' types, and the arguments by their names."""
    name = target.name().partition(".")[0] if isinstance(target, torch._ops.OpOverload) else ""
    if name in OPERATORS:

        def own(out: object, /, **arguments: Any) -> Any:
            tensors, spelling = OPERATORS[name].taken_apart(list(arguments.values()))
            return OPERATORS[name].bound(spelling).formula(*tensors)

        return own
    if name == gradient._qualname:
        return lambda out, tensors, of: formula_spelled(of).formula(*tensors)
    if name not in TRANSLATIONS:
        raise Error("opsmith has no formula for it")
    return TRANSLATIONS[name]


def _arguments_of(node: Any) -> dict[str, Any]:
    arguments = {}
    for position, parameter in enumerate(node.target._schema.arguments):
        is_given = position < len(node.args)
        value = node.args[position] if is_given else node.kwargs.get(parameter.name, parameter.default_value)
        if node.target.namespace != "aten":
            arguments[parameter.name] = value
        elif parameter.name not in IDLE_ARGUMENTS:
            arguments["x" if parameter.name in ("self", "input") else parameter.name] = value
    return arguments


def translated(node: Node) -> Translation:
    """Raises an `Error` that says why, if it cannot be."""
    function, arguments = _function_for(node.target), _arguments_of(node)
    out = tree_map(lambda x: type_of(x) if isinstance(x, torch.Tensor) else x, value_of(node))
    wanted = [each for each in tree_leaves(out) if each is not None]
    if not wanted or not all(isinstance(each, Type) for each in wanted):
        raise Error("its result is no tensor")
    inputs = [each for each in node.all_input_nodes if is_tensor(each)]
    sizes = {}
    for each in node.all_input_nodes:
        if not is_tensor(each):
            if not isinstance(value_of(each), torch.SymInt | int):
                raise Error(f"got the argument {value_of(each)}, which is known only at run time")
            sizes[each] = size_from(value_of(each))
    types = [type_of(value_of(each)) for each in inputs]

    def formula(*tensors: Tensor) -> list[Tensor]:
        known = sizes | dict(zip(inputs, tensors, strict=True))
        made = function(out, **torch.fx.map_arg(arguments, known.__getitem__))
        made = made if isinstance(made, list | tuple) else [made]
        results = [y for y, own in zip(made, tree_leaves(out), strict=True) if own is not None]
        return [_as_type(y, own) for y, own in zip(results, wanted, strict=True)]

    try:
        formula(*(dsl.placeholder(each.shape, each.dtype, f"input{i}") for i, each in enumerate(types)))
    except TypeError as error:
        raise Error(f"opsmith has no formula for these arguments: {error}") from None
    every_size = [*sizes.values(), *(size for each in types + wanted for size in each.shape)]
    return Translation(
        inputs, formula, {name for size in every_size if isinstance(size, dsl.Dim) for name in size.symbols()}
    )


def _as_type(tensor: Tensor, wanted: Type) -> Tensor:
    """The two algebras may write one size in two ways."""
    sizes = zip(tensor.shape, wanted.shape, strict=False)
    if tensor.rank != len(wanted.shape) or any(
        a != b and isinstance(a, int) and isinstance(b, int) for a, b in sizes
    ):
        raise Error(f"its formula gives {tensor}, expected the shape {wanted.shape}")
    tensor = tensor if tensor.shape == wanted.shape else dsl.reshape(tensor, wanted.shape)
    return tensor if tensor.dtype == wanted.dtype else tensor.astype(wanted.dtype)


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_view(node: Any) -> bool:
    source = node.args[0] if is_item(node) else node
    return isinstance(source.target, torch._ops.OpOverload) and bool(source.target.is_view)
