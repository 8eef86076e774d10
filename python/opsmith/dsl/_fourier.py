"""Fourier transforms. A complex tensor has a last axis of 2, which `axis` does not count."""

from __future__ import annotations

from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import Size, Tensor


@_native
def fft(x: Tensor, axis: int = -1, length: Size | None = None) -> Tensor: ...
@_native
def ifft(x: Tensor, axis: int = -1, length: Size | None = None) -> Tensor: ...
@_native
def rfft(x: Tensor, axis: int = -1, length: Size | None = None) -> Tensor: ...
@_native
def irfft(x: Tensor, axis: int = -1, length: Size | None = None) -> Tensor: ...
