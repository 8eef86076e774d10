from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsmith import dsl
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, computed, element_at, replaced, translates


@translates("view", "_unsafe_view", "reshape", "unsqueeze", "squeeze")
def _reshape(out: Type, x: Tensor, size: object = None, shape: object = None, dim: object = None) -> Tensor:
    if x.dtype != out.dtype:
        raise TypeError("a view as another dtype")
    return dsl.reshape(x, out.shape)


@translates("permute")
def _permute(out: Type, x: Tensor, dims: Sequence[int]) -> Tensor:
    return dsl.transpose(x, dims)


@translates("expand")
def _expand(out: Type, x: Tensor, size: object, implicit: bool) -> Tensor:
    return computed(out.shape, lambda *i: element_at(x, i))


def _position(index: Any, size: Any) -> Any:
    """From the front. A symbolic one is never negative."""
    return index + size if isinstance(index, int) and index < 0 else index


def _start_of(start: Any, size: Any) -> Any:
    if isinstance(start, dsl.Dim) and dsl.max(start, 0) != start:
        start = start + size * dsl.min(dsl.max(-start, 0), 1)
    return dsl.min(dsl.max(_position(0 if start is None else start, size), 0), size)


@translates("slice")
def _slice(out: Type, x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    first = _start_of(start, x.shape[dim])
    return computed(out.shape, lambda *i: x(*replaced(i, dim, first + i[dim] * step)))


@translates("select")
def _select(out: Type, x: Tensor, dim: int, index: Any) -> Tensor:
    axis, at = dim % x.rank, _start_of(index, x.shape[dim])
    return computed(out.shape, lambda *i: x(*i[:axis], at, *i[axis:]))


@translates("slice_scatter")
def _slice_scatter(out: Type, x: Tensor, src: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    first = _start_of(start, x.shape[dim])

    def element(*i: Any) -> Any:
        own = i[dim] - first
        is_written = (own >= 0) & (own < src.shape[dim] * step) & (own % step == 0)
        return dsl.select(is_written, dsl.cast(src(*replaced(i, dim, own // step)), x.dtype), x(*i))

    return computed(out.shape, element)


@translates("select_scatter")
def _select_scatter(out: Type, x: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    at = _start_of(index, x.shape[dim])
    return computed(
        out.shape, lambda *i: dsl.select(i[dim] == at, dsl.cast(src(*replaced(i, dim)), x.dtype), x(*i))
    )


@translates("split_with_sizes")
def _split(out: Sequence[Type], x: Tensor, split_sizes: Sequence[Any], dim: int) -> list[Tensor]:
    return dsl.split(x, dim, split_sizes)


@translates("cat")
def _concatenate(out: Type, tensors: Sequence[Tensor], dim: int) -> Tensor:
    pieces = [x.astype(out.dtype) for x in tensors if x.shape != (0,)]  # That one may have another rank.
    return dsl.concat(pieces, dim) if pieces else tensors[0]


@translates("flip")
def _flip(out: Type, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = {dim % max(x.rank, 1) for dim in dims}
    return computed(
        out.shape, lambda *i: x(*(x.shape[a] - 1 - own if a in axes else own for a, own in enumerate(i)))
    )


@translates("repeat")
def _repeat(out: Type, x: Tensor, repeats: object) -> Tensor:
    extra = len(out.shape) - x.rank
    return computed(
        out.shape, lambda *i: x(*(own % size for own, size in zip(i[extra:], x.shape, strict=True)))
    )


@translates("constant_pad_nd")
def _pad(out: Type, x: Tensor, pad: Sequence[Any], value: Any) -> Tensor:
    before = [0] * (x.rank - len(pad) // 2) + list(pad[-2::-2])

    def element(*i: Any) -> Any:
        source = [own - shift for own, shift in zip(i, before, strict=True)]
        is_inside: Any = dsl.constant(1, "bool")
        for own, size in zip(source, x.shape, strict=True):
            is_inside &= (own >= 0) & (own < size)
        return dsl.select(is_inside, x(*source), element_at(value, i, x.dtype))

    return computed(out.shape, element)
