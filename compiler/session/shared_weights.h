#pragma once

#include "opsmith/runtime/model.h"

namespace opsmith::detail {

/// `model`, with the memory of the others' constants in the place of each of its own that equals one.
Model with_weights_shared(const Model& model, const std::vector<Model>& others);

}  // namespace opsmith::detail
