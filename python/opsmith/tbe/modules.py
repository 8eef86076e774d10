"""The tree of TBE's modules, under its present names and its earlier ones."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from opsmith import dsl
from opsmith._errors import MissingAttribute
from opsmith.dsl._habits import refuse
from opsmith.tbe import building, calls, flags, para_check, platform, register, shape_util, tvm, windows
from opsmith.tbe.tensors import Const, IntImm, adapted

Names = Mapping[str, object]

_ON_HARDWARE = "which programs Ascend hardware; expected a formula, of tbe.dsl's calls or tvm.compute"
_TVM_HARDWARE = "create_schedule build lower extern decl_buffer call_extern call_intrin thread_axis"
_DSL_LEFT_OUT = {
    "complex": "but there are no complex dtypes; expected a last axis of 2",
    "depthwise_conv2d_backprop_input": "which is retired; expected conv2d_backprop_input with groups",
    "depthwise_conv2d_backprop_filter": "which is retired; expected conv2d_backprop_filter with groups",
}


class _Refused:
    """Stands for a call, a class or a module. A file may import it, and only its use is an error."""

    def __init__(self, name: str, reason: str = _ON_HARDWARE) -> None:
        self._name, self._reason = name, reason

    def __call__(self, *positional: object, **named: object) -> NoReturn:
        refuse(f"got `{self._name}`, {self._reason}")

    def __getattr__(self, name: str) -> _Refused:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Refused(f"{self._name}.{name}", self._reason)


def _public(module: types.ModuleType) -> dict[str, Any]:
    """The functions that it defines, and its constants."""
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (
            value.__module__ == module.__name__
            if isinstance(value, types.FunctionType)
            else name.isupper() and not isinstance(value, dict)
        )
    }


def _raiser(name: str) -> Callable[..., NoReturn]:
    """One of the error manager's many functions, which differ only in how they word their arguments."""

    def fail(op_name: object = "", *details: object, **named: object) -> NoReturn:
        fault = name.removeprefix("raise_err_").replace("_", " ")
        refuse(f"{op_name}: {fault}: {', '.join(map(str, [*details, *named.values()]))}")

    return fail


def _missing(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if module.endswith((".tik", ".ir_builder")):
        return _Refused(f"{module}.{name}")
    if module.endswith(".error_manager_vector") and name.startswith("raise_err"):
        return _raiser(name)
    refuse(
        f"got `{module}.{name}`, expected a name that docs/guide/porting.md lists; "
        "those that describe Ascend hardware are left out",
        MissingAttribute,
    )


def _static_split(*positional: Any, **named: Any) -> Any:
    pieces = dsl.split(*positional, **named)
    return [list(piece.shape) for piece in pieces], pieces


def _precise_vrec(x: dsl.Tensor, priority_flag: float = 1) -> dsl.Tensor:
    return calls.vrec(x, priority_flag)


def _tvm_tree(root: str) -> dict[str, Names]:
    names = _public(tvm) | tvm.ALIASES | {name: _Refused(f"tvm.{name}") for name in _TVM_HARDWARE.split()}
    target = {"cce": names.pop("cce")}
    classes = {"IntImm": IntImm, "FloatImm": Const, "ConstExpr": (IntImm, Const), "Var": dsl.Dim}
    classes |= {"Expr": dsl.Expr, "PrimExpr": dsl.Expr, "Select": dsl.select}
    return {
        root: names,
        f"{root}.te": names,
        f"{root}.tir": names | classes,
        f"{root}.expr": classes,
        f"{root}.tensor": {"Tensor": dsl.Tensor},
        f"{root}.target": target,
        f"{root}.ir_builder": {},
    }


def _tree() -> dict[str, Names]:
    """Each module's names. One that is not listed is made empty if it holds another."""
    formulas = {
        name: adapted(call) for name, call in (calls.SAME | _public(calls) | _public(windows)).items()
    }
    formulas |= {old: formulas[new] for old, new in calls.OLD_NAMES.items()}
    left_out = {name: _Refused(name, reason) for name, reason in _DSL_LEFT_OUT.items()}
    operation = _public(building)
    present = formulas | left_out | operation | {"variable_shape": shape_util.variable_shape}
    earlier = present | {"split": adapted(_static_split), "vrec": adapted(_precise_vrec)}
    checks = _public(para_check) | _public(flags) | flags.OF_ATTRIBUTES
    checks["check_and_init_5hdc_reduce_support"] = _Refused("check_and_init_5hdc_reduce_support")
    shapes, chip = _public(shape_util), _public(platform)
    registering = {name: getattr(register, name) for name in ("register_op_compute", "register_operator")}
    fusion = {"register": register.register_static}
    return {
        "tbe.dsl": present,
        "tbe.dsl.base.operation": operation,
        **_tvm_tree("tbe.tvm"),
        "tbe.common.utils": checks | shapes,
        "tbe.common.utils.para_check": checks,
        "tbe.common.utils.shape_util": shapes,
        "tbe.common.utils.errormgr.error_manager_vector": {},
        "tbe.common.register": registering,
        "tbe.common.platform": chip,
        "tbe.common.platform.platform_info": chip,
        "tbe.tik": {},
        "te.lang.cce": earlier,
        **_tvm_tree("te.tvm"),
        "te.utils.para_check": checks,
        "te.utils.shape_util": shapes,
        "te.utils.op_utils": checks | shapes,
        "te.utils.error_manager.error_manager_vector": {},
        "te.platform": chip,
        "te.platform.cce_conf": chip,
        "te.platform.fusion_manager": fusion | {"fusion_manager": types.SimpleNamespace(**fusion)},
        "te.tik": {},
        "topi.generic": {"auto_schedule": building.auto_schedule},
        "topi.cce.util": checks | shapes,
    }


@functools.cache
def _modules() -> dict[str, types.ModuleType]:
    modules: dict[str, types.ModuleType] = {}

    def module_named(name: str) -> types.ModuleType:
        if name not in modules:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            modules[name] = importlib.util.module_from_spec(spec)
            vars(modules[name])["__getattr__"] = functools.partial(_missing, name)
            parent, _, own_name = name.rpartition(".")
            if parent:
                setattr(module_named(parent), own_name, modules[name])
        return modules[name]

    for name, names in _tree().items():
        vars(module_named(name)).update(names)
    return modules


def install() -> None:
    """Any modules of an installed TBE that have been imported are forgotten."""
    for name in list(sys.modules):
        if name.partition(".")[0] in _modules():
            del sys.modules[name]
    sys.modules.update(_modules())
