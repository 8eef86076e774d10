from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opsmith import dsl
from opsmith.dsl import Tensor
from opsmith.dsl._values import Shape

Function = TypeVar("Function", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Type:
    shape: Shape
    dtype: str


def translates(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TRANSLATIONS.update({name if "::" in name else f"aten::{name}": function for name in names})
        return function

    return register


def is_float(dtype: str) -> bool:
    return "float" in dtype


def wide_dtype(dtype: str) -> str:
    """PyTorch works 16-bit floats in f32, and rounds each operator's result."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def widened(x: Tensor) -> Tensor:
    return x.astype(wide_dtype(x.dtype))


def element_at(x: Any, indices: Sequence[Any], dtype: str | None = None) -> Any:
    """Of a tensor that broadcasts to those indices, or of a scalar. PyTorch's symbols are never 1."""
    if isinstance(x, Tensor):
        own = indices[len(indices) - x.rank :]
        x = x(*(0 if size == 1 else index for index, size in zip(own, x.shape, strict=True)))
    if dtype is None or x is None:
        return x
    return dsl.cast(x, dtype) if isinstance(x, dsl.Expr | dsl.Dim) else dsl.constant(x, dtype)


def computed(shape: Sequence[Any], element: Callable[..., dsl.Expr]) -> Tensor:
    """`dsl.compute` of one result, which a type checker cannot tell from a formula of untyped arguments."""
    return dsl.compute(shape, element)


def replaced(items: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    axis %= max(len(items), 1)
    return [*items[:axis], *new, *items[axis + 1 :]]


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return dsl.reshape(vector, replaced([1] * rank, axis, vector.shape[0]))
