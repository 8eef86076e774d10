"""Checks for an operator's arguments. Each raises an `Error` that leads with the caller's line."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    DType,
    Sizes,
    Tensor,
    TensorDesc,
)

_ANY = 2**63 - 1


@_native
def check_shape(
    shape: Sizes,
    param_name: str = "shape",
    *,
    min_dim: int = 0,
    max_dim: int = _ANY,
    min_rank: int = 0,
    max_rank: int = 2**31 - 1,
    min_size: int = 0,
    max_size: int = _ANY,
) -> None: ...
@_native
def check_shape_rule(shape: Sizes, min_dim: int = 1, max_dim: int = 8) -> None: ...
@_native
def check_shape_size(shape: Sizes, limit: int = 2**31) -> None: ...
@_native
def check_dtype(dtype: DType, allowed: Collection[DType], param_name: str = "dtype") -> None: ...
@_native
def check_dtype_rule(dtype: DType, allowed: Collection[DType], param_name: str = "dtype") -> None: ...
@_native
def check_format(format: str, allowed: Collection[str], param_name: str = "format") -> None: ...
@_native
def check_kernel_name(kernel_name: str) -> None: ...
@_native
def check_desc(desc: TensorDesc, param_name: str) -> None: ...
@_native
def check_elewise_shape_range(inputs: Sequence[TensorDesc], support_broadcast: bool = False) -> None: ...
@_native
def check_output(desc: TensorDesc, result: Tensor, param_name: str) -> None: ...
@_native
def is_scalar(shape: Sizes) -> bool: ...
