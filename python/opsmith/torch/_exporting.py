"""A function of PyTorch's tensors as one ONNX node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from opsmith._errors import Error

P = ParamSpec("P")
R = TypeVar("R")

# The exporter may fall back on TorchDynamo, which would take this to be false, and write out the body.
is_exporting = torch.compiler.assume_constant_result(lambda: bool(torch.onnx.is_in_onnx_export()))


def _node_arguments(op: str, bound: inspect.BoundArguments) -> tuple[list[Any], dict[str, Any]]:
    """The node's inputs and attributes."""
    inputs: list[Any] = []
    weights: list[Any] = []
    attributes = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        items = list(value) if isinstance(value, list | tuple) else [value]
        if isinstance(value, torch.nn.Module):
            weights += [*value.parameters(), *value.buffers()]
        elif value is None:
            inputs += [] if parameter.kind is parameter.KEYWORD_ONLY else [None]
        elif items and all(isinstance(item, torch.Tensor) for item in items):
            inputs += items
        elif all(isinstance(item, bool | int | float | str) for item in items):
            if items:
                attributes[name] = items if isinstance(value, list | tuple) else value
        else:
            raise Error(
                f"{op}: argument `{name}`: got a {type(value).__name__}, "
                "expected tensors, a module, or numbers or strings that are the same in every run"
            )
    return inputs + weights, attributes


def exported_as(op: str, domain: str = "custom") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes `torch.onnx.export` write each call of a function or a `forward` as one node. Eager calls run it.

    The node's inputs are the tensor arguments, and then a module's parameters and buffers. A `None` is an
    absent input, unless it is keyword-only. All other arguments are attributes.
    """
    if not isinstance(op, str) or not op.isidentifier():
        raise Error(f'got `@exported_as` with {op!r}, expected a name, as in @exported_as("MyOp")')

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*positional: P.args, **named: P.kwargs) -> Any:
            results: Any = function(*positional, **named)  # In an export, it gives only the types.
            if not is_exporting():
                return results
            if torch.jit.is_tracing():
                raise Error(f"{op}: got an export by tracing, expected torch.onnx.export with dynamo=True")
            bound = signature.bind(*positional, **named)
            bound.apply_defaults()
            node = (f"{domain}::{op}", *_node_arguments(op, bound))
            if isinstance(results, torch.Tensor):
                return torch.onnx.ops.symbolic(*node, dtype=results.dtype, shape=results.shape, version=1)
            if not isinstance(results, list | tuple) or not all(isinstance(x, torch.Tensor) for x in results):
                raise Error(f"{op}: got a {type(results).__name__} as its result, expected tensors")
            dtypes, shapes = [x.dtype for x in results], [x.shape for x in results]
            outputs = torch.onnx.ops.symbolic_multi_out(*node, dtypes=dtypes, shapes=shapes, version=1)
            return getattr(results, "_make", type(results))(outputs)

        return call

    return decorate
