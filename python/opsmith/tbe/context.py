"""What TBE keeps in its operator context, as far as it shows in a formula."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from opsmith import dsl


class _Context(threading.local):
    def __init__(self) -> None:
        self.is_unified = False  # A dynamic operator's lowering, in which `split` and `vcmp` differ.
        self.scalars: dict[str, dsl.Tensor] = {}  # Those from `var`, for the next `build`.


current = _Context()


@contextlib.contextmanager
def unified() -> Iterator[None]:
    outer, current.is_unified = current.is_unified, True
    try:
        yield
    finally:
        current.is_unified = outer
