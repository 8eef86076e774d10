"""`tbe.common.utils.shape_util`: the DSL's, with TBE's keywords and with lists for shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith import dsl
from opsmith.dsl import shape_util as _own
from opsmith.dsl._habits import refuse
from opsmith.dsl._values import Axes, Size, Sizes
from opsmith.tbe.tensors import Var, for_tbe, viewed_as


def _lists(result: Any) -> Any:
    """A shape as a list, and several results as a tuple of lists."""
    if not isinstance(result, list | tuple):
        return result
    is_several = any(isinstance(each, list | tuple) for each in result)
    return tuple(map(_lists, result)) if is_several else list(result)


def shape_to_list(shape: Sequence[Size]) -> list[Size]:
    return [int(size) if isinstance(size, int) else size for size in shape]


def broadcast_shapes(
    shape1: Sizes, shape2: Sizes, op_name: str = "", param_name_input1: str = "", param_name_input2: str = ""
) -> Any:
    """Both shapes padded to one rank, and their broadcast."""
    for first, second in zip(reversed(shape1), reversed(shape2), strict=False):
        if isinstance(first, int) and isinstance(second, int) and len({first, second} - {1, -1}) > 1:
            refuse(
                f"{op_name or 'broadcast_shapes'}: got `{param_name_input1 or 'shape1'}` {list(shape1)} and "
                f"`{param_name_input2 or 'shape2'}` {list(shape2)}, expected shapes that broadcast (E80013)"
            )
    return _lists(_own.broadcast_shapes(shape1, shape2))


produce_shapes = broadcast_shapes


def unify_broadcast_shapes(shapes: Sequence[Sizes], op_name: str = "") -> Any:
    return _lists(_own.unify_broadcast_shapes(shapes))


def refine_shapes_for_broadcast(shape1: Sizes, shape2: Sizes) -> Any:
    return _lists(_own.refine_shapes_for_broadcast(shape1, shape2))


def axis_check(shape_len: int, axis: Axes) -> Any:
    return _lists(_own.axis_check(shape_len, axis))


def wrap_axes_to_positive(axes: Axes, rank: int) -> list[int]:
    return list(_own.wrap_axes_to_positive(axes, rank))


def refine_axis(axis: Axes, shape: Sizes) -> list[int]:
    return list(_own.refine_axis(axis, shape))


def shape_refine(shape: Sizes, reduce_axis: Axes | None = None, keep_dims: bool = True) -> Any:
    return _lists(_own.shape_refine(shape, reduce_axis, keep_dims))


def squeeze_shape(shape: Sizes) -> list[Size]:
    return list(_own.squeeze_shape(shape))


def simplify_axis_shape(shape: Sizes, axis: Axes) -> Any:
    return _lists(_own.simplify_axis_shape(shape, axis))


def refine_shape_axes(shape: Sizes, axes: Axes) -> tuple[list[Size], list[int]]:
    """Each run of reduced axes keeps the number that its first axis had in `shape`."""
    reduced = wrap_axes_to_positive(axes, len(shape))
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    pairs = zip([None, *long_axes], long_axes, strict=False)
    firsts = [axis for before, axis in pairs if axis in reduced and before not in reduced]
    return list(_own.refine_shape_axes(shape, axes)[0]), firsts


def scalar2tensor_one(shape: Sizes) -> list[Size]:
    return list(_own.scalar2tensor_one(shape))


def get_shape_size(shape: Sizes) -> Size:
    return _own.get_shape_size(shape)


def axis_transform_5d(axis: int, data_format: str) -> int:
    return _own.axis_transform_5d(axis, data_format)


def compare_tensor_dict_key(dict1: Mapping[str, Any], dict2: Mapping[str, Any], dict_key: str) -> None:
    if dict_key not in dict1 or dict_key not in dict2:
        refuse(f"compare_tensor_dict_key: got a descriptor with no `{dict_key}`, expected that key in both")
    first, second = dict1[dict_key], dict2[dict_key]
    if str(_lists(first)).lower() != str(_lists(second)).lower():
        refuse(f"compare_tensor_dict_key: `{dict_key}`: got {first} and {second}, expected them to be equal")


def cast(x: dsl.Tensor | dsl.Expr, dtype: str) -> Any:
    return for_tbe(x.astype(dtype))


def variable_shape(inputs: Sequence[Any], op_mode: str = "elewise") -> list[Any]:
    """A shape for each descriptor, with a symbol in place of each -1."""

    def shape_of(desc: Any, place: str) -> Any:
        if isinstance(desc, list | tuple) and desc and isinstance(desc[0], Mapping):
            return [shape_of(each, f"{place}_{position}") for position, each in enumerate(desc)]
        if not isinstance(desc, Mapping):
            return desc
        shape = list(desc["shape"])
        ranges = desc.get("range") or [(0, None)] * len(shape)
        if -1 in shape and len(ranges) != len(shape):
            refuse(f"variable_shape: got the range {list(ranges)}, expected a pair for each axis of {shape}")
        for axis, size in enumerate(shape):
            if size == -1:
                # Counted from the end, as broadcasting lines axes up.
                name = f"{desc.get('symbol', f'dim{place}')}_{len(shape) - axis}"
                shape[axis] = viewed_as(Var, dsl.Dim(name))
                shape[axis].bound = tuple(ranges[axis])
        return shape

    return [shape_of(desc, str(position)) for position, desc in enumerate(inputs)]
