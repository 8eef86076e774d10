"""How a declaration here reaches the C++ call of the same name."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from opsmith import _core
from opsmith._errors import is_ours

P = ParamSpec("P")
R = TypeVar("R")


def users_line() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def call(name: str, /, **arguments: object) -> Any:
    return _core.call(name, arguments, *users_line())


def native(declaration: Callable[P, R]) -> Callable[P, R]:
    signature = inspect.signature(declaration)

    @functools.wraps(declaration)
    def forward(*positional: P.args, **named: P.kwargs) -> R:
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise TypeError(f"{declaration.__name__}({', '.join(signature.parameters)}): {error}") from None
        bound.apply_defaults()
        result: R = call(declaration.__qualname__, **bound.arguments)
        return result

    return forward
