#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Takes out of each recurrence what does not depend on its state, and is done better for all steps at once:
///
///   a product with weights           gates = x[t] @ w     is one matmul, in which the steps are M
///   a slice across memory            x[:, t]              is one transpose
///   a result that is stacked so      y[:, t]              is one too, afterwards
///
/// Other maps of the slices stay, since they cost no more there, and so need no memory.
std::vector<Tensor> hoist_from_steps(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
