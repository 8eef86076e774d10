"""Schedules, kernels, and the interpreter that kernels are held to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith import _core
from opsmith._arrays import Array
from opsmith._devices import DeviceValue, all_on_device, allocated
from opsmith._options import FilePath
from opsmith.dsl._bridge import call as _call
from opsmith.dsl._bridge import native as _native
from opsmith.dsl._values import (
    DType,
    Shape,
    Tensor,
    TensorDesc,
)


class Schedule:
    """What to compute, and any overrides. The rules run when `build` knows the target."""

    _value: _core.Opaque

    def set(self, knob: str, value: int, launch: int | None = None) -> Schedule:
        self._value = _call("Schedule._with", schedule=self, knob=knob, value=value, launch=launch)._value
        return self

    @_native
    def describe(self, target: str = "host", impl_mode: str = "high_performance") -> str:
        """Each launch, with its rule, its variants and its knobs."""

    def __str__(self) -> str:
        return self.describe()


@dataclass(frozen=True)
class Parameter:
    """One entry of a kernel's `tensor_list`."""

    name: str
    is_output: bool
    dtype: str
    shape: Shape
    format: str
    is_packed: bool
    ori_shape: Shape
    ori_format: str
    updates: int | None  # The position of an input that may be the same array.


def _arrays(given: tuple[object, ...]) -> Sequence[object]:
    """They may come in one list, as in C++."""
    only = given[0] if len(given) == 1 else None
    is_list = isinstance(only, list | tuple) and only and all(hasattr(item, "__dlpack__") for item in only)
    return only if is_list else given  # type: ignore[return-value]


class Kernel:
    """A compiled operator. It takes NumPy arrays and DLPack tensors, and releases the GIL while it runs."""

    _value: _core.Opaque

    @staticmethod
    @_native
    def load(path: FilePath) -> Kernel:
        """Reads back what `build` wrote, from `DIR/NAME`."""

    def __call__(self, *arrays: object, sizes: Mapping[str, int] | None = None) -> None:
        """Runs on the caller's arrays: one for each parameter, inputs first. They may all be on a GPU."""
        if on_gpu := all_on_device(_arrays(arrays)):
            _core.call_on_device(self, on_gpu, dict(sizes or {}), 0)
        else:
            _call("_call_kernel", kernel=self, arrays=_arrays(arrays), sizes=sizes)

    def run(self, *inputs: object, sizes: Mapping[str, int] | None = None) -> list[Any]:
        """Returns the outputs as new arrays, or for inputs on a GPU, as `OrtValue`s there."""
        if on_gpu := all_on_device(_arrays(inputs)):
            return self._run_on_device(on_gpu, dict(sizes or {}))
        outputs: list[Array] = _call("_run_kernel", kernel=self, inputs=_arrays(inputs), sizes=sizes)
        return outputs

    def _run_on_device(self, inputs: list[_core.DeviceArray], sizes: dict[str, int]) -> list[DeviceValue]:
        shapes = _core.output_shapes(self, [(x.dtype(), x.shape()) for x in inputs], sizes)
        largest = max(inputs, key=_core.DeviceArray.byte_size)  # An empty one is on no device in particular.
        outputs = [
            allocated(
                largest.device(), largest.device_id(), "uint8" if output.is_packed else output.dtype, shape
            )
            for output, shape in zip(self.parameters[len(inputs) :], shapes, strict=True)
        ]
        _core.call_on_device(self, inputs + [y._on_device for y in outputs], sizes, 0)
        return outputs

    @property
    @_native
    def name(self) -> str: ...
    @property
    @_native
    def target(self) -> str: ...
    @property
    @_native
    def device(self) -> str: ...
    @property
    @_native
    def parameters(self) -> list[Parameter]: ...
    @property
    @_native
    def symbols(self) -> list[str]: ...
    @property
    @_native
    def launch_count(self) -> int: ...


@dataclass(frozen=True)
class CheckReport:
    """True if every kernel agreed with the interpreter."""

    dtypes: list[str]
    kernels: int
    comparisons: int
    failures: list[str]
    text: str

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        return self.text


@_native
def auto_schedule(outs: Tensor | Sequence[Tensor]) -> Schedule: ...
@_native
def thread_count() -> int: ...
@_native
def set_thread_count(count: int) -> None: ...
@_native
def call_op(
    name: str,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, object] | None = None,
    impl_mode: str | None = None,
) -> list[Tensor]:
    """The formula of a registered operator."""


def build(schedule: Schedule, config: Mapping[str, object] | None = None, **fields: object) -> Kernel:
    """Writes `<name>.o`, `.json` and `.h` under `output_dir`, or nothing if that is None.

    The dict and the keywords both set the fields of the C++ `BuildConfig`, such as `name` and `tensor_list`.
    """
    kernel: Kernel = _call("_build", schedule=schedule, config={**(config or {}), **fields})
    return kernel


def build_op(
    op: str,
    inputs: Mapping[str, TensorDesc | Sequence[TensorDesc]],
    attributes: Mapping[str, object] | None = None,
    config: Mapping[str, object] | None = None,
    **fields: object,
) -> Kernel:
    """Builds a registered operator from descriptors alone."""
    named = [
        (name, desc)
        for name, given in inputs.items()
        for desc in (given if isinstance(given, list | tuple) else [given])
    ]
    kernel: Kernel = _call(
        "_build_op", op=op, inputs=named, attributes=attributes, config={**(config or {}), **fields}
    )
    return kernel


def interpret(
    results: Tensor | Sequence[Tensor], feeds: Mapping[Tensor, object], sizes: Mapping[str, int] | None = None
) -> Any:
    """Evaluates a formula element by element. It returns an array for a tensor, and a list for a list."""
    arrays = _call(
        "_interpret", results=results, placeholders=list(feeds), arrays=list(feeds.values()), sizes=sizes
    )
    return arrays[0] if isinstance(results, Tensor) else arrays


def check_op(
    op: str,
    *,
    inputs: Sequence[Mapping[str, object]] = (),
    attributes: Mapping[str, object] | None = None,
    dtypes: Sequence[DType] = (),
    tolerance: float | None = None,
    target: str = "host",
    gradient: bool = True,
) -> CheckReport:
    """Holds a registered operator's kernels to the interpreter, and its gradient to finite differences."""
    options = {
        "inputs": inputs,
        "attributes": attributes,
        "dtypes": dtypes,
        "tolerance": tolerance,
        "target": target,
        "gradient": gradient,
    }
    return CheckReport(*_call("_check_op", op=op, **options))
