"""Products, convolution and pooling. The fields of a C++ struct of options are keywords here."""

from __future__ import annotations

from collections.abc import Sequence

from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    Axes,
    DType,
    Scalar,
    Sizes,
    Tensor,
)


@_native
def matmul(
    a: Tensor,
    b: Tensor,
    trans_a: bool = False,
    trans_b: bool = False,
    *,
    tensor_bias: Tensor | None = None,
    dst_dtype: DType | None = None,
) -> Tensor: ...
@_native
def gemm(
    a: Tensor,
    b: Tensor,
    *,
    alpha: Scalar = 1,
    beta: Scalar = 1,
    tensor_c: Tensor | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    dst_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def depthwise_conv2d(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv3d(
    x: Tensor,
    filter: Tensor,
    filter_size: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv_backprop_input(
    filters: Tensor,
    out_backprop: Tensor,
    input_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv2d_backprop_input(
    filters: Tensor,
    out_backprop: Tensor,
    filter_sizes: Sizes,
    input_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv3d_backprop_input(
    filters: Tensor,
    out_backprop: Tensor,
    filter_sizes: Sizes,
    input_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv_backprop_filter(
    x: Tensor,
    out_backprop: Tensor,
    filter_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv2d_backprop_filter(
    x: Tensor,
    out_backprop: Tensor,
    filter_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def conv3d_backprop_filter(
    x: Tensor,
    out_backprop: Tensor,
    filter_sizes: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    group: int = 1,
    bias_tensor: Tensor | None = None,
    res_dtype: DType | None = None,
) -> Tensor: ...
@_native
def max_pool(
    x: Tensor,
    size: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
) -> Tensor: ...
@_native
def average_pool(
    x: Tensor,
    size: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
    counts_padding: bool = False,
) -> Tensor: ...
@_native
def pooling2d(
    x: Tensor,
    window: Sizes,
    stride: Sequence[int],
    pooling_mode: str,
    padding_mode: str = "same",
    pad: Sequence[int] = (),
    dilation: Sequence[int] = (),
    data_mode: int = 1,
    ceil_mode: int = 0,
) -> Tensor: ...
@_native
def pooling3d(
    x: Tensor,
    window: Sizes,
    stride: Sequence[int],
    padding_mode: str = "same",
    pads: Sequence[int] = (),
    pooling_mode: str = "max",
    dilation: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Tensor: ...
@_native
def reduce_window(
    x: Tensor,
    reduction: str,
    window_axes: Axes,
    window_dimensions: Sizes,
    window_strides: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
    padding_mode: str = "same",
    padding_dimensions: Sequence[int] = (),
    rounding_mode: str = "floor",
    return_indices: bool = False,
) -> list[Tensor]: ...
@_native
def max_pooling3d_grad_grad(
    orig_input: Tensor,
    grad_grad: Tensor,
    ksize: Sizes,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    padding_mode: str = "calculated",
    ceil_mode: bool = False,
) -> Tensor: ...
