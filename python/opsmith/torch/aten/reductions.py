from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, translates, wide_dtype, widened

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """None, or an empty list, means all."""
    listed = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [axis % x.rank for axis in listed] if x.rank else []


def _reduction(names: str, reduce: Callable[..., Tensor]) -> None:
    @translates(*names.split())
    def translation(out: Type, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        own = x.astype(out.dtype).astype("int64" if out.dtype == "bool" else wide_dtype(out.dtype))
        return dsl.reshape(reduce(own, _axes(x, dim), keepdims=True), out.shape)


_reduction("sum", dsl.reduce_sum)
_reduction("mean", dsl.reduce_mean)
_reduction("prod", dsl.reduce_prod)
_reduction("amax", dsl.reduce_max)
_reduction("amin", dsl.reduce_min)


@translates("any")
def _any(out: Type, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    axes = [] if isinstance(dim, Sequence) and not dim else _axes(x, dim)
    return dsl.reshape(dsl.reduce_any(x, axes, keepdims=True), out.shape)


def _extreme(name: str, reduce: Callable[..., Tensor], find: Callable[..., Tensor]) -> None:
    @translates(f"arg{name}")
    def position(out: Type, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        is_flat = dim is None or not x.rank
        return dsl.reshape(
            find(dsl.reshape(x, [math.prod(x.shape)]), 0) if is_flat else find(x, dim), out.shape
        )

    @translates(name)
    def both(out: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        value = reduce(x, _axes(x, dim), keepdims=keepdim)
        return value if dim is None else [value, position(out[1], x, dim, keepdim)]


_extreme("max", dsl.reduce_max, dsl.argmax)
_extreme("min", dsl.reduce_min, dsl.argmin)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, x less that, and the sum of the squares of those."""
    mean = dsl.reduce_mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, dsl.reduce_sum(centred * centred, axes, keepdims=True)


@translates("var", "var_mean")
def _variance(out: Any, x: Tensor, dim: Dims, correction: float | None, keepdim: bool) -> Any:
    axes = _axes(x, dim)
    mean, _, squares = moments(widened(x), axes)
    count = dsl.cast(math.prod(x.shape[axis] for axis in axes), squares.dtype)
    variance = squares / dsl.max(count - (1 if correction is None else correction), 0)
    return (
        dsl.reshape(variance, out.shape)
        if isinstance(out, Type)
        else [dsl.reshape(y, out[0].shape) for y in (variance, mean)]
    )


@translates("cumsum")
def _cumsum(out: Type, x: Tensor, dim: int) -> Tensor:
    return dsl.cumsum(widened(x.astype(out.dtype)), dim) if x.rank else x


def _lowered(x: Tensor, dim: int) -> Tensor:
    return widened(x) - dsl.reduce_max(widened(x), _axes(x, dim), keepdims=True)


@translates("_softmax")
def _softmax(out: Type, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = dsl.exp(_lowered(x, dim))
    return weights * (1 / dsl.reduce_sum(weights, _axes(x, dim), keepdims=True))


@translates("_log_softmax")
def _log_softmax(out: Type, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    lowered = _lowered(x, dim)
    return lowered - dsl.log(dsl.reduce_sum(dsl.exp(lowered), _axes(x, dim), keepdims=True))


@translates("topk")
def _topk(out: Any, x: Tensor, k: Any, dim: int, largest: bool, sorted: bool) -> list[Tensor]:
    if not x.rank or not sorted:
        raise Error("the order of its results is PyTorch's own")
    return dsl.topk(x, k, dim, "descend" if largest else "ascend", "both", "int64")


@translates("sort")
def _sort(out: Any, x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> list[Tensor]:
    return dsl.sort(x, dim, "descend" if descending else "ascend", "both", "int64")
