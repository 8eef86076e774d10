"""Arithmetic on shapes and axes. A -1, as in a descriptor, stays -1 through all of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opsmith.dsl import _elementwise
from opsmith.dsl._bridge import call as _call
from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    Axes,
    DType,
    Shape,
    Size,
    Sizes,
    Tensor,
    TensorDesc,
)


class BroadcastShapes(NamedTuple):
    first: Shape  # The inputs, padded with 1s on the left to the result's rank.
    second: Shape
    result: Shape


def broadcast_shapes(first: Sizes, second: Sizes) -> BroadcastShapes:
    return BroadcastShapes(*_call("broadcast_shapes", first=first, second=second))


def axis_check(rank: int, axis: Axes) -> Any:
    """The axis counted from the front; or a list's, sorted and without repeats."""
    axes = _call("_axis_check", rank=rank, axis=axis)
    return axes if hasattr(axis, "__len__") else axes[0]


def shape_refine(shape: Sizes, reduce_axis: Axes | None = None, keep_dims: bool = True) -> Any:
    """`squeeze_shape`. With `reduce_axis`, it also returns that, renumbered."""
    if reduce_axis is None:
        return squeeze_shape(shape)
    return _call("_shape_refine", shape=shape, reduce_axis=reduce_axis, keep_dims=keep_dims)


def shape_to_list(shape: Sequence[Size]) -> list[Size]:
    return list(shape)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return _elementwise.cast_to(x, dtype)


@_native
def unify_broadcast_shapes(shapes: Sequence[Sizes]) -> list[Shape]: ...
@_native
def wrap_axes_to_positive(axes: Axes, rank: int) -> tuple[int, ...]: ...
@_native
def scalar2tensor_one(shape: Sizes) -> Shape: ...
@_native
def squeeze_shape(shape: Sizes) -> Shape: ...
@_native
def get_shape_size(shape: Sizes) -> Size: ...
@_native
def refine_shapes_for_broadcast(first: Sizes, second: Sizes) -> tuple[Shape, Shape]: ...
@_native
def refine_axis(axes: Axes, shape: Sizes) -> tuple[int, ...]: ...
@_native
def simplify_axis_shape(shape: Sizes, axes: Axes) -> tuple[Shape, tuple[int, ...]]: ...
@_native
def refine_shape_axes(shape: Sizes, axes: Axes) -> tuple[Shape, tuple[int, ...]]: ...
@_native
def axis_transform_5d(axis: int, format: str) -> int: ...
@_native
def compare_tensor_dict_key(first: TensorDesc, second: TensorDesc, key: str) -> None: ...
@_native
def variable_shape(inputs: Sequence[TensorDesc], op_mode: str = "elewise") -> list[dict[str, Any]]: ...
