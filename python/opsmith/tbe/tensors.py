"""The DSL's values with the attributes that TVM's have, and the DSL's calls on those."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any, TypeVar

from opsmith import dsl

Subclass = TypeVar("Subclass", bound=dsl.Tensor | dsl.Expr | dsl.Dim)

# TBE's names for arguments that are named otherwise here.
_KEYWORDS = {"raw_tensor": "x", "tensor": "x", "data": "x", "lhs": "a", "rhs": "b"}


class IntImm(int):
    """A constant size."""

    @property
    def value(self) -> int:
        return int(self)


class Const(dsl.Expr):
    """A scalar from `tvm.const`."""

    value: float


class IterVar(dsl.Expr):
    """An axis from `tvm.reduce_axis`."""


class Var(dsl.Dim):
    """A size from `variable_shape`. A placeholder that has it refuses sizes outside `bound`."""

    bound: tuple[int, int | None]


class Tensor(dsl.Tensor):
    """Its shape is a list, whose constants have a `value`."""

    attrs: dict[str, object]
    is_placeholder = False

    @property
    def shape(self) -> list[IntImm | dsl.Dim]:  # type: ignore[override]
        return [IntImm(size) if isinstance(size, int) else size for size in super().shape]

    @property
    def op(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(name=self.name, tag="", attrs=vars(self).setdefault("attrs", {}))


def viewed_as(kind: type[Subclass], value: dsl.Tensor | dsl.Expr | dsl.Dim) -> Subclass:
    """The same C++ value in a subclass."""
    view = object.__new__(kind)
    view._value = value._value
    return view


def for_tbe(result: Any) -> Any:
    """With this module's tensors in place of the DSL's."""
    if isinstance(result, list | tuple):
        return (tuple if isinstance(result, tuple) else list)(map(for_tbe, result))
    return viewed_as(Tensor, result) if type(result) is dsl.Tensor else result


def scalar_for(dtype: str, value: Any) -> Any:
    """TBE drops a number's fraction beside integers, where the DSL refuses it."""
    is_cut = "int" in dtype and isinstance(value, float) and math.isfinite(value)
    return int(value) if is_cut else value


def adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call that takes TBE's keywords, and gives this module's tensors."""
    own_names = inspect.signature(function).parameters
    renamed = {old: new for old, new in _KEYWORDS.items() if old not in own_names and new in own_names}

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        named = {renamed.get(name, name): value for name, value in named.items()}
        return for_tbe(function(*positional, **named))

    return call


def truncating(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call that converts its scalars to the dtype of its first tensor."""

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        dtype = next((x.dtype for x in (*positional, *named.values()) if isinstance(x, dsl.Tensor)), "")
        named = {name: scalar_for(dtype, value) for name, value in named.items()}
        return function(*(scalar_for(dtype, value) for value in positional), **named)

    return call
