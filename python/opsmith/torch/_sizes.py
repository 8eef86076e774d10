"""PyTorch's symbolic sizes as ours, and ours as PyTorch's."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl._values import Size

# By the name of sympy's class.
_FROM_SYMPY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": dsl.min,
    "Max": dsl.max,
}

# By what a `Dim` prints as.
_TO_TORCH: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    "div": lambda a, b: a // torch.sym_max(b, 1),
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def _from_sympy(expression: Any) -> Size:
    kind = type(expression).__name__
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol and expression.name.startswith("s"):  # Any other waits for data.
        return dsl.Dim(expression.name)
    if kind == "Pow" and expression.exp.is_Integer and expression.exp > 0:
        return functools.reduce(operator.mul, [_from_sympy(expression.base)] * int(expression.exp))
    if kind not in _FROM_SYMPY:
        raise Error(f"got the size {expression}, expected arithmetic on the inputs' sizes")
    return functools.reduce(_FROM_SYMPY[kind], map(_from_sympy, expression.args))


def size_from(size: Any) -> Size:
    return _from_sympy(size.node.expr) if isinstance(size, torch.SymInt) else int(size)


def traced_size(size: Size, symbols: Mapping[str, Any]) -> Any:
    def value(node: Any) -> Any:
        if isinstance(node, ast.Constant | ast.Name):
            return node.value if isinstance(node, ast.Constant) else symbols[node.id]
        if isinstance(node, ast.Call):
            return _TO_TORCH[node.func.id](*map(value, node.args))  # type: ignore[attr-defined]
        operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
        return _TO_TORCH[type(node.op)](*map(value, operands))

    return value(ast.parse(str(size), mode="eval").body)
