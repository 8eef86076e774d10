"""`tbe.common.register` and `fusion_manager`: TBE's two functions as one operator of graphs and models.

A compute function is registered as soon as it is decorated. Its definition function comes later in the file,
and says more about the parameters, so the operator is then registered again with both.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from opsmith import dsl
from opsmith.dsl._bridge import users_line
from opsmith.dsl._habits import refuse
from opsmith.tbe import context
from opsmith.tbe.flags import Flag
from opsmith.tbe.operators import Compute, Definition, add_operator
from opsmith.tbe.tensors import for_tbe

Function = Callable[..., Any]


# The latest of each, by file and name.
_computes: dict[tuple[str, str], Compute] = {}
_definitions: dict[tuple[str, str], Definition] = {}


def _key(function: Function) -> tuple[str, str]:
    return inspect.unwrap(function).__code__.co_filename, function.__qualname__


def _namespace(function: Function) -> dict[str, Any]:
    namespace: dict[str, Any] = inspect.unwrap(function).__globals__
    return namespace


def _belong_together(compute: Compute, definition: Definition) -> bool:
    """By their names, if the definition function's file has the compute function."""
    namespace, name = _namespace(definition.function), definition.function.__name__
    if namespace is not _namespace(compute.function) and not any(
        each is compute.function for each in namespace.values()
    ):
        return False
    spellings = {each.replace("_", "").lower() for each in (definition.op_type, name)}
    return compute.op_type.replace("_", "").lower() in spellings or (
        compute.function.__name__.strip("_") == f"{name}_compute"
    )


def _add(compute: Compute, definition: Definition) -> None:
    for name in {compute.op_type, definition.op_type} - {""}:
        add_operator(name, compute, definition)


def note_definition(
    function: Function, *, op_type: str = "", flags: Sequence[Flag] = (), takes_bools_as_int8: bool = False
) -> None:
    """Each decorator of a definition function adds what it knows."""
    earlier = _definitions.get(_key(function))
    if earlier is None or inspect.unwrap(earlier.function) is not inspect.unwrap(function):
        earlier = Definition(function)
    definition = _definitions[_key(function)] = Definition(
        function,
        op_type or earlier.op_type,
        flags or earlier.flags,
        takes_bools_as_int8 or earlier.takes_bools_as_int8,
    )
    computes = [compute for compute in _computes.values() if _belong_together(compute, definition)]
    unregistered = _namespace(function).get(f"{function.__name__}_compute")
    if not computes and definition.op_type and inspect.isfunction(unregistered):
        # An operator that offers no fusion may leave its compute function undecorated.
        computes = [
            Compute(definition.op_type, _in_mode(unregistered, "dynamic"), "dynamic", False, users_line())
        ]
    for compute in computes:
        _add(compute, definition)


def _in_mode(function: Function, op_mode: str, widens_bfloat16: bool = False) -> Function:
    def converted(value: Any, source: str, target: str) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(converted(each, source, target) for each in value)
        is_source = isinstance(value, dsl.Tensor) and value.dtype == source
        return for_tbe(value.astype(target)) if is_source else value

    def has_bfloat16(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(has_bfloat16, value))
        return isinstance(value, dsl.Tensor) and value.dtype == "bfloat16"

    @functools.wraps(function)
    def compute(*positional: Any, **named: Any) -> Any:
        is_widened = widens_bfloat16 and has_bfloat16([*positional, *named.values()])
        if is_widened:
            positional = converted(positional, "bfloat16", "float32")
            named = {name: converted(value, "bfloat16", "float32") for name, value in named.items()}
        with context.unified() if op_mode == "dynamic" else contextlib.nullcontext():
            results = function(*positional, **named)
        return converted(results, "float32", "bfloat16") if is_widened else results

    return compute


def _check_op_type(decorator: str, op_type: object) -> None:
    if not isinstance(op_type, str) or not op_type:
        refuse(f'got `@{decorator}` with no name, expected one, as in @{decorator}("MyOp")')


def register_op_compute(
    op_type: str, op_mode: str = "dynamic", support_fusion: bool = True, support_bfp16: bool = False
) -> Callable[[Function], Function]:
    """A later registration of a type replaces an earlier one."""
    _check_op_type("register_op_compute", op_type)
    if op_mode not in ("dynamic", "static"):
        refuse(f"register_op_compute: `op_mode`: got {op_mode!r}, expected dynamic or static")
    line = users_line()

    def decorate(function: Function) -> Function:
        wrapped = _in_mode(function, op_mode, support_bfp16)
        compute = _computes[_key(function)] = Compute(op_type, wrapped, op_mode, support_fusion, line)
        add_operator(op_type, compute)
        for definition in _definitions.values():
            if _belong_together(compute, definition):
                _add(compute, definition)
        return wrapped

    return decorate


def register_operator(
    op_type: str, pattern: str | None = None, trans_bool_to_s8: bool = True
) -> Callable[[Function], Function]:
    """The compiler reads the pattern off the formula, so `pattern` has no effect."""
    _check_op_type("register_operator", op_type)

    def decorate(function: Function) -> Function:
        note_definition(function, op_type=op_type, takes_bools_as_int8=trans_bool_to_s8)
        return function

    return decorate


def register_static(op_type: str) -> Callable[[Function], Function]:
    """`fusion_manager.register`."""
    return register_op_compute(op_type, op_mode="static")
