"""Calls that combine elements along axes, in order, or by segment."""

from __future__ import annotations

from collections.abc import Sequence

from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    Axes,
    DType,
    Scalar,
    Size,
    Tensor,
)


@_native
def reduce_sum(x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor: ...
@_native
def reduce_prod(x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor: ...
@_native
def reduce_mean(x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor: ...
@_native
def reduce_all(x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor: ...
@_native
def reduce_any(x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor: ...
@_native
def reduce_max(x: Tensor, axis: Axes, keepdims: bool = False, impl_mode: str | None = None) -> Tensor: ...
@_native
def reduce_min(x: Tensor, axis: Axes, keepdims: bool = False, impl_mode: str | None = None) -> Tensor: ...
@_native
def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor: ...
@_native
def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor: ...
@_native
def tuple_sum(tensors: Sequence[Tensor], axis: Axes, keepdims: bool = False) -> list[Tensor]: ...
@_native
def sort(
    x: Tensor,
    sort_axis: int = -1,
    direction: str = "ascend",
    return_type: str = "value",
    indices_dtype: DType | None = None,
    need_cast: bool = False,
) -> list[Tensor]: ...
@_native
def topk(
    x: Tensor,
    k: Size,
    sort_axis: int = -1,
    direction: str = "ascend",
    return_type: str = "value",
    indices_dtype: DType | None = None,
    need_cast: bool = False,
) -> list[Tensor]: ...
@_native
def argsort_rows(x: Tensor) -> Tensor: ...
@_native
def non_max_suppression(
    boxes: Tensor, scores: Tensor, most: Size, most_overlap: Scalar, least_score: Scalar | None = None
) -> Tensor: ...
@_native
def cumsum(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor: ...
@_native
def cumprod(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor: ...
@_native
def segment(
    x: Tensor,
    ids: Tensor | Axes,
    num_segments: Size,
    init_value: Scalar,
    segment_op: str = "segmentensor_sum",
    support_out_of_bound_index: bool = True,
) -> Tensor: ...
@_native
def unsorted_segment_sum(
    x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0
) -> Tensor: ...
@_native
def unsorted_segment_mean(
    x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0
) -> Tensor: ...
@_native
def unsorted_segment_prod(
    x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0
) -> Tensor: ...
@_native
def unsorted_segment_min(
    x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0
) -> Tensor: ...
@_native
def unsorted_segment_max(
    x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0
) -> Tensor: ...
