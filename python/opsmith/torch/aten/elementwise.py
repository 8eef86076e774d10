from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, computed, element_at, is_float, translates, wide_dtype

OPERANDS = {
    "x",
    "other",
    "exponent",
    "min",
    "max",
    "min_val",
    "max_val",
    "alpha",
    "negative_slope",
    "src",
    "value",
}


def _promoted_dtype(x: Any, other: Any) -> str:
    def model(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return torch.empty([1] * operand.rank, dtype=getattr(torch, operand.dtype), device="meta")
        return 1 if isinstance(operand, dsl.Dim) else operand

    return str(torch.result_type(model(x), model(other))).removeprefix("torch.")


def _each(names: str, formula: Callable[..., Any], dtype_for: Callable[..., str] | None = None) -> None:
    """`formula` gets its operands' elements, in the result's dtype unless `dtype_for` picks one."""

    @translates(*names.split())
    def translation(out: Type, **arguments: Any) -> Tensor:
        dtype = dtype_for(**arguments) if dtype_for else wide_dtype(out.dtype)

        def element(*i: Any) -> Any:
            own = {
                name: element_at(x, i, dtype) if name in OPERANDS and (name, x) != ("alpha", 1) else x
                for name, x in arguments.items()
            }
            if "condition" in own:
                own["condition"] = element_at(own["condition"], i)
            return formula(**own)

        return computed(out.shape, element)


def _scaled(other: Any, alpha: Any) -> Any:
    return other * alpha if isinstance(alpha, dsl.Expr) else other


def _add(x: Any, other: Any, alpha: Any = 1) -> Any:
    if x.dtype == "bool":
        return x | (other & alpha if isinstance(alpha, dsl.Expr) else other)
    return x + _scaled(other, alpha)


def _checked_divisor(other: Any) -> Any:
    if not is_float(other.dtype) and not (str(other).lstrip("-").isdigit() and int(str(other)) != 0):
        raise Error("an integer divisor may be 0, which PyTorch reports")
    return other


def _remainder(x: Any, other: Any) -> Any:
    return x % _checked_divisor(other)


def _fmod(x: Any, other: Any) -> Any:
    rest = dsl.abs(x) % dsl.abs(other) if is_float(x.dtype) else _remainder(x, other)
    if is_float(x.dtype):
        return dsl.select(x < 0, -rest, rest)
    return dsl.select((rest != 0) & ((x < 0) != (other < 0)), rest - other, rest)


def _divide(x: Any, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / other
    if not is_float(x.dtype):
        return (x if rounding_mode == "floor" else x - _fmod(x, other)) // _checked_divisor(other)
    if rounding_mode == "trunc":
        return dsl.trunc(x / other)
    return dsl.select(other == 0, x / other, dsl.round((x - x % other) / other))


def _power(x: Any, exponent: Any) -> Any:
    simple: dict[str, Callable[[Any], Any]] = {"0.5": dsl.sqrt, "-0.5": dsl.rsqrt}
    simple |= {"1": lambda a: a, "3": lambda a: a * a * a}
    simple |= {"-1": lambda a: 1 / a, "-2": lambda a: 1 / (a * a)} if is_float(x.dtype) else {}
    return simple[str(exponent)](x) if str(exponent) in simple else dsl.pow(x, exponent)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else dsl.max(x, min)
    return x if max is None else dsl.min(x, max)


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + dsl.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + dsl.erf(x * math.sqrt(0.5)))


def _sign(x: Any) -> Any:
    return x if x.dtype == "bool" else dsl.cast(x > 0, x.dtype) - dsl.cast(x < 0, x.dtype)


def _rounding(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _of_x(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: function(x)


_OF_X = "abs sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos tan asin acos atan sinh cosh"
for _name in (*_OF_X.split(), "asinh", "acosh", "atanh"):
    _each(_name, _of_x(getattr(dsl, _name)))
for _name in ("floor", "ceil", "trunc", "round"):
    _each(_name, _rounding(getattr(dsl, _name)))
_each("add", _add)
_each("sub", lambda x, other, alpha=1: x - _scaled(other, alpha))
_each("mul", lambda x, other: x & other if x.dtype == "bool" else x * other)
_each("div", _divide)
_each("remainder", _remainder)
_each("fmod", _fmod)
_each("pow", _power)
_each("atan2", lambda x, other: dsl.atan2(x, other))
_each("minimum", lambda x, other: dsl.min(x, other))
_each("maximum", lambda x, other: dsl.max(x, other))
_each("neg", lambda x: -x)
_each("sign", _sign)
_each("reciprocal", lambda x: 1 / x)
_each("exp2", lambda x: dsl.pow(dsl.constant(2, x.dtype), x))
_each("log2", lambda x: dsl.log(x) / math.log(2))
_each("log10", lambda x: dsl.log(x) / math.log(10))
_each("clamp", _clamp)
_each("hardtanh", lambda x, min_val, max_val: _clamp(x, min_val, max_val))
_each("relu", lambda x: dsl.max(x, 0))
_each("leaky_relu", lambda x, negative_slope: dsl.select(x > 0, x, x * negative_slope))
_each("gelu", _gelu)
_each("where", lambda condition, x, other: dsl.select(condition, x, other))
_each("bitwise_and", lambda x, other: x & other)
_each("bitwise_or", lambda x, other: x | other)
_each("bitwise_xor", lambda x, other: x ^ other)
_each("bitwise_not", lambda x: ~x)
_each("logical_and", lambda x, other: x & other)
_each("logical_or", lambda x, other: x | other)
_each("logical_xor", lambda x, other: x ^ other)
_each("logical_not", lambda x: ~x)
_each("eq", lambda x, other: x == other, _promoted_dtype)
_each("ne", lambda x, other: x != other, _promoted_dtype)
_each("lt", lambda x, other: x < other, _promoted_dtype)
_each("le", lambda x, other: x <= other, _promoted_dtype)
_each("gt", lambda x, other: x > other, _promoted_dtype)
_each("ge", lambda x, other: x >= other, _promoted_dtype)
_each("isnan", lambda x: x != x, lambda x: x.dtype)
_each("isinf", lambda x: dsl.abs(x) == math.inf, lambda x: x.dtype if is_float(x.dtype) else "float32")
_each("copy", lambda x, src: src)
_each("fill", lambda x, value: value)


@translates("_to_copy", "clone", "alias", "detach", "lift_fresh_copy", "prims::convert_element_type")
def _same(out: Type, x: Tensor | None = None, a: Tensor | None = None, dtype: object = None) -> Any:
    """Any result is cast to its type. PyTorch takes a float to a narrow integer by way of a wide one."""
    given: Any = a if x is None else x
    return (
        given.astype("int64") if is_float(given.dtype) and out.dtype in ("int8", "uint8", "int16") else given
    )


@translates("full", "full_like", "scalar_tensor")
def _full(out: Type, fill_value: Any = None, s: Any = None, size: object = None, x: object = None) -> Tensor:
    return computed(out.shape, lambda *i: element_at(s if fill_value is None else fill_value, i, out.dtype))


@translates("arange")
def _arange(out: Type, end: Any, start: Any = 0, step: Any = 1) -> Tensor:
    if is_float(out.dtype):
        return computed(out.shape, lambda i: dsl.cast(i, "float64") * step + start)
    if isinstance(start, float) or isinstance(step, float):
        raise Error("got a range of integers with a fraction in it")
    return computed(out.shape, lambda i: i * step + start)


@translates("prims::iota")
def _iota(out: Type, length: Any, start: Any, step: Any, **ignored: object) -> Tensor:
    return _arange(out, None, start, step)
