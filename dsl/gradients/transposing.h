#pragma once

// The gradient of a read: each element gets the sum of the adjoint over the points that read it. That is a
// gather wherever the indices can be solved for, so that a product gives a product, and a convolution one
// too.

#include "opsmith/dsl/gradients/derivatives.h"

namespace opsmith::detail {

Tensor transposed_read(const StageWriter& writer, const Domain& domain, const Expr& read,
                       const Adjoint& adjoint);

}  // namespace opsmith::detail
