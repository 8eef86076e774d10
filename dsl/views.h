#pragma once

// Calls that only change how elements are addressed. They fold into the indices of their readers.

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// Stretches a tensor's axes of size 1, after padding its shape with 1s on the left; or fills `shape` with a
/// scalar. A symbolic size stretches if it is 1 at run time. `output_dtype` applies to a scalar only.
Tensor broadcast(const Operand& value, const Shape& shape, std::optional<DType> output_dtype = std::nullopt,
                 Location caller = {});

/// The same elements in row-major order under another shape, in which one size may be -1.
Tensor reshape(const Tensor& x, const Shape& shape, Location caller = {});

}  // namespace opsmith
