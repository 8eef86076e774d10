#pragma once

// Bools at one bit each, and formats. Packing and unpacking are ordinary stages, so they fuse.

#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

/// Laid out as `packed_shape` says.
Tensor pack_bits(Call& call, const Tensor& bools);
/// The bool at `indices` of the tensor that `bytes` holds.
Expr packed_element(const Tensor& bytes, std::vector<Dim> indices);

/// Makes the arguments of a kernel into the arrays that hold them, with the formats spelled out in between.
/// The first `input_count` are its placeholders.
std::vector<Tensor> apply_layouts(const std::vector<Tensor>& tensors, size_t input_count);

}  // namespace opsmith::detail
