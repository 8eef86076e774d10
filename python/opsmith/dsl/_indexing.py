"""`x[...]`, with the meaning of NumPy's basic indexing.

A key that has a scalar for each axis gives an element. Any other gives a tensor, in two steps that fuse:

    x[1:, None, -1]    slice      cuts the ranges, and keeps the rank         x[1:, :]
                       compute    reads the positions, and adds the new axes  (i, 0) -> (i, -1)
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opsmith._errors import Error
from opsmith.dsl import _formulas, _movement
from opsmith.dsl._habits import refuse
from opsmith.dsl._values import Dim, Expr, Size, Tensor

_WHOLE = slice(None)
_FARTHEST = 2**60  # Beyond any axis, as `sys.maxsize` is, with room left for arithmetic on sizes.


def indexed(x: Tensor, key: object) -> Expr | Tensor:
    is_list_of_indices = isinstance(key, list) and any(isinstance(entry, Expr) for entry in key)
    entries: list[Any] = list(key) if isinstance(key, tuple) or is_list_of_indices else [key]  # type: ignore[call-overload]
    entries = [_checked(x, entry) for entry in entries]
    if len(entries) == x.rank and all(isinstance(entry, int | Dim | Expr) for entry in entries):
        return x(*entries)
    entries = _one_for_each_axis(x, entries)
    of_axes = [entry for entry in entries if entry is not None]
    for axis, entry in enumerate(of_axes):
        _check_position(x, axis, entry)
    cuts = [_cut(entry, extent) for entry, extent in zip(of_axes, x.shape, strict=True)]
    if any(cut != (0, extent, 1) for cut, extent in zip(cuts, x.shape, strict=True)):
        x = _movement.slice(x, *zip(*cuts, strict=True))
    return x if all(isinstance(entry, slice) for entry in entries) else _with_positions_read(x, entries)


def _plain(value: object) -> Any:
    """NumPy's integers as Python's."""
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return max(-_FARTHEST, min(int(value), _FARTHEST)) if is_whole else value  # type: ignore[call-overload]


def _checked(x: Tensor, entry: object) -> object:
    entry = entry() if isinstance(entry, Tensor) and entry.rank == 0 else _plain(entry)
    if isinstance(entry, slice):
        return _checked_slice(x, entry)
    if entry is None or entry is ... or type(entry) is int or isinstance(entry, Dim | Expr):
        return entry
    if isinstance(entry, Tensor | np.ndarray | list | tuple | range):
        if str(getattr(entry, "dtype", "")) == "bool":
            refuse(
                f"{x!r}: got a mask as an index, expected dsl.where(mask, x, 0), "
                "since no shape can depend on data"
            )
        kind = "an array" if isinstance(entry, np.ndarray) else f"a {type(entry).__name__}"
        refuse(f"{x!r}: got {kind} as an index, expected dsl.gather(x, indices, axis)")
    refuse(f"{x!r}: got the index {entry!r}, expected an integer, a slice, None or ...")


def _checked_slice(x: Tensor, given: slice) -> slice:
    start, stop, step = _plain(given.start), _plain(given.stop), _plain(given.step)
    for bound in (start, stop):
        if isinstance(bound, Expr | Tensor):
            refuse(
                f"{x!r}: got {bound!r} as the bound of a slice, expected an integer or a Dim; "
                "for a window that moves, use dsl.compute and x[begin + k] with k from dsl.reduce_axis"
            )
        if bound is not None and type(bound) is not int and not isinstance(bound, Dim):
            refuse(f"{x!r}: got {bound!r} as the bound of a slice, expected an integer or a Dim")
    if step is not None and (type(step) is not int or step == 0):
        refuse(f"{x!r}: got {step!r} as the step of a slice, expected a constant integer other than 0")
    return slice(start, stop, step)


def _one_for_each_axis(x: Tensor, entries: list[Any]) -> list[Any]:
    """With whole slices in place of `...`, or at the end. Each `None` stays."""
    gaps = [place for place, entry in enumerate(entries) if entry is ...]
    if len(gaps) > 1:
        refuse(f"{x!r}: got `...` {len(gaps)} times in an index, expected it at most once")
    count = sum(entry is not None and entry is not ... for entry in entries)
    if count > x.rank:
        refuse(f"{x!r}: got {count} indices, expected at most {x.rank}")
    gap = gaps[0] if gaps else len(entries)
    return [*entries[:gap], *[_WHOLE] * (x.rank - count), *entries[gap + 1 :]]


def _check_position(x: Tensor, axis: int, entry: object) -> None:
    extent = x.shape[axis]
    if isinstance(entry, int) and isinstance(extent, int) and not -extent <= entry < extent:
        refuse(f"{x!r}, axis {axis}: got the index {entry}, expected one in [{-extent}, {extent})")
    if isinstance(entry, Expr) and _uses_an_index(entry):
        refuse(
            f"{x!r}, axis {axis}: got a formula's index in a key that selects more than an element, "
            f"expected {x.rank} scalar indices in one x[...]; to sum along an axis, use dsl.reduce_axis"
        )


def _uses_an_index(value: Expr) -> bool:
    try:
        _movement.broadcast(value, ())
    except Error:
        return True
    return False


def _clamped(size: Size, highest: Size) -> Size:
    clamped: Size = _formulas.min(_formulas.max(size, 0), highest)
    return clamped


def _from_the_front(position: Size, extent: Size) -> Size:
    """A negative position counts from the end. A symbolic one may show its sign only at run time."""
    if isinstance(position, Dim) and extent - position == 1:  # Negative only where the extent is 0.
        return position
    is_negative = _clamped(-position, 1)
    return position + is_negative * extent


def _cut(entry: object, extent: Size) -> tuple[Size, Size, int]:
    """The begin, end and stride for `dsl.slice`, which wants them inside the axis."""
    if isinstance(entry, Dim):  # An element's index would be clamped, where a slice is checked.
        position = _from_the_front(entry, extent)
        return position, position + 1, 1
    if not isinstance(entry, slice):
        return 0, extent, 1
    step = entry.step or 1
    # Either way it spans [low, high). Walking backwards, it starts at high - 1 and stops before low - 1.
    first, last, shift = (entry.start, entry.stop, 0) if step > 0 else (entry.stop, entry.start, 1)
    low = 0 if first is None else _from_the_front(first, extent) + shift
    high = extent if last is None else _from_the_front(last, extent) + shift
    # In this form `x[1:]` and `x[:-1]` have the same symbolic size, so nothing broadcasts between them.
    span = _formulas.max(functools.reduce(_formulas.min, [high - low, high, extent - low, extent]), 0)
    begin = _clamped(low, extent) if step > 0 else _clamped(high, extent) - 1
    return begin, begin + (span if step > 0 else -span), step


def _with_positions_read(x: Tensor, entries: list[Any]) -> Tensor:
    """`x` has been cut already, to a single element along each axis that has a `Dim` as its position."""
    extents = iter(x.shape)
    sizes = [1 if entry is None else next(extents) for entry in entries]
    kept = [place for place, entry in enumerate(entries) if entry is None or isinstance(entry, slice)]

    def element(*indices: Expr) -> Expr:
        at = [0 if isinstance(entry, Dim) else entry for entry in entries]
        for place, index in zip(kept, indices, strict=True):
            at[place] = index
        return x(*(index for index, entry in zip(at, entries, strict=True) if entry is not None))

    return _formulas.compute([sizes[place] for place in kept], element, "index")
