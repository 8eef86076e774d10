#pragma once

#include <random>

#include "opsmith/dsl/interpreter.h"

namespace opsmith::detail {

/// How a gradient differs from the slope of its outputs along a random direction, if it does. All are of f64.
/// `feeds` are for the inputs, and then for the cotangents. `gradients` has one for each input of floats.
struct SlopeVerdict {
  bool is_finite = false;  // Otherwise the values lie outside the formula's domain, and show nothing.
  std::optional<std::string> fault = std::nullopt;
};
SlopeVerdict compare_with_slopes(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients,
                                 const std::vector<Feed>& feeds, const Sizes& sizes, std::mt19937_64& random);

}  // namespace opsmith::detail
