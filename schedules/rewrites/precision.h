#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Spells `high_precision` out, as f32 math functions and sums done in f64. No later pass knows of modes.
std::vector<Tensor> apply_impl_modes(const std::vector<Tensor>& tensors, ImplMode by_default);

}  // namespace opsmith::detail
