#pragma once

// Arithmetic on shapes and axes. A -1, as in a `TensorDesc`, stays -1 through all of it.

#include "opsmith/dsl/reduce.h"
#include "opsmith/dsl/tensor_desc.h"

namespace opsmith::shape_util {

struct BroadcastShapes {
  Shape first;  // The inputs, padded with 1s on the left to the result's rank.
  Shape second;
  Shape result;
};

/// NumPy's broadcast. Two different symbols may be equal at run time, or either may be 1.
BroadcastShapes broadcast_shapes(const Shape& first, const Shape& second, Location caller = {});
/// The same for any number: each shape padded, and then the result.
std::vector<Shape> unify_broadcast_shapes(const std::vector<Shape>& shapes, Location caller = {});

/// The axis counted from the front. Throws if it is outside [-rank, rank).
int axis_check(int rank, int64_t axis, Location caller = {});
/// The same for a list, which comes back sorted and without repeats.
Axes axis_check(int rank, const Axes& axes, Location caller = {});
Axes axis_check(int rank, std::initializer_list<int64_t> axes, Location caller = {});
/// The same, keeping the order.
Axes wrap_axes_to_positive(const Axes& axes, int rank, Location caller = {});

/// `[1]` for rank 0, and any other shape as it is.
Shape scalar2tensor_one(const Shape& shape);
/// The number of elements.
Dim get_shape_size(const Shape& shape);

/// Both shapes padded, without the axes that are 1 in both, and with neighbours that broadcast alike merged.
std::pair<Shape, Shape> refine_shapes_for_broadcast(const Shape& first, const Shape& second,
                                                    Location caller = {});

/// `wrap_axes_to_positive`, without the axes of size 1.
Axes refine_axis(const Axes& axes, const Shape& shape, Location caller = {});

/// Without the axes of size 1, or `[1]` if none is left.
Shape squeeze_shape(const Shape& shape);
inline Shape shape_refine(const Shape& shape) { return squeeze_shape(shape); }

struct ShapeAndAxes {
  Shape shape;
  Axes axes;
};

/// `squeeze_shape` with the axes renumbered. Nothing is dropped if one of them has size 1, or without
/// `keep_dims`, if all have.
ShapeAndAxes shape_refine(const Shape& shape, const Axes& reduce_axis, bool keep_dims = true,
                          Location caller = {});

/// Merges each run of reduced axes, and each run of the others.
ShapeAndAxes simplify_axis_shape(const Shape& shape, const Axes& axes, Location caller = {});

/// The same after dropping the axes of size 1. With no axes, it flattens.
ShapeAndAxes refine_shape_axes(const Shape& shape, const Axes& axes, Location caller = {});

/// Where an axis of NCHW or NHWC lies in NC1HWC0. The channels are C1.
int axis_transform_5d(int64_t axis, Format format, Location caller = {});

enum class DescKey : uint8_t { shape, dtype, format, ori_shape, ori_format };

/// Throws unless the two descriptors agree in that field.
void compare_tensor_dict_key(const TensorDesc& first, const TensorDesc& second, DescKey key,
                             Location caller = {});

enum class ShapeMode : uint8_t { elewise, broadcast };

/// The descriptors with a symbol for each -1 of their logical shapes, still bounded by their ranges.
/// `elewise` inputs share one symbol for each axis, counted from the end.
std::vector<TensorDesc> variable_shape(std::vector<TensorDesc> inputs,
                                       ShapeMode op_mode = ShapeMode::elewise);

/// A `Shape` is a list already.
inline Shape shape_to_list(const Shape& shape) { return shape; }

/// `cast_to`
Tensor cast(const Tensor& x, DType dtype, Location caller = {});

}  // namespace opsmith::shape_util
