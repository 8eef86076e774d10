#pragma once

// Bools at one bit each, laid out as `packed_shape` says. Both directions are ordinary stages, so they fuse.

#include "opsmith/dsl/call.h"

namespace opsmith::detail {

Tensor pack_bits(Call& call, const Tensor& bools);
/// The bool at `indices` of the tensor that `bytes` holds.
Expr packed_element(const Tensor& bytes, std::vector<Dim> indices);

}  // namespace opsmith::detail
