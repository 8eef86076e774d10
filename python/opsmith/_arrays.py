"""Turns any kind of array into the (dtype, shape, bytes) that the compiled half takes."""

from __future__ import annotations

import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opsmith import _core
from opsmith._errors import Error

Array: TypeAlias = NDArray[Any]
RawArray: TypeAlias = tuple[str, list[int], NDArray[np.uint8]]

_DLPACK_CPU = 1
_DLPACK_HOST_MEMORY = (_DLPACK_CPU, 3)  # The other is what CUDA has pinned.

# By NumPy's name for each dtype: its name here, and its name and number in ONNX.
_TYPES = {
    "float16": ("f16", "float16", 10),
    "bfloat16": ("bf16", "bfloat16", 16),
    "float32": ("f32", "float", 1),
    "float64": ("f64", "double", 11),
    "int8": ("i8", "int8", 3),
    "int16": ("i16", "int16", 5),
    "int32": ("i32", "int32", 6),
    "int64": ("i64", "int64", 7),
    "uint8": ("u8", "uint8", 2),
    "uint16": ("u16", "uint16", 4),
    "uint32": ("u32", "uint32", 12),
    "uint64": ("u64", "uint64", 13),
    "bool": ("boolean", "bool", 9),
    "int2": ("i2", "int2", 26),
    "int4": ("i4", "int4", 22),
    "uint2": ("u2", "uint2", 25),
    "uint4": ("u4", "uint4", 21),
    "float4_e2m1fn": ("f4e2m1", "float4e2m1", 23),
    "float8_e4m3fn": ("f8e4m3fn", "float8e4m3fn", 17),
    "float8_e4m3fnuz": ("f8e4m3fnuz", "float8e4m3fnuz", 18),
    "float8_e5m2": ("f8e5m2", "float8e5m2", 19),
    "float8_e5m2fnuz": ("f8e5m2fnuz", "float8e5m2fnuz", 20),
    "float8_e8m0fnu": ("f8e8m0", "float8e8m0", 24),
}
NUMPY_NAMES = {own: name for name, (own, _, _) in _TYPES.items()}


def _numpy_dtype(name: str) -> np.dtype[Any]:
    """Importing ml_dtypes can take a second, so it waits until a dtype needs it."""
    is_numpys = _TYPES[name][2] < _TYPES["bfloat16"][2]
    return np.dtype(name if is_numpys else getattr(importlib.import_module("ml_dtypes"), name))


def viewed_as(codes: NDArray[np.uint8], dtype: str) -> Array:
    return codes.view(_numpy_dtype(NUMPY_NAMES[dtype]))


def dtype_from(element_type: DTypeLike | int) -> np.dtype[Any]:
    """Takes a NumPy type, or the number of an ONNX one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for name, (_, _, number) in _TYPES.items():
        if number == element_type:
            return _numpy_dtype(name)
    raise Error(f"got the unsupported element type {element_type}, expected a bool, an integer or a float")


class OrtValue:
    """A tensor in the host's memory, which it shares with the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        if device_type == "cpu":
            return cls(np.asarray(numpy_obj))
        from opsmith._devices import copied_to

        return copied_to(device_type, device_id, np.asarray(numpy_obj))

    @classmethod
    def from_dlpack(cls, data: object, /) -> OrtValue:
        """Shares the memory of a tensor on the host or on CUDA."""
        from opsmith._devices import DeviceValue, on_device

        array = on_device(data, "from_dlpack")
        return OrtValue(_shared_by_dlpack(data, "from_dlpack")) if array is None else DeviceValue(array)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: list[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_from(element_type)), device_type, device_id)

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        is_shared = self.device_name() == "cpu" and (dtype is None or np.dtype(dtype) == array.dtype)
        if copy is False and not is_shared:
            raise ValueError(
                "got a request for no copy, expected one for a tensor on the host, in its own dtype"
            )
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return f"tensor({_TYPES[self._dtype_name()][1]})"

    def element_type(self) -> int:
        return _TYPES[self._dtype_name()][2]

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        np.copyto(self._array, np_arr.reshape(self._array.shape), casting="no")

    def _dtype_name(self) -> str:
        return self._array.dtype.name


def own_dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.name not in _TYPES:
        raise Error(f"got the dtype {dtype}, expected a bool, an integer or a float")
    return _TYPES[dtype.name][0]


def dtype_name(dtype: object) -> str:
    """Takes a name, or a type of NumPy's or PyTorch's."""
    if isinstance(dtype, type):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def _is_lazily_negated(tensor: Any) -> bool:
    """PyTorch may negate a view, such as `z.conj().imag`, by a flag that DLPack drops."""
    return hasattr(tensor, "is_neg") and bool(tensor.is_neg())


def ready_for_dlpack(tensor: Any) -> Any:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    return tensor.resolve_neg() if _is_lazily_negated(tensor) else tensor


def _shared_by_dlpack(tensor: Any, subject: str) -> Array:
    if tensor.__dlpack_device__()[0] not in _DLPACK_HOST_MEMORY:
        raise Error(f"{subject}: got a tensor on another device, expected one in the host's memory")
    try:
        return _core.from_dlpack(ready_for_dlpack(tensor))
    except (TypeError, BufferError, RuntimeError):
        raise Error(
            f"{subject}: got a {type(tensor).__name__} that DLPack cannot share, "
            "expected a dense one of bools, integers or floats"
        ) from None


def _shared(value: object, subject: str) -> Array | None:
    if isinstance(value, OrtValue):
        return value.numpy()
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    return _shared_by_dlpack(value, subject) if hasattr(value, "__dlpack__") else None


def _raw(array: Array, subject: str, declared: str) -> RawArray:
    if array.dtype.name not in _TYPES or not array.dtype.isnative:
        raise Error(f"{subject}: got the dtype {array.dtype}, expected {declared or 'numbers'}")
    return _TYPES[array.dtype.name][0], list(array.shape), array.ravel().view(np.uint8)


def to_read(value: object, name: str, declared: str) -> RawArray:
    subject = f"input `{name}`"
    array = _shared(value, subject)
    if array is None:
        has_dtype = hasattr(value, "__array__") or not declared  # Lists and numbers have none of their own.
        try:
            array = np.asarray(value, None if has_dtype else _numpy_dtype(NUMPY_NAMES[declared]))
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(
                f"{subject}: expected an array or nested lists of {declared or 'numbers'}, but: {error}"
            ) from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return _raw(array, subject, declared)


def to_write(value: object, name: str) -> RawArray:
    subject = f"output `{name}`"
    if isinstance(value, OrtValue) and value.device_name() != "cpu":
        raise Error(f"{subject}: got a tensor on another device, expected one in the host's memory")
    if _is_lazily_negated(value):
        raise Error(f"{subject}: got a tensor with PyTorch's negative bit, expected one without to write to")
    array = _shared(value, subject)
    if array is None:
        raise Error(f"{subject}: got a {type(value).__name__}, expected an array to write to")
    if not array.flags.writeable or not array.flags.c_contiguous:
        kind = "not contiguous" if array.flags.writeable else "read-only"
        raise Error(f"{subject}: got an array that is {kind}, expected a contiguous one to write to")
    return _raw(array, subject, "")
