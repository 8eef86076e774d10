#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct KernelKey {
  /// Tuning records are filed under it, so it stays the same from release to release. It leaves out what no
  /// knob steers.
  std::string structure;
  /// Kernels for which this is equal can run the same code, each on its own `buffers`.
  std::string identity;
  std::vector<Tensor> buffers;
};

/// Differs between any two builds of opsmith.
const std::string& compiler_identity();

/// Covers all that shapes the code, apart from the compiler and any knobs: a kernel's groups, the ranges of
/// sizes and the target. It leaves out the names of tensors and axes, so twelve equal layers have one key.
KernelKey key_of(const FusedKernel& kernel, const std::vector<SizeCheck>& ranges, Target target);

}  // namespace opsmith::detail
