#pragma once

#include "opsmith/schedules/group.h"

namespace opsmith::detail {

/// Launches with equal hashes can run the same code, each on its own `buffers`.
struct KernelKey {
  std::string hash;
  std::vector<Tensor> buffers;
};

/// Covers all that shapes the code: the structure of a launch's groups, the ranges of sizes, the target and
/// this very compiler. It leaves out the names of tensors and axes, so twelve equal layers have one key.
KernelKey key_of(const std::vector<Group>& groups, const std::vector<SizeCheck>& ranges, Target target);

}  // namespace opsmith::detail
