"""Which parameters of a compute function are inputs, output descriptors and attributes.

TBE reads that from an operator's C++ prototype, which its Python file lacks. The order is fixed:

    def clip_compute(x, bound,   y,        low=0.0,     kernel_name="clip", impl_mode=...)
                     inputs      outputs   attributes

The flags of `check_op_params` on the definition function give the borders and the types. Without them, an
output descriptor shows by its use, since the body either ignores it or reads it as a dict.
"""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsmith.tbe.flags import Flag

_EMPTY = inspect.Parameter.empty
_OUTPUT_NAME = re.compile(r"(out|res|dst).*|.*_out(put)?|[yz]_?\d*")
_LIST_NAME = re.compile(r".*(axis|axes|perm|shape|ksize|strides|pads|dilations|dims|sizes)")
_STRING_NAME = re.compile(r".*(type|format|mode|padding|reduction)")


@dataclass(frozen=True)
class Slot:
    """One parameter. Its flag's role is `input`, `output` or `attribute`."""

    name: str
    flag: Flag
    default: Any = _EMPTY
    defined_as: str = ""  # The definition function's name for it.


class _Uses:
    """How a function's body uses its parameters. With no source, it knows of no use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.as_values: set[str] = set()
        self.handed_on: set[str] = set()  # To a function that takes `kernel_name` too.
        self.against_none: set[str] = set()
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):
            return
        for parent in ast.walk(tree):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    self._note(node.id, parent)

    def _note(self, name: str, parent: ast.AST) -> None:
        match parent:
            case ast.Attribute(attr="get") | ast.Subscript(slice=ast.Constant(value=str())):
                pass
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                self.against_none.add(name)
            case ast.Call() if any(getattr(each, "id", "") == "kernel_name" for each in ast.walk(parent)):
                self.handed_on.add(name)
            case _:
                self.as_values.add(name)


def own_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that belong to the operator, and not to its build."""
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("kernel_name", "impl_mode")
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def _guessed_outputs(parameters: Sequence[inspect.Parameter], uses: _Uses) -> range:
    """Their positions. The first parameter is always an input."""
    leading = next((i for i, p in enumerate(parameters) if p.default not in (_EMPTY, None)), len(parameters))
    names = [parameter.name for parameter in parameters]
    possible = [i for i in range(1, leading) if names[i] not in uses.as_values]
    unread = [i for i in possible if names[i] not in uses.handed_on]
    named = [i for i in possible if _OUTPUT_NAME.fullmatch(names[i])]
    likeliest_first = [*(i for i in unread if i in named), *reversed(named), *unread]
    if not likeliest_first:
        required = sum(parameter.default is _EMPTY for parameter in parameters)
        return range(required, required)
    end = likeliest_first[0] + 1
    while end in unread and parameters[end].default is _EMPTY and not _kind_of_name(names[end]):
        end += 1
    return range(likeliest_first[0], end)


def _kind_of_name(name: str) -> str:
    return "list of int" if _LIST_NAME.fullmatch(name) else "string" if _STRING_NAME.fullmatch(name) else ""


def _guessed_kind(name: str, default: Any, is_list: bool) -> str:
    if isinstance(default, list | tuple) or is_list:
        items = default if isinstance(default, list | tuple) else ()
        if any(isinstance(item, list | tuple) for item in items):
            return "list of list of int"
        widest = next((kind for kind in (str, float) if any(isinstance(x, kind) for x in items)), int)
        return {str: "list of string", float: "list of float", int: "list of int"}[widest]
    if name == "axis" and not isinstance(default, str):
        return "int or list of int"
    if default is _EMPTY or default is None:
        return "bool" if re.fullmatch("keep_?dims", name) else _kind_of_name(name) or "number"
    return {bool: "bool", int: "number", float: "float", str: "string"}.get(type(default), "")


def slots_of(
    compute: Callable[..., Any], definition: Callable[..., Any] | None, flags: Sequence[Flag]
) -> list[Slot]:
    """An attribute whose default is of no type that a graph has is left out, and so keeps that default."""
    parameters, uses = own_parameters(compute), _Uses(compute)
    defined = own_parameters(definition) if definition else []
    flag_of = dict(zip(inspect.signature(definition).parameters if definition else (), flags, strict=False))
    roles = [flag.role for flag in flags]
    if "input" in roles or "output" in roles:
        outputs = range(roles.count("input"), roles.count("input") + roles.count("output"))
    elif descriptors := roles.count("descriptor"):
        guess = _guessed_outputs(parameters[:descriptors], uses)
        outputs = range(min(guess.start, descriptors - 1), descriptors)
    else:
        outputs = _guessed_outputs(parameters, uses)

    defined_attributes = {each.name: each for each in defined[outputs.stop :]}
    slots = []
    for place, parameter in enumerate(parameters):
        is_tensor = place < outputs.stop and parameter.name not in defined_attributes
        is_in_step = len(parameters) == len(defined) or (is_tensor and place < len(defined))
        twin = defined_attributes.get(parameter.name, defined[place] if is_in_step else None)
        twin_name = twin.name if twin else ""
        default = twin.default if twin and twin.default is not _EMPTY else parameter.default
        if is_tensor:
            flag = flag_of.get(twin_name, Flag("input", parameter.name in uses.against_none))
            flag = replace(flag, role="output" if place in outputs else "input")
        else:
            flag = flag_of.get(twin_name, Flag("attribute"))
            is_known = flag.kind not in ("", "list")
            kind = flag.kind if is_known else _guessed_kind(parameter.name, default, flag.kind == "list")
            flag = Flag("attribute", flag.is_optional or default is None, kind=kind)
        if is_tensor or flag.kind:
            slots.append(Slot(parameter.name, flag, default, twin_name))
    return slots
