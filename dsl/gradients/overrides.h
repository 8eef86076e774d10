#pragma once

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

/// For a result of an operator that has a gradient function of its own: see dsl/ir/given_gradient.h.
Contributions by_given_gradient(const StageWriter& writer, const Tensor& result, const Cotangent& cotangent);

}  // namespace opsmith::detail
