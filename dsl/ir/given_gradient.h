#pragma once

// An operator that has a gradient function of its own lies between marked copies of its inputs and results.
// So its inputs can be found again after any rewrite, and the marks cost nothing once they are inlined.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

struct GivenGradient {
  using Tensors = std::vector<std::optional<Tensor>>;

  std::string label;
  Location location;
  Tensors inputs;  // As they were. These stand in for any that a result does not read.
  std::vector<std::pair<Shape, DType>> results = {};
  std::function<Tensors(const std::vector<Tensor>& cotangents, const Tensors& inputs)> function = {};
};

}  // namespace opsmith::detail
