"""`tbe.tvm`: leaves, and raw formulas."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opsmith import dsl
from opsmith.dsl._values import Scalar, Size, Sizes
from opsmith.tbe.tensors import Const, IterVar, Tensor, Var, scalar_for, viewed_as


def _dtype(name: str) -> str:
    """A bit is a bool here."""
    return "bool" if name == "uint1" else name


def placeholder(
    shape: Sizes | Size, dtype: str | None = None, name: str = "", attrs: Mapping[str, object] | None = None
) -> Tensor:
    sizes = [shape] if isinstance(shape, int | dsl.Dim) else list(shape)
    desc: dict[str, object] = {"shape": sizes, "dtype": _dtype(dtype or "float32")}
    if builtins.any(isinstance(size, Var) for size in sizes):
        desc["range"] = [size.bound if isinstance(size, Var) else (0, None) for size in sizes]
    tensor = viewed_as(Tensor, dsl.placeholder(desc, name=name))
    tensor.attrs, tensor.is_placeholder = dict(attrs or {}), True
    return tensor


def const(value: Scalar, dtype: str | None = None) -> dsl.Expr:
    if isinstance(value, dsl.Dim | dsl.Expr):
        return value.astype(_dtype(dtype)) if dtype else dsl.cast(value, getattr(value, "dtype", "int64"))
    if dtype is None:
        dtype = "bool" if isinstance(value, bool) else "int32" if isinstance(value, int) else "float32"
    value = scalar_for(str(dtype), value)
    constant = viewed_as(Const, dsl.constant(value, _dtype(dtype)))
    constant.value = value
    return constant


def convert(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(value)
    return const(value) if isinstance(value, int | float) else value


def _limits(dtype: str) -> Any:
    if dtype == "bfloat16":  # Importing ml_dtypes can take a second.
        return importlib.import_module("ml_dtypes").finfo(dtype)
    return np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)


def min_value(dtype: str) -> dsl.Expr:
    return const((float if "float" in dtype else int)(_limits(dtype).min), dtype)


def max_value(dtype: str) -> dsl.Expr:
    return const((float if "float" in dtype else int)(_limits(dtype).max), dtype)


def var(name: str, dtype: str = "int32") -> dsl.Dim:
    """A symbolic size."""
    return dsl.Dim(name)


def compute(
    shape: Sizes,
    fcompute: Callable[..., Scalar],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Tensor:
    """Any formula will do, so `tag` is not read."""
    tensor = viewed_as(Tensor, dsl.compute(shape, fcompute, name))
    tensor.attrs = dict(attrs or {})
    return tensor


def reduce_axis(dom: Any, name: str = "k") -> dsl.Expr:
    """Over the half-open range `dom`."""
    begin, end = dom
    return viewed_as(IterVar, dsl.reduce_axis(end if isinstance(begin, int) and begin == 0 else dom))


def sum(expr: Scalar, axis: dsl.Expr | Sequence[dsl.Expr]) -> dsl.Expr:
    return dsl.sum(expr, axis)


def _extreme(
    of_two: Callable[..., Any], along: Callable[..., Any], expr: Scalar, others: Sequence[Any], axis: Any
) -> Any:
    """A reduction if it has axes, by keyword or by position. Otherwise the extreme of its arguments."""
    if axis is None and len(others) == 1 and isinstance(others[0], IterVar | list | tuple):
        axis = others[0]
    return functools.reduce(of_two, others, expr) if axis is None else along(expr, axis)


def max(expr: Scalar, *others: Any, axis: dsl.Expr | Sequence[dsl.Expr] | None = None) -> Any:
    return _extreme(dsl.max, dsl.maximum, expr, others, axis)


def min(expr: Scalar, *others: Any, axis: dsl.Expr | Sequence[dsl.Expr] | None = None) -> Any:
    return _extreme(dsl.min, dsl.minimum, expr, others, axis)


def all(*conditions: Scalar) -> Any:
    return functools.reduce(operator.and_, conditions)


def any(*conditions: Scalar) -> Any:
    return functools.reduce(operator.or_, conditions)


def tag_scope(tag: str) -> contextlib.AbstractContextManager[None]:
    """Also a decorator."""
    return _no_effect()


def cce(*options: object) -> contextlib.AbstractContextManager[None]:
    """`tvm.target.cce`. The target is one of the options of `build`."""
    return _no_effect()


@contextlib.contextmanager
def _no_effect() -> Any:
    yield


_SAME = "abs exp log sqrt rsqrt tanh sigmoid erf sin cos floor ceil trunc round select"

ALIASES: dict[str, object] = {
    **{name: getattr(dsl, name) for name in _SAME.split()},
    "if_then_else": dsl.select,
    "power": dsl.pow,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "Tensor": dsl.Tensor,
}
