"""A kernel that is built already, as an operator of PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith import _core
from opsmith._arrays import dtype_name
from opsmith._devices import at_cuda_address
from opsmith._errors import Error
from opsmith.dsl import Dim, Kernel, Parameter

_MOST_PREPARED_CALLS = 256
_definitions: list[Any] = []  # An operator lasts only as long as these.


def _traced_shape(output: Parameter, inputs: list[Parameter], tensors: tuple[Any, ...]) -> list[Any] | None:
    """Its shape in PyTorch's symbols, if each of its sizes is a constant or one of the inputs'."""
    known = {
        size: traced
        for parameter, tensor in zip(inputs, tensors, strict=True)
        for size, traced in zip(parameter.shape, tensor.shape, strict=False)
    }
    shape = [known.get(size) if isinstance(size, Dim) else size for size in output.shape]
    return None if any(size is None for size in shape) else shape


def _maker_of(dtype: Any, shape: list[int]) -> Callable[[], Any]:
    """`empty_like` has the least to parse. Its model takes one element, and the result is contiguous."""
    model = torch.empty((), dtype=dtype, device="cpu").expand(shape)
    return functools.partial(torch.empty_like, model, memory_format=torch.contiguous_format)


def _output_dtypes(kernel: Kernel) -> list[Any]:
    outputs = [parameter for parameter in kernel.parameters if parameter.is_output]
    return [torch.uint8 if output.is_packed else getattr(torch, output.dtype) for output in outputs]


def _output_shapes(kernel: Kernel, dtypes: Sequence[Any], shapes: Sequence[Any]) -> list[list[int]]:
    types = zip(dtypes, shapes, strict=True)
    return _core.output_shapes(
        kernel, [(dtype_name(dtype), list(map(int, shape))) for dtype, shape in types], {}
    )


def call_of(kernel: Kernel) -> Callable[..., Any]:
    """Runs it on tensors in the host's memory. It returns a tensor, or a tuple of several."""
    dtypes = _output_dtypes(kernel)

    @functools.lru_cache(_MOST_PREPARED_CALLS)
    def prepare(*types: Any) -> tuple[list[Any], list[Any]]:
        shapes = _output_shapes(kernel, types[::2], types[1::2])
        return [*types[1::2], *shapes], list(map(_maker_of, dtypes, shapes))

    return _core.TorchCall(kernel, prepare)


def cuda_call_of(kernel: Kernel) -> Callable[..., Any]:
    """The same on one GPU. It does not wait, since PyTorch reuses memory in the order of its stream."""
    dtypes = _output_dtypes(kernel)
    shapes_for = functools.lru_cache(_MOST_PREPARED_CALLS)(functools.partial(_output_shapes, kernel))

    def call(*tensors: Any) -> Any:
        device = tensors[0].device
        for x in tensors:
            if x.device != device:
                raise Error(f"got tensors on {device} and on {x.device}, expected all on one device")
        inputs = [x.contiguous() for x in tensors]
        shapes = shapes_for(tuple(x.dtype for x in inputs), tuple(x.shape for x in inputs))
        outputs = [
            inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        arrays = [
            at_cuda_address(x.data_ptr(), device.index, dtype_name(x.dtype), x.shape)._on_device
            for x in inputs + outputs
        ]
        _core.call_on_device(kernel, arrays, {}, torch.cuda.current_stream(device).cuda_stream)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call


def _refuse_backward(name: str, *ignored: Any) -> Any:
    raise Error(
        f"{name}: got a backward pass, expected a gradient from torch.library.register_autograd first"
    )


# It fails when it runs, and not when `torch.compile` traces a backward pass that may never be used.
_missing_gradient = torch.library.custom_op(
    "opsmith::missing_gradient",
    _refuse_backward,
    mutates_args=(),
    schema="(str name, Tensor[] gradients, SymInt[] shape, ScalarType dtype) -> Tensor",
)
_missing_gradient.register_fake(
    lambda name, gradients, shape, dtype: gradients[0].new_empty(shape, dtype=dtype)
)


def _note_input_types(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.input_types = [(x.shape, x.dtype) for x in inputs]


def _missing_backward(name: str, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    given = [gradient for gradient in gradients if gradient is not None]
    return tuple(
        _missing_gradient(name, given, *types) if is_needed else None
        for types, is_needed in zip(ctx.input_types, ctx.needs_input_grad, strict=True)
    )


def register_kernel(name: str, kernel: Kernel) -> Any:
    """Makes a kernel the operator `torch.ops.LIBRARY.OP`, where `name` is "LIBRARY::OP", and returns that.

    It takes the kernel's inputs, and returns new tensors. It copies only an input that is not contiguous.
    A backward pass through it is an error, until `torch.library.register_autograd` gives it one.
    """
    namespace, _, op = name.partition("::")
    if not namespace.isidentifier() or not op.isidentifier():
        raise Error(f"got the name `{name}`, expected one such as `my_library::my_op`")
    if hasattr(getattr(torch.ops, namespace), op):
        raise Error(f"got the name `{name}`, expected one that PyTorch does not have yet")
    inputs = [parameter for parameter in kernel.parameters if not parameter.is_output]
    outputs = [parameter for parameter in kernel.parameters if parameter.is_output]
    dtypes = _output_dtypes(kernel)

    def trace(*tensors: Any) -> Any:
        shapes: list[Any] = [
            None if each.is_packed else _traced_shape(each, inputs, tensors) for each in outputs
        ]
        if any(shape is None for shape in shapes):  # PyTorch then traces again for each shape.
            shapes = _output_shapes(kernel, [x.dtype for x in tensors], [x.shape for x in tensors])
        results = [
            tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    if not inputs:
        raise Error(f"{name}: got a kernel with no inputs, expected at least one")
    names = [parameter.name for parameter in inputs]
    if len(set(names)) < len(names) or not all(each.isidentifier() for each in names):
        names = [f"input{position}" for position in range(len(names))]
    schema = f"({', '.join('Tensor ' + each for each in names)}) -> ({', '.join(['Tensor'] * len(outputs))})"

    def elsewhere(*tensors: Any) -> Any:
        raise Error(f"{name}: got a tensor on another device, expected those on the CPU or on CUDA")

    definition = torch.library.custom_op(name, elsewhere, mutates_args=(), schema=schema)
    definition.register_fake(trace)
    definition.register_autograd(functools.partial(_missing_backward, name), setup_context=_note_input_types)
    library = torch.library.Library(namespace, "FRAGMENT")
    # Directly, since `custom_op` would put its own checks round each call.
    library.impl(op, call_of(kernel), "CPU")
    library.impl(op, cuda_call_of(kernel), "CUDA")
    _definitions.extend([definition, library])
    return getattr(getattr(torch.ops, namespace), op).default
