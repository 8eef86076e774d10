"""An index that is out of range fails the run, as it does in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, computed, element_at, replaced, translates, wide_dtype, widened


def _checked(index: Tensor, size: Any, wraps: bool = False) -> Tensor:
    if index.dtype in ("bool", "uint8"):
        raise Error("got a mask as an index, whose result's size waits for data")
    wide = index.astype("int64")
    own = dsl.where(wide < 0, wide + size, wide) if wraps else wide
    return dsl.require(own, (own >= 0) & (own < size), f"index out of range for the size {size}")


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.rank else dsl.reshape(x, [1])


@translates("embedding")
def _embedding(out: Type, weight: Tensor, indices: Tensor, **only_for_the_gradient: object) -> Tensor:
    rows = _checked(indices, weight.shape[0])
    return computed(out.shape, lambda *i: weight(rows(*i[:-1]), i[-1]))


@translates("index_select")
def _index_select(out: Type, x: Tensor, dim: int, index: Tensor) -> Tensor:
    own = _checked(_at_least_1d(index), _at_least_1d(x).shape[dim])
    return dsl.reshape(dsl.gather(_at_least_1d(x), own, dim), out.shape)


@translates("gather")
def _gather(out: Type, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    x = _at_least_1d(x)
    own = _checked(_at_least_1d(index), x.shape[dim])
    return dsl.reshape(computed(own.shape, lambda *i: x(*replaced(i, dim, own(*i)))), out.shape)


class _Picks:
    """NumPy's advanced indexing. The picked axes stay where they were only if they lie side by side."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self.by_axis = {
            axis: _checked(own, x.shape[axis], wraps=True)
            for axis, own in enumerate(indices)
            if own is not None
        }
        axes = list(self.by_axis)
        self.shape = functools.reduce(_broadcast, (own.shape for own in self.by_axis.values()))
        self.first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.others = [axis for axis in range(x.rank) if axis not in axes]

    def result_indices(self, picked: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        return [*others[: self.first], *picked, *others[self.first :]]


def _broadcast(a: Any, b: Any) -> Any:
    rank = max(len(a), len(b))
    a, b = ((1,) * (rank - len(shape)) + tuple(shape) for shape in (a, b))
    return tuple(y if x == 1 else x for x, y in zip(a, b, strict=True))


@translates("index", "_unsafe_index")
def _index(out: Type, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    picks = _Picks(x, indices)
    end = picks.first + len(picks.shape)

    def element(*i: Any) -> Any:
        at = dict(zip(picks.others, i[: picks.first] + i[end:], strict=True))
        at |= {axis: element_at(own, i[picks.first : end]) for axis, own in picks.by_axis.items()}
        return x(*(at[axis] for axis in range(x.rank)))

    return computed(out.shape, element)


def _scattered(x: Tensor, positions: Sequence[Any], shape: Sequence[Any], values: Tensor, how: str) -> Tensor:
    """`positions` give, for the points of `shape`, one leading coordinate each."""
    columns = [computed([*shape, 1], lambda *i, own=own: dsl.cast(own(i[:-1]), "int64")) for own in positions]
    if x.dtype == "bool" and how == "add":
        how = "max"
    return dsl.scatter_nd(widened(x), dsl.concat(columns, -1), widened(values), how, is_ref=False)


@translates("index_put", "_unsafe_index_put")
def _index_put(
    out: Type, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    picks = _Picks(x, indices)
    order, count = [*picks.by_axis, *picks.others], len(picks.shape)
    slices = computed(
        [*picks.shape, *(x.shape[axis] for axis in picks.others)],
        lambda *i: element_at(values, picks.result_indices(i[:count], i[count:]), x.dtype),
    )
    positions = [functools.partial(element_at, own) for own in picks.by_axis.values()]
    moved = _scattered(
        dsl.transpose(x, order), positions, picks.shape, slices, "add" if accumulate else "update"
    )
    return dsl.transpose(moved, [order.index(axis) for axis in range(x.rank)])


@translates("scatter")
def _scatter(
    out: Type, x: Tensor, dim: int, index: Tensor, src: Any = None, value: Any = None, how: str = "update"
) -> Tensor:
    if not x.rank or index.rank != x.rank:
        raise Error("got an index of another rank, or a tensor of none")
    own = _checked(index, x.shape[dim])
    if src is None and index.shape == tuple(replaced(x.shape, dim, 1)):  # One hot, as a loss's gradient is.
        return computed(
            x.shape, lambda *i: dsl.select(element_at(own, i) == i[dim], element_at(value, i, x.dtype), x(*i))
        )
    values = computed(
        index.shape, lambda *i: element_at(value if src is None else src(*i), i, wide_dtype(x.dtype))
    )
    positions = replaced([lambda i, axis=axis: i[axis] for axis in range(x.rank)], dim, lambda i: own(*i))
    return _scattered(x, positions, index.shape, values, how)


translates("scatter_add")(functools.partial(_scatter, how="add"))
