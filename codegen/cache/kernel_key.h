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
  std::vector<Dim> symbols;  // Those that `identity` has only by their numbers.
};

/// Differs between any two builds of opsmith.
const std::string& compiler_identity();

/// Covers all that shapes the code, apart from the compiler and any knobs: a kernel's groups, the ranges of
/// sizes and the target. It leaves out the names of tensors and axes, so twelve equal layers have one key.
KernelKey key_of(const FusedKernel& kernel, const std::vector<SizeCheck>& ranges, Target target);

/// The same without the names of sizes, so that layers which each find their own size have one key too.
KernelKey key_for_any_symbols(const FusedKernel& kernel, const std::vector<SizeCheck>& ranges, Target target);
Dim numbered_symbol(size_t number);

}  // namespace opsmith::detail
