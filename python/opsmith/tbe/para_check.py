"""`tbe.common.utils.para_check`. An error leads with the operator's line, and ends with TBE's code."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from opsmith import dsl
from opsmith._errors import Error, error_at
from opsmith.dsl._bridge import users_line
from opsmith.dsl._habits import refuse
from opsmith.tbe import register
from opsmith.tbe.flags import Flag

Function = Callable[..., Any]

ALL_DTYPE_LIST = (
    *("int4", "int8", "int16", "int32", "int64", "uint1", "uint8", "uint16", "uint32", "uint64", "bool"),
    *("float16", "float32", "float64", "double", "bfloat16", "complex32", "complex64"),
)
ALL_FORMAT_LIST = (
    *("ND", "NC", "NCL", "NCHW", "NHWC", "CHWN", "HWCN", "NDHWC", "NCDHW", "DHWCN", "NC1HWC0", "NC1HWC0_C04"),
    *("NDC1HWC0", "C1HWC0", "C1HWNCoC0", "FRACTAL_NZ", "FRACTAL_Z", "FRACTAL_Z_C04", "FRACTAL_Z_3D"),
    *("FRACTAL_ZN_LSTM", "FRACTAL_ZN_RNN", "ND_RNN_BIAS"),
)
SHAPE_SIZE_LIMIT = 2**31
NONE_TYPE = type(None)

_DESCRIPTOR_KEYS = ("shape", "dtype", "format", "ori_shape", "ori_format")
_TYPES: dict[str, type] = {"int": numbers.Integral, "float": float, "string": str, "bool": bool}


def _fail(call: str, name: str, got: object, expected: str, code: str) -> None:
    refuse(f"{call}: {f'`{name}`: ' if name else ''}got {got}, expected {expected} ({code})")


def check_dtype(dtype: str, check_list: Collection[str] = ALL_DTYPE_LIST, param_name: str = "") -> None:
    allowed = [check_list] if isinstance(check_list, str) else list(check_list)
    if not isinstance(dtype, str) or dtype.lower() not in allowed:
        _fail("check_dtype", param_name, dtype, f"one of {', '.join(allowed)}", "E80008")


check_dtype_rule = check_dtype


def check_format(
    data_format: str, check_list: Collection[str] = ALL_FORMAT_LIST, param_name: str = ""
) -> None:
    allowed = [check_list] if isinstance(check_list, str) else list(check_list)
    if data_format not in allowed:
        _fail("check_format", param_name, data_format, f"one of {', '.join(allowed)}", "E80015")


def check_shape(
    shape: Sequence[Any],
    min_dim: int = 0,
    max_dim: int = 2**63 - 1,
    min_rank: int = 0,
    max_rank: int = 8,
    min_size: int = 0,
    max_size: int = 2**31 - 1,
    param_name: str = "",
) -> None:
    """As in TBE, `max_dim` holds only in a dynamic shape, and `max_size` never does."""
    if not isinstance(shape, list | tuple) or not all(
        isinstance(x, numbers.Integral | dsl.Dim) for x in shape
    ):
        _fail("check_shape", param_name, repr(shape), "a list of integers", "E80003")
    known = [size for size in shape if not isinstance(size, dsl.Dim) and size not in (-1, -2)]
    is_dynamic = len(known) < len(shape)
    if not (0 if is_dynamic else min_rank) <= len(shape) <= max_rank:
        _fail("check_shape", param_name, list(shape), f"a rank from {min_rank} to {max_rank}", "E80012")
    least = 0 if is_dynamic else min_dim
    if any(size < least for size in known):
        _fail("check_shape", param_name, list(shape), f"each size to be at least {least}", "E80002")
    if is_dynamic and any(size > max_dim for size in known):
        _fail("check_shape", param_name, list(shape), f"each size to be at most {max_dim}", "E80002")
    if not is_dynamic and math.prod(known) < min_size:
        _fail("check_shape", param_name, list(shape), f"at least {min_size} elements", "E80002")


def check_shape_rule(
    shape: Sequence[Any], min_dim: int | None = 1, max_dim: int | None = 8, max_shape_num: int | None = None
) -> None:
    """Here the first two limits are on the rank."""
    check_shape(shape, min_dim=1, min_rank=1 if min_dim is None else min_dim, max_rank=max_dim or 8)


def check_shape_size(shape: Sequence[Any], limit: int = SHAPE_SIZE_LIMIT) -> None:
    dsl.para_check.check_shape_size(shape, limit)


def check_tensor_shape_size(shape: Sequence[Any]) -> Any:
    """Only counts the elements."""
    return dsl.shape_util.get_shape_size(shape)


def check_reduce_shape_rule(shape: Sequence[Any]) -> None:
    """No effect, as in TBE."""


def check_kernel_name(kernel_name: str | None) -> None:
    if kernel_name is not None:
        dsl.para_check.check_kernel_name(kernel_name)


def check_elewise_shape_range(inputs: Sequence[Mapping[str, Any]], support_broadcast: bool = False) -> None:
    dynamic = [desc for desc in inputs if list(desc["shape"]) != [-2]]
    if any(-1 in desc["shape"] for desc in dynamic):
        descs = [{"shape": desc["shape"], "range": desc.get("range") or []} for desc in dynamic]
        dsl.para_check.check_elewise_shape_range(descs, support_broadcast)


def is_scalar(shape: Sequence[Any]) -> bool:
    return list(shape) == [1]


def _check_range(call: str, name: str, desc: Mapping[str, Any]) -> None:
    ranges = desc.get("range")
    if not isinstance(ranges, list | tuple) or len(ranges) != len(desc["shape"]):
        _fail(call, name, f"the range {ranges}", f"a pair for each axis of {list(desc['shape'])}", "E80021")
    for pair in ranges or ():
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], numbers.Integral)
        if not is_pair or not 0 <= pair[0] <= (pair[0] if pair[1] is None else pair[1]):
            _fail(call, name, f"the range {pair}", "(low, high) with 0 <= low <= high, or no high", "E80024")


def _check_descriptor(call: str, name: str, desc: Any, is_input: bool) -> None:
    if not isinstance(desc, Mapping):
        _fail(call, name, repr(desc), "a descriptor, which is a dict", "E80003")
    for key in _DESCRIPTOR_KEYS:
        if key not in desc:
            _fail(call, name, f"a descriptor with no `{key}`", ", ".join(_DESCRIPTOR_KEYS), "E80001")
    for prefix in ("", "ori_"):
        check_shape(desc[f"{prefix}shape"], param_name=name)
        check_format(desc[f"{prefix}format"], param_name=name)
    check_dtype(desc["dtype"], param_name=name)
    if is_input and -1 in desc["ori_shape"]:
        _check_range(call, name, desc)


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind.startswith("list of "):
        inner = kind.removeprefix("list of ")
        return isinstance(value, list | tuple) and all(_is_of_kind(each, inner) for each in value)
    return str(value).lower() in ALL_DTYPE_LIST if kind == "dtype" else isinstance(value, _TYPES[kind])


def _check_flag(call: str, name: str, value: Any, flag: Flag) -> None:
    if flag.role == "kernel_name":
        check_kernel_name(value)
    elif value is None:
        if not flag.is_optional:
            _fail(call, name, None, f"a required {flag.role}", "E80001")
    elif flag.role == "attribute":
        if value and not _is_of_kind(value, flag.kind):  # TBE lets any zero or empty value through.
            _fail(call, name, repr(value), f"the type {flag.kind}", "E80003")
    elif flag.is_list and not (isinstance(value, list | tuple) and value):
        _fail(call, name, repr(value), "a list of at least one descriptor", "E80003")
    else:
        for desc in value if flag.is_list else [value]:
            _check_descriptor(call, name, desc, flag.role == "input")


def _check_type(call: str, name: str, value: Any, allowed: Any) -> None:
    if not isinstance(value, _types_in(allowed)):
        names = " or ".join(each.__name__ for each in _types_in(allowed))
        _fail(call, name, repr(value), f"the type {names}", "E80003")
    if isinstance(value, dict):
        for key, kind, expected in (("shape", list | tuple, "a list"), ("dtype", str, "a string")):
            if not isinstance(value.get(key), kind):
                _fail(call, name, f"the {key} {value.get(key)!r}", expected, "E80003")


def _types_in(allowed: Any) -> tuple[type, ...]:
    each = allowed if isinstance(allowed, list | tuple) else [allowed]
    return tuple(types.NoneType if kind is None else kind for kind in each)


def _flags_of_types(all_allowed: Sequence[Any]) -> list[Flag]:
    """As much as types tell. Descriptors come first, so a list before the last dict is a list of them."""
    sets = [set(_types_in(allowed)) for allowed in all_allowed]
    descriptors = max((place + 1 for place, kinds in enumerate(sets) if dict in kinds), default=0)
    names: dict[type, str] = {bool: "bool", int: "int", float: "float", str: "string"}
    flags = []
    for place, kinds in enumerate(sets):
        is_optional, kinds = types.NoneType in kinds, kinds - {types.NoneType}
        if place < descriptors:
            flags.append(Flag("descriptor", is_optional, is_list=dict not in kinds))
        elif kinds & {list, tuple}:
            flags.append(Flag("attribute", is_optional, kind="list"))
        else:
            kind = names.get(kinds.pop(), "") if len(kinds) == 1 else ""
            flags.append(Flag("attribute", is_optional, kind=kind))
    return flags


def _checking(
    rules: Sequence[Any], check: Callable[[str, str, Any, Any], None], flags: Sequence[Flag]
) -> Callable[[Function], Function]:
    """A decorator that holds each argument to the rule at its position. Errors lead with its own line."""
    line = users_line()

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*positional: Any, **named: Any) -> Any:
            given = signature.bind(*positional, **named).arguments
            try:
                for name, rule in zip(signature.parameters, rules, strict=False):
                    if name in given:
                        check(function.__name__, name, given[name], rule)
            except Error as error:
                raise error_at(*line, error._parts[2] if error._parts else str(error)) from None
            return function(*positional, **named)

        register.note_definition(checked, flags=flags)
        return checked

    return decorate


def check_op_params(*flags: Flag) -> Callable[[Function], Function]:
    for flag in flags:
        if not isinstance(flag, Flag):
            refuse(f"check_op_params: got {flag!r}, expected constants such as para_check.REQUIRED_INPUT")
    return _checking(flags, _check_flag, flags)


def check_input_type(*allowed: Any) -> Callable[[Function], Function]:
    return _checking(allowed, _check_type, _flags_of_types(allowed))
