#pragma once

// Arithmetic on shapes and axes. A -1, as in a `TensorDesc`, stays -1 through all of it.

#include "opsmith/dsl/reduce.h"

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

}  // namespace opsmith::shape_util
