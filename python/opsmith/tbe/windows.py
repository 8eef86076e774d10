"""TBE's products, convolutions and poolings, with their dicts, their f16 results and their blocked operands.

A definition function passes tensors of the stored shapes, such as [N, C1, H, W, C0]. A model passes logical
ones. Their ranks tell the two apart.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith import dsl
from opsmith.dsl._habits import refuse
from opsmith.dsl._values import Axes, Size, Sizes, Tensor

Parameters = Mapping[str, Any]

_RESULT_BLOCK = 16  # C0 of a convolution's result, which is never of a one-byte dtype.


def _refuse_hardware(call: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if isinstance(value, Tensor) or value:
            refuse(f"{call}: got `{name}`, which is for Ascend hardware; expected it to be left out")


def _check_plain(call: str, **formats: str | None) -> None:
    for name, format in formats.items():
        if format not in (None, "ND"):
            refuse(f"{call}: `{name}`: got {format}, expected ND; dsl.matmul takes tensors in any format")


def _check_logical(call: str, rank: int, x: Tensor) -> None:
    if x.rank == rank + 1:
        refuse(f"{call}: got {x} in a blocked format, expected the {rank} logical axes, channels first")


def _required(call: str, para_dict: Parameters, key: str) -> Any:
    if key not in para_dict:
        refuse(f"{call}: got a `para_dict` with no `{key}`, expected that key")
    return para_dict[key]


def _unblocked(x: Tensor) -> Tensor:
    """NC1HWC0 or NDC1HWC0 with its channels on axis 1, padding and all."""
    moved = x.transpose(0, 1, 4, 2, 3) if x.rank == 5 else x.transpose(0, 2, 5, 1, 3, 4)
    batch, blocks, block, *space = moved.shape
    return moved.reshape(batch, blocks * block, *space)


def _blocked(x: Tensor, block: Size) -> Tensor:
    batch, channels, *space = x.shape
    cut = x.reshape(batch, channels // block, block, *space)
    return cut.transpose(0, 1, 3, 4, 2) if x.rank == 4 else cut.transpose(0, 3, 1, 4, 5, 2)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    trans_a: bool = False,
    trans_b: bool = False,
    format_a: str = "ND",
    format_b: str = "ND",
    alpha_num: float = 1.0,
    beta_num: float = 1.0,
    dst_dtype: str = "float16",
    tensor_bias: Tensor | None = None,
    quantize_params: object = None,
    format_out: str | None = None,
    compress_index: object = None,
    attrs: object = None,
    kernel_name: str = "MatMul",
) -> Tensor:
    """`alpha_num` and `beta_num` have no effect, as in TBE."""
    _check_plain("matmul", format_a=format_a, format_b=format_b, format_out=format_out)
    _refuse_hardware("matmul", quantize_params=quantize_params, compress_index=compress_index)
    return dsl.matmul(tensor_a, tensor_b, trans_a, trans_b, tensor_bias=tensor_bias, dst_dtype=dst_dtype)


def gemm(tensor_a: Tensor, tensor_b: Tensor, para_dict: Parameters) -> Tensor:
    _check_plain("gemm", **{key: para_dict.get(key) for key in ("format_a", "format_b", "format_out")})
    _refuse_hardware(
        "gemm", **{key: para_dict.get(key) for key in ("offset_a", "offset_b", "quantize_params")}
    )

    def factor(name: str) -> Any:
        value = para_dict.get(name, para_dict.get(f"tensor_{name}"))
        return 1 if value is None else value.reshape(1)[0] if isinstance(value, Tensor) else value

    return dsl.gemm(
        tensor_a,
        tensor_b,
        alpha=factor("alpha"),
        beta=factor("beta"),
        tensor_c=para_dict.get("tensor_c"),
        trans_a=para_dict.get("trans_a", False),
        trans_b=para_dict.get("trans_b", False),
        dst_dtype=para_dict.get("dst_dtype", "float16"),
    )


def _conv_options(call: str, x: Tensor, para_dict: Parameters) -> dict[str, Any]:
    """Those that every convolution has."""
    _refuse_hardware(call, offset_x=para_dict.get("offset_x"), offset_w=para_dict.get("offset_w_tensor"))
    dtype = para_dict.get("res_dtype") or ("float16" if "float" in x.dtype else "int32")
    bias, grouping = para_dict.get("bias_tensor"), para_dict.get("group_dict") or para_dict
    return {
        "group": grouping.get("group", grouping.get("groups", 1)),
        "res_dtype": dtype,
        "bias_tensor": None if bias is None else bias.astype(dtype),
    }


def conv(
    data: Tensor, weight: Tensor, para_dict: Parameters, optim_dict: object = None, dsl_flag: bool = True
) -> Tensor:
    """With NC1HWC0 data and FRACTAL_Z weights, the result is [N, C1, H * W, C0]."""
    options: dict[str, Any] = _conv_options("conv", data, para_dict) | {
        "strides": [para_dict.get("stride_h", 1), para_dict.get("stride_w", 1)],
        "dilations": [para_dict.get("dilate_h", 1), para_dict.get("dilate_w", 1)],
        "pads": [*para_dict.get("pad_h", (0, 0)), *para_dict.get("pad_w", (0, 0))],
    }
    if data.rank != 5:
        return dsl.conv(data, weight, **options)
    if options["group"] != 1:
        refuse(f"conv: got {options['group']} groups in FRACTAL_Z, expected 1, or logical NCHW tensors")
    height, width = (_required("conv", para_dict, key) for key in ("filter_h", "filter_w"))
    _, blocks, _, _, block = data.shape
    filters = weight.reshape(blocks, height, width, -1, block).transpose(3, 0, 4, 1, 2)
    filters = filters.reshape(-1, blocks * block, height, width)
    if (bias := options["bias_tensor"]) is not None:
        options["bias_tensor"] = dsl.pad(bias, [0], [filters.shape[0] - bias.shape[0]])
    result = _blocked(dsl.conv(_unblocked(data), filters, **options), _RESULT_BLOCK)
    return result.reshape(*result.shape[:2], -1, _RESULT_BLOCK)


depthwise_conv2d = conv  # Its caller sets a group for each channel.


def _conv2d_gradient_options(call: str, gradient: Tensor, para_dict: Parameters) -> dict[str, Any]:
    _check_logical(call, 4, gradient)
    return _conv_options(call, gradient, para_dict) | {
        "strides": para_dict.get("strides", ()),
        "dilations": para_dict.get("dilations", ())[2:],
        "pads": para_dict.get("padding", ()),
    }


def conv2d_backprop_input(
    filters: Tensor, out_backprop: Tensor, filter_sizes: Sizes, input_sizes: Sizes, para_dict: Parameters
) -> Tensor:
    options = _conv2d_gradient_options("conv2d_backprop_input", out_backprop, para_dict)
    return dsl.conv2d_backprop_input(filters, out_backprop, filter_sizes, input_sizes, **options)


def conv2d_backprop_filter(
    input_x: Tensor, out_backprop: Tensor, filter_sizes: Sizes, para_dict: Parameters
) -> Tensor:
    options = _conv2d_gradient_options("conv2d_backprop_filter", out_backprop, para_dict)
    return dsl.conv2d_backprop_filter(input_x, out_backprop, filter_sizes, **options)


def _spatial(values: Sequence[Any]) -> Sequence[Any]:
    """D, H and W, from a list that may be in NDHWC."""
    return values[1:4] if len(values) == 5 else values


def _conv3d_options(call: str, x: Tensor, para_dict: Parameters) -> dict[str, Any]:
    _check_logical(call, 5, x)
    return _conv_options(call, x, para_dict) | {
        "strides": _spatial(para_dict.get("strides", ())),
        "dilations": _spatial(para_dict.get("dilation_dhw", para_dict.get("dilations", ()))),
        "pads": para_dict.get("pads", ()),
    }


def conv3d(x: Tensor, filter: Tensor, filter_size: Sizes, para_dict: Parameters) -> Tensor:
    return dsl.conv3d(x, filter, filter_size, **_conv3d_options("conv3d", x, para_dict))


def conv3d_backprop_input(
    filter: Tensor, out_backprop: Tensor, filter_size: Sizes, input_size: Sizes, para_dict: Parameters
) -> Tensor:
    """`input_size` is in NDHWC."""
    options = _conv3d_options("conv3d_backprop_input", out_backprop, para_dict)
    sizes = [input_size[0], input_size[-1], *input_size[1:-1]]
    return dsl.conv3d_backprop_input(filter, out_backprop, filter_size, sizes, **options)


def conv3d_backprop_filter(
    x: Tensor, out_backprop: Tensor, filter_size: Sizes, para_dict: Parameters
) -> Tensor:
    options = _conv3d_options("conv3d_backprop_filter", x, para_dict)
    return dsl.conv3d_backprop_filter(x, out_backprop, filter_size, **options)


def pooling2d(
    x: Tensor,
    window: Sizes,
    stride: Sequence[int],
    pooling_mode: str,
    padding_mode: str = "SAME",
    pad: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    data_mode: int = 1,
    ceil_mode: int = 0,
    fusion_params: object = None,
    impl_mode: object = None,
) -> Tensor:
    _refuse_hardware("pooling2d", fusion_params=fusion_params)
    pad = () if data_mode == 1 else pad
    rest = (window, stride, pooling_mode, padding_mode, pad, dilation, data_mode, ceil_mode)
    return (
        _blocked(dsl.pooling2d(_unblocked(x), *rest), x.shape[-1]) if x.rank == 5 else dsl.pooling2d(x, *rest)
    )


def pooling3d(x: Tensor, *rest: Any, **named: Any) -> Tensor:
    if x.rank != 6:
        return dsl.pooling3d(x, *rest, **named)
    return _blocked(dsl.pooling3d(_unblocked(x), *rest, **named), x.shape[-1])


def reduce_window(
    x: Tensor,
    reduction: str,
    window_axes: Axes,
    window_dimensions: Sizes,
    window_strides: Sequence[int],
    window_dilations: Sequence[int],
    padding_mode: str = "SAME",
    padding_dimensions: Sequence[Sequence[int]] | None = None,
    rounding_mode: str = "FLOOR",
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    pairs = padding_dimensions if padding_dimensions and padding_mode == "CALCULATED" else []
    window = (window_axes, window_dimensions, window_strides, window_dilations)
    pads = [pad for pair in pairs for pad in pair]
    results = dsl.reduce_window(x, reduction, *window, padding_mode, pads, rounding_mode, return_indices)
    return tuple(results) if return_indices else results[0]


def max_pooling3d_grad_grad(
    orig_input: Tensor,
    orig_output: Tensor,
    grad_grad: Tensor,
    assist_tensor: Tensor,
    ksize: Sizes,
    strides: Sequence[int],
    pads: Sequence[int] = (0,) * 6,
    data_format: str = "NDHWC",
    padding: str = "SAME",
) -> Tensor:
    """The first maximum wins a tie, so `orig_output` and `assist_tensor` are not read."""
    is_blocked, is_channels_last = orig_input.rank == 6, data_format == "NDHWC"
    x, gradient = (
        _unblocked(each) if is_blocked else each.transpose(0, 4, 1, 2, 3) if is_channels_last else each
        for each in (orig_input, grad_grad)
    )
    size, steps = (_spatial(ksize), _spatial(strides)) if is_channels_last else (ksize[-3:], strides[-3:])
    pads = pads if padding == "CALCULATED" else ()
    result = dsl.max_pooling3d_grad_grad(x, gradient, size, strides=steps, pads=pads, padding_mode=padding)
    if is_blocked:
        return _blocked(result, orig_input.shape[-1])
    return result.transpose(0, 2, 3, 4, 1) if is_channels_last else result
