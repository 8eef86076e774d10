"""Calls TBE's functions with a graph's tensors and attributes, and with the descriptors of `build_op`."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith import _core, dsl
from opsmith._errors import Error
from opsmith.dsl._registry import Declared
from opsmith.tbe import context
from opsmith.tbe.flags import Flag
from opsmith.tbe.prototype import Slot, slots_of
from opsmith.tbe.tensors import for_tbe

Function = Callable[..., Any]

_EMPTY = inspect.Parameter.empty

# The kinds of attribute that a graph lacks: what it holds instead, and the way back from that.
_STAND_INS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "dtype": ("string", str),
    "list of bool": ("list of int", lambda values: [bool(value) for value in values]),
    "list of list of int": ("string", ast.literal_eval),
    "int or list of int": ("list of int", lambda values: values[0] if len(values) == 1 else list(values)),
}


@dataclass(frozen=True)
class Compute:
    op_type: str
    function: Function
    op_mode: str
    support_fusion: bool
    line: tuple[str, int]


@dataclass(frozen=True)
class Definition:
    function: Function  # With all its decorators so far.
    op_type: str = ""
    flags: Sequence[Flag] = ()
    takes_bools_as_int8: bool = False


def _declared(slot: Slot) -> Declared:
    flag = slot.flag
    if flag.role == "input":
        return Declared(slot.name, "list of tensor" if flag.is_list else "tensor", flag.is_optional)
    kind = _STAND_INS[flag.kind][0] if flag.kind in _STAND_INS else flag.kind
    if slot.default is _EMPTY:
        return Declared(slot.name, kind, flag.is_optional)
    # A default of another type than its flag's stays in Python, and stands in for an absent attribute.
    items = slot.default if isinstance(slot.default, list | tuple) and "list" in kind else [slot.default]
    fits = all(isinstance(item, str if "string" in kind else int | float) for item in items)
    return Declared(slot.name, kind, not fits, slot.default if fits else None)


def _attribute(slot: Slot, value: Any) -> Any:
    if value is None:
        return None if slot.default is _EMPTY else slot.default
    return _STAND_INS[slot.flag.kind][1](value) if slot.flag.kind in _STAND_INS else value


def _each_in(arguments: Sequence[Any]) -> list[Any]:
    """The tensors or descriptors, where an argument is one, a list of them, or None."""
    return [x for each in arguments for x in (each if isinstance(each, list) else [each]) if x is not None]


def _descriptor(desc: Any, takes_bools_as_int8: bool = False) -> Any:
    """With every key filled in, and a -1 for each symbol."""
    if not isinstance(desc, Mapping):
        return desc and [_descriptor(each, takes_bools_as_int8) for each in desc]
    tensor = dsl.placeholder(desc)
    shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
    return {
        "shape": shape,
        "dtype": "int8" if takes_bools_as_int8 and tensor.dtype == "bool" else tensor.dtype,
        "format": tensor.format,
        "ori_shape": list(shape),
        "ori_format": tensor.ori_format,
        "range": desc.get("range") or [(0, None) if size == -1 else (size, size) for size in shape],
    }


def _is_rearranged(desc: Mapping[str, Any]) -> bool:
    """Whether it is stored otherwise than in the order of its logical axes."""
    tensor = dsl.placeholder(desc)
    return tensor.format not in ("ND", tensor.ori_format)


def _assumed_output(tensors: Sequence[dsl.Tensor]) -> dict[str, Any]:
    """A graph learns an output's type from the formula. Until then it is taken to be elementwise."""
    if not tensors:
        return {}
    try:
        shape = dsl.shape_util.unify_broadcast_shapes([x.shape for x in tensors])[-1]
    except Error:
        shape = tensors[0].shape
    format = tensors[0].ori_format if len(shape) == tensors[0].rank else "ND"
    desc: dict[str, Any] = _descriptor({"shape": shape, "dtype": tensors[0].dtype})
    return desc | {"format": format, "ori_format": format}


def _called(function: Function, arguments: Mapping[str, Any], **if_taken: str) -> Any:
    names = inspect.signature(function).parameters
    return function(**arguments, **{name: value for name, value in if_taken.items() if name in names})


class _Operator:
    """The compiled half passes values in one list: the inputs, the attributes, and then what a build adds."""

    def __init__(self, name: str, compute: Compute, definition: Definition | None) -> None:
        self.name, self.compute = name, compute.function
        slots = slots_of(
            self.compute, definition.function if definition else None, definition.flags if definition else ()
        )
        self.inputs, self.outputs, self.attributes = (
            [slot for slot in slots if slot.flag.role == role] for role in ("input", "output", "attribute")
        )

    def call_compute(self, values: list[Any]) -> Any:
        tensors, (*given, impl_mode) = values[: len(self.inputs)], values[len(self.inputs) :]
        arguments = {slot.name: for_tbe(x) for slot, x in zip(self.inputs, tensors, strict=True)}
        for slot in self.outputs:
            desc = _assumed_output(_each_in(tensors))
            arguments[slot.name] = [desc] if slot.flag.is_list else desc
        for slot, value in zip(self.attributes, given, strict=True):
            arguments[slot.name] = _attribute(slot, value)
        outer, context.current.scalars = context.current.scalars, {}
        try:
            return _called(self.compute, arguments, kernel_name=self.name, impl_mode=impl_mode)
        finally:
            context.current.scalars = outer

    def call_definition(self, definition: Definition, values: list[Any], input_count: int) -> Any:
        descs, (results, *given, kernel_name, impl_mode) = values[:input_count], values[input_count:]
        if any(_is_rearranged(desc) for desc in _each_in([*descs, results])):
            return self._build_on_logical_tensors(descs, results, [*given, impl_mode])
        for slot in self.outputs:
            descs.append(results if slot.flag.is_list else results.pop(0) if results else None)
        arguments = {
            slot.defined_as: _descriptor(desc, definition.takes_bools_as_int8)
            for slot, desc in zip([*self.inputs, *self.outputs], descs, strict=True)
        }
        for slot, value in zip(self.attributes, given, strict=True):
            arguments[slot.defined_as] = _attribute(slot, value)
        arguments.pop("", None)  # Those that only the compute function has.
        return _called(definition.function, arguments, kernel_name=kernel_name, impl_mode=impl_mode)

    def _build_on_logical_tensors(self, descs: list[Any], results: list[Any], rest: list[Any]) -> dsl.Kernel:
        """The definition function would work on the stored shapes, and let padding into its results."""

        def placeholders(desc: Any, name: str) -> Any:
            if isinstance(desc, list):
                return [placeholders(each, f"{name}{place}") for place, each in enumerate(desc)]
            return desc and dsl.placeholder(desc, name)

        tensors = [placeholders(desc, slot.name) for slot, desc in zip(self.inputs, descs, strict=True)]
        computed = self.call_compute([*tensors, *rest])
        outputs = [
            dsl.with_format(x, desc["format"], desc["ori_format"])
            for x, desc in zip(
                [computed] if isinstance(computed, dsl.Tensor) else computed, results, strict=True
            )
        ]
        return dsl.build(dsl.auto_schedule(outputs), tensor_list=[*_each_in(tensors), *outputs])


def add_operator(name: str, compute: Compute, definition: Definition | None = None) -> None:
    op = _Operator(name, compute, definition)
    options = {
        "doc": (inspect.getdoc(compute.function) or "").split("\n\n")[0],
        "domain": "",
        "first_opset": 1,
        "op_mode": f"{compute.op_mode}_shapes",
        "support_fusion": bool(compute.support_fusion),
        "replace": True,
        "gradient": None,
    }
    declared = [*map(_declared, [*op.inputs, *op.attributes]), Declared("impl_mode", "impl_mode")]
    _core.register_compute(name, op.call_compute, declared, options, *compute.line)
    if definition is not None:
        _core.register_definition(
            name, functools.partial(op.call_definition, definition), "", 1, *compute.line
        )
