"""Convolutions and pools. Their backward operators are derived from the forward ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, along, translates, widened


def _for_each_axis(values: int | Sequence[int], count: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * count if len(listed) == 1 else listed


def _window(
    count: int, stride: Sequence[int], padding: Sequence[int], dilation: int | Sequence[int] = 1
) -> dict[str, Any]:
    pads = [size for size in _for_each_axis(padding, count) for _ in range(2)]
    return {
        "strides": _for_each_axis(stride, count),
        "pads": pads,
        "dilations": _for_each_axis(dilation, count),
    }


@translates("convolution")
def _convolution(
    out: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    window = _window(x.rank - 2, stride, padding, dilation)
    if transposed:
        y = dsl.conv_backprop_input(widened(weight), widened(x), out.shape, group=groups, **window)
    else:
        y = dsl.conv(widened(x), widened(weight), group=groups, **window)
    return y if bias is None else y + along(widened(bias), 1, x.rank)


@translates("convolution_backward")
def _convolution_backward(
    out: Any,
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: object,
    output_mask: object,
    **window: Any,
) -> list[Tensor]:
    inputs, cotangent = [widened(x), widened(weight)], widened(grad_output)
    y = _convolution(Type(cotangent.shape, cotangent.dtype), inputs[0], inputs[1], None, **window)
    return [*dsl.vjp(y, inputs, cotangent), cotangent.sum([axis for axis in range(x.rank) if axis != 1])]


def _batched(x: Tensor, count: int) -> Tensor:
    return x if x.rank == count + 2 else x[None]


def _average_pool(
    out: Type,
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    count: int,
) -> Tensor:
    if divisor_override is not None or "float" not in x.dtype:
        raise Error("got integers, or a divisor of its own")
    size, window = _for_each_axis(kernel_size, count), _window(count, stride or kernel_size, padding)
    y = dsl.average_pool(
        _batched(widened(x), count), size, ceil_mode=ceil_mode, counts_padding=count_include_pad, **window
    )
    return dsl.reshape(y, out.shape)


def _average_pools(count: int) -> None:
    translates(f"avg_pool{count}d")(lambda out, **arguments: _average_pool(out, count=count, **arguments))

    @translates(f"avg_pool{count}d_backward")
    def backward(out: Type, grad_output: Tensor, x: Tensor, **window: Any) -> Any:
        own = widened(x)
        y = _average_pool(Type(grad_output.shape, own.dtype), own, count=count, **window)
        return dsl.vjp(y, own, widened(grad_output))


_average_pools(2)
_average_pools(3)


class _Taps:
    """The elements of each window in a plane, and their positions in it."""

    def __init__(
        self,
        x: Tensor,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        results: Sequence[Any],
    ) -> None:
        self.size, self._stride, self._padding, self._dilation = (
            _for_each_axis(each, 2) for each in (kernel_size, stride or kernel_size, padding, dilation)
        )
        self._plane, leading = x.shape[-2:], [0] * (x.rank - 2)
        reach = zip(
            results[-2:], self._stride, self.size, self._dilation, self._padding, self._plane, strict=True
        )
        after = [
            dsl.max((count - 1) * step + (taps - 1) * gap + 1 - before - size, 0)
            for count, step, taps, gap, before, size in reach
        ]
        self._padded = dsl.pad(x, leading + self._padding, leading + after, -math.inf)

    def at(self, i: Sequence[Any]) -> tuple[list[Any], Any, Any, Any]:
        """The axes, and a tap's value, its position, and whether it is inside."""
        axes = [dsl.reduce_axis(size) for size in self.size]
        places = [
            own * step + k * gap
            for own, step, k, gap in zip(i[-2:], self._stride, axes, self._dilation, strict=True)
        ]
        row, column = (place - before for place, before in zip(places, self._padding, strict=True))
        is_inside = (row >= 0) & (row < self._plane[0]) & (column >= 0) & (column < self._plane[1])
        return (
            axes,
            self._padded(*i[:-2], *places),
            dsl.cast(row * self._plane[1] + column, "int32"),
            is_inside,
        )


@translates("max_pool2d_with_indices")
def _max_pool(out: Any, x: Tensor, ceil_mode: bool, **window: Any) -> list[Tensor]:
    if "float" not in x.dtype:
        raise Error("got integers")
    taps = _Taps(x, results=out[0].shape, **window)

    def largest(*i: Any) -> Any:
        axes, value, _, _ = taps.at(i)
        return dsl.maximum(value, axes)

    y = dsl.compute(out[0].shape, largest)

    def first_position(*i: Any) -> Any:
        axes, value, position, is_inside = taps.at(i)
        return dsl.minimum(
            dsl.select(is_inside & ((value == y(*i)) | (value != value)), position, 2**31 - 1), axes
        )

    return [y, dsl.compute(out[0].shape, first_position)]


@translates("max_pool2d_with_indices_backward")
def _max_pool_backward(
    out: Type, grad_output: Tensor, x: Tensor, ceil_mode: bool, indices: Tensor, **window: Any
) -> Any:
    own = widened(x)
    taps = _Taps(own, results=indices.shape, **window)

    def picked(*i: Any) -> Any:
        axes, value, position, _ = taps.at(i)
        return dsl.sum(dsl.select(position == dsl.cast(indices(*i), "int32"), value, 0), axes)

    return dsl.vjp(dsl.compute(indices.shape, picked), own, widened(grad_output))
