"""`tbe.common.platform`: the questions that an operator asks about its chip."""

from __future__ import annotations

import re

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl._habits import refuse
from opsmith.tbe.calls import OLD_NAMES

SOC_VERSION, SHORT_SOC_VERSION, FULL_SOC_VERSION = "SOC_VERSION", "SHORT_SOC_VERSION", "FULL_SOC_VERSION"
CORE_NUM, UB_SIZE, L1_SIZE, L2_SIZE = "CORE_NUM", "UB_SIZE", "L1_SIZE", "L2_SIZE"

_CONVERSION = re.compile(r"(bf|[fsu])\d+2(bf|[fsu])\d+[a-z]?")  # Such as s322f32, from int32 to float32.


def api_check_support(intrinsic: str, dtype: str = "") -> bool:
    """False for a call or a dtype that is not here, TIK's among them."""
    name = intrinsic.rpartition(".")[2]
    dtypes = (
        ["float32"] if _CONVERSION.fullmatch(dtype) else [dtype] if dtype else ["float32", "int32", "bool"]
    )
    try:
        is_known = any(dsl.api_check_support(OLD_NAMES.get(name, name), each) for each in dtypes)
    except Error:
        return False
    return is_known and "tik" not in intrinsic.split(".")


def intrinsic_check_support(intrinsic: str, dtype: str = "") -> bool:
    """For the instructions that are named as a call is, such as `Intrinsic_vexp`."""
    name = intrinsic.removeprefix("Intrinsic_")
    return api_check_support({"vconv": "cast_to", "vln": "vlog"}.get(name, name), dtype)


def get_soc_spec(key: str) -> str | int:
    """The version is none of Ascend's, so an operator takes its general branch."""
    if key in (SOC_VERSION, SHORT_SOC_VERSION, FULL_SOC_VERSION):
        return "opsmith"
    if key == CORE_NUM:
        return dsl.thread_count()
    refuse(f"get_soc_spec: got `{key}`, which describes Ascend hardware; expected SOC_VERSION or CORE_NUM")


def set_current_compile_soc_info(soc_version: str, *details: object, **named: object) -> None:
    """No effect: the target is one of the options of `build`."""
