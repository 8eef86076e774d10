#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Launches with equal structures can run the same code, each on its own `buffers`.
struct KernelKey {
  std::string structure;
  std::vector<Tensor> buffers;
};

/// Differs between any two builds of opsmith.
const std::string& compiler_identity();

/// Covers all that shapes the code, apart from the compiler and any knobs: a launch's groups, the ranges of
/// sizes and the target. It leaves out the names of tensors and axes, so twelve equal layers have one key.
KernelKey key_of(const std::vector<Group>& groups, const std::vector<SizeCheck>& ranges, Target target);

}  // namespace opsmith::detail
