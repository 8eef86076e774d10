from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from opsmith._arrays import Array, OrtValue, dtype_from, require_cpu
from opsmith._errors import Error


def _at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    dtype = dtype_from(element_type)
    memory = (ctypes.c_uint8 * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


class IOBinding:
    """For `run_with_iobinding`. Inputs are read in place, and outputs are copied to their memory."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, object] = {}
        self._destinations: dict[str, OrtValue | None] = {}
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
        require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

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
        require_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise Error(f"output `{name}`: got an address alone, expected its element type and shape too")
        else:
            self._destinations[name] = _at_address(buffer_ptr, element_type, shape)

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
        """No effect: all memory is the host's."""

    def synchronize_outputs(self) -> None:
        """No effect."""

    def _deliver(self, results: list[Array]) -> None:
        bound = list(zip(self._destinations.items(), results, strict=True))
        for (name, destination), result in bound:
            memory = result if destination is None else destination.numpy()
            if (memory.dtype, memory.shape) != (result.dtype, result.shape):
                raise Error(
                    f"output `{name}`: got memory for {memory.dtype}{list(memory.shape)}, "
                    f"expected {result.dtype}{list(result.shape)}"
                )
        for (_, destination), result in bound:
            if destination is not None:
                destination.update_inplace(result)
        self._outputs = [destination or OrtValue(result) for (_, destination), result in bound]
