"""Python functions as operators. A function's signature is the operator's."""

from __future__ import annotations

import inspect
import itertools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from opsmith import _core
from opsmith._errors import Error, error_at
from opsmith.dsl._bridge import users_line
from opsmith.dsl._values import Tensor

Function = TypeVar("Function", bound=Callable[..., object])

_KINDS: dict[object, str] = {Tensor: "tensor", bool: "bool", int: "int", float: "float", str: "string"}
_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True)
class Declared:
    """One parameter of an operator, as the compiled half reads it."""

    name: str
    kind: str
    is_optional: bool = False
    default: object = None


def _kind_of_type(annotation: object) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_kind_of_type(part) for part in parts if part is not types.NoneType)
    if origin in (list, tuple, Sequence) and parts:
        return f"list of {_kind_of_type(parts[0])}"
    if origin is Literal:
        return _kind_of_type(type(parts[0]))
    return _KINDS.get(annotation, getattr(annotation, "__name__", str(annotation)))


def _kind_of_default(default: object) -> str:
    if default is _EMPTY or default is None:
        return "tensor"
    if isinstance(default, list | tuple):
        widest = next((kind for kind in (str, float) if any(isinstance(x, kind) for x in default)), int)
        return f"list of {_KINDS[widest]}"
    return "number" if type(default) is int else _kind_of_type(type(default))


def declared(parameter: inspect.Parameter) -> Declared:
    annotation = parameter.annotation
    if parameter.name == "impl_mode":
        return Declared(parameter.name, "impl_mode")
    if parameter.kind is parameter.VAR_POSITIONAL:
        return Declared(parameter.name, "list of tensor")
    if parameter.kind is parameter.VAR_KEYWORD:
        raise Error(f"got `**{parameter.name}`, expected a parameter for each attribute")
    kind = _kind_of_default(parameter.default) if annotation is _EMPTY else _kind_of_type(annotation)
    is_optional = parameter.default is None or types.NoneType in typing.get_args(annotation)
    return Declared(
        parameter.name, kind, is_optional, None if parameter.default is _EMPTY else parameter.default
    )


def _check_choice(name: str, value: object, annotation: object) -> None:
    choices = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal and value not in choices:
        raise Error(f"attribute `{name}`: got `{value}`, expected one of {', '.join(map(str, choices))}")


def _check_name(decorator: str, name: object) -> None:
    if not isinstance(name, str) or not name:
        raise Error(f'got `@{decorator}` with no name, expected one, as in @{decorator}("MyOp")')


def register_op_compute(
    name: str,
    op_mode: str = "dynamic",
    support_fusion: bool = True,
    *,
    doc: str | None = None,
    domain: str = "",
    first_opset: int = 1,
    replace: bool = False,
    gradient: Callable[..., object] | None = None,
) -> Callable[[Function], Function]:
    """Makes a function that returns a tensor, or a list of them, an operator of graphs and models.

    A parameter is an input if it is a `Tensor`, or has no annotation and no default but None. `*inputs` or a
    list takes any number. `impl_mode` comes from the compiler, and anything else is an attribute.
    A second registration of a name is an error, unless it is the same line again or says `replace`.

    `gradient(cotangent, *inputs, **attributes)` takes the place of the derived gradient. It gets a tuple of
    cotangents if there are several results, and returns a tensor or None for each input.
    """
    _check_name("register_op_compute", name)
    line = users_line()

    def register(function: Function) -> Function:
        signature = inspect.signature(function, eval_str=True)
        parameters = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.name != "kernel_name" or parameter.default is _EMPTY  # TBE's functions have one.
        ]

        def compute(values: list[Any]) -> object:
            bound = signature.bind_partial()
            for parameter, value in zip(parameters, values, strict=True):
                _check_choice(parameter.name, value, parameter.annotation)
                bound.arguments[parameter.name] = value
            bound.apply_defaults()
            return function(*bound.args, **bound.kwargs)

        def backward(cotangents: list[Tensor], inputs: list[Any], attributes: dict[str, Any]) -> object:
            assert gradient is not None
            made = gradient(
                cotangents[0] if len(cotangents) == 1 else tuple(cotangents), *inputs, **attributes
            )
            return made if isinstance(made, list | tuple) else [made]

        options: dict[str, object] = {
            "gradient": backward if gradient else None,
            "doc": (inspect.getdoc(function) or "").split("\n\n")[0] if doc is None else doc,
            "domain": domain,
            "first_opset": first_opset,
            "op_mode": f"{op_mode}_shapes" if op_mode in ("static", "dynamic") else op_mode,
            "support_fusion": support_fusion,
            "replace": replace,
        }
        _core.register_compute(name, compute, [declared(each) for each in parameters], options, *line)
        return function

    return register


def _fitted(
    op: str,
    parameters: Mapping[str, inspect.Parameter],
    inputs: list[Any],
    outputs: int,
    attributes: int,
    line: tuple[str, int],
) -> list[Any]:
    """The inputs that a definition function has room for.

    A compute function's `y=None` may be TBE's output descriptor, and then it is no input of the definition's.
    """
    if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()):
        return inputs
    leading = itertools.takewhile(lambda name: name not in ("kernel_name", "impl_mode"), parameters)
    room = len(list(leading))
    kept = room - outputs - attributes
    if kept < 0 or any(each is not None for each in inputs[kept:]):
        raise error_at(
            *line,
            f"{op}: got a definition function with {room} parameters before `kernel_name`, expected "
            f"{len(inputs)} input and {outputs} output descriptors, and {attributes} attributes",
        )
    return inputs[:kept]


def register_operator(name: str, *, domain: str = "", first_opset: int = 1) -> Callable[[Function], Function]:
    """Registers the function that `build_op` and `opsmith build` call, after the operator's compute function.

    It takes descriptors of the inputs and then the outputs, the attributes, `kernel_name`, and optionally
    `impl_mode`; and it calls `build`.
    """
    _check_name("register_operator", name)
    line = users_line()

    def register(function: Function) -> Function:
        names = inspect.signature(function).parameters

        def define(values: list[Any], input_count: int) -> object:
            inputs, (outputs, *attributes, kernel_name, impl_mode) = (
                values[:input_count],
                values[input_count:],
            )
            supplied = {"kernel_name": kernel_name, "impl_mode": impl_mode}
            inputs = _fitted(name, names, inputs, len(outputs), len(attributes), line)
            return function(
                *inputs, *outputs, *attributes, **{key: supplied[key] for key in supplied if key in names}
            )

        _core.register_definition(name, define, domain, first_opset, *line)
        return function

    return register
