"""Tensors in a GPU's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opsmith import _core
from opsmith._arrays import NUMPY_NAMES, Array, OrtValue, dtype_from, own_dtype_name, ready_for_dlpack
from opsmith._errors import Error

_DLPACK_CUDA = 2
_DEFAULT_STREAM = 1  # DLPack's number for it. A run on any other stream first waits for this one.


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
        return _DLPACK_CUDA, self._on_device.device_id()

    def __dlpack__(self, *, stream: int | None = None, copy: bool | None = None, **ignored: object) -> object:
        self.__dlpack_device__()
        if copy:
            raise BufferError("got a request for a copy, expected one to share the tensor")
        if stream not in (None, -1, _DEFAULT_STREAM):
            self._on_device.wait()
        return self._on_device.to_dlpack()


def allocated(
    device: str, device_id: int, element_type: DTypeLike | int, shape: Sequence[int]
) -> DeviceValue:
    dtype = own_dtype_name(dtype_from(element_type))
    return DeviceValue(_core.DeviceArray.uninitialised(device, device_id, dtype, list(shape)))


def copied_to(device: str, device_id: int, array: Array) -> DeviceValue:
    value = allocated(device, device_id, array.dtype, array.shape)
    value.update_inplace(np.asarray(array))
    return value


def at_cuda_address(
    address: int, device_id: int, element_type: DTypeLike | int, shape: Sequence[int]
) -> DeviceValue:
    array = _core.DeviceArray.at_address(address, own_dtype_name(dtype_from(element_type)), list(shape))
    if array.byte_size() > 0 and array.device_id() != device_id:
        raise Error(f"got an address on the device number {array.device_id()}, expected one on {device_id}")
    return DeviceValue(array)


def place_of(value: OrtValue) -> tuple[str, int]:
    return value.device_name(), value._on_device.device_id() if isinstance(value, DeviceValue) else 0


def on_device(value: Any, subject: str) -> _core.DeviceArray | None:
    """The value's own memory, if that is on a GPU."""
    if isinstance(value, DeviceValue):
        return value._on_device
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != _DLPACK_CUDA:
        return None
    try:
        return _core.DeviceArray.from_dlpack(ready_for_dlpack(value).__dlpack__(stream=_DEFAULT_STREAM))
    except (TypeError, BufferError, RuntimeError):
        raise Error(
            f"{subject}: got a {type(value).__name__} that DLPack cannot share, "
            "expected a contiguous one of bools, integers or floats"
        ) from None


def all_on_device(values: Sequence[Any]) -> list[_core.DeviceArray]:
    """A kernel's arguments, unless they are all the host's."""
    arrays = [on_device(value, f"argument {i}") for i, value in enumerate(values)]
    found = [array for array in arrays if array is not None]
    if found and len(found) < len(arrays):
        raise Error(
            f"argument {arrays.index(None)}: got the host's memory, expected a GPU's as for the others"
        )
    return found
