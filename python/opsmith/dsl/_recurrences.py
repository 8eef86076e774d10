"""`scan`, whose states and sequences may be tuples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opsmith.dsl._bridge import call as _call
from opsmith.dsl._habits import refuse
from opsmith.dsl._values import Tensor


def _leaves(tree: Any) -> list[Any]:
    """None has none. A dict's are in the order of its keys, so that two dicts line up."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [] if tree is None else [tree]


def _keys_in(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return [*sorted(tree), *_keys_in([tree[key] for key in sorted(tree)])]
    return [key for branch in tree for key in _keys_in(branch)] if isinstance(tree, tuple | list) else []


def _tensors_in(tree: Any, float_dtype: str | None = None) -> list[Tensor]:
    """A scalar is a tensor of rank 0. Python's floats, and arrays of them, take `float_dtype`."""

    def as_tensor(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf
        is_double = isinstance(leaf, float | np.ndarray) and np.result_type(leaf) == np.float64
        dtype = float_dtype if is_double else None
        if isinstance(leaf, np.ndarray):
            return _call("_table", value=leaf, dtype=dtype)
        return _call("broadcast", value=leaf, shape=(), output_dtype=dtype)

    return [as_tensor(leaf) for leaf in _leaves(tree)]


def _like(tree: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _like(tree[key], tensors) for key in sorted(tree)}
    if isinstance(tree, tuple | list):
        branches = [_like(branch, tensors) for branch in tree]
        return tree._make(branches) if hasattr(tree, "_make") else type(tree)(branches)
    return None if tree is None else next(tensors)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, axis: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """Carries a state along `axis` of `xs`. Returns the last state, and each step's `y` stacked at `axis`.

    `step(state, x)` is called once, with slices that lack `axis`, and returns `(state, y)`. `init`, `xs`
    and `y` are each a tensor, or a tuple or dict of them, and `y` may be None.
    """
    y = None

    def on_lists(state: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal y
        made = step(_like(init, iter(state)), _like(xs, iter(x)))
        if not isinstance(made, tuple | list) or len(made) != 2:
            refuse(f"scan: got {made!r} from the step, expected (state, y); y may be None")
        if _keys_in(made[0]) != _keys_in(init):
            refuse(f"scan: got the keys {_keys_in(made[0])} from the step, expected {_keys_in(init)}")
        y = made[1]
        return _tensors_in(made[0]), _tensors_in(y)

    sequences = _tensors_in(xs)
    float_dtype = next((x.dtype for x in sequences if "float" in x.dtype), None)
    states = _tensors_in(init, float_dtype)
    last, ys = _call("_scan", step=on_lists, init=states, xs=sequences, axis=axis, reverse=reverse)
    return _like(init, iter(last)), _like(y, iter(ys))
