#pragma once

#include "opsmith/schedules/fusion.h"

namespace opsmith::detail {

/// Turns each contraction of small integers into one of *pairs*, which the CPU multiplies and adds in one
/// instruction, exactly. A factor is stored as i16 with its zero point taken off, but weights keep to a byte.
///
/// An f32 contraction goes the same way if each factor is such an integer times a scale that is the same all
/// along the sum. The scales are then applied to the total. `is_constant` is as for `choose_layouts`.
std::vector<Tensor> use_dot_products(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                                     const Separation& separation);

}  // namespace opsmith::detail
