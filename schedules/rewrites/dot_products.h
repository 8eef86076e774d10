#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Turns each contraction of small integers into one of *words*, whose terms the CPU multiplies and adds
/// together, exactly. Where one factor is weights and both fit a byte, a word has four terms, and the zero
/// points are applied to the total. Otherwise it has two, stored as i16, though weights keep to a byte.
///
/// An f32 contraction goes the same way if each factor is such an integer times a scale that is the same all
/// along the sum. The scales are then applied to the total. Where they change from block to block, see
/// `ScaledBlocks`. `is_constant` is as for `choose_layouts`.
std::vector<Tensor> use_dot_products(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                                     const Separation& separation);

}  // namespace opsmith::detail
