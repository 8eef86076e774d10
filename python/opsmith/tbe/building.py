"""`classify`, schedules and `build`.

TBE sorts the shapes that may come into cases, builds each, and picks one at launch. A kernel here serves
every size by itself, so `classify` gives a single case, which keeps the descriptors' own ranks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opsmith import dsl
from opsmith.dsl._habits import refuse
from opsmith.tbe import context, tvm
from opsmith.tbe.tensors import Tensor

# The keys that `dsl.build` gets as they are. TBE's others steer its own backend, and it ignores unknown ones.
_PASSED_ON = ("name", "bool_storage_as_1bit", "impl_mode", "target", "device", "output_dir", "knobs")


def classify(
    ins: Sequence[Any], mode: str, extra_params: Mapping[str, object] | None = None
) -> list[list[Any]]:
    if mode == "reduce" and "keepdims" not in (extra_params or {}):
        refuse("classify: got the mode `reduce` with no `keepdims`, expected that key in `extra_params`")
    is_elementwise = mode.lower() in ("elewise", "elemwise")

    def case_of(entry: Any, place: str) -> Any:
        if isinstance(entry, list | tuple):
            return [case_of(each, f"{place}_{position}") for position, each in enumerate(entry)]
        if not isinstance(entry, Mapping):
            return entry
        # `variable_shape` names the unknown sizes after this, so that elementwise inputs share theirs.
        case = {**entry, "symbol": "dim" if is_elementwise else f"dim{place}"}
        if entry.get("rel_pos_to_reduce") == "axis":
            case["value"] = _constant_axes(entry)
        elif list(entry.get("shape", ())) == [-2]:
            if not is_elementwise:
                refuse(f"classify: got the shape [-2] in the mode `{mode}`, expected a -1 for each axis")
            case |= {"shape": [-1], "range": [(0, None)]}
        return case

    return [[case_of(entry, str(position)) for position, entry in enumerate(ins)]]


def _constant_axes(desc: Mapping[str, Any]) -> list[int]:
    axes = desc.get("value", desc.get("const_value"))
    if axes is None:
        refuse(
            "classify: got axes that are known only at run time, expected them in `value` or `const_value`"
        )
    return [axes] if isinstance(axes, int) else list(axes)


def compute() -> contextlib.AbstractContextManager[None]:
    """The scope of one case."""
    context.current.scalars.clear()
    return context.unified()


def schedule() -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def placeholder(desc: Mapping[str, Any], name: str = "", attrs: Mapping[str, object] | None = None) -> Tensor:
    return tvm.placeholder(desc["shape"], desc["dtype"], name, attrs)


def var(
    name: str, bound: Sequence[int | None] | None = None, dtype: str = "int32", addition: object = None
) -> dsl.Expr:
    """A scalar that is passed at launch. It becomes a parameter of the kernel, after the inputs."""
    if name not in context.current.scalars or context.current.scalars[name].dtype != dtype:
        context.current.scalars[name] = dsl.var(name, dtype)
    given = value = context.current.scalars[name]
    low, high = bound or (None, None)
    if low is not None:
        value = dsl.require(value, given >= low, f"`{name}` is below its bound, {low}")
    if high is not None:
        value = dsl.require(value, given <= high, f"`{name}` is above its bound, {high}")
    return value()


var_attr = var


def add_compile_info(key: str, value: object) -> None:
    """No effect: there is no tiling function to read it."""


def add_build_arg(key: str, value: object) -> None:
    """No effect."""


def add_exclude_bound_var(variable: object) -> None:
    """No effect."""


def auto_schedule(outs: dsl.Tensor | Sequence[dsl.Tensor], option: object = None) -> dsl.Schedule:
    return dsl.auto_schedule(outs)


def _only_case(value: Any, is_case: type | tuple[type, ...]) -> Any:
    """From a list that has one for each case, however deeply that is nested."""
    while isinstance(value, list | tuple) and value and isinstance(value[0], is_case):
        if len(value) > 1:
            refuse(f"build: got {len(value)} cases, expected the one that `classify` gives")
        value = value[0]
    return value


def build(sch: Any, config_map: Mapping[str, Any] | None = None) -> dsl.Kernel:
    """Writes `kernel_meta/<name>.o`, `.json` and `.h`."""
    given = config_map or {}
    scalars, context.current.scalars = context.current.scalars, {}
    if "tensor_list" not in given:
        refuse("build: got a config with no `tensor_list`, expected the inputs and then the outputs there")
    listed = [each for each in _only_case(given["tensor_list"], (list, tuple)) if each is not None]
    config = {"name": "cce_op"} | {key: given[key] for key in _PASSED_ON if key in given}
    if "kernel_meta_parent_dir" in given:
        config["output_dir"] = str(Path(given["kernel_meta_parent_dir"]) / "kernel_meta")
    inputs = sum(getattr(each, "is_placeholder", False) for each in listed)
    tensors = [*listed[:inputs], *scalars.values(), *listed[inputs:]]
    return dsl.build(_only_case(sch, (dsl.Schedule, list)), config, tensor_list=tensors)


cce_build_code = build
