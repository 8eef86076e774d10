"""The constants of `check_op_params`, each of which says what one parameter of a definition function is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Flag:
    role: Literal["input", "output", "descriptor", "attribute", "kernel_name"]  # A descriptor may be either.
    is_optional: bool = False
    is_list: bool = False  # Of descriptors.
    kind: str = ""  # An attribute's, where it is known.


REQUIRED_INPUT = Flag("input")
OPTION_INPUT = Flag("input", is_optional=True)
DYNAMIC_INPUT = Flag("input", is_list=True)
REQUIRED_OUTPUT = Flag("output")
OPTION_OUTPUT = Flag("output", is_optional=True)
DYNAMIC_OUTPUT = Flag("output", is_list=True)
KERNEL_NAME = Flag("kernel_name")

_KINDS = {
    "INT": "int",
    "FLOAT": "float",
    "STR": "string",
    "BOOL": "bool",
    "TYPE": "dtype",
    "LIST_INT": "list of int",
    "LIST_FLOAT": "list of float",
    "LIST_BOOL": "list of bool",
    "LIST_LIST_INT": "list of list of int",
}
OF_ATTRIBUTES = {
    f"{need}_ATTR_{name}": Flag("attribute", is_optional=need == "OPTION", kind=kind)
    for need in ("REQUIRED", "OPTION")
    for name, kind in _KINDS.items()
}
