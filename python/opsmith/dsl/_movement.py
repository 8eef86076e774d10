"""Calls that move elements about. They fuse with their neighbours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    Axes,
    DType,
    Operand,
    Scalar,
    Sizes,
    Tensor,
)


@_native
def broadcast(var: Operand, shape: Sizes, output_dtype: DType | None = None) -> Tensor: ...
@_native
def reshape(x: Tensor, shape: Sizes) -> Tensor: ...
@_native
def transpose(x: Tensor, axes: Axes) -> Tensor: ...
@_native
def concat(tensors: Sequence[Tensor], axis: int) -> Tensor: ...
@_native
def split(x: Tensor, split_dim: int, size_splits: Sizes) -> list[Tensor]: ...
@_native
def slice(x: Tensor, begin: Sizes, end: Sizes, stride: Sequence[int] = ()) -> Tensor: ...
@_native
def pad(x: Tensor, before: Sizes, after: Sizes, value: Scalar = 0) -> Tensor: ...
@_native
def dilation(
    x: Tensor, dilations: Sequence[int], pads: Sequence[int] = (), padding_value: Scalar = 0
) -> Tensor: ...
@_native
def set_value(
    x: Tensor, condition: Callable[..., Scalar], value: Scalar | Callable[..., Scalar]
) -> Tensor: ...
@_native
def gather(
    params: Tensor,
    indices: Tensor,
    axis: int | None = None,
    batch_dims: int = 0,
    negative_index_support: bool = False,
    support_out_of_bound_index: bool = True,
) -> Tensor: ...
@_native
def gather_nd(
    params: Tensor,
    indices: Tensor,
    batch_dims: int = 0,
    negative_index_support: bool = False,
    support_out_of_bound_index: bool = True,
) -> Tensor: ...
@_native
def scatter(
    var: Tensor,
    indices: Tensor,
    update: Tensor,
    reduction: str = "add",
    scatter_axis: int = 0,
    is_ref: bool = True,
    support_out_of_bound_index: bool = True,
) -> Tensor: ...
@_native
def scatter_nd(
    var: Tensor,
    indices: Tensor,
    update: Tensor,
    reduction: str = "add",
    scatter_axis: int = 0,
    is_ref: bool = True,
    support_out_of_bound_index: bool = True,
) -> Tensor: ...
@_native
def inplace_add(x: Tensor, ids: Tensor | Axes, v: Operand) -> Tensor: ...
@_native
def inplace_sub(x: Tensor, ids: Tensor | Axes, v: Operand) -> Tensor: ...
@_native
def inplace_update(x: Tensor, ids: Tensor | Axes, v: Operand) -> Tensor: ...
@_native
def with_format(x: Tensor, format: str, ori_format: str = "ND") -> Tensor: ...
@_native
def in_place(input: Tensor, value: Tensor) -> Tensor: ...
@_native
def transdata(
    x: Tensor,
    dst_shape: Sizes,
    axes_map: Mapping[Axes, Axes] | Sequence[tuple[Axes, Axes]],
    pad_value: Scalar = 0,
) -> Tensor: ...
