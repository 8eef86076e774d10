#pragma once

// A result that is longer than an input along its first axis can take that input's memory, and write only
// what is new. This is how a key-value cache grows.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Positions among a formula's tensors.
struct Growth {
  size_t input;
  size_t result;
};

/// Gives each result its `kept`. One has to begin with its input's elements, as a concat does, or be a
/// scatter into such a tensor; it throws otherwise. Where the result is a transpose of that, the two change
/// places, so that every reader reads the result.
std::vector<Tensor> grow_in_place(const std::vector<Tensor>& tensors, const std::vector<Growth>& growths);

}  // namespace opsmith::detail
