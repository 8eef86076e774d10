"""The calls of `tbe.dsl` whose conventions differ from the DSL's. `SAME` lists the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opsmith import dsl
from opsmith.dsl._values import Axes, Operand, Scalar, Size, Sizes, Tensor
from opsmith.tbe import context
from opsmith.tbe.tensors import scalar_for, truncating

_WITHOUT_SCALARS = """
    vadd vsub vmul vdiv vmod vmax vmin vgcd powi vabs vexp vtanh vsigmoid vsignbit vand vor vnot vlogic vmla
    vmadd vmaddrelu vrelu vaddrelu vsubrelu cast_to ceil floor trunc round round_half_up concat transpose
    gather gather_nd"""
_WITH_SCALARS = """
    vadds vmuls vmaxs vmins vaxpy vlrelu clip vcmpsel segment unsorted_segment_sum unsorted_segment_mean
    unsorted_segment_prod inplace_add inplace_sub inplace_update set_value transdata"""

SAME: dict[str, Callable[..., Any]] = {
    **{name: getattr(dsl, name) for name in _WITHOUT_SCALARS.split()},
    **{name: truncating(getattr(dsl, name)) for name in _WITH_SCALARS.split()},
}
OLD_NAMES = {"sum": "reduce_sum", "round_to": "clip", "cast_to_round": "round_half_up"}


def _mode(impl_mode: str | float | None, priority_flag: float | None) -> str | None:
    """The earlier namespace has `priority_flag` in the place of `impl_mode`, with 1 for precision."""
    given = priority_flag if impl_mode is None else impl_mode
    if given is None:
        return None
    return "high_precision" if given in ("high_precision", 1) else "high_performance"


def _with_priority(name: str) -> Callable[..., Tensor]:
    def call(x: Tensor, impl_mode: str | float | None = None, priority_flag: float | None = None) -> Tensor:
        result: Tensor = getattr(dsl, name)(x, _mode(impl_mode, priority_flag))
        return result

    call.__name__ = call.__qualname__ = name
    return call


vlog, vsqrt, vrsqrt, vrec = map(_with_priority, ("vlog", "vsqrt", "vrsqrt", "vrec"))


def broadcast(var: Operand, shape: Sizes, output_dtype: str | None = None) -> Tensor:
    if output_dtype is None and type(var) in (int, float):
        output_dtype = "float16" if isinstance(var, float) else "int32"
    return dsl.broadcast(scalar_for(str(output_dtype), var), shape, output_dtype)


@truncating
def vcmp(a: Tensor, b: Operand, operation: str = "lt", mode: str = "bool") -> Tensor:
    """A dynamic operator's bit mask has the shape of `a`, so it is a tensor of bools."""
    return dsl.vcmp(a, b, operation, "bool" if mode == "bit" and context.current.is_unified else mode)


def vsel(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    if getattr(condition, "dtype", "") == "int8":  # How a bool crosses an operator's boundary.
        condition = dsl.cast_to(condition, "bool")
    tensors = [each for each in (a, b) if isinstance(each, Tensor)]
    if tensors:
        return dsl.vsel(condition, scalar_for(tensors[0].dtype, a), scalar_for(tensors[0].dtype, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        a = dsl.constant(a, "float16")
    return dsl.vsel(condition, a, b)


def _never_rank_0(x: Tensor) -> Tensor:
    return x if x.rank > 0 else dsl.reshape(x, [1])


def _reduction(name: str) -> Callable[..., Tensor]:
    def call(
        x: Tensor, axis: Axes, keepdims: bool = False, impl_mode: object = None, priority_flag: object = None
    ) -> Tensor:
        """The last two have no effect: every reduction is worked at full precision."""
        return _never_rank_0(getattr(dsl, name)(x, axis, keepdims))

    call.__name__ = call.__qualname__ = name
    return call


reduce_sum, reduce_prod, reduce_mean = map(_reduction, ("reduce_sum", "reduce_prod", "reduce_mean"))
reduce_max, reduce_min = map(_reduction, ("reduce_max", "reduce_min"))
reduce_all, reduce_any = map(_reduction, ("reduce_all", "reduce_any"))


def tuple_sum(input_tensor_list: Sequence[Tensor], axis: Axes, keepdims: bool = False) -> list[Tensor]:
    return [_never_rank_0(total) for total in dsl.tuple_sum(input_tensor_list, axis, keepdims)]


def _segment_extreme(kind: str) -> Callable[..., Tensor]:
    def call(x: Tensor, ids: Tensor | Axes, num_segments: Size, init_value: Scalar = 0) -> Tensor:
        """With a tensor of ids, `init_value` takes part in every segment."""
        if isinstance(ids, Tensor):
            return dsl.segment(x, ids, num_segments, init_value, f"segmentensor_{kind}")
        result: Tensor = getattr(dsl, call.__name__)(x, ids, num_segments, init_value)
        return result

    call.__name__ = call.__qualname__ = f"unsorted_segment_{kind}"
    return truncating(call)


unsorted_segment_min, unsorted_segment_max = map(_segment_extreme, ("min", "max"))


def split(x: Tensor, split_dim: int, size_splits: Sizes) -> Any:
    """The pieces. A static operator gets their shapes first."""
    pieces = dsl.split(x, split_dim, size_splits)
    return pieces if context.current.is_unified else ([list(piece.shape) for piece in pieces], pieces)


def slice(x: Tensor, begin: Sizes, end: Sizes, stride: Sequence[int] | None = None) -> Tensor:
    return dsl.slice(x, begin, end, stride or ())


@truncating
def dilation(
    x: Tensor, dilations: Sequence[int], pads: Sequence[int] | None = None, padding_value: Scalar = 0.0
) -> Tensor:
    return dsl.dilation(x, dilations, pads or (), padding_value)


def scatter(var: Tensor, indices: Tensor, update: Tensor, reduction: str, *rest: Any, **named: Any) -> Tensor:
    return dsl.scatter(var, indices, update, reduction or "add", *rest, **named)


def scatter_nd(
    var: Tensor, indices: Tensor, update: Tensor, reduction: str, *rest: Any, **named: Any
) -> Tensor:
    return dsl.scatter_nd(var, indices, update, reduction or "add", *rest, **named)


def _one_or_pair(results: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return results[0] if len(results) == 1 else tuple(results)


def sort(x: Tensor, *rest: Any, **named: Any) -> Tensor | tuple[Tensor, ...]:
    return _one_or_pair(dsl.sort(x, *rest, **named))


def topk(x: Tensor, k: Size, *rest: Any, **named: Any) -> Tensor | tuple[Tensor, ...]:
    return _one_or_pair(dsl.topk(x, k, *rest, **named))


def real(x: Tensor) -> Tensor:
    """There are no complex dtypes, and a real tensor is its own real part."""
    return x
