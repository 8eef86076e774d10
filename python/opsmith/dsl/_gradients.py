"""Gradients, which are formulas like any others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opsmith.dsl._bridge import call as _call
from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import Tensor


def vjp(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    cotangents: Tensor | Sequence[Tensor],
) -> Any:
    """The gradients of the sum of all `outputs[i] * cotangents[i]`: one for a tensor, and a list for a list.

    An input of integers or bools gets None.
    """
    gradients = _call("vjp", outputs=outputs, inputs=inputs, cotangents=cotangents)
    return gradients[0] if isinstance(inputs, Tensor) else gradients


def grad(y: Tensor, inputs: Tensor | Sequence[Tensor]) -> Any:
    """The gradients of the sum of `y`'s elements."""
    gradients = _call("grad", y=y, inputs=inputs)
    return gradients[0] if isinstance(inputs, Tensor) else gradients


@_native
def stop_gradient(x: Tensor) -> Tensor:
    """The same elements, which count as constants in a gradient."""
