#pragma once

// A KV cache grows in place. `present = concat(past, new)` along the first axis takes the memory of `past`,
// and only what is new is written:
//
//   past     [ k0 k1 k2 ]
//   present  [ k0 k1 k2 | k3 ]      Stage::kept = 3

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Positions among a formula's tensors.
struct KvCache {
  size_t input;
  size_t result;
};

/// Gives each result its `kept`. One has to begin with its input's elements, as a concat does, or be a
/// scatter into such a tensor; it throws otherwise. Where the result is a transpose of that, the two change
/// places, so that every reader reads the result.
std::vector<Tensor> append_in_place(const std::vector<Tensor>& tensors, const std::vector<KvCache>& caches);

}  // namespace opsmith::detail
