#pragma once

// Calls about where elements lie in memory.

#include "opsmith/dsl/reduce.h"

namespace opsmith {

/// The same elements, which a kernel stores in `format` if this is one of its results. Padding is zero.
Tensor with_format(const Tensor& x, Format format, Format ori_format = Format::ND, Location caller = {});

/// `value`, as a result that updates the placeholder `input`: the kernel may be given one array for both.
/// Every read of `input` still sees the old elements. `input` may itself be such an update of a placeholder.
/// If it is any other tensor, there is no array to update, and the result is only `value`.
Tensor in_place(const Tensor& input, const Tensor& value, Location caller = {});

/// Sends one axis to one axis; or cuts it in two, for blocks and within a block; or joins such a pair.
struct AxisMove {
  Axes from;
  Axes to;
};

/// Moves every axis of `x` to those of `dst_shape`. Cutting pads with `pad_value`, and joining crops.
Tensor transdata(const Tensor& x, const Shape& dst_shape, const std::vector<AxisMove>& axes_map,
                 const Expr& pad_value = 0, Location caller = {});

}  // namespace opsmith
