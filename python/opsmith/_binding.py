from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from opsmith._arrays import Array, OrtValue, dtype_from
from opsmith._devices import at_cuda_address, on_device, place_of
from opsmith._errors import Error


def _at_address(
    device: str, device_id: int, address: int, element_type: DTypeLike | int, shape: Sequence[int]
) -> OrtValue:
    if device == "cuda":
        return at_cuda_address(address, device_id, element_type, shape)
    if device != "cpu":
        raise Error(f"got an address on the device `{device}`, expected `cpu` or `cuda`")
    dtype = dtype_from(element_type)
    memory = (ctypes.c_uint8 * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _described(value: OrtValue) -> str:
    return f"{value._dtype_name()}{value.shape()}"


def _moved(result: OrtValue, destination: OrtValue | tuple[str, int]) -> OrtValue:
    if isinstance(destination, tuple):
        return (
            result
            if destination == place_of(result)
            else OrtValue.ortvalue_from_numpy(result.numpy(), *destination)
        )
    if destination.data_ptr() != result.data_ptr():
        destination.update_inplace(result.numpy())
    return destination


def _wait_for(values: Iterable[object]) -> None:
    for value in values:
        if array := on_device(value, "a bound tensor"):
            array.wait()


class IOBinding:
    """For `run_with_iobinding`. Inputs are read in place, and so are outputs written on a GPU."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, object] = {}
        self._destinations: dict[str, OrtValue | tuple[str, int]] = {}  # Memory, or only its device.
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, device_id, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._destinations[name] = device_type, device_id
        elif element_type is None or shape is None:
            raise Error(f"output `{name}`: got an address alone, expected its element type and shape too")
        else:
            self._destinations[name] = _at_address(device_type, device_id, buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._outputs = []

    def synchronize_inputs(self) -> None:
        """Waits for all that is queued on their devices, on any stream."""
        _wait_for(self._inputs.values())

    def synchronize_outputs(self) -> None:
        _wait_for([*self._destinations.values(), *self._outputs])

    def _devices_of_outputs(self) -> list[str]:
        return [
            each[0] if isinstance(each, tuple) else each.device_name() for each in self._destinations.values()
        ]

    def _deliver(self, results: list[OrtValue]) -> None:
        bound = list(zip(self._destinations.items(), results, strict=True))
        for (name, memory), result in bound:
            if isinstance(memory, OrtValue) and _described(memory) != _described(result):
                raise Error(
                    f"output `{name}`: got memory for {_described(memory)}, expected {_described(result)}"
                )
        self._outputs = [_moved(result, destination) for (_, destination), result in bound]
