"""`scan`, whose states and sequences may be tuples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from opsmith._errors import Error
from opsmith.dsl._bridge import call as _call
from opsmith.dsl._bridge import users_line
from opsmith.dsl._values import Tensor


def _tensors_in(tree: Any) -> list[Tensor]:
    """A scalar is a tensor of rank 0, and None is nothing."""
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in _tensors_in(branch)]
    if tree is None:
        return []
    is_tensor = hasattr(tree, "shape") and (isinstance(tree, Tensor) or tree.shape != ())
    return [tree if is_tensor else _call("broadcast", value=tree, shape=(), output_dtype=None)]


def _like(tree: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(tree, tuple | list):
        branches = [_like(branch, tensors) for branch in tree]
        return tree._make(branches) if hasattr(tree, "_make") else type(tree)(branches)
    return None if tree is None else next(tensors)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, axis: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """Carries a state along `axis` of `xs`. Returns the last state, and each step's `y` stacked at `axis`.

    `step(state, x)` is called once, with slices that lack `axis`, and returns `(state, y)`. `init`, `xs`
    and `y` are each a tensor or a tuple of them, and `y` may be None.
    """
    y = None

    def on_lists(state: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal y
        made = step(_like(init, iter(state)), _like(xs, iter(x)))
        if not isinstance(made, tuple | list) or len(made) != 2:
            file, line = users_line()
            raise Error(
                f"{file}:{line}: scan: got {made!r} from the step, expected (state, y); y may be None"
            )
        y = made[1]
        return _tensors_in(made[0]), _tensors_in(y)

    last, ys = _call(
        "_scan", step=on_lists, init=_tensors_in(init), xs=_tensors_in(xs), axis=axis, reverse=reverse
    )
    return _like(init, iter(last)), _like(y, iter(ys))
