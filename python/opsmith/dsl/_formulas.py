"""Placeholders, `compute`, and what goes inside it."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from opsmith._arrays import Array
from opsmith.dsl._bridge import call as _call
from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    Dim,
    DType,
    Expr,
    Operand,
    Scalar,
    Shape,
    Size,
    Sizes,
    Tensor,
    TensorDesc,
)

_Either = TypeVar("_Either", Tensor, Expr)


def placeholder(shape: Sizes | TensorDesc, dtype: DType = "float32", name: str = "") -> Tensor:
    """An input. A size is an int, a `Dim`, a symbol's name or -1. It also takes a descriptor and a name."""
    if isinstance(shape, Mapping):
        return _described_placeholder(shape, name or ("" if dtype == "float32" else str(dtype)))
    return _placeholder(shape, dtype, name)


@_native
def _placeholder(shape: Sizes, dtype: DType, name: str) -> Tensor: ...
@_native
def _described_placeholder(desc: TensorDesc, name: str) -> Tensor: ...


@overload
def compute(shape: Sizes, formula: Callable[..., Scalar], name: str = ...) -> Tensor: ...
@overload
def compute(
    shape: Sizes, formula: Callable[..., Sequence[Scalar]], name: str = ...
) -> tuple[Tensor, ...]: ...
def compute(shape: Sizes, formula: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose elements `formula` gives, or one for each value if it gives a tuple.

    It takes an index for each axis, or `*indices`.
    """
    arity = 1 if isinstance(shape, int | Dim) else len(shape)
    if inspect.isfunction(formula) and not formula.__code__.co_flags & inspect.CO_VARARGS:
        most = formula.__code__.co_argcount
        arity = builtins.min(builtins.max(arity, most - len(formula.__defaults__ or ())), most)
    return _call("_compute", shape=shape, formula=formula, arity=arity, name=name)


@_native
def var(name: str, dtype: DType = "int32") -> Tensor:
    """A scalar that is passed at launch. Calling it gives its value."""


@overload
def constant(value: float, dtype: DType) -> Expr: ...
@overload
def constant(value: Array | Sequence[Any], dtype: DType | None = None) -> Tensor: ...
def constant(value: Any, dtype: DType | None = None) -> Any:
    """An element. From an array or a list, a table that becomes part of the kernel."""
    if not isinstance(value, np.ndarray | list | tuple):
        if dtype is None:
            raise TypeError("constant: got a scalar with no `dtype`, expected both")
        return _call("_constant", value=value, dtype=dtype)
    return _call("_table", value=np.asarray(value), dtype=dtype)


def where(condition: Operand | Array, a: Operand | Array, b: Operand | Array) -> Any:
    """`a` where `condition` holds, and otherwise `b`: of elements, or of tensors, which broadcast."""
    if any(isinstance(operand, Tensor | np.ndarray) for operand in (condition, a, b)):
        return _call("_where", condition=condition, a=a, b=b)
    return _call("select", condition=condition, if_true=a, if_false=b)


def reduce_axis(extent: Scalar | str | Sequence[Scalar | str]) -> Expr:
    """An index to reduce over, up to an extent or within `(begin, end)`.

    A bound may use the formula's indices, or an element of an integer tensor.
    """
    axis: Expr = _call("_reduce_axis", extent=extent)
    return axis


def reducer(combine: Callable[[Any, Any], Any], identity: Scalar | Sequence[Scalar]) -> Callable[..., Any]:
    """A reduction of your own, over one value or a tuple of them, which is used as `sum` is.

    `combine(earlier, later)` has to be associative. It need not commute.
    """
    is_tuple = isinstance(identity, tuple | list)

    def on_lists(earlier: list[Expr], later: list[Expr]) -> Any:
        return combine(tuple(earlier), tuple(later)) if is_tuple else combine(earlier[0], later[0])

    def reduce(value: Scalar | Sequence[Scalar], axis: Expr | Sequence[Expr]) -> Any:
        totals = _call("_reducer", combine=on_lists, identity=identity, value=value, axis=axis)
        return tuple(totals) if is_tuple else totals[0]

    return reduce


@_native
def cast(x: Scalar, dtype: DType) -> Expr: ...
@_native
def bit_cast(x: Scalar, dtype: DType) -> Expr: ...
@_native
def select(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Expr: ...
@_native
def min(a: Operand, b: Operand) -> Any: ...
@_native
def max(a: Operand, b: Operand) -> Any: ...
@_native
def pow(a: Operand, b: Operand) -> Any: ...
@_native
def atan2(a: Operand, b: Operand) -> Any: ...
@_native
def ceil_div(a: Size, b: Size) -> Size: ...
@_native
def sum(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr: ...
@_native
def product(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr: ...
@_native
def maximum(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr: ...
@_native
def minimum(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr: ...
@_native
def require(value: Tensor, condition: Tensor, message: str) -> Tensor: ...
@_native
def known_dims(tensor: Tensor) -> Shape | None: ...
@_native
def known_constant(tensor: Tensor) -> Array | None: ...
@_native
def as_dims(tensor: Tensor) -> Shape: ...
@_native
def as_constant(value: Tensor | Size) -> Any: ...
@_native
def run_number() -> Expr: ...
@_native
def random_seed() -> Expr: ...
@_native
def api_check_support(call: str, dtype: DType) -> bool: ...


def _function(name: str) -> Callable[[_Either], _Either]:
    def apply(x: _Either) -> _Either:
        result: _Either = _call(name, x=x, unused=0)
        return result

    apply.__name__ = apply.__qualname__ = name
    return apply


abs = _function("abs")
sqrt = _function("sqrt")
rsqrt = _function("rsqrt")
exp = _function("exp")
expm1 = _function("expm1")
log = _function("log")
log1p = _function("log1p")
tanh = _function("tanh")
sigmoid = _function("sigmoid")
erf = _function("erf")
sin = _function("sin")
cos = _function("cos")
tan = _function("tan")
asin = _function("asin")
acos = _function("acos")
atan = _function("atan")
sinh = _function("sinh")
cosh = _function("cosh")
asinh = _function("asinh")
acosh = _function("acosh")
atanh = _function("atanh")


def _rounded(name: str, x: _Either, dtype: DType | None, **more: int) -> _Either:
    """An element keeps its dtype by default. A tensor becomes int32, as in TBE."""
    if isinstance(x, Tensor):
        rounded: _Either = _call(f"_{name}", x=x, dtype="int32" if dtype is None else dtype, **more)
        return rounded
    if any(more.values()):
        raise TypeError(f"{name}: got `decimals` for one element, expected it only for a tensor")
    whole: Expr = _call(name, x=x, unused=0)
    return whole if dtype is None else cast(whole, dtype)


def floor(x: _Either, dtype: DType | None = None) -> _Either:
    return _rounded("floor", x, dtype)


def ceil(x: _Either, dtype: DType | None = None) -> _Either:
    return _rounded("ceil", x, dtype)


def trunc(x: _Either, dtype: DType | None = None) -> _Either:
    return _rounded("trunc", x, dtype)


def round(x: _Either, dtype: DType | None = None, decimals: int = 0) -> _Either:
    """Ties go to even."""
    return _rounded("round", x, dtype, decimals=decimals)


const = constant  # TBE's name.
