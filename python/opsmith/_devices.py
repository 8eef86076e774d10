"""Tensors in a GPU's memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opsmith import _core
from opsmith._arrays import NUMPY_NAMES, Array, OrtValue, dtype_from, own_dtype_name, ready_for_dlpack
from opsmith._errors import Error

_DLPACK_CUDA = 2
_DEFAULT_STREAM = (
    1  # DLPack's number for the one that sessions use, as PyTorch does unless it is told otherwise.
)


class DeviceValue(OrtValue):
    """An `OrtValue` on a GPU. `numpy` gives a copy."""

    def __init__(self, array: _core.DeviceArray) -> None:
        self._on_device = array

    def numpy(self) -> Array:
        return self._on_device.to_host()

    def shape(self) -> list[int]:
        return self._on_device.shape()

    def data_ptr(self) -> int:
        return self._on_device.address()

    def tensor_size_in_bytes(self) -> int:
        return self._on_device.byte_size()

    def device_name(self) -> str:
        return self._on_device.device()

    def update_inplace(self, np_arr: Array) -> None:
        self._on_device.set(np_arr.reshape(self.shape()))

    def _dtype_name(self) -> str:
        return NUMPY_NAMES[self._on_device.dtype()]

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device_name() != "cuda":
            raise BufferError("got a tensor on OpenCL, expected one on CUDA to share by DLPack")
        return _DLPACK_CUDA, 0

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **ignored: object) -> object:
        self.__dlpack_device__()
        if copy:
            raise BufferError("got a request for a copy, expected one to share the tensor")
        if stream not in (None, -1, _DEFAULT_STREAM):
            self._on_device.wait()
        return self._on_device.to_dlpack()


def check_device_id(device_id: int | str) -> None:
    if device_id not in (0, "0"):
        raise Error(f"got the device number {device_id}, expected 0; CUDA_VISIBLE_DEVICES picks another GPU")


def check_provider_options(options: Mapping[str, Any]) -> None:
    """Refuses those of CUDA's that would put the work on another GPU or another stream."""
    check_device_id(options.get("device_id", 0))
    if str(options.get("user_compute_stream") or 0) != "0":
        raise Error("got a `user_compute_stream`, expected none: sessions use CUDA's default stream")


def allocated(
    device: str, device_id: int, element_type: DTypeLike | int, shape: Sequence[int]
) -> DeviceValue:
    check_device_id(device_id)
    return DeviceValue(
        _core.DeviceArray.uninitialised(device, own_dtype_name(dtype_from(element_type)), list(shape))
    )


def copied_to(device: str, device_id: int, array: Array) -> DeviceValue:
    value = allocated(device, device_id, array.dtype, array.shape)
    value.update_inplace(np.asarray(array))
    return value


def at_cuda_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> DeviceValue:
    return DeviceValue(
        _core.DeviceArray.at_address(address, own_dtype_name(dtype_from(element_type)), list(shape))
    )


def on_device(value: Any, subject: str) -> _core.DeviceArray | None:
    """The value's own memory, if that is on a GPU."""
    if isinstance(value, DeviceValue):
        return value._on_device
    kind, device_id = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
    if kind != _DLPACK_CUDA:
        return None
    check_device_id(device_id)
    try:
        return _core.DeviceArray.from_dlpack(ready_for_dlpack(value).__dlpack__(stream=_DEFAULT_STREAM))
    except (TypeError, BufferError, RuntimeError):
        raise Error(
            f"{subject}: got a {type(value).__name__} that DLPack cannot share, "
            "expected a contiguous one of bools, integers or floats"
        ) from None
